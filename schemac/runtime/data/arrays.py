"""Helpers for ragged arrays, whose row `i` is `items[offsets[i] : offsets[i + 1]]`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..jit import compiled
from ..kernels import indices

Array = np.ndarray[Any, Any]


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def lengths_of(offsets: Array) -> Array:
    lengths: Array = offsets[1:] - offsets[:-1]
    return lengths


def owners_of(offsets: Array) -> Array:
    """For each item, the row that holds it."""
    return np.arange(len(offsets) - 1).repeat(lengths_of(offsets))


def take_ranges(offsets: Array, rows: Array) -> tuple[Array, Array]:
    """The offsets of `rows` once they are taken, and the items that they hold."""
    taken = np.empty(len(rows) + 1, np.int64)
    items = np.empty(compiled(indices.range_offsets)(offsets, rows, taken), np.int64)
    compiled(indices.range_items)(offsets, rows, items)
    return taken, items


def join(parts: Sequence[Array]) -> Array:
    """Concatenate, without a copy when there is only one. None give no indices."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.arange(0)])


def positions_in(known: Array, keys: Array, first: int = -1, buckets: int = 1) -> Array:
    """Where each key is in the sorted array `known`, or -1; or see `look_up`."""
    places = np.empty(len(keys), np.int64)
    compiled(indices.look_up)(known, first, buckets, keys, places)
    return places


def batches(records: Array, size: int) -> Sequence[Array]:
    """Parts of at most `size` records, as even as they can be."""
    count = -(-len(records) // size)
    return np.array_split(records, count) if count > 1 else [records]


def renumber(codes: Array) -> tuple[Array, Array]:
    """Where each distinct code is first found, and each one's number among those."""
    table = np.zeros(2 << len(codes).bit_length(), np.int64)
    numbers, firsts = np.empty((2, len(codes)), np.int64)
    return firsts[: compiled(indices.intern)(codes, table, numbers, firsts)], numbers
