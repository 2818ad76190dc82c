"""Avro's binary encoding, read into the arena by a program made from two schemas."""

import numpy as np

from . import wire
from .base import Array, Arrays, at, inlined, kernel, read_32, read_64, signed
from .wire import is_utf8, open_row, read_varint, unzigzag

# Why it stopped, besides the reasons in `wire`.
BAD_LENGTH, BAD_INDEX, BAD_VALUE, LEFTOVER, UNRESOLVED, TOO_MANY_EMPTY = range(8, 14)
# In the state: the cost of the items that took no bytes.
WEIGHTLESS = 8
# Such items cost memory all the same, so each byte pays for only a few.
EMPTY_ITEMS_PER_BYTE = 16
# In place of a root's row number: the writer put a null there.
NULL_ROOT = -2

# A step is (operation, slot, a, b). Slot 0 discards the value.
# These start with a varint:
LONG = 0
INT = 1
STRING = 2
BYTES = 3
ENUM = 4  # the reader's index is lookup[a + index]; there are b symbols
UNION = 5  # go to step lookup[a + index]; there are b branches
LONG_AS_FLOAT = 6
LONG_AS_DOUBLE = 7
RESCALED = 8  # a time, multiplied by a and divided by b
BLOCK = 9  # go to step a at the end of the list; b is the cost of an empty item
# These take a bytes:
FLOAT = 10
DOUBLE = 11
BOOLEAN = 12
FIXED = 13
FLOAT_AS_DOUBLE = 14
# These read nothing:
ITEM = 15  # open a row in table a, or go back a step when the block is used up
CALL = 16  # run the record at step a, in a new row of table b
RETURN = 17
JUMP = 18  # go to step a
LIST = 19
SET = 20  # store a
DEFAULT = 21  # read from a to b, counted from the data's end, until END_DEFAULT
END_DEFAULT = 22
MISMATCH = 23  # the reader has no place for the value that follows
STOP = 24

_PART = (1 << 23) - 1


def shortcuts_of(steps: Array) -> Array:
    """Each step in one word, for `run_plain_steps`; STOP for one that does not fit."""
    operation, slot, a, b = steps.T
    packed = operation | np.clip(b, 0, 0xFF) << 8 | a << 16 | slot << 40
    return np.where((a | slot) & ~_PART, STOP, packed)


@inlined
def run_plain_steps(
    data: Array,
    position: int,
    end: int,
    shortcuts: Array,
    step: int,
    lookup: Array,
    arena: Array,
    row: int,
) -> tuple[int, int]:
    """Run the commonest steps in a loop small enough to stay in registers.

    Returns the position and the first step that needs `decode`, as any fault does.
    """
    stop = min(end, len(data) - wire.LOOKAHEAD)
    while position < stop:
        shortcut, word = shortcuts[at(step)], read_64(data, position)
        operation = shortcut & 0xFF
        if operation <= INT:
            value, size = wire.varint_in(word)
            if not size or (operation == INT and value >> 32):
                break
            value, after = unzigzag(value), position + size
        elif operation <= BYTES:
            length, size = wire.varint_in(word)
            after = position + size + (length >> 1)
            if not size or length & 1 or after > end:
                break
            if not wire.is_plainly_ascii(data, position + size, after):
                break
            value = (position + size) << 32 | length >> 1
        elif operation <= UNION:
            index, after = (word & 0xFF) >> 1, position + 1
            if word & 0x81 or index >= shortcut >> 8 & 0xFF:
                break
            value = lookup[at((shortcut >> 16 & _PART) + index)]
            if value < 0:
                break
            if operation == UNION:
                position, step = after, value
                continue
        elif operation == FLOAT:
            value, after = word, position + 4
        elif operation == DOUBLE:
            value, after = word, position + 8
        elif operation == BOOLEAN and not word & 0xFE:
            value, after = word & 1, position + 1
        elif operation == SET:
            value, after = shortcut >> 16 & _PART, position
        elif operation == JUMP:
            step = shortcut >> 16 & _PART
            continue
        else:
            break
        if after > end:
            break
        if shortcut >> 40:
            arena[at(row + (shortcut >> 40))] = value
        position, step = after, step + 1
    return position, step


