"""Protobuf's framing and wire format, read into the arena by a table of steps."""

import numpy as np

from . import wire
from .arrays import place_of
from .base import Array, Arrays, at, inlined, kernel, read_32, read_64, signed
from .wire import ITEM_SLOT, OWNER_SLOT, open_row, read_varint, unzigzag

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
# How to read past an unknown field, by its wire type.
_SKIP_AS = np.array([INTEGER, BITS64, BYTES, MESSAGE, MESSAGE, BITS32])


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
def read_plain(
    arrays: Arrays, message: int, row: int, position: int, end: int
) -> tuple[int, int, int]:
    """Read the commonest fields in a loop small enough to stay in registers.

    Returns the position of the first that needs `decode`. If that is a list's message,
    also its shortcut, and its place in the form that a string's has.
    """
    if message == NO_MESSAGE:
        return position, 0, 0
    data, shortcuts, arena, state = arrays
    first, stop = shortcuts[at(message)], min(end, len(data) - wire.LOOKAHEAD)
    tags, count = shortcuts[at(message + 1)] - first, 0
    while position < stop:
        tag, start = signed(data[at(position)]), position + 1
        if tag >= 0x80:
            # Only tags of one or two bytes have shortcuts. Others come out too large.
            tag, start = tag & 0x7F | signed(data[at(start)]) << 7, start + 1
        shortcut = shortcuts[at(first + tag)] if tag < tags else 0
        if not shortcut:
            break
        kind, wire_type, value = shortcut & 15, tag & 7, read_64(data, start)
        if wire_type == VARINT:
            value, size = wire.varint_in(value)
            if not size:
                break
            after = start + size
            if kind == BOOLEAN:
                value = min(value, 1)
        elif wire_type != LEN:
            after = start + (4 if wire_type == I32 else 8)
        else:
            length, size = wire.varint_in(value)
            value, after = (start + size) << 32 | length, start + size + length
            if not size or after > end:
                break
            if kind == MESSAGE:
                state[wire.KNOWN] += count
                return position, shortcut, value
            if kind == STRING and not wire.is_plainly_ascii(data, start + size, after):
                break
        if after > end:
            break
        arena[at(row + (shortcut >> KIND_BITS & _SLOT_MASK))] = value
        case = shortcut >> KIND_BITS + SLOT_BITS
        if case:
            arena[at(row + (case & _SLOT_MASK))] = case >> SLOT_BITS
        position, count = after, count + 1
    state[wire.KNOWN] += count
    return position, 0, 0


@inlined
def push(stack: Array, depth: int, frame: tuple[int, ...]) -> None:
    for column in range(wire.FRAME_SIZE):
        stack[at(depth), column] = frame[column]


