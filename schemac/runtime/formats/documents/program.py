"""The kernel's tables for one schema: what to do with each kind of value, and where."""

import functools
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from ...kernels import documents as kernel
from ...kernels import wire
from ...kernels.documents import ARRAY, INTEGER, KINDS, NULL, OBJECT, OPEN, REAL, STORE
from ...kernels.literals import PADDING
from ...schema.documents import Tuple
from ...schema.tables import Field, Type
from ..arena import Layout
from .places import Place, item_of, others_of, places_in

Action = tuple[int, ...]
Actions = dict[int, Action]
_REFUSE = (kernel.REFUSE, 0, 0, 0, 0, 0)


class Program:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._names = layout, bytearray()
        self._members: list[tuple[int, int, int, int]] = []
        self._numbers: dict[Hashable, int] = {}
        self._waiting: deque[Callable[[], Actions]] = deque()
        # In the order of IGNORED and UNKNOWN.
        self._number(self._skipping, "ignored")
        self._number(self._skipping, "unknown")
        root = layout.schema.root
        self.root = self._number(self._always, (1, 0, 0), kernel.RECORD, root)
        actions: list[Action] = []
        while self._waiting:
            own = self._waiting.popleft()()
            actions += [own.get(kind, _REFUSE) for kind in range(KINDS)]
        names = np.frombuffer(self._names + bytes(PADDING), np.uint8)
        self.arrays = (
            np.array(actions, np.int64),
            np.array(self._members, np.int64),
            names,
        )

    def _number(self, make: Callable[..., Actions], *arguments: Any) -> int:
        """A place's number. Its actions are made later, as they may lead back here."""
        key = make, *arguments
        if key not in self._numbers:
            self._numbers[key] = len(self._numbers)
            self._waiting.append(functools.partial(make, *arguments))
        return self._numbers[key]

    def _span(self, places: Mapping[str, int], other: int) -> tuple[int, int]:
        first = len(self._members)
        for name, place in [*places.items(), ("", other)]:
            data = name.encode()
            word = int.from_bytes(data[:7], "little")
            self._members.append((place, len(self._names), len(data), word))
            self._names += data
        return first, len(self._members) - 1

    def _skipping(self, _: str) -> Actions:
        opening = OPEN, 0, 0, 0, *self._span({}, kernel.IGNORED)
        scalars: Actions = dict.fromkeys(range(KINDS), (STORE, 0, 0, 0, 0, 0))
        return scalars | {ARRAY: opening, OBJECT: opening}

    def _always(self, cell: Action, operation: int, held: Any) -> Actions:
        """A row of a type, or an item of a field, for any kind of value."""
        if isinstance(held, Type):
            target = held.index, self._number(self._row, held)
        elif held.shape == "map":
            link = wire.ITEM_SLOT, 0, 0
            entry = self._number(self._always, link, kernel.ENTRY, held.child)
            target = self._layout.places[held].items, entry
        else:
            item = self._number(self._value, item_of(held))
            target = self._layout.places[held].items, item
        return dict.fromkeys(range(KINDS), (operation, *cell, *target))

    def _row(self, type_: Type) -> Actions:
        if type_.is_boxed or type_.is_entry:
            return self._value(places_in(type_)["value"])
        places = dict.fromkeys(getattr(type_.table, "_ignored", ()), kernel.IGNORED)
        for name, place in places_in(type_).items():
            places[name] = self._number(self._value, place)
        if issubclass(type_.table, Tuple):
            return {ARRAY: (OPEN, 0, 0, 0, *self._span(places, self._number(dict)))}
        other = kernel.UNKNOWN
        if others := others_of(type_):
            other = self._number(self._always, self._cell(others), kernel.OTHER, others)
        return {OBJECT: (OPEN, 0, 0, 0, *self._span(places, other))}

    def _cell(self, field: Field, is_item: bool = False) -> Action:
        _, slot, case_slot, case, _ = self._layout.places[field]
        if is_item:
            return slot, wire.ITEM_PRESENT_SLOT * field.optional_items, 1
        return slot, case_slot, case

    def _value(self, place: Place) -> Actions:
        actions: Actions = {}
        for kind, field in place.branches.items():
            cell = self._cell(field, place.is_item)
            if field.repeated and not place.is_item:
                items = self._number(self._always, (0, 0, 0), kernel.ITEM, field)
                actions[kind] = OPEN, *cell, *self._span({}, items)
                if (
                    kind == ARRAY
                    and len(place.branches) == 1
                    and not item_of(field).box
                ):
                    # A lone value is a list of one.
                    actions = self._always(cell, kernel.ITEM, field) | actions
            elif field.child:
                every = self._always(cell, kernel.RECORD, field.child)
                actions |= every if place.box else {kind: every[kind]}
            else:
                actions[kind] = STORE, *cell, 0, 0
                if kind == REAL and INTEGER not in place.branches:
                    actions[INTEGER] = kernel.STORE_AS_REAL, *cell, 0, 0
        if not place.is_item or field.optional_items:
            actions[NULL] = STORE, 0, cell[1], 0, 0, 0
        return actions
