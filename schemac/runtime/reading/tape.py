"""Where each field sits on a kernel's tape, and the way from a tape to columns."""

import threading
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array, offsets_of, owners_of
from ..columns import AnyLinks, Column, Links, Lists, Map, Numbers, One, Strings
from ..forest import Forest
from ..jit import compiled
from ..kernels import wire
from ..scalars import Scalar
from ..schema import Field, Schema

# In a list whose items may be null: set for those that are not.
ITEM_PRESENT_SLOT = wire.ITEM_SLOT + 1
# Each thread keeps its last tape: fresh memory costs more than the decoding does.
_SPARE = threading.local()
_MOST_SPARE_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Place:
    table: int
    # The value's first slot: in the owner's row, or for a list in the item's.
    slot: int
    # The field is set when this slot of the owner's row holds `case`; 0 if always.
    case_slot: int
    case: int
    # The table of a list's items; -1 for a singular field.
    items: int


class Layout:
    """The tape's tables: the schema's types in order, then one for each list."""

    def __init__(self, schema: Schema, lacking: Container[Field] = ()) -> None:
        """Fields in `lacking` may be absent although the schema requires them."""
        self.schema = schema
        self.places: dict[Field, Place] = {}
        # For each table, the bytes that each slot takes in its column.
        tables: list[list[int]] = [[1] for _ in schema.types]
        for type_ in schema.types.values():
            slots = tables[type_.index]
            case_slots: dict[object, int] = {}
            for case, field in enumerate(type_.fields, 1):
                case_slot = 0
                if field.optional or field in lacking:
                    case_slot = case_slots.setdefault(
                        field.choice_name or field, len(slots)
                    )
                    slots += [4] * (case_slot == len(slots))
                if field.repeated:
                    slot, items = wire.ITEM_SLOT, len(tables)
                    flag = [1] * field.optional_items
                    tables.append([1, 8, *_slot_sizes(field), *flag])
                else:
                    slot, items = len(slots), -1
                    slots += _slot_sizes(field)
                self.places[field] = Place(type_.index, slot, case_slot, case, items)
        # The tape starts with one scratch row.
        tables.append([1, 1])
        self.widths = np.array([len(slots) for slots in tables])
        # One step opens at most a list item, a map entry and the entry's value.
        self.margin = 3 * int(self.widths.max())
        self._firsts = offsets_of(self.widths)
        self._sizes = np.array([size for slots in tables for size in slots])

    def new_tape(self, size: int) -> tuple[Array, Array, Array]:
        """A tape, its tables' row counts, and a kernel's state at the start."""
        size += 2 * self.margin
        tape = vars(_SPARE).pop("tape", None)
        if tape is None or len(tape) < size:
            tape = np.zeros(size, np.int64)
        counts = np.zeros(len(self.widths), np.int64)
        state = np.zeros(wire.STATE_SIZE, np.int64)
        tape[0], counts[-1], state[wire.TOP] = len(counts) - 1, 1, self.widths[-1]
        return tape, counts, state

    def assemble(
        self, data: Array, tape: Array, top: int, counts: Array, roots: Array
    ) -> Forest:
        """The records on a tape, which must not be used afterwards."""
        spans = (counts.repeat(self.widths) * self._sizes + 7) & ~7
        starts = offsets_of(spans)
        words = np.empty(starts[-1] // 8, np.int64)
        compiled(wire.transpose)(
            tape,
            top,
            self.widths,
            self._firsts,
            self._sizes,
            starts[:-1] // self._sizes,
            words.view(np.uint8),
            words.view(np.uint32),
            words,
        )
        if tape.nbytes <= _MOST_SPARE_BYTES:
            tape[:top] = 0
            _SPARE.tape = tape
        slots = _Slots(data, words, starts, self._firsts, counts)
        columns = [slots.column(each, self.places[each]) for each in self.schema.fields]
        linked = len(roots)
        for field, column in zip(self.schema.fields, columns, strict=True):
            if isinstance(column, Map) and field.child:
                keys = columns[field.child.fields[0].index]
                columns[field.index] = column = _without_repeated_keys(column, keys)
            if isinstance(column, Links):
                linked += len(column.rows)

        sizes = counts[: len(self.schema.types)]
        forest = Forest(self.schema, columns, sizes, roots)
        # A oneof that switched, or a key sent twice, leaves rows that nothing holds.
        return forest if linked == sizes.sum() else forest.take()


def _slot_sizes(field: Field) -> list[int]:
    if field.scalar is None:
        # A row number; for one message, also its address, in case it is merged into.
        return [8, 1] if field.column is One else [8]
    if field.scalar.paired:
        return [8, 4]
    # A string is its position in the input, then its length, 32 bits each.
    return [np.dtype(field.scalar.dtype or "int64").itemsize]


@dataclass(frozen=True)
class _Slots:
    """A transposed tape."""

    data: Array
    words: Array
    starts: Array
    firsts: Array
    counts: Array

    def get(self, table: int, slot: int, dtype: str) -> Array:
        start = self.starts[self.firsts[table] + slot]
        return np.frombuffer(self.words, dtype, self.counts[table], start).copy()

    def column(self, field: Field, place: Place) -> Column:
        present = None
        if place.case_slot:
            present = self.get(place.table, place.case_slot, "int32") == place.case
            if not field.optional and present.all():
                present = None
        if field.repeated:
            return replace(self._list(field, place), present=present)
        if field.scalar:
            return self._scalars(field.scalar, place.table, place.slot, present)
        rows = self.get(place.table, place.slot, "int64")
        if present is None:
            return One(np.arange(len(rows) + 1), rows)
        return One(offsets_of(present), rows[present], present=present)

    def _list(self, field: Field, place: Place) -> Column:
        owners = self.get(place.items, wire.OWNER_SLOT, "int64")
        if field.scalar:
            present = None
            if field.optional_items:
                present = self.get(place.items, ITEM_PRESENT_SLOT, "bool")
            items = self._scalars(field.scalar, place.items, place.slot, present)
        else:
            items = Numbers(self.get(place.items, place.slot, "int64"))
            if field.column is Map:
                # The kernel points a map entry that it had to drop at row -1.
                kept = np.flatnonzero(items.values >= 0)
                owners, items = owners[kept], items.take(kept)
        if (owners[1:] < owners[:-1]).any():
            items = items.take(np.argsort(owners, kind="stable"))
        offsets = offsets_of(np.bincount(owners, minlength=self.counts[place.table]))
        if issubclass(field.column, Links) and isinstance(items, Numbers):
            return field.column(offsets, items.values)
        return Lists(offsets, items)

    def _scalars(
        self, scalar: Scalar, table: int, slot: int, present: Array | None
    ) -> Numbers | Strings:
        values = self.get(table, slot, scalar.dtype or "int64")
        if scalar.paired:
            values = np.stack([values, self.get(table, slot + 1, "int32")], axis=1)
        if present is not None:
            values[~present] = 0
        if scalar.dtype:
            return Numbers(values, present=present)
        return Strings.gather(self.data, values >> 32, values & 0xFFFFFFFF, present)


def _without_repeated_keys(entries: AnyLinks, keys: Column) -> AnyLinks:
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
