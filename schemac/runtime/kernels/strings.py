"""Work on columns of strings, each stored as offsets into one array of bytes."""

from .base import Array, at, copy, inlined, kernel, signed

# Checkpoints hold these hashes, so the function must never change.
FNV_OFFSET = 0xCBF29CE484222325 - (1 << 64)
FNV_PRIME = 0x100000001B3
VALUE, WORD, GRAM = range(3)


@inlined
def lower(byte: int) -> int:
    return byte + 32 if 65 <= byte <= 90 else byte


@kernel
def digest(data: Array, start: int, end: int, role: int) -> int:
    """FNV-1a, then mixed so that the low bits are good too."""
    value = FNV_OFFSET + role
    for position in range(start, end):
        byte = signed(data[at(position)])
        value = (value ^ (byte if role == VALUE else lower(byte))) * FNV_PRIME
    value = (value ^ (value >> 32 & 0xFFFFFFFF)) * 0x2545F4914F6CDD1D
    return value ^ (value >> 32 & 0xFFFFFFFF)


@inlined
def are_equal(data: Array, first: int, second: int, length: int) -> bool:
    same = True
    for i in range(length):
        same &= data[at(first + i)] == data[at(second + i)]
    return same


@kernel
def gather(data: Array, starts: Array, offsets: Array, out: Array) -> None:
    """Copy string `i` from `starts[i]` in `data` to `offsets[i]` in `out`."""
    for i in range(len(starts)):
        copy(data, starts[i], out, offsets[i], offsets[i + 1])


@kernel
def hash_all(offsets: Array, data: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = digest(data, offsets[i], offsets[i + 1], VALUE)
