"""Where each field sits on a kernel's tape, and the memory that a tape is kept in."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array, offsets_of
from ..jit import compiled
from ..kernels import wire
from ..schema import Field, Schema

# In a list whose items may be null: set for those that are not.
ITEM_PRESENT_SLOT = wire.ITEM_SLOT + 1
_MOST_SPARE_WORDS = 4 * 2**20
_MOST_SPARES = 12
# Before the first region comes a row for the kernels' own use.
_SCRATCH_WORDS = 4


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


class Regions(NamedTuple):
    """Where the tables lie on a tape."""

    # As the kernels take it.
    table: Array
    capacities: list[int]
    words: int


class Layout:
    """The tape's tables: the schema's types in order, then one for each list."""

    def __init__(self, schema: Schema, lacking: Container[Field] = ()) -> None:
        """Fields in `lacking` may be absent although the schema requires them."""
        self.schema = schema
        self.places: dict[Field, Place] = {}
        widths = [0] * len(schema.types)
        for type_ in schema.types.values():
            table = type_.index
            case_slots: dict[object, int] = {}
            for case, field in enumerate(type_.fields, 1):
                case_slot = 0
                if field.optional or field in lacking:
                    case_slot = case_slots.setdefault(
                        field.choice_name or field, widths[table] + 1
                    )
                    widths[table] = max(widths[table], case_slot)
                if field.repeated:
                    slot, items = wire.ITEM_SLOT, len(widths)
                    widths.append(1 + _slots(field) + field.optional_items)
                else:
                    slot, items = widths[table] + 1, -1
                    widths[table] += _slots(field)
                self.places[field] = Place(table, slot, case_slot, case, items)
        self._widths = np.array(widths)
        # The most that chunks have needed so far, so that few are read twice.
        self.regions = self._regions(np.full(len(widths), 16))

    def grown(self, regions: Regions, counts: Array) -> Regions:
        """Regions with room for so many rows, and some to spare."""
        grown = self._regions(np.maximum(regions.capacities, counts + counts // 2))
        if grown.words <= _MOST_SPARE_WORDS:
            self.regions = grown
        return grown

    def _regions(self, capacities: Array) -> Regions:
        bases = offsets_of((capacities + 1) * self._widths) + _SCRATCH_WORDS
        table = np.stack([bases[:-1], self._widths, capacities], axis=1).ravel()
        return Regions(table, capacities.tolist(), int(bases[-1]) + 1)


def _slots(field: Field) -> int:
    """A string takes one: its position in the input, then its length, 32 bits each."""
    return 2 if field.scalar and field.scalar.paired else 1


class Memory:
    """What the kernels work in. It is reused, as fresh pages are costly."""

    regions: Array
    # The rows of each table: now, and before the segment that is being read.
    counts: Array
    saved: Array

    def __init__(self) -> None:
        self.tape = self._room = np.zeros(0, np.int64)
        self.stack = np.zeros((0, wire.FRAME_SIZE), np.int64)

    @staticmethod
    def borrow(regions: Regions, depth: int) -> Memory:
        try:
            memory = _SPARES.pop()
        except IndexError:
            memory = Memory()
        else:
            memory.saved.fill(0)
            memory.rewind()
        if len(memory.tape) < regions.words:
            memory.tape = np.zeros(regions.words, np.int64)
        if len(memory.stack) != depth:
            memory.stack = np.empty((depth, wire.FRAME_SIZE), np.int64)
        memory.regions = regions.table
        memory.counts = np.zeros(len(regions.capacities), np.int64)
        memory.saved = memory.counts.copy()
        return memory

    def room(self, words: int) -> Array:
        """Scratch space."""
        if len(self._room) < words:
            self._room = np.empty(2 * words, np.int64)
        return self._room

    def rewind(self) -> None:
        compiled(wire.rewind)(self.tape, self.regions, self.counts, self.saved)

    def give_back(self) -> None:
        words = max(len(self.tape), len(self._room), self.stack.size)
        if words <= _MOST_SPARE_WORDS and len(_SPARES) < _MOST_SPARES:
            _SPARES.append(self)


_SPARES: list[Memory] = []
