"""What the two decoding kernels share: the tape, their state, and small readers.

A kernel appends rows to a tape of 64-bit words, which is zero beyond its top. A row is
its table's index followed by that table's slots, and no step starts past `room`. Numba
checks no bounds, so every length and index from the input is checked by hand.
"""

from typing import Any

import numpy as np

from .decorators import inlined, kernel

Array = np.ndarray[Any, Any]

# Why a kernel stopped.
DONE = 0
TAPE_FULL = 1
TRUNCATED = 2
BAD_VARINT = 3
BAD_TAG = 4
BAD_GROUP = 5
BAD_LENGTH = 6
BAD_UTF8 = 7
BAD_INDEX = 8
BAD_VALUE = 9
LEFTOVER = 10
UNRESOLVED = 11
TOO_DEEP = 12
TOO_MANY = 13
TOO_MANY_EMPTY = 14

# Items that take no bytes cost memory all the same, so each byte pays for only a few.
EMPTY_ITEMS_PER_BYTE = 16
# In place of a root's row number: the writer put a null there.
NULL_ROOT = -2

# The state array, from which a stopped kernel can carry on.
SEGMENT = 0  # the segment being read
RECORD = 1  # the record being read
TOP = 2  # the end of the tape after the last whole segment
REACHED = 3  # the end of the tape when the kernel stopped
POSITION = 4
DEPTH = 5
STEP = 6  # the plan's step that was running
KNOWN = 7  # fields that the schema has
UNKNOWN = 8  # fields that it lacks
CLASHES = 9  # of those, fields whose number it has, for another kind of value
WEIGHTLESS = 10  # the cost of the items that took no bytes
STATE_SIZE = 11

# Both kernels keep the step that opened a frame in its first column.
FRAME_SIZE = 7

# A list's items are rows of a table of their own: the owner's row, then the value.
OWNER_SLOT = 1
ITEM_SLOT = 2

# The quick loops read up to this far beyond a position, so they stop short of the end.
LOOKAHEAD = 32
_LOW_BITS = 0x0101010101010101
_HIGH_BITS = ~0x7F7F7F7F7F7F7F7F
# For each length up to 16, the high bits of that many bytes, in two words.
_TAILS = (np.tri(17, 16, -1, np.uint8) << 7).view("<i8").ravel()


@inlined
def at(index: int) -> Any:
    """An unsigned index, which spares Numba the test for a negative one."""
    return np.uint64(index)


@inlined
def signed(value: Any) -> Any:
    """Numba's `int` keeps a narrow or unsigned type; this widens it."""
    return np.int64(value)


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
def read_32(data: Array, position: int) -> int:
    value: int = (
        signed(data[at(position)])
        | signed(data[at(position + 1)]) << 8
        | signed(data[at(position + 2)]) << 16
        | signed(data[at(position + 3)]) << 24
    )
    return value


@inlined
def read_64(data: Array, position: int) -> int:
    return read_32(data, position) | read_32(data, position + 4) << 32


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
def size_in(word: int) -> tuple[int, int]:
    """`varint_in` for a length, which mostly takes one byte."""
    return varint_in(word) if word & 0x80 else (word & 0x7F, 1)


@inlined
def unzigzag(value: int) -> int:
    return ((value >> 1) & 0x7FFFFFFFFFFFFFFF) ^ -(value & 1)


@inlined
def open_row(tape: Array, top: int, table: int, width: int) -> int:
    """Start an empty row at `top` and return the tape's new end."""
    tape[at(top)] = table
    return top + width


@kernel
def is_utf8(data: Array, position: int, end: int) -> bool:
    """Whether the bytes are well formed, by table 3-7 of the Unicode standard."""
    while position < end:
        lead = data[at(position)]
        position += 1
        if lead < 0x80:
            continue
        if not 0xC2 <= lead <= 0xF4:
            return False
        following = 1 if lead < 0xE0 else 2 if lead < 0xF0 else 3
        if following > end - position:
            return False
        low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        for _ in range(following):
            if not low <= data[at(position)] <= high:
                return False
            position, low, high = position + 1, 0x80, 0xBF
    return True


@inlined
def is_plainly_ascii(data: Array, position: int, end: int) -> bool:
    """A quick test, two words at a time. Near the data's end it always says no."""
    if end + 16 > len(data):
        return False
    bits = 0
    while end - position > 16:
        bits |= read_64(data, position) | read_64(data, position + 8)
        if bits & _HIGH_BITS:
            return False
        position += 16
    tail = 2 * (end - position)
    bits = read_64(data, position) & _TAILS[at(tail)]
    return not bits | read_64(data, position + 8) & _TAILS[at(tail + 1)]


@kernel
def rewind(tape: Array, widths: Array, counts: Array, top: int, reached: int) -> None:
    """Take back the rows of a segment that was not finished."""
    address = top
    while address < reached:
        counts[tape[address]] -= 1
        address += widths[tape[address]]
    for address in range(top, reached):
        tape[address] = 0