@kernel
def decode(
    chunk: Arrays,
    program: Arrays,
    work: Arrays,
    max_items: int,
    max_empty: int,
    lenient: int,
) -> int:
    """Read the records from `firsts[i]` to `firsts[i + 1]` from segment `i`.

    The encoded defaults follow the last segment in `data`. In segment `lenient`, a
    record that is well framed but holds a bad value gets a root of -1 and reading
    goes on. The program leaves each root's row number in slot 1 of row 0.
    """
    (data, starts, ends, firsts), (steps, shortcuts, lookup) = chunk, program
    arena, regions, counts, saved, roots, stack, state = work
    rows = arena, regions, counts
    record = state[wire.RECORD]
    status = wire.DONE
    for segment in range(state[wire.SEGMENT], len(starts)):
        position, end = starts[segment], ends[segment]
        last, weightless = firsts[segment + 1], state[WEIGHTLESS]
        depth, step, mark = 0, 0, position
        for table in range(len(counts)):
            saved[at(table)] = counts[at(table)]
        while record < last and status == wire.DONE:
            row = number = left = items = following = signed(0)
            spoiled = False
            while True:
                position, step = run_plain_steps(
                    data, position, end, shortcuts, following, lookup, arena, row
                )
                mark, value, following = position, 0, step + 1
                s = at(step)
                operation, slot, a = steps[s, 0], steps[s, 1], steps[s, 2]
                flaw = wire.DONE

                if operation == RETURN:
                    frame = at(depth - 1)
                    call, number = stack[frame, 0], stack[frame, 2]
                    if left and stack[frame, 4] >= 0:
                        # The list's next record takes over the frame.
                        left -= 1
                        item, _ = open_row(rows, stack[frame, 4])
                        arena[at(item + wire.OWNER_SLOT)] = number
                        row, number = open_row(rows, steps[at(call), 3])
                        arena[at(item + wire.ITEM_SLOT)] = number
                        following = steps[at(call), 2]
                    elif (
                        stack[frame, 4] >= 0
                        and position < end
                        and not data[at(position)]
                    ):
                        # The list ends here too.
                        position, depth = position + 1, depth - 2
                        row, left = stack[at(depth), 1], stack[at(depth), 3]
                        following = steps[at(call - 2), 2]
                    else:
                        depth, row, following = depth - 1, stack[frame, 1], call + 1
                    continue

                if operation == LIST and depth < len(stack):
                    frame = at(depth)
                    stack[frame, 0], stack[frame, 1], stack[frame, 3] = step, row, left
                    depth += 1
                    # Its first block is read in the same turn.
                    step, following, s = step + 1, step + 2, at(step + 1)
                    operation, a = BLOCK, steps[s, 2]

                if operation <= BLOCK:
                    value, position = read_varint(data, position, end)
                    if position < 0:
                        status = -position
                        break
                    if position - mark == 10 and data[at(position - 1)] > 1:
                        flaw = BAD_VALUE
                    value = unzigzag(value)
                    if operation == LONG:
                        pass
                    elif operation == INT:
                        if not -(1 << 31) <= value < 1 << 31:
                            flaw = BAD_VALUE
                    elif operation <= BYTES:
                        if not 0 <= value <= end - position:
                            status = BAD_LENGTH if value < 0 else wire.TRUNCATED
                            break
                        stop = position + value
                        if operation == STRING and not is_utf8(data, position, stop):
                            flaw = wire.BAD_UTF8
                        value, position = position << 32 | value, stop
                    elif operation == ENUM:
                        if 0 <= value < steps[s, 3]:
                            value = lookup[at(a + value)]
                            flaw = UNRESOLVED if value < 0 else flaw
                        else:
                            flaw = BAD_INDEX
                    elif operation == UNION:
                        if not 0 <= value < steps[s, 3]:
                            status = BAD_INDEX
                            break
                        following = lookup[at(a + value)]
                    elif operation == LONG_AS_FLOAT:
                        value = signed(np.float32(value).view(np.int32))
                    elif operation == LONG_AS_DOUBLE:
                        value = signed(np.float64(value).view(np.int64))
                    elif operation == RESCALED:
                        most = 0x7FFFFFFFFFFFFFFF // a
                        flaw = flaw if -most <= value <= most else BAD_VALUE
                        value = value * a // steps[s, 3]
                    elif value == 0:
                        depth -= 1
                        row, left = stack[at(depth), 1], stack[at(depth), 3]
                        following = a
                    else:
                        if value < 0:
                            # The block's size in bytes follows a negative count.
                            _, position = read_varint(data, position, end)
                            if position < 0:
                                status = -position
                                break
                        left = abs(value)
                        if not 0 < left <= max_items - items:
                            status = wire.TOO_MANY
                            break
                        items += left
                        if steps[s, 3]:
                            # Clamped, so that the product cannot overflow.
                            weightless += min(left, 1 << 40) * steps[s, 3]
                            paid = EMPTY_ITEMS_PER_BYTE * position
                            if weightless - paid > max_empty:
                                status = TOO_MANY_EMPTY
                                break
                        elif left > end - position:
                            status = wire.TRUNCATED
                            break

                elif operation <= FLOAT_AS_DOUBLE:
                    if a > end - position:
                        status = wire.TRUNCATED
                        break
                    if operation == FLOAT:
                        value = read_32(data, position)
                    elif operation == DOUBLE:
                        value = read_64(data, position)
                    elif operation == BOOLEAN:
                        value = signed(data[at(position)])
                        flaw = BAD_VALUE if value > 1 else wire.DONE
                    elif operation == FIXED:
                        value = position << 32 | a
                    else:
                        single = np.uint32(read_32(data, position)).view(np.float32)
                        value = signed(np.float64(single).view(np.int64))
                    position += a

                elif operation == ITEM:
                    if left == 0:
                        following = step - 1
                        continue
                    left -= 1
                    if a >= 0:
                        row, _ = open_row(rows, a)
                        arena[at(row + wire.OWNER_SLOT)] = number
                elif operation == JUMP:
                    following = a
                elif operation == SET:
                    value = a
                elif operation == END_DEFAULT:
                    depth -= 1
                    position, end = stack[depth, 4], stack[depth, 5]
                elif operation == MISMATCH:
                    flaw = UNRESOLVED
                elif operation == STOP:
                    break
                else:
                    if depth == len(stack):
                        status = wire.TOO_DEEP
                        break
                    frame = at(depth)
                    stack[frame, 0], stack[frame, 1] = step, row
                    stack[frame, 2], stack[frame, 3] = number, left
                    depth += 1
                    if operation == DEFAULT:
                        stack[frame, 4], stack[frame, 5] = position, end
                        position, end = len(data) + a, len(data) + steps[s, 3]
                    elif operation == CALL:
                        following, table = a, steps[s, 3]
                        # The table of items, if this call is all that each one does.
                        is_item = step > 0 and steps[step - 1, 0] == ITEM
                        stack[frame, 4] = steps[step - 1, 2] if is_item else -1
                        if table >= 0:
                            slot += row
                            row, number = open_row(rows, table)
                            arena[at(slot)] = number
                    continue

                if flaw != wire.DONE:
                    if segment != lenient:
                        status = flaw
                        break
                    spoiled = True
                elif slot:
                    arena[at(row + slot)] = value

            if status == wire.DONE:
                roots[record] = -1 if spoiled else arena[1]
                record += 1

        if status == wire.DONE and position != end:
            status, mark, record = LEFTOVER, position, max(record - 1, 0)
        if status != wire.DONE:
            state[wire.SEGMENT], state[wire.RECORD] = segment, record
            state[wire.POSITION] = mark
            state[wire.DEPTH], state[wire.STEP] = depth, step
            break
        state[WEIGHTLESS] = weightless
    return status


@kernel
def split_blocks(data: Array, sync: Array, longest: int, blocks: Array) -> int:
    """Find the whole, sound blocks at the front of an uncompressed Avro container.

    The rows of `blocks` take their starts, their ends and their counts of records,
    which must each take a byte or more. Returns how many blocks there are.
    """
    position = signed(0)
    for block in range(blocks.shape[1]):
        count, middle = read_varint(data, position, len(data))
        if middle < 0:
            return block
        size, start = read_varint(data, middle, len(data))
        # A number of ten bytes may have lost its top bits.
        if start < 0 or start - position > 10:
            return block
        count, size = unzigzag(count), unzigzag(size)
        if not 0 < count <= size <= min(longest, len(data) - start - len(sync)):
            return block
        position = start + size
        blocks[0, block], blocks[1, block], blocks[2, block] = start, position, count
        for byte in sync:
            if data[at(position)] != byte:
                return block
            position += 1
    return len(blocks[0])
