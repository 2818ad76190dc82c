"""Where each field sits on a kernel's tape, and the memory that a tape is kept in."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from ..columns import One
from ..kernels import wire
from ..schema import Field, Schema

# In a list whose items may be null: set for those that are not.
ITEM_PRESENT_SLOT = wire.ITEM_SLOT + 1
_MOST_SPARE_BYTES = 32 * 2**20
_MOST_SPARES = 10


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
        widths = [1] * len(schema.types)
        for type_ in schema.types.values():
            table = type_.index
            case_slots: dict[object, int] = {}
            for case, field in enumerate(type_.fields, 1):
                case_slot = 0
                if field.optional or field in lacking:
                    case_slot = case_slots.setdefault(
                        field.choice_name or field, widths[table]
                    )
                    widths[table] += case_slot == widths[table]
                if field.repeated:
                    slot, items = wire.ITEM_SLOT, len(widths)
                    widths.append(slot + _slots(field) + field.optional_items)
                else:
                    slot, items = widths[table], -1
                    widths[table] += _slots(field)
                self.places[field] = Place(table, slot, case_slot, case, items)
        # The tape starts with one scratch row.
        self.widths = np.array([*widths, 2])
        # One step opens at most a list item, a map entry and the entry's value.
        self.margin = 3 * int(self.widths.max())

        self.first_counts = np.array([0] * len(widths) + [1])
        self.first_state = np.zeros(wire.STATE_SIZE, np.int64)
        self.first_state[wire.TOP] = self.widths[-1]


def _slots(field: Field) -> int:
    """A string takes one: its position in the input, then its length, 32 bits each.

    One message takes two: its row number, and its address in case it is merged into.
    """
    return 2 if field.column is One or (field.scalar and field.scalar.paired) else 1


class Memory:
    """What the kernels work in. It is reused, as fresh pages cost more than decoding."""

    def __init__(self) -> None:
        self.tape = np.zeros(0, np.int64)
        # The end of what the tape holds.
        self.top = 0
        self.index = np.zeros(0, np.int64)
        self.stack = np.zeros((0, wire.FRAME_SIZE), np.int64)

    @staticmethod
    def borrow(layout: Layout, words: int, depth: int) -> Memory:
        """Memory whose tape holds only the scratch row."""
        try:
            memory = _SPARES.pop()
        except IndexError:
            memory = Memory()
        words += 2 * layout.margin
        if len(memory.tape) < words:
            # With some to spare, as the next chunk may be a little longer.
            memory.tape = np.zeros(words + words // 8, np.int64)
        if len(memory.stack) != depth:
            memory.stack = np.empty((depth, wire.FRAME_SIZE), np.int64)
        memory.tape[0] = len(layout.widths) - 1
        return memory

    def grow(self, top: int) -> None:
        tape = np.zeros(3 * len(self.tape), np.int64)
        tape[:top] = self.tape[:top]
        self.tape = tape

    def give_back(self) -> None:
        size = max(self.tape.nbytes, self.index.nbytes, self.stack.nbytes)
        if size <= _MOST_SPARE_BYTES and len(_SPARES) < _MOST_SPARES:
            self.tape[: self.top] = 0
            _SPARES.append(self)


_SPARES: list[Memory] = []
