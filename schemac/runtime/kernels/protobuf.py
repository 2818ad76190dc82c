"""Protobuf's wire format, read onto the tape as a table of steps directs."""

from . import wire
from .decorators import inlined, kernel
from .wire import Array, at, open_row, read_32, read_64, read_varint, signed, unzigzag

# Wire types.
VARINT, I64, LEN, START_GROUP, END_GROUP, I32 = range(6)
# Not a wire type: a key with it only says that the message uses the field's number.
ANY_WIRE_TYPE = 7

# What a step reads. Numbers come first, as only they can be packed.
INTEGER, BOOLEAN, ZIGZAG32, ZIGZAG64, CLOSED_ENUM, BITS32, BITS64 = range(7)
BYTES, STRING = 7, 8
MESSAGE = 9  # gets a row of its own
INLINE = 10  # a well-known leaf: its fields land in the owner's slots
ENTRY = 11  # a message that is a map's entry

# The columns of a step. There is one step for each tag that a message accepts.
KEY = 0  # message << 32 | tag
KIND = 1
SLOT = 2
CASE_SLOT = 3  # where to note that this field is set; 0 for nowhere
CASE = 4
ITEMS = 5  # the table of list items; -1 for a singular field
CHILD = 6  # the message to read next, which for MESSAGE and ENTRY is also its table
FIRST = 7  # CLOSED_ENUM: its first member. INLINE: its width. ENTRY: its value's step.
LAST = 8
STEP_SIZE = 9

# Common fields also have a shortcut, at `shortcuts[shortcuts[message] + tag]`. It packs
# a kind and three parts: for a singular field of a plain kind, its slot, case slot and
# case; for a list of messages, its table of items, its child and its step.
KIND_BITS, SLOT_BITS = 4, 20
PLAIN_KINDS = (INTEGER, BOOLEAN, BITS32, BITS64, BYTES, STRING)
_SLOT_MASK = (1 << SLOT_BITS) - 1

# Has no fields, so that an unknown group is skipped like any other unknown field.
NO_MESSAGE = 1 << 30


@inlined
def home(key: int, mask: int) -> int:
    """Where the search for `key` starts in the open-addressed table of steps."""
    return (key * 0x61C8864680B583EB >> 40) & mask


@inlined
def find_step(steps: Array, key: int) -> int:
    mask = len(steps) - 1
    step = home(key, mask)
    while steps[at(step), KEY] != key and steps[at(step), KEY] != 0:
        step = (step + 1) & mask
    return step if steps[at(step), KEY] == key else -1


