"""Some examples by path: which of their rows lie at each place in the schema's tree.

Only paths with data are followed. The deeper levels of a recursive type count at the
place where it first appears, and each usual key of a map is a place of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...data.columns import Array, Column, Links, join
from ...data.conversions import keys_of
from ...data.forest import Forest
from ...data.records import json_value, python_values
from ...leaves.vocabulary import FEW_VALUES
from ...schema.paths import Route, Step, is_pair, key_field
from ...schema.scalars import Scalar
from ...schema.spelling import spell
from ...schema.tables import Field, Type

MOST_KEYS = 200
# Among many keys, a usual one is in this share of the maps.
_USUAL = 0.01


class Reached(NamedTuple):
    """Rows of one type, each with its example, its depth and the row that holds it."""

    rows: Array
    owners: Array
    depths: Array
    holders: Array

    def where(self, picks: Array) -> Reached:
        return Reached(*(each[picks] for each in self))


@dataclass(eq=False)
class Place:
    forest: Forest
    # The place whose rows have this field; None for the examples themselves.
    holder: Place | None
    steps: tuple[Step[Field], ...]
    type: Type | None
    fields: list[Place] = field(default_factory=list)
    # The entries with these keys are not among the place's own rows.
    by_key: dict[int, Place] = field(default_factory=dict)
    # Where the rows count, if their type is one of those above.
    folded_into: Place | None = None
    _parts: list[Reached] = field(default_factory=list)
    _has_chosen_keys: bool = False

    @property
    def field(self) -> Field:
        return self.steps[-1].field

    @property
    def key(self) -> str | None:
        return self.steps[-1].key if self.steps else None

    @property
    def is_under_key(self) -> bool:
        return any(step.key is not None for step in self.steps[:-1])

    @functools.cached_property
    def path(self) -> str:
        """As a FIELD, which starts at the record even if the example is a group."""
        is_in_group = self.forest.is_grouped and len(self.steps) > 1
        return spell(self.steps[is_in_group:])

    @functools.cached_property
    def reached(self) -> Reached:
        return _joined(self._parts)

    @property
    def around(self) -> Reached:
        """The rows that have the field."""
        assert self.holder is not None
        return self.holder.reached

    @property
    def column(self) -> Column:
        """The field, for the rows around it."""
        column: Column = self.forest.columns[self.field.index]
        return column.take(self.around.rows)

    @property
    def children(self) -> list[Place]:
        return [*self.by_key.values(), *self.fields]

    @property
    def way(self) -> list[Place]:
        """This place, and those above it."""
        return [self, *self.holder.way] if self.holder else []

    def passes(self, route: Route[Field]) -> bool:
        """Whether the way here includes the route."""
        return any(
            all(
                own.field is step.field and step.key in (None, own.key)
                for own, step in zip(self.steps[start:], route.steps, strict=False)
            )
            for start in range(len(self.steps) - len(route.steps) + 1)
        )

    def below(self) -> Iterator[Place]:
        """All the places beneath this one, from the top down."""
        stack = self.children[::-1]
        while stack:
            yield (place := stack.pop())
            stack += place.children[::-1]


def places_in(forest: Forest, by_key: bool = True) -> Place:
    root, everyone = Place(forest, None, (), forest.root), np.arange(len(forest))
    pending = {root: [Reached(forest.roots, everyone, everyone * 0, everyone * 0 - 1)]}
    while pending:
        level, pending = pending, {}
        for place, parts in level.items():
            place._parts.append(reached := _joined(parts))
            place.fields = place.fields or _fields_of(place)
            for child in place.fields:
                for target, held in _descend(child, reached, by_key):
                    if len(held.rows):
                        pending.setdefault(target, []).append(held)
    return root


def commonest(keys: Array, most: int) -> tuple[Array, Array]:
    """Where each of the commonest keys first is, and how many there are of it."""
    _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:most]
    return firsts[order], counts[order]


def key_names(column: Column, scalar: Scalar) -> list[str]:
    """As they are written between brackets."""
    names = json_value(python_values(column, scalar))
    return [
        str(name).lower() if isinstance(name, bool) else str(name) for name in names
    ]


def _joined(parts: list[Reached]) -> Reached:
    return Reached(*(join([each[i] for each in parts]) for i in range(4)))


def _fields_of(place: Place) -> list[Place]:
    assert place.type is not None
    above: dict[Type | None, Place] = {}
    ancestor: Place | None = place
    while ancestor:
        above[ancestor.type], ancestor = ancestor, ancestor.holder
    named = key_field(place.type) if place.key is not None else None
    return [
        Place(
            place.forest,
            place,
            (*place.steps, Step(each)),
            each.child,
            folded_into=above.get(each.child),
        )
        for each in place.type.fields
        if each is not named
    ]


def _descend(
    place: Place, around: Reached, by_key: bool
) -> Iterator[tuple[Place, Reached]]:
    """The rows that a field holds, and the places that they go to."""
    if place.type is None:
        return
    links = place.forest.columns[place.field.index].take(around.rows)
    assert isinstance(links, Links)
    rows, owners, depths = (each.repeat(links.lengths) for each in around[:3])
    held = Reached(links.rows, owners, depths + 1, rows)
    is_map = by_key and place.field.repeated and is_pair(place.type)
    named = key_field(place.type) if is_map and not place.folded_into else None
    is_events = place.forest.is_grouped and len(place.steps) == 1
    if not (named and named.scalar and len(held.rows)) or is_events:
        yield place.folded_into or place, held
        return
    column = place.forest.columns[named.index].take(held.rows)
    keys = keys_of(column, named.scalar)
    if not place._has_chosen_keys:
        firsts, counts = commonest(keys, MOST_KEYS)
        if len(firsts) > FEW_VALUES:
            firsts = firsts[counts >= max(2, _USUAL * len(around.rows))]
        firsts = firsts[column.mask()[firsts]]
        names = key_names(column.take(firsts), named.scalar)
        for name, key in sorted(zip(names, keys[firsts].tolist(), strict=True)):
            steps = (*place.steps[:-1], Step(place.field, name))
            place.by_key[key] = Place(place.forest, place.holder, steps, place.type)
        place._has_chosen_keys = True
    for key, keyed in place.by_key.items():
        yield keyed, held.where(keys == key)
    yield place, held.where(~np.isin(keys, list(place.by_key)))
