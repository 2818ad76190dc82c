"""Protobuf's wire format, read into the arena as a table of steps directs; and frames."""

import numpy as np

from . import wire
from .arrays import place_of
from .base import Array, at, inlined, kernel, read_32, read_64, signed
from .wire import open_item, open_row, read_varint, unzigzag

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
KIND, SLOT = 1, 2
CASE_SLOT, CASE = 3, 4  # where to note that this field is set, or 0; and with what
ITEMS = 5  # the table of list items; -1 for a singular field
CHILD = 6  # the message to read next, which for MESSAGE and ENTRY is also its table
EXTRA = 7  # for INLINE, its width; for ENTRY, the step of a value that is a message
STEP_SIZE = 8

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


@inlined
def read_plain_fields(
    data: Array,
    position: int,
    end: int,
    shortcuts: Array,
    message: int,
    arena: Array,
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
        arena[at(row + (shortcut >> KIND_BITS & _SLOT_MASK))] = value
        case = shortcut >> KIND_BITS + SLOT_BITS
        if case:
            arena[at(row + (case & _SLOT_MASK))] = case >> SLOT_BITS
        position, count = after, count + 1
    return position, count, 0


@inlined
def push(stack: Array, depth: int, frame: tuple[int, ...]) -> None:
    for column in range(wire.FRAME_SIZE):
        stack[at(depth), column] = frame[column]


@kernel
def decode(
    chunk: tuple[Array, ...],
    plan: tuple[Array, ...],
    work: tuple[Array, ...],
    root: int,
    max_items: int,
) -> int:
    """Read one message from each segment."""
    (data, starts, ends), (steps, shortcuts, members) = chunk, plan
    arena, regions, counts, saved, roots, stack, state = work
    status = wire.DONE
    for segment in range(state[wire.SEGMENT], len(starts)):
        position, end = starts[segment], ends[segment]
        wire.save(counts, saved)
        row, number = open_row(arena, regions, counts, root)
        roots[segment], message, group = number, root, signed(0)
        # Within a map entry: where its list item points at it.
        entry = signed(0)
        depth, step, items, known, unknown, clashes = signed(0), signed(-1), 0, 0, 0, 0
        mark = position

        while status == wire.DONE:
            if message != NO_MESSAGE:
                position, count, shortcut = read_plain_fields(
                    data, position, end, shortcuts, message, arena, row
                )
                known += count
                # A list's messages need no frame as long as their fields are plain.
                while shortcut and depth < len(stack):
                    head = read_32(data, position)
                    tag_size = 2 if head & 0x80 else 1
                    length, size = wire.size_in(read_64(data, position + tag_size))
                    start = position + tag_size + size
                    stop = start + length
                    if not size or stop > end or items >= max_items:
                        break
                    table = shortcut >> KIND_BITS & _SLOT_MASK
                    child = shortcut >> KIND_BITS + SLOT_BITS & _SLOT_MASK
                    item = open_item(arena, regions, counts, table, number)
                    inner, inner_number = open_row(arena, regions, counts, child)
                    arena[at(item + wire.ITEM_SLOT)] = inner_number
                    position, count, nested = read_plain_fields(
                        data, start, stop, shortcuts, child, arena, inner
                    )
                    items, known = items + 1, known + 1 + count
                    if position < stop:
                        step = shortcut >> KIND_BITS + 2 * SLOT_BITS
                        frame = step, message, row, number, end, group, entry
                        push(stack, depth, frame)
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
                top = stack[at(depth)]
                message, row, number, end = top[1], top[2], top[3], top[4]
                group, entry = top[5], top[6]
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
                    arena[entry] = -1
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
                    member = step << 32 | value & 0xFFFFFFFF
                    if kind == CLOSED_ENUM and place_of(members, member) < 0:
                        if entry:
                            arena[entry] = -1
                        if packed:
                            continue
                        break
                elif kind < BYTES:
                    size = 4 if kind == BITS32 else 8
                    if size > stop - position:
                        status = wire.TRUNCATED
                        break
                    value = read_32(data, position)
                    value |= read_32(data, position + 4) << 32 if size == 8 else 0
                    position += size
                elif kind < MESSAGE:
                    if kind == STRING and not wire.is_text(data, position, stop):
                        status = wire.BAD_UTF8
                        break
                    value, position = position << 32 | (stop - position), stop

                table = steps[s, ITEMS]
                if table >= 0:
                    items += 1
                    if items > max_items:
                        status = wire.TOO_MANY
                        break
                    item = open_item(arena, regions, counts, table, number)
                    slot = item + wire.ITEM_SLOT
                else:
                    slot, was_set = row + steps[s, SLOT], True
                    if steps[s, CASE_SLOT]:
                        case = at(row + steps[s, CASE_SLOT])
                        was_set = arena[case] == steps[s, CASE]
                        arena[case] = steps[s, CASE]
                if kind < MESSAGE:
                    arena[at(slot)] = value
                if not packed:
                    break
            if status != wire.DONE or kind < MESSAGE:
                continue

            if depth == len(stack):
                status = wire.TOO_DEEP
                break
            push(stack, depth, (step, message, row, number, end, group, entry))
            depth += 1
            end, entry = stop, 0
            group = tag >> 3 if wire_type == START_GROUP else 0
            message = steps[s, CHILD] if step >= 0 else NO_MESSAGE
            if step < 0:
                continue

            if kind == INLINE:
                row = slot
                for i in range(0 if was_set else steps[s, EXTRA]):
                    arena[slot + i] = 0
            elif was_set:
                # A singular message sent twice is merged, by entering its row again.
                number = arena[slot]
                row = wire.row_at(regions, message, number)
            else:
                row, number = open_row(arena, regions, counts, message)
                arena[at(slot)] = number
                if kind == ENTRY:
                    entry = slot
                    if steps[s, EXTRA] >= 0:
                        # An entry that lacks its message has an empty one.
                        slot = row + steps[steps[s, EXTRA], SLOT]
                        table = steps[steps[s, EXTRA], CHILD]
                        arena[slot] = open_row(arena, regions, counts, table)[1]

        state[wire.KNOWN] += known
        state[wire.UNKNOWN] += unknown
        state[wire.CLASHES] += clashes
        if status != wire.DONE:
            state[wire.SEGMENT], state[wire.RECORD] = segment, segment
            state[wire.POSITION] = mark
            state[wire.DEPTH], state[wire.STEP] = depth, step
            break
    return status


CRC32C = np.arange(256, dtype=np.int64)
for _ in range(8):
    CRC32C = (CRC32C >> 1) ^ (CRC32C & 1) * 0x82F63B78


@kernel
def is_summed(data: Array, start: int, end: int) -> bool:
    """Whether TFRecord's checksum follows the bytes: CRC-32C, rotated and offset."""
    if end + 4 > len(data):
        return False
    crc = 0xFFFFFFFF
    for position in range(start, end):
        crc = CRC32C[at((crc ^ data[at(position)]) & 0xFF)] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return read_32(data, end) == ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@kernel
def split(data: Array, tfrecord: bool, longest: int, starts: Array, ends: Array) -> int:
    """Find the whole, sound records at the front, and return how many there are."""
    position, trailer = signed(0), 4 * tfrecord
    for count in range(len(starts)):
        if not tfrecord:
            length, start = read_varint(data, position, len(data))
        elif is_summed(data, position, position + 8):
            length, start = read_64(data, position), position + 12
        else:
            return count
        if start < 0 or not 0 <= length <= min(longest, len(data) - start - trailer):
            return count
        if tfrecord and not is_summed(data, start, start + length):
            return count
        starts[count], ends[count], position = (
            start,
            start + length,
            start + length + trailer,
        )
    return len(starts)
