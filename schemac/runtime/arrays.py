"""Helpers for ragged arrays, whose row `i` is `items[offsets[i] : offsets[i + 1]]`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .jit import compiled
from .kernels import indices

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
    owners = np.empty(offsets[-1] - offsets[0], np.int64)
    compiled(indices.owners)(offsets, owners)
    return owners


def take_ranges(offsets: Array, rows: Array) -> tuple[Array, Array]:
    """The offsets of `rows` once they are taken, and the items that they hold."""
    taken = np.empty(len(rows) + 1, np.int64)
    items = np.empty(compiled(indices.range_offsets)(offsets, rows, taken), np.int64)
    compiled(indices.range_items)(offsets, rows, items)
    return taken, items


def join(parts: Sequence[Array]) -> Array:
    """Concatenate, without a copy when there is only one. None give no indices."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if parts else np.zeros(0, np.int64)


def join_offsets(parts: Sequence[Array]) -> Array:
    joined = np.empty(sum(len(part) - 1 for part in parts) + 1, np.int64)
    joined[0] = row = 0
    for part in parts:
        np.add(part[1:], joined[row], out=joined[row + 1 : row + len(part)])
        row += len(part) - 1
    return joined


def positions_in(known: Array, keys: Array) -> Array:
    """Where each key is in the sorted array `known`, or -1."""
    places = np.empty(len(keys), np.int64)
    compiled(indices.find)(known, keys, places)
    return places


def batches(records: Array, size: int) -> Sequence[Array]:
    """Parts of at most `size` records, as even as they can be."""
    count = -(-len(records) // size)
    return np.array_split(records, count) if count > 1 else [records]


def renumber(codes: Array, size: int) -> tuple[Array, Array]:
    """The distinct codes, which are below `size`, and each code's place among them."""
    if size > 64 * len(codes):
        distinct, places = np.unique(codes, return_inverse=True)
        return distinct, places
    is_used = np.zeros(size, bool)
    is_used[codes] = True
    distinct, places = np.flatnonzero(is_used), np.empty(size, np.int64)
    places[distinct] = np.arange(len(distinct))
    return distinct, places[codes]
