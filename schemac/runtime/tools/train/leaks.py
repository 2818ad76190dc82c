"""Finding a field that gives a target away on its own.

The examples are sorted by the field. If neighbours then nearly always have the same
label, the field decides it, whether by a threshold, a code or by being there at all.
"""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...data.columns import Array, Column, Links, Lists
from ...data.conversions import as_floats, keys_of
from ...nn.preparing import Masked
from ...schema.paths import is_pair, key_field
from ...schema.scalars import Scalar
from ...schema.spelling import bracketed
from ...schema.tables import Field, Type
from ..explain.rows_by_path import MOST_KEYS, commonest, key_names

MOST_EXAMPLES = 4000
_MOST_CLUES = 3000
_DEEPEST = 12
# Neighbours reveal a label if they differ at most this share as much as random pairs.
_CLASS_SHARE, _NUMBER_SHARE = 0.2, 0.05
# With fewer random pairs that differ, chance could look like a leak.
_FEWEST_DIFFERENCES = 15


class _Place(NamedTuple):
    type: Type
    rows: Array
    owners: Array
    path: str
    # Whether `path` ends in a key, and so names all that lies beneath.
    is_keyed: bool = False
    depth: int = 0


class LeakFinder:
    def __init__(self, masked: Masked, units: Array) -> None:
        """Examples of one unit share fields and labels alike, which proves nothing."""
        self._masked, self._units = masked, units
        self._size = len(units)
        self._clues = list(itertools.islice(self._find_clues(), _MOST_CLUES))

    def leaks(self, records: Array, labels: Array, is_number: bool) -> list[str]:
        """The paths of the fields that give these examples' labels away."""
        shuffled = np.random.default_rng(0).permutation(len(records))
        records = records[shuffled]
        _, codes, counts = np.unique(
            labels[shuffled], axis=0, return_inverse=True, return_counts=True
        )
        codes, shares = codes.ravel(), counts / len(records)
        ranks = (shares.cumsum() - shares / 2)[codes]
        differing = 1 - (shares**2).sum()
        found = []
        for path, clue in self._clues:
            order = np.argsort(clue[records], kind="stable")
            apart = np.diff(self._units[records[order]]) != 0
            pairs = int(apart.sum())
            if pairs * differing < _FEWEST_DIFFERENCES:
                continue
            if is_number:
                spread = (np.diff(ranks[order])[apart] ** 2).mean()
                is_leak = spread <= _NUMBER_SHARE * 2 * ranks.var()
            else:
                # Even a perfect clue changes its label between one class and the next.
                changes = (np.diff(codes[order]) != 0)[apart].sum() - (len(counts) - 1)
                is_leak = changes <= _CLASS_SHARE * pairs * differing
                is_leak &= 5 * len(counts) <= pairs
            if is_leak:
                found.append(path)
        return list(dict.fromkeys(found))

    def _find_clues(self) -> Iterator[tuple[str, Array]]:
        """Paths, nearest the root first, each with a number for every example."""
        forest = self._masked.forest
        places = deque([_Place(forest.root, forest.roots, np.arange(self._size), "")])
        while places:
            place = places.popleft()
            key = key_field(place.type) if place.is_keyed else None
            for field in self._masked.by_type[place.type]:
                column = self._masked.columns[field].take(place.rows)
                path = self._path(place, field)
                if field.scalar and field is not key:
                    for clue in self._leaf_clues(column, field.scalar, place.owners):
                        yield path, clue
                elif field.child and isinstance(column, Links):
                    owners = place.owners.repeat(column.lengths)
                    yield path or field.label, self._counts(owners)
                    held = field.child, column.rows, owners, path
                    below = _Place(*held, place.is_keyed, place.depth + 1)
                    if len(owners) and place.depth < _DEEPEST:
                        parts = self._by_key(below) if field.repeated else [below]
                        yield from (
                            (p.path, self._counts(p.owners))
                            for p in parts
                            if p is not below
                        )
                        places += parts

    def _path(self, place: _Place, field: Field) -> str:
        forest = self._masked.forest
        if place.is_keyed or (forest.is_grouped and place.type is forest.root):
            return place.path
        return f"{place.path}.{field.label}".lstrip(".")

    def _by_key(self, place: _Place) -> list[_Place]:
        field = key_field(place.type) if is_pair(place.type) else None
        if place.is_keyed or not field or not field.scalar or not place.path:
            return [place]
        column = self._masked.forest.columns[field.index].take(place.rows)
        keys, places = keys_of(column, field.scalar), []
        firsts, _ = commonest(keys, MOST_KEYS)
        names = key_names(column.take(firsts), field.scalar)
        for key, name in zip(keys[firsts], names, strict=True):
            own, path = keys == key, place.path + bracketed(name)
            rows, owners = place.rows[own], place.owners[own]
            places.append(_Place(place.type, rows, owners, path, True, place.depth))
        return places

    def _leaf_clues(
        self, column: Column, scalar: Scalar, owners: Array
    ) -> Iterator[Array]:
        if isinstance(column, Lists):
            column, owners = column.items, owners.repeat(column.lengths)
            yield self._counts(owners)
        present = np.flatnonzero(column.mask())
        column, owners = column.take(present), owners[present]
        is_ordered = scalar.meaning in ("number", "time")
        values = as_floats(column, scalar) if is_ordered else keys_of(column, scalar)
        is_single = self._counts(owners).max(initial=0) < 2
        if is_ordered or is_single:
            largest = np.full(self._size, -np.inf)
            np.fmax.at(largest, owners, values.astype(np.float64))
            yield largest
        # Whether there is an event of some kind.
        if not is_single and (not is_ordered or "int" in str(scalar.dtype)):
            firsts, counts = commonest(values, MOST_KEYS)
            for first in firsts[counts >= _FEWEST_DIFFERENCES]:
                yield self._counts(owners[values == values[first]]) > 0

    def _counts(self, owners: Array) -> Array:
        return np.bincount(owners, minlength=self._size)
