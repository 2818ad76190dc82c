"""The way from tapes to columns: the kernels' plan, and views of their work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, join, offsets_of, owners_of
from ..columns import AnyLinks, Column, Lists, Map, Numbers, Strings
from ..forest import Forest
from ..jit import compiled
from ..kernels import dealing
from ..schema import Field
from .tape import ITEM_PRESENT_SLOT, Layout, Memory

# A table, a slot, and the slot and case that say whether a row has a value there.
Cell = tuple[int, int, int, int]
# Columns that fill less of their buffer are copied out of it.
_LEAST_USE = 0.75
# An owner, a pair, and a flag.
_WIDEST_ITEM = 4


class _Recipe(NamedTuple):
    """How a column is made from the next few arrays."""

    column: Any
    is_masked: bool
    is_paired: bool = False
    items: _Recipe | None = None


class Measured(NamedTuple):
    """A tape that is ready to be dealt."""

    dealer: Dealer
    data: Array
    memory: Memory
    roots: Array
    # What it adds to each array.
    lengths: Array
    links: int
    may_repeat_keys: bool

    def size(self) -> int:
        """The bytes that it adds to the columns."""
        return int((self.lengths << self.dealer.plan[:, dealing.SHIFT]).sum())


class Dealer:
    """The arrays that a layout's columns are made of."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._steps: list[list[int]] = []
        # Those that the kernel writes through come first.
        self.dtypes = [np.dtype(each) for each in ("uint8", "int32", "int64")]
        self.dtype_indexes: list[int] = []
        # For each map, the arguments of `may_repeat_keys`.
        self._keys: list[tuple[int, int, int]] = []
        fields = layout.schema.fields
        self._recipes = [self._add_field(each) for each in fields]
        self.plan = np.array(self._steps, np.int64).reshape(-1, dealing.PLAN_SIZE)
        self._lacking = [
            each.index
            for each in fields
            if layout.places[each].case_slot and not each.optional
        ]

    def measure(self, data: Array, memory: Memory, roots: Array) -> Measured:
        tape = memory.tape, memory.regions, memory.counts
        # Enough to sort any list: a word for each owner, and a copy of each item.
        most_rows = max(memory.counts.tolist())
        room = memory.room((1 + _WIDEST_ITEM) * most_rows + dealing.MOST_KEYS)
        lengths = np.empty(len(self.plan), np.int64)
        links = compiled(dealing.measure)(*tape, self.plan, room, lengths)
        may_repeat = False
        for keys in self._keys:
            if memory.counts[keys[0]] > 1 and not may_repeat:
                may_repeat = compiled(dealing.may_repeat_keys)(data, *tape, *keys, room)
        return Measured(self, data, memory, roots, lengths, links, may_repeat)

    def columns(self, arrays: Iterator[Array]) -> list[Any]:
        columns = [_column(each, arrays) for each in self._recipes]
        for index in self._lacking:
            if columns[index].present.all():
                columns[index] = replace(columns[index], present=None)
        return columns

    def _add_field(self, field: Field) -> _Recipe:
        place = self.layout.places[field]
        is_masked = place.case_slot > 0
        cell = place.table, place.slot, place.case_slot, place.case
        if not field.repeated and field.scalar:
            return self._add_scalars(field, cell)
        if is_masked:
            self._add(dealing.PRESENCE, "bool", cell)
        child = field.child.index if field.child else 0
        if not field.repeated:
            self._add(dealing.LINK_OFFSETS, "int64", cell)
            self._add(dealing.LINKS, "int64", cell, child)
            return _Recipe(field.column, is_masked)

        kind = dealing.MAP_OFFSETS if field.column is Map else dealing.LIST_OFFSETS
        if field.column is Map and field.child:
            key = field.child.fields[0]
            slot = self.layout.places[key].slot * (-1 if key.column is Strings else 1)
            self._keys.append((place.items, child, slot))
        cell = place.items, place.slot, 0, 0
        self._add(kind, "int64", cell, place.table)
        if not field.scalar:
            self._add(dealing.LINKS, "int64", cell, child)
            return _Recipe(field.column, is_masked)
        if field.optional_items:
            cell = place.items, place.slot, ITEM_PRESENT_SLOT, 1
        return _Recipe(Lists, is_masked, items=self._add_scalars(field, cell))

    def _add_scalars(self, field: Field, cell: Cell) -> _Recipe:
        scalar, (_, _, case_slot, _) = field.scalar, cell
        assert scalar is not None
        is_masked = case_slot > 0
        if is_masked:
            self._add(dealing.PRESENCE, "bool", cell)
        if scalar.dtype:
            kind = dealing.PAIRS if scalar.paired else dealing.VALUES
            self._add(kind, scalar.dtype, cell)
            return _Recipe(Numbers, is_masked, scalar.paired)
        self._add(dealing.STRING_OFFSETS, "int64", cell)
        self._add(dealing.STRING_BYTES, "uint8", cell)
        return _Recipe(Strings, is_masked)

    def _add(self, kind: int, name: str, cell: Cell, other: int = 0) -> None:
        dtype = np.dtype(name)
        if dtype not in self.dtypes:
            self.dtypes.append(dtype)
        self.dtype_indexes.append(self.dtypes.index(dtype))
        self._steps.append([kind, dtype.itemsize.bit_length() - 1, *cell, other])


