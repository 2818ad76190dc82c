"""Work on indices and strings that would take NumPy several calls and passes."""

from .base import Array, Arrays, at, copy, inlined, kernel, signed

# The rows of a table's ancestry.
RECORD, CONTEXT, IS_KEYED = range(3)


@inlined
def place_of(known: Array, key: int) -> int:
    """Where a key is in the sorted array `known`, or -1."""
    low, size = 0, len(known)
    # Without a branch on the comparison, which no processor could predict.
    while size > 1:
        half = size >> 1
        low += half * (known[at(low + half)] <= key)
        size -= half
    return low if size and known[at(low)] == key else -1


@kernel
def look_up(known: Array, first: int, buckets: int, keys: Array, out: Array) -> None:
    """Each key's row, from `first` on: first come shared buckets, then `known`."""
    for i in range(len(keys)):
        place = place_of(known, keys[i])
        out[i] = first + (keys[i] % buckets if place < 0 else buckets + place)


@kernel
def range_offsets(offsets: Array, rows: Array, out: Array) -> int:
    """Fill `out` with the offsets of `rows` once they are taken; return the last."""
    out[0] = total = 0
    for i in range(len(rows)):
        total += offsets[rows[i] + 1] - offsets[rows[i]]
        out[i + 1] = total
    return total


@kernel
def range_items(offsets: Array, rows: Array, out: Array) -> None:
    count = 0
    for row in rows:
        for item in range(offsets[row], offsets[row + 1]):
            out[at(count)] = item
            count += 1


@kernel
def inherit(above: Array, rows: Array, links: Arrays, context: int, out: Array) -> None:
    """Pass rows' ancestry to their children: `context`, unless 0 or under a key."""
    offsets, children = links
    for i in range(len(rows)):
        record, is_keyed = above[RECORD, rows[i]], above[IS_KEYED, rows[i]]
        own = context if context and not is_keyed else above[CONTEXT, rows[i]]
        for item in range(offsets[i], offsets[i + 1]):
            child = at(children[at(item)])
            out[RECORD, child], out[CONTEXT, child] = record, own
            out[IS_KEYED, child] = is_keyed


@kernel
def intern(hashes: Array, table: Array, codes: Array, rows: Array) -> int:
    """Fill `codes` with each hash's number, and `rows` with each number's first.

    `table` is zeroed, and a power of two above their length. Returns how many differ.
    """
    mask, count = len(table) - 1, 0
    for i in range(len(codes)):
        place = hashes[i] & mask
        while table[place] and hashes[rows[table[place] - 1]] != hashes[i]:
            place = (place + 1) & mask
        if not table[place]:
            rows[count] = i
            table[place] = count = count + 1
        codes[i] = table[place] - 1
    return count


# Checkpoints hold these hashes, so `digest` (FNV-1a, then mixed) must never change.
FNV_OFFSET = 0xCBF29CE484222325 - (1 << 64)
FNV_PRIME = 0x100000001B3
VALUE, WORD, GRAM = range(3)


@inlined
def lower(byte: int) -> int:
    return byte + 32 if 65 <= byte <= 90 else byte


@inlined
def mix(value: int) -> int:
    """Make the low bits as good as the high ones."""
    value = (value ^ (value >> 32 & 0xFFFFFFFF)) * 0x2545F4914F6CDD1D
    return value ^ (value >> 32 & 0xFFFFFFFF)


@kernel
def digest(data: Array, start: int, end: int, role: int) -> int:
    value = FNV_OFFSET + role
    for position in range(start, end):
        byte = signed(data[at(position)])
        value = (value ^ (byte if role == VALUE else lower(byte))) * FNV_PRIME
    return mix(value)


@kernel
def gather(data: Array, starts: Array, offsets: Array, out: Array) -> None:
    """Copy string `i` from `starts[i]` in `data` to `offsets[i]` in `out`."""
    for i in range(len(starts)):
        copy(data, starts[i], out, offsets[i], offsets[i + 1])


@kernel
def hash_all(offsets: Array, data: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = digest(data, offsets[i], offsets[i + 1], VALUE)
