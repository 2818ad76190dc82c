"""Index arithmetic that would take NumPy several calls and passes."""

import math

from .decorators import inlined, kernel
from .wire import Array, at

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


@inlined
def row_of(known: Array, buckets: int, key: int) -> int:
    """A key's row in a vocabulary: its own, or else one that it shares."""
    place = place_of(known, key)
    return 1 + (key % buckets if place < 0 else buckets + place)


@kernel
def find(known: Array, keys: Array, out: Array) -> None:
    for i in range(len(keys)):
        out[i] = place_of(known, keys[i])


@kernel
def look_up(known: Array, buckets: int, keys: Array, out: Array) -> None:
    for i in range(len(keys)):
        out[i] = row_of(known, buckets, keys[i])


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
def owners(offsets: Array, out: Array) -> None:
    for row in range(len(offsets) - 1):
        for item in range(offsets[row], offsets[row + 1]):
            out[at(item - offsets[0])] = row


@kernel
def sizes(offsets: Array, out: Array) -> None:
    """For each row: the log of one more than its length, whether that is 0, and a 0."""
    for row in range(len(out)):
        length = offsets[row + 1] - offsets[row]
        out[row, 0], out[row, 1], out[row, 2] = math.log1p(length), length == 0, 0


@kernel
def inherit(
    above: Array,
    rows: Array,
    offsets: Array,
    children: Array,
    context: int,
    is_transparent: bool,
    below: Array,
) -> None:
    """Pass the ancestry of some rows on to their children.

    They get `context`, unless they lie under a key or their holder is transparent.
    """
    for i in range(len(rows)):
        record, is_keyed = above[RECORD, rows[i]], above[IS_KEYED, rows[i]]
        own = above[CONTEXT, rows[i]] if is_keyed or is_transparent else context
        for item in range(offsets[i], offsets[i + 1]):
            child = at(children[at(item)])
            below[RECORD, child], below[CONTEXT, child] = record, own
            below[IS_KEYED, child] = is_keyed
