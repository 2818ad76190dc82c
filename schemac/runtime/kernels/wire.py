"""What the decoding kernels share: the arena, their state, and small readers.

An arena is an array of 64-bit words with a region for each table, and zero where it
holds no row. Slot `i` of a row is at `row + i`, from 1 on. `rows` stands for the arena,
its regions, and each table's count of rows. Numba checks no bounds, so every length and
index from the input is checked by hand.
"""

import numpy as np

from .base import Array, Arrays, at, inlined, kernel, read_64, signed

# Why a kernel stopped.
DONE, TRUNCATED, BAD_VARINT, BAD_TAG, BAD_GROUP, BAD_UTF8, TOO_DEEP, TOO_MANY = range(8)
WRONG_TYPE = -1

# The state, from which a stopped kernel can carry on: where it was, and in which step.
SEGMENT, RECORD, POSITION, DEPTH, STEP = range(5)
# The fields that the schema has, that it lacks, and that it has with another type.
KNOWN, UNKNOWN, CLASHES = range(5, 8)
STATE_SIZE = 9

# The columns of `regions`. A region has one row more than its capacity, for `open_row`.
BASE, WIDTH, CAPACITY = range(3)
REGION_SIZE = 3
# A frame of the stack starts with the step that opened it.
FRAME_SIZE = 7

# A list's items are rows of a table of their own: the owner's row, then the value.
# If items may be null, a last slot is set for those that are not.
OWNER_SLOT, ITEM_SLOT, ITEM_PRESENT_SLOT = 1, 2, 3

# The quick loops read up to this far beyond a position, so they stop short of the end.
LOOKAHEAD = 32
_LOW_BITS = 0x0101010101010101
_HIGH_BITS = ~0x7F7F7F7F7F7F7F7F
# For each length up to 16, the high bits of that many bytes, in two words.
_TAILS = (np.tri(17, 16, -1, np.uint8) << 7).view("<i8").ravel()


@inlined
def read_varint(data: Array, position: int, end: int) -> tuple[int, int]:
    """The value and the next position; for a bad varint, a negated status instead."""
    if position < end and data[at(position)] < 0x80:
        return signed(data[at(position)]), position + 1
    value, shift = 0, 0
    while position < end and shift < 70:
        byte = signed(data[at(position)])
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
    return 0, -BAD_VARINT if shift == 70 else -TRUNCATED


@inlined
def varint_in(word: int) -> tuple[int, int]:
    """The varint at the start of eight bytes, and its size; 0 if it runs past them.

    Sizes vary at random, so there is one branch here and not one for each byte.
    """
    if word & 0x8080 != 0x8080:
        more = word >> 7 & 1
        return word & 0x7F | word >> 1 & 0x3F80 & -more, 1 + more
    stops = ~word & _HIGH_BITS
    mask = stops ^ (stops - 1)
    size = (mask & _LOW_BITS) * _LOW_BITS >> 56
    word &= mask
    word = word & 0x007F007F007F007F | (word & 0x7F007F007F007F00) >> 1
    word = word & 0x00003FFF00003FFF | (word & 0x3FFF00003FFF0000) >> 2
    return word & 0x0FFFFFFF | word >> 32 << 28, size if stops else 0


@inlined
def unzigzag(value: int) -> int:
    return ((value >> 1) & 0x7FFFFFFFFFFFFFFF) ^ -(value & 1)


@inlined
def row_at(regions: Array, table: int, number: int) -> int:
    place = at(REGION_SIZE * table)
    number = min(number, regions[place + at(CAPACITY)])
    row: int = regions[place + at(BASE)] + number * regions[place + at(WIDTH)]
    return row


@inlined
def open_row(rows: Arrays, table: int) -> tuple[int, int]:
    """A new, empty row and its number.

    Rows beyond the capacity all share one place, and are only counted. The caller then
    knows how much room to make, and reads the chunk again.
    """
    (arena, regions, counts), place = rows, at(REGION_SIZE * table)
    number, width = counts[at(table)], regions[place + at(WIDTH)]
    counts[at(table)] = number + 1
    if number < regions[place + at(CAPACITY)]:
        return regions[place + at(BASE)] + number * width, number
    row = row_at(regions, table, number)
    arena[row + 1 : row + 1 + width] = 0
    return row, number


@inlined
def is_plainly_ascii(data: Array, position: int, end: int) -> bool:
    """A quick test, two words at a time. Near the data's end it always says no."""
    if end + 16 > len(data):
        return False
    if end - position <= 16:
        tail = 2 * (end - position)
        bits = read_64(data, position) & _TAILS[at(tail)]
        return not bits | read_64(data, position + 8) & _TAILS[at(tail + 1)]
    bits = 0
    # Long steps, as no processor can predict the last. Its reads overlap.
    while position < end and not bits:
        for offset in (0, 16, 32, 48):
            start = min(position + offset, end - 16)
            bits |= (read_64(data, start) | read_64(data, start + 8)) & _HIGH_BITS
        position += 64
    return not bits


@inlined
def is_utf8(data: Array, position: int, end: int) -> bool:
    """Whether the bytes are well formed, by table 3-7 of the Unicode standard."""
    if is_plainly_ascii(data, position, end):
        return True
    while position < end:
        lead, position = data[at(position)], position + 1
        following = 0 if lead < 0x80 else 1 if lead < 0xE0 else 2 if lead < 0xF0 else 3
        if following and not (0xC2 <= lead <= 0xF4 and following <= end - position):
            return False
        low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        for _ in range(following):
            if not low <= data[at(position)] <= high:
                return False
            position, low, high = position + 1, 0x80, 0xBF
    return True


@kernel
def rewind(arena: Array, regions: Array, counts: Array, saved: Array) -> None:
    """Take back the rows since `saved`."""
    for table in range(len(counts)):
        if counts[table] > saved[table]:
            last = row_at(regions, table, counts[table] - 1)
            width = regions[REGION_SIZE * table + WIDTH]
            arena[row_at(regions, table, saved[table]) + 1 : last + width + 1] = 0
            counts[table] = saved[table]
