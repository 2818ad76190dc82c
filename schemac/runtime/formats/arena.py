"""The arena of rows that the kernels decode into, and the columns made from it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array, Column, Lists, Numbers, Strings, join, offsets_of
from ..data.forest import Forest
from ..jit import compiled
from ..kernels import columns as kernel
from ..kernels import wire
from ..schema.scalars import Scalar
from ..schema.tables import Field, Schema

# Large enough to hide Python's overhead, small enough for the arena to stay in cache.
CHUNK_BYTES = 1 << 20
_MOST_SPARE_WORDS = 4 * 2**20
# Before the first region comes a row for the kernels' own use.
_SCRATCH_WORDS = 4
_EMPTY: Array = np.arange(0)
SPARES: deque[Workspace] = deque(maxlen=12)
# A table, a slot, and the slot and case that say whether a row has a value there.
Cell = tuple[int, ...]
# Makes a column from the next few arrays.
Maker = Callable[[Iterator[Array]], Column]
# Those that the kernel writes through come first.
_DTYPES = ["uint8", "int32", "int64", "bool", "uint32", "uint64", "float32", "float64"]
_OFFSETS = {"list": kernel.LIST_OFFSETS, "map": kernel.MAP_OFFSETS}


class Place(NamedTuple):
    table: int
    # The value's first slot: in the owner's row, or for a list in the item's.
    slot: int
    # The field is set when this slot of the owner's row holds `case`; 0 if always.
    case_slot: int
    case: int
    # The table of a list's items; -1 for a singular field.
    items: int


class Layout:
    """The arena's tables: the schema's types in order, then one for each list."""

    def __init__(self, schema: Schema, lacking: Container[Field] = ()) -> None:
        """Fields in `lacking` may be absent although the schema requires them."""
        self.schema, self.places = schema, dict[Field, Place]()
        self.widths = widths = [0] * len(schema.types)
        for table, type_ in enumerate(schema.types.values()):
            case_slots: dict[object, int] = {}
            for case, field in enumerate(type_.fields, 1):
                # A string takes one slot: its position and its length, 32 bits each.
                case_slot, slots = 0, 2 if field.scalar and field.scalar.paired else 1
                if field.has_presence or field in lacking:
                    choice = field.choice_name or field
                    case_slot = case_slots.setdefault(choice, widths[table] + 1)
                    widths[table] = max(widths[table], case_slot)
                if field.repeated:
                    slot, items = wire.ITEM_SLOT, len(widths)
                    widths.append(1 + slots + field.optional_items)
                else:
                    slot, items = widths[table] + 1, -1
                    widths[table] += slots
                self.places[field] = Place(table, slot, case_slot, case, items)
        # The most that chunks have needed so far, so that few are read twice.
        self.regions = self.with_room(np.full(len(widths), 16))

    def with_room(self, capacities: Array) -> Array:
        """Regions for so many rows of each table, and after them the arena's size."""
        bases = offsets_of((capacities + 1) * self.widths) + _SCRATCH_WORDS
        tables = np.stack([bases[:-1], self.widths, capacities], 1)
        regions = np.append(tables, bases[-1] + 1)
        if regions[-1] <= _MOST_SPARE_WORDS:
            self.regions = regions
        return regions