@kernel
def is_member(members: Array, low: int, high: int, value: int) -> bool:
    value = ((value & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000
    while low < high:
        middle = (low + high) >> 1
        if members[middle] == value:
            return True
        if members[middle] < value:
            low = middle + 1
        else:
            high = middle
    return False


@inlined
def read_plain_fields(
    data: Array,
    position: int,
    end: int,
    shortcuts: Array,
    message: int,
    tape: Array,
    row: int,
) -> tuple[int, int, int]:
    """Read the commonest fields in a loop small enough to stay in registers.

    Returns the position of the first that needs `decode`, how many came before, and
    its shortcut if it starts a list's message.
    """
    count, first = 0, shortcuts[at(message)]
    tags = shortcuts[at(message + 1)] - first
    stop = min(end, len(data) - wire.LOOKAHEAD)
    while position < stop:
        tag, start = signed(data[at(position)]), position + 1
        if tag >= 0x80:
            high = signed(data[at(start)])
            if high >= 0x80:
                break
            tag, start = tag & 0x7F | high << 7, start + 1
        if tag >= tags:
            break
        shortcut, value = shortcuts[at(first + tag)], read_64(data, start)
        kind, wire_type = shortcut & 15, tag & 7
        if not shortcut:
            break
        if wire_type == VARINT:
            value, size = wire.varint_in(value)
            if not size:
                break
            after = start + size
            if kind == BOOLEAN:
                value = min(value, 1)
        elif wire_type != LEN:
            after = start + (4 if wire_type == I32 else 8)
        elif kind == MESSAGE:
            return position, count, shortcut
        else:
            length, size = wire.size_in(value)
            value, after = (start + size) << 32 | length, start + size + length
            if not size or after > end:
                break
            if kind == STRING and not wire.is_plainly_ascii(data, start + size, after):
                break
        if after > end:
            break
        tape[at(row + (shortcut >> KIND_BITS & _SLOT_MASK))] = value
        case = shortcut >> KIND_BITS + SLOT_BITS
        if case:
            tape[at(row + (case & _SLOT_MASK))] = case >> SLOT_BITS
        position, count = after, count + 1
    return position, count, 0


@inlined
def push(stack: Array, depth: int, *frame: int) -> None:
    for column in range(wire.FRAME_SIZE):
        stack[at(depth), column] = frame[column]


@kernel
def decode(
    data: Array,
    starts: Array,
    ends: Array,
    steps: Array,
    shortcuts: Array,
    members: Array,
    root: int,
    max_items: int,
    tape: Array,
    regions: Array,
    counts: Array,
    saved: Array,
    roots: Array,
    stack: Array,
    state: Array,
) -> int:
    """Read one message from each segment."""
    status = wire.DONE
    for segment in range(state[wire.SEGMENT], len(starts)):
        position, end = starts[segment], ends[segment]
        wire.save(counts, saved)
        row, number = open_row(tape, regions, counts, root)
        roots[segment], message, group = number, root, signed(0)
        # Within a map entry: where its list item points at it.
        entry = signed(0)
        depth, step, items, known, unknown, clashes = signed(0), signed(-1), 0, 0, 0, 0
        mark = position

        while status == wire.DONE:
            if message != NO_MESSAGE:
                position, count, shortcut = read_plain_fields(
                    data, position, end, shortcuts, message, tape, row
                )
                known += count
                # A list's messages need no frame as long as their fields are plain.
                while shortcut and depth < len(stack):
                    head = read_32(data, position)
                    tag_size = 2 if head & 0x80 else 1
                    word = read_64(data, position + tag_size)
                    length, size = wire.size_in(word)
                    start = position + tag_size + size
                    stop = start + length
                    if not size or stop > end or items >= max_items:
                        break
                    table = shortcut >> KIND_BITS & _SLOT_MASK
                    child = shortcut >> KIND_BITS + SLOT_BITS & _SLOT_MASK
                    item, _ = open_row(tape, regions, counts, table)
                    inner, inner_number = open_row(tape, regions, counts, child)
                    tape[at(item + wire.OWNER_SLOT)] = number
                    tape[at(item + wire.ITEM_SLOT)] = inner_number
                    position, count, nested = read_plain_fields(
                        data, start, stop, shortcuts, child, tape, inner
                    )
                    items, known = items + 1, known + 1 + count
                    if position < stop:
                        step = shortcut >> KIND_BITS + 2 * SLOT_BITS
                        push(
                            stack, depth, step, message, row, number, end, group, entry
                        )
                        message, row, number = child, inner, inner_number
                        depth, end, group, entry = depth + 1, stop, 0, 0
                        shortcut = nested
                        continue
                    if position >= min(end, len(data) - wire.LOOKAHEAD):
                        break
                    changes = read_32(data, position) ^ head
                    if changes & (0xFF if tag_size == 1 else 0xFFFF):
                        break
            step, mark, tag = -1, position, 0
            if position < end:
                tag, position = read_varint(data, position, end)
                if position < 0:
                    status = -position
                    break
                if not 8 <= tag <= 0xFFFFFFFF or tag & 7 > I32 or position - mark > 5:
                    status = wire.BAD_TAG
                    break
            wire_type = tag & 7

            if tag == 0 or wire_type == END_GROUP:
                if tag >> 3 != group:
                    status = wire.BAD_GROUP if tag else wire.TRUNCATED
                    break
                if depth == 0:
                    break
                depth -= 1
                frame = at(depth)
                message, row, number = stack[frame, 1], stack[frame, 2], stack[frame, 3]
                end, group, entry = stack[frame, 4], stack[frame, 5], stack[frame, 6]
                continue

            step = find_step(steps, message << 32 | tag)
            stop = end
            if wire_type == LEN:
                length, position = read_varint(data, position, end)
                if position < 0 or not 0 <= length <= end - position:
                    status = -position if position < 0 else wire.TRUNCATED
                    break
                stop = position + length

            if step >= 0:
                known += 1
                kind, s = steps[at(step), KIND], at(step)
            else:
                unknown += 1
                if find_step(steps, message << 32 | tag | ANY_WIRE_TYPE) >= 0:
                    clashes += 1
                if entry:
                    tape[entry] = -1
                if wire_type == LEN:
                    position = stop
                    continue
                kind, s = MESSAGE, at(0)
                if wire_type != START_GROUP:
                    if wire_type == VARINT:
                        _, position = read_varint(data, position, end)
                    else:
                        position += 8 if wire_type == I64 else 4
                    if not 0 <= position <= end:
                        status = -position if position < 0 else wire.TRUNCATED
                    continue

            # Once for most fields, and once for each item of a packed list.
            packed = wire_type == LEN and kind < BYTES
            slot, value, was_set = 0, 0, False
            while step >= 0 and not (packed and position == stop):
                if kind < BITS32:
                    value, position = read_varint(data, position, stop)
                    if position < 0:
                        status = -position
                        break
                    if kind == BOOLEAN:
                        value = 1 if value else 0
                    elif kind == ZIGZAG32:
                        value = unzigzag(value & 0xFFFFFFFF)
                    elif kind == ZIGZAG64:
                        value = unzigzag(value)
                    elif kind == CLOSED_ENUM and not is_member(
                        members, steps[s, FIRST], steps[s, LAST], value
                    ):
                        if entry:
                            tape[entry] = -1
                        if packed:
                            continue
                        break
                elif kind < BYTES:
                    size = 4 if kind == BITS32 else 8
                    if size > stop - position:
                        status = wire.TRUNCATED
                        break
                    if size == 4:
                        value = read_32(data, position)
                    else:
                        value = read_64(data, position)
                    position += size
                elif kind < MESSAGE:
                    if (
                        kind == STRING
                        and not wire.is_plainly_ascii(data, position, stop)
                        and not wire.is_utf8(data, position, stop)
                    ):
                        status = wire.BAD_UTF8
                        break
                    value, position = position << 32 | (stop - position), stop

                table = steps[s, ITEMS]
                if table >= 0:
                    items += 1
                    if items > max_items:
                        status = wire.TOO_MANY
                        break
                    item, _ = open_row(tape, regions, counts, table)
                    tape[at(item + wire.OWNER_SLOT)] = number
                    slot = item + wire.ITEM_SLOT
                else:
                    slot, was_set = row + steps[s, SLOT], True
                    if steps[s, CASE_SLOT]:
                        case = at(row + steps[s, CASE_SLOT])
                        was_set = tape[case] == steps[s, CASE]
                        tape[case] = steps[s, CASE]
                if kind < MESSAGE:
                    tape[at(slot)] = value
                if not packed:
                    break
            if status != wire.DONE or kind < MESSAGE:
                continue

            if depth == len(stack):
                status = wire.TOO_DEEP
                break
            push(stack, depth, step, message, row, number, end, group, entry)
            depth += 1
            end, entry = stop, 0
            group = tag >> 3 if wire_type == START_GROUP else 0
            message = steps[s, CHILD] if step >= 0 else NO_MESSAGE
            if step < 0:
                continue

            if kind == INLINE:
                row = slot
                if not was_set:
                    for i in range(steps[s, FIRST]):
                        tape[slot + i] = 0
            elif was_set:
                # A singular message sent twice is merged, by entering its row again.
                number = tape[slot]
                row = wire.row_at(regions, message, number)
            else:
                row, number = open_row(tape, regions, counts, message)
                tape[at(slot)] = number
                if kind == ENTRY:
                    entry = slot
                    if steps[s, FIRST] >= 0:
                        # An entry that lacks its message has an empty one.
                        slot = row + steps[steps[s, FIRST], SLOT]
                        table = steps[steps[s, FIRST], CHILD]
                        tape[slot] = open_row(tape, regions, counts, table)[1]

        state[wire.KNOWN] += known
        state[wire.UNKNOWN] += unknown
        state[wire.CLASHES] += clashes
        if status != wire.DONE:
            state[wire.SEGMENT], state[wire.RECORD] = segment, segment
            state[wire.POSITION] = mark
            state[wire.DEPTH], state[wire.STEP] = depth, step
            break
    return status