class Lot:
    """Columns that grow by a tape at a time, so that they need not be joined."""

    def __init__(self, first: Measured, tapes: float = 1.0) -> None:
        """It starts with `first`, and has room for so many like it in all."""
        self._dealer = dealer = first.dealer
        self._bounds = np.empty((3, len(dealer.plan)), np.int64)
        words = compiled(dealing.place)(dealer.plan, first.lengths, tapes, self._bounds)
        self._views = list(map(np.empty(words, np.int64).view, dealer.dtypes))
        self._has_spare_room = tapes > 1
        self._sizes = np.zeros(len(first.memory.counts), np.int64)
        self._roots: list[Array] = []
        self._links, self._may_repeat_keys = 0, False
        self.add(first)

    def add(self, tape: Measured) -> bool:
        """Use a tape up, if it fits."""
        dealer, memory = self._dealer, tape.memory
        base = self._sizes[dealer.layout.schema.root.index]
        if tape.dealer is not dealer or not compiled(dealing.deal)(
            tape.data,
            memory.tape,
            memory.regions,
            memory.counts,
            dealer.plan,
            tape.lengths,
            self._bounds,
            self._sizes,
            *self._views[:3],
        ):
            return False
        memory.give_back()
        self._roots.append(tape.roots + base if base else tape.roots)
        self._links += tape.links
        self._may_repeat_keys |= tape.may_repeat_keys
        return True

    def forest(self) -> Forest:
        dealer, views, links = self._dealer, self._views, self._links
        schema, (starts, ends, _) = dealer.layout.schema, self._bounds.tolist()
        spans = zip(dealer.dtype_indexes, starts, ends, strict=True)
        arrays = [views[dtype][start:end] for dtype, start, end in spans]
        if self._has_spare_room:
            used = sum(each.nbytes for each in arrays)
            if used < _LEAST_USE * views[0].nbytes:
                arrays = [each.copy() for each in arrays]

        columns = dealer.columns(iter(arrays))
        for field in schema.fields if self._may_repeat_keys else ():
            if field.column is Map and field.child:
                entries = columns[field.index]
                keys = columns[field.child.fields[0].index]
                columns[field.index] = kept = without_repeated_keys(entries, keys)
                links -= len(entries.rows) - len(kept.rows)

        sizes, roots = self._sizes[: len(schema.types)], join(self._roots)
        forest = Forest(schema, columns, sizes, roots)
        # A oneof that switched, or a key sent twice, leaves rows that nothing holds.
        return forest if len(roots) + links == sum(sizes.tolist()) else forest.take()


def _column(recipe: _Recipe, arrays: Iterator[Array]) -> Any:
    """Filled in directly, as a frozen dataclass's constructor is slow."""
    kind, is_masked, is_paired, items = recipe
    column = object.__new__(kind)
    parts = column.__dict__
    parts["present"] = next(arrays) if is_masked else None
    if kind is Numbers:
        parts["values"] = next(arrays).reshape(-1, 2) if is_paired else next(arrays)
        return column
    parts["offsets"] = next(arrays)
    if items:
        parts["items"] = _column(items, arrays)
    else:
        parts["data" if kind is Strings else "rows"] = next(arrays)
    return column


def without_repeated_keys(entries: AnyLinks, keys: Column) -> AnyLinks:
    """Of a map's entries with the same key, keep the last."""
    if entries.lengths.max(initial=0) < 2:
        return entries
    if isinstance(keys, Strings):
        codes = keys.distinct()[1]
    else:
        assert isinstance(keys, Numbers)
        codes = np.unique(keys.values, return_inverse=True)[1]
    owners = owners_of(entries.offsets)
    pairs = owners * len(codes) + codes[entries.rows]
    ordered = np.sort(pairs)
    if (ordered[1:] != ordered[:-1]).all():
        return entries
    kept = np.sort(len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1])
    offsets = offsets_of(np.bincount(owners[kept], minlength=len(entries)))
    return replace(entries, offsets=offsets, rows=entries.rows[kept])