class Workspace:
    """What a kernel decodes a chunk into. Fresh pages are costly, so it is reused."""

    arena = stack = saved = _EMPTY
    rows = _EMPTY, _EMPTY, _EMPTY

    def prepare(self, regions: Array, records: int, depth: int) -> None:
        self.saved.fill(0)
        self.rewind()
        if len(self.arena) < regions[-1]:
            self.arena = np.zeros(regions[-1], np.int64)
        if len(self.stack) != depth:
            self.stack = np.empty((depth, wire.FRAME_SIZE), np.int64)
        # The rows of each table, and those that it had before the last segment.
        self.counts = np.zeros(len(regions) // wire.REGION_SIZE, np.int64)
        self.saved, self.roots = self.counts.copy(), np.empty(records, np.int64)
        self.state = np.zeros(wire.STATE_SIZE, np.int64)
        self.rows = self.arena, regions, self.counts
        self.arrays = *self.rows, self.saved, self.roots, self.stack, self.state

    def rewind(self) -> None:
        """Take back the rows of the segment that was being read."""
        compiled(wire.rewind)(*self.rows, self.saved)

    def give_back(self) -> None:
        if max(len(self.arena), self.stack.size) <= _MOST_SPARE_WORDS:
            SPARES.append(self)


class Measured(NamedTuple):
    """A decoded chunk that is ready to be appended."""

    plan: ColumnPlan
    data: Array
    work: Workspace
    roots: Array
    # What it adds to each array, and how many links that includes.
    lengths: Array
    links: int

    def forest(self) -> Forest:
        return ColumnBuilder(self).forest()


class ColumnPlan:
    """The arrays that a layout's columns are made of."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self._steps, self._maps = layout, list[list[int]](), list[Array]()
        self.makers = [self._field(each) for each in layout.schema.fields]
        self.dtypes = [step.pop() for step in self._steps]
        self.steps = np.array(self._steps, np.int64).reshape(-1, kernel.OTHER + 1)

    def measure(self, data: Array, work: Workspace, roots: Array) -> Measured:
        data.setflags(write=False)  # Or the kernels would be compiled for each kind.
        counts = work.counts.tolist()
        for each in self._maps:
            if (entries := counts[each[0]]) > 1:
                seen = np.zeros(2 << entries.bit_length(), np.int64)
                compiled(kernel.drop_repeated_keys)(data, work.rows, each, seen)
        # Enough to sort any list: a word for each owner, and up to four for each item.
        room = np.empty(5 * max(counts) + 1, np.int64)
        lengths = np.empty(len(self.steps), np.int64)
        links = compiled(kernel.measure)(work.rows, self.steps, room, lengths)
        return Measured(self, data, work, roots, lengths, links)

    def _field(self, field: Field) -> Maker:
        table, slot, case_slot, case, items = self.layout.places[field]
        cell, child = (table, slot, case_slot, case), field.child
        if field.scalar and not field.repeated:
            return self._scalars(field.scalar, cell)
        present = self._present(cell)
        if field.repeated:
            cell = items, slot, 0, 0
        self._add(_OFFSETS.get(field.shape, kernel.LINK_OFFSETS), "int64", cell, table)
        if field.scalar:
            cell = items, slot, wire.ITEM_PRESENT_SLOT * field.optional_items, 1
            make = self._scalars(field.scalar, cell)
            return lambda a: Lists(present=present(a), offsets=next(a), items=make(a))
        assert child is not None
        self._add(kernel.LINKS, "int64", cell, child.index)
        if field.shape == "map" and (key := child.fields[0]).scalar:
            # The bits of a number that count; a string is compared by its bytes.
            bits = -1 if "64" in (key.scalar.dtype or "") else kernel.LOW_HALF
            where = items, child.index, self.layout.places[key].slot
            self._maps.append(np.array([*where, bits if key.scalar.dtype else 0]))
        return lambda a: field.column(present=present(a), offsets=next(a), rows=next(a))

    def _scalars(self, scalar: Scalar, cell: Cell) -> Maker:
        present = self._present(cell)
        if not scalar.dtype:
            self._add(kernel.STRING_OFFSETS, "int64", cell)
            self._add(kernel.STRING_BYTES, "uint8", cell)
            return lambda a: Strings(present=present(a), offsets=next(a), data=next(a))
        self._add(kernel.PAIRS if scalar.paired else kernel.VALUES, scalar.dtype, cell)
        if scalar.paired:
            return lambda a: Numbers(present=present(a), values=next(a).reshape(-1, 2))
        return lambda a: Numbers(present=present(a), values=next(a))

    def _present(self, cell: Cell) -> Any:
        if not cell[2]:
            return lambda _: None
        self._add(kernel.PRESENCE, "bool", cell)
        return next

    def _add(self, kind: int, dtype: str, cell: Cell, other: int = 0) -> None:
        shift = np.dtype(dtype).itemsize.bit_length() - 1
        self._steps.append([kind, shift, *cell, other, _DTYPES.index(dtype)])


class ColumnBuilder:
    """Columns in one buffer, which grow by a chunk at a time and need no joining."""

    def __init__(self, first: Measured, expected: int = 0) -> None:
        """It starts with `first`, and has room for so many bytes of input like it."""
        self._plan, self._roots, self._links = first.plan, list[Array](), 0
        steps, lengths, chunks = first.plan.steps, first.lengths, 1.0
        # A short chunk says little, and an odd one must not claim over 8 bytes a byte.
        if len(first.data) >= CHUNK_BYTES // 2:
            size = (lengths << steps[:, kernel.SHIFT]).sum()
            chunks = expected / max(len(first.data), size / 8)
        self._bounds, self._is_roomy = np.empty((3, len(steps)), np.int64), chunks > 1
        words = compiled(kernel.allot)(steps, lengths, chunks, self._bounds)
        self._views = list(map(np.empty(words, np.int64).view, _DTYPES))
        self._sizes = np.zeros(len(first.work.counts), np.int64)
        self.add(first)

    def add(self, chunk: Measured) -> bool:
        """Append a decoded chunk; return False if there is no room."""
        plan, out = self._plan, (self._bounds, self._sizes, *self._views[:3])
        base = self._sizes[plan.layout.schema.root.index]
        arguments = chunk.data, chunk.work.rows, plan.steps, chunk.lengths, out
        if chunk.plan is not plan or not compiled(kernel.append)(*arguments):
            return False
        self._roots.append(chunk.roots + base)
        self._links += chunk.links
        chunk.work.give_back()
        return True

    def forest(self) -> Forest:
        schema, (starts, ends, _) = self._plan.layout.schema, self._bounds.tolist()
        spans = zip(self._plan.dtypes, starts, ends, strict=True)
        arrays = [self._views[dtype][start:end] for dtype, start, end in spans]
        room = self._views[0].nbytes
        if self._is_roomy and sum(each.nbytes for each in arrays) < 0.75 * room:
            arrays = [each.copy() for each in arrays]
        stream, sizes = iter(arrays), self._sizes[: len(schema.types)]
        columns = [make(stream) for make in self._plan.makers]
        forest = Forest(schema, columns, sizes, join(self._roots))
        # A oneof that switched, or a key sent twice, leaves rows that nothing holds.
        has_strays = len(forest) + self._links != sum(sizes.tolist())
        return forest.take() if has_strays else forest