@kernel
def decode(
    chunk: Arrays, plan: Arrays, work: Arrays, root: int, max_items: int, strict: bool
) -> int:
    """Read one message from each segment. After a fault, `state` says where it was."""
    (data, starts, ends), (steps, shortcuts, members) = chunk, plan
    arena, regions, counts, saved, roots, stack, state = work
    rows, arrays = (arena, regions, counts), (data, shortcuts, arena, state)
    for segment in range(state[wire.SEGMENT], len(starts)):
        state[wire.SEGMENT] = state[wire.RECORD] = segment
        position, end, message = starts[segment], ends[segment], root
        for table in range(len(counts)):
            saved[at(table)] = counts[at(table)]
        row, number = open_row(rows, root)
        roots[segment] = number
        # Within a map's entry, `entry` is where its list item points at it.
        depth = items = group = entry = signed(0)

        while True:
            position, shortcut, span = read_plain(arrays, message, row, position, end)
            # A list's messages need no frame as long as their fields are plain.
            while shortcut and depth < len(stack) and items < max_items:
                start, stop = span >> 32, (span >> 32) + (span & 0xFFFFFFFF)
                step = shortcut >> KIND_BITS + 2 * SLOT_BITS
                child = shortcut >> KIND_BITS + SLOT_BITS & _SLOT_MASK
                item, _ = open_row(rows, shortcut >> KIND_BITS & _SLOT_MASK)
                arena[at(item + OWNER_SLOT)], items = number, items + 1
                inner, inner_number = open_row(rows, child)
                arena[at(item + ITEM_SLOT)] = inner_number
                state[wire.KNOWN] += 1
                position, shortcut, span = read_plain(arrays, child, inner, start, stop)
                if position < stop:
                    push(stack, depth, (step, message, row, number, end, group, entry))
                    message, row, number = child, inner, inner_number
                    depth, end, group, entry = depth + 1, stop, 0, 0
                    continue
                position, shortcut, span = read_plain(arrays, message, row, stop, end)

            if position == end and not group:
                if depth == 0:
                    break
                depth, top = depth - 1, stack[at(depth - 1)]
                message, row, number, end = top[1], top[2], top[3], top[4]
                group, entry = top[5], top[6]
                continue

            mark = state[wire.POSITION] = position
            state[wire.DEPTH], state[wire.STEP] = depth, -1
            tag, position = read_varint(data, position, end)
            wire_type, stop = tag & 7, end
            if position < 0:
                return -position
            if not 8 <= tag <= 0xFFFFFFFF or wire_type > I32 or position - mark > 5:
                return wire.BAD_TAG
            if wire_type == END_GROUP:
                if tag >> 3 != group:
                    return wire.BAD_GROUP
                end, group = position, 0
                continue

            step = state[wire.STEP] = find_step(steps, message << 32 | tag)
            if wire_type == LEN:
                length, position = read_varint(data, position, end)
                if position < 0 or not 0 <= length <= end - position:
                    return -position if position < 0 else wire.TRUNCATED
                stop = position + length

            if step >= 0:
                state[wire.KNOWN] += 1
                kind, s = steps[at(step), KIND], at(step)
            else:
                state[wire.UNKNOWN] += 1
                clashing = find_step(steps, message << 32 | tag | ANY_WIRE_TYPE)
                state[wire.CLASHES] += clashing >= 0
                if clashing >= 0 and strict:
                    state[wire.STEP] = clashing
                    return wire.WRONG_TYPE
                kind, s = _SKIP_AS[wire_type], at(0)

            # Once for most fields, and once for each item of a packed list.
            packed = wire_type == LEN and kind < BYTES
            slot, value, was_set = 0, 0, False
            while not (packed and position == stop):
                if kind < BITS32:
                    value, position = read_varint(data, position, stop)
                    if position < 0:
                        return -position
                    if kind == BOOLEAN:
                        value = 1 if value else 0
                    elif kind == ZIGZAG32:
                        value = unzigzag(value & 0xFFFFFFFF)
                    elif kind == ZIGZAG64:
                        value = unzigzag(value)
                elif kind < BYTES:
                    size = 4 if kind == BITS32 else 8
                    if size > stop - position:
                        return wire.TRUNCATED
                    value = read_32(data, position)
                    value |= read_32(data, position + 4) << 32 if size == 8 else 0
                    position += size
                elif kind < MESSAGE:
                    if kind == STRING and not wire.is_utf8(data, position, stop):
                        return wire.BAD_UTF8
                    value, position = position << 32 | (stop - position), stop

                member, slot = step << 32 | value & 0xFFFFFFFF, 0
                if step < 0 or (kind == CLOSED_ENUM and place_of(members, member) < 0):
                    # An entry goes whole if its closed enum does not know its value.
                    if entry and step >= 0:
                        arena[entry] = -1
                elif steps[s, ITEMS] >= 0:
                    if items >= max_items:
                        return wire.TOO_MANY
                    item, _ = open_row(rows, steps[s, ITEMS])
                    arena[at(item + OWNER_SLOT)] = number
                    slot, items = item + ITEM_SLOT, items + 1
                else:
                    slot, was_set = row + steps[s, SLOT], True
                    if steps[s, CASE_SLOT]:
                        case = at(row + steps[s, CASE_SLOT])
                        was_set = arena[case] == steps[s, CASE]
                        arena[case] = steps[s, CASE]
                if slot and kind < MESSAGE:
                    arena[at(slot)] = value
                if not packed:
                    break
            if kind < MESSAGE:
                continue

            if depth == len(stack):
                return wire.TOO_DEEP
            push(stack, depth, (step, message, row, number, end, group, entry))
            depth, end, entry = depth + 1, stop, 0
            group = tag >> 3 if wire_type == START_GROUP else 0
            message = steps[s, CHILD] if step >= 0 else NO_MESSAGE
            if kind == INLINE:
                row = slot
                if not was_set:
                    arena[slot : slot + steps[s, EXTRA]] = 0
            elif was_set:
                # A singular message sent twice is merged, by entering its row again.
                number = arena[slot]
                row = wire.row_at(regions, message, number)
            elif step >= 0:
                row, number = open_row(rows, message)
                arena[at(slot)] = number
                entry, held = slot if kind == ENTRY else 0, steps[s, EXTRA]
                if entry and held >= 0:
                    # An entry that lacks its message has an empty one.
                    _, empty = open_row(rows, steps[held, CHILD])
                    arena[row + steps[held, SLOT]] = empty
    return wire.DONE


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
        starts[count], ends[count] = start, start + length
        position = ends[count] + trailer
    return len(starts)
