"""Where each field sits in a kernel's arena, and the memory that the kernels use."""

from collections import deque
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from ..data.columns import Array, offsets_of
from ..jit import compiled
from ..kernels import wire
from ..schema.tables import Field, Schema

# Large enough to hide Python's overhead, small enough for the arena to stay in cache.
CHUNK_BYTES = 1 << 20
_MOST_SPARE_WORDS = 4 * 2**20
# Before the first region comes a row for the kernels' own use.
_SCRATCH_WORDS = 4
_EMPTY: Array = np.arange(0)
SPARES: deque["Workspace"] = deque(maxlen=12)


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
