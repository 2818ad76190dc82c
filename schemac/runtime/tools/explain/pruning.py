"""One example as numbered parts, and the examples that some of those parts make."""

import functools
from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...data.batch import Examples
from ...data.columns import (
    Array,
    Column,
    Links,
    Lists,
    offsets_of,
    owners_of,
    take_ranges,
)
from ...data.forest import Forest, Visit
from ...data.records import JSON_TYPES
from ...schema.paths import is_pair, key_field
from ...schema.tables import Field, Schema, Type

# In the place of a stand-in's number: a field that is taken out is simply unset.
UNSET = -1


class Block(NamedTuple):
    """Parts of one field, with consecutive numbers."""

    field: Field
    numbers: slice
    # Whether they are whole values of a row, and not records or items of a list.
    is_cells: bool


class Parts:
    """The parts are the example itself, its records, list items and scalar fields."""

    def __init__(self, example: Examples, vectors: Container[Field]) -> None:
        self.example = example.take(np.arange(1))
        self.forest = forest = self.example.forest
        self._vectors = vectors
        # The part that each row is; and each scalar, or -1.
        self._rows = {
            each: np.zeros(forest.sizes[each.index], np.int64)
            for each in forest.schema.types.values()
        }
        self._scalars: dict[Field, Array] = {}
        self.blocks: list[Block] = []
        found = [(np.zeros(1, np.int64),) * 3]
        for visit in forest.walk():
            for field in visit.type.fields:
                start = self.blocks[-1].numbers.stop if self.blocks else 1
                if len((own := self._number(visit, field, start))[0]):
                    numbers = slice(start, start + len(own[0]))
                    self.blocks.append(Block(field, numbers, self._has_cells(field)))
                    found.append(own)
        # For each part: its holder, its row or item, and its index in its list.
        self.parents, self.sources, self.indices = map(
            np.concatenate, zip(*found, strict=True)
        )
        self.depths = np.zeros(len(self), np.int64)
        self.is_cell, self.is_leaf, self.is_free = np.zeros((3, len(self)), bool)
        for field, numbers, is_cells in self.blocks:
            self.depths[numbers] = self.depths[self.parents[numbers]] + 1
            self.is_cell[numbers] = is_cells
            self.is_free[numbers] = self._is_free(field, self.parents[numbers])
            mask = forest.columns[field.index].mask()
            is_there = mask[self.sources[numbers]] if is_cells else True
            is_value = bool(field.scalar) and not self.is_key(field)
            self.is_leaf[numbers] = is_there & is_value

    def __len__(self) -> int:
        return len(self.parents)

    def alive(self, kept: Array) -> Array:
        """Without the parts whose holders are gone."""
        kept = kept.copy()
        for _, numbers, _ in self.blocks:
            kept[numbers] &= kept[self.parents[numbers]]
        return kept

    def holding(self, marked: Array) -> Array:
        """The marked parts, and all that hold one."""
        marked = marked.copy()
        for _, numbers, _ in reversed(self.blocks):
            marked[self.parents[numbers][marked[numbers]]] = True
        return marked

    def lists_of(self, fields: Container[Field]) -> Array:
        """For each part of these fields, a number for its list; or -1."""
        lists = np.full(len(self), -1)
        for field, numbers, _ in self.blocks:
            if field in fields:
                lists[numbers] = field.index * len(self) + self.parents[numbers]
        return lists

    def variants(
        self, alive: Array, kept: Array, stand_ins: Array, others: Forest | None
    ) -> Examples:
        """An example for each row of `kept`, which marks some of the `alive` parts.

        A field that is taken out is unset, or has its value from a row of `others`.
        Each number in `stand_ins` picks other rows. With no `others`, such a field is
        marked as absent even where the schema cannot say so.
        """
        forest, count = self.forest, len(kept)
        live = {t: np.flatnonzero(alive[parts]) for t, parts in self._rows.items()}
        columns: list[Column] = []
        for type_, rows in live.items():
            donors = self._donors(type_, rows, stand_ins, others)
            for field in type_.fields:
                if self._has_cells(field):
                    columns.append(self._cells(field, rows, kept, donors, others))
                else:
                    columns.append(self._lists(field, rows, kept, live))
        sizes = np.array([len(rows) * count for rows in live.values()])
        roots = np.arange(count) * len(live[forest.root])
        made = Forest(forest.schema, columns, sizes, roots, forest.is_grouped, False)
        return replace(self.example.view(np.zeros(count, np.int64)), forest=made)

    def owner(self, field: Field) -> Type:
        return _owners(self.forest.schema)[field]

    def names_entries(self, type_: Type | None) -> bool:
        """Whether the type's key says what each of its rows is."""
        return type_ in _pairs(self.forest.schema)

    def is_key(self, field: Field) -> bool:
        type_ = self.owner(field)
        return self.names_entries(type_) and field is key_field(type_)

    def is_under_key(self, field: Field) -> bool:
        return self.owner(field) in _under_keys(self.forest.schema)

    def _has_cells(self, field: Field) -> bool:
        return bool(field.scalar) and (not field.repeated or field in self._vectors)

    def _is_free(self, field: Field, parents: Array) -> Array | bool:
        """Whether parts can go on their own. A key's one value goes only with it."""
        schema, type_ = self.forest.schema, self.owner(field)
        if schema.item and any(step.field is field for step in schema.item.steps):
            return False
        is_keyed = self.is_under_key(field)
        if field.repeated and not self._has_cells(field):
            is_wrapped = is_keyed and field.scalar and len(type_.fields) == 1
            return np.bincount(parents)[parents] > 1 if is_wrapped else True
        if type_.is_entry or type_.is_boxed or type_.name in JSON_TYPES:
            return False
        if self.names_entries(type_):
            return not (self.is_key(field) or _name(field) == "value")
        return not is_keyed or len(set(map(_name, type_.fields))) > 1

    def _number(
        self, visit: Visit, field: Field, start: int
    ) -> tuple[Array, Array, Array]:
        """Number a field's parts in some rows; give their parents, sources, indices."""
        column, holders = self.forest.columns[field.index], self._rows[visit.type]
        if self._has_cells(field):
            # That a field is absent may matter, but a choice has only one branch.
            rows = visit.rows
            sources = rows[column.mask()[rows]] if field.choice_name else rows
            found, size = (holders[sources], sources, sources * 0), len(column)
        else:
            assert isinstance(column, Links | Lists)
            offsets, sources = take_ranges(column.offsets, visit.rows)
            owners, size = owners_of(offsets), int(column.offsets[-1])
            indices = np.arange(len(owners)) - offsets[owners]
            if isinstance(column, Links):
                sources = column.rows[sources]
            found = holders[visit.rows[owners]], sources, indices
        if not field.child and field not in self._scalars:
            self._scalars[field] = np.full(size, -1)
        numbers = self._rows[field.child] if field.child else self._scalars[field]
        numbers[sources] = start + np.arange(len(sources))
        return found

    def _donors(
        self, type_: Type, rows: Array, stand_ins: Array, others: Forest | None
    ) -> Array:
        """For each variant and row, the row of `others` that stands in, or -1."""
        size = 0 if others is None else int(others.sizes[type_.index])
        donors = np.full((len(stand_ins), len(rows)), -1)
        if size and len(rows) and type_ not in _under_keys(self.forest.schema):
            for each in np.unique(stand_ins[stand_ins != UNSET]).tolist():
                rng = np.random.default_rng([type_.index, each])
                donors[stand_ins == each] = rng.integers(size, size=rows[-1] + 1)[rows]
        return donors

    def _cells(
        self,
        field: Field,
        rows: Array,
        kept: Array,
        donors: Array,
        others: Forest | None,
    ) -> Column:
        column: Column = self.forest.columns[field.index].take(rows)
        if not len(rows):
            return column
        numbers = self._scalars[field][rows]
        is_own = kept[:, numbers] | (numbers < 0)
        picks = np.where(is_own, np.arange(len(rows)), -1)
        if others is not None and (is_lent := ~is_own & (donors >= 0)).any():
            lent = others.columns[field.index].take(donors[is_lent])
            picks[is_lent] = len(rows) + np.arange(len(lent))
            column = column.join([column, lent])
        taken: Column = column.take_or_absent(picks.ravel())
        # Without presence, Protobuf reads an unset field as zero.
        is_implicit = others is not None and field.number and not field.has_presence
        return replace(taken, present=None) if is_implicit else taken

    def _lists(
        self, field: Field, rows: Array, kept: Array, live: dict[Type, Array]
    ) -> Column:
        column, count = self.forest.columns[field.index], len(kept)
        assert isinstance(column, Links | Lists)
        if not len(rows):
            return column.take(rows)
        offsets, picks = take_ranges(column.offsets, rows)
        if isinstance(column, Links):
            assert field.child is not None
            picks, children = column.rows[picks], live[field.child]
            numbers = self._rows[field.child][picks]
        else:
            numbers = self._scalars[field][picks]
        variants, places = np.nonzero(kept[:, numbers])
        owners = variants * len(rows) + owners_of(offsets)[places]
        offsets = offsets_of(np.bincount(owners, minlength=count * len(rows)))
        present = column.present_at(np.tile(rows, count))
        if isinstance(column, Lists):
            return Lists(offsets, column.items.take(picks[places]), present=present)
        if present is not None and not field.repeated:
            present = np.diff(offsets) > 0
        held = variants * len(children) + np.searchsorted(children, picks[places])
        return type(column)(offsets, held, present=present)


def _name(field: Field) -> str:
    return field.choice_name or field.label


@functools.cache
def _owners(schema: Schema) -> dict[Field, Type]:
    return {field: each for each in schema.types.values() for field in each.fields}


@functools.cache
def _pairs(schema: Schema) -> set[Type]:
    listed = {each.child for each in schema.fields if each.repeated and each.child}
    return {each for each in listed if is_pair(each) and each is not schema.root}


@functools.cache
def _under_keys(schema: Schema) -> set[Type]:
    """The types whose values mean something else under each key."""
    found = list(_pairs(schema))
    for type_ in found:
        found += {child for _, child in type_.links} - set(found)
    return set(found)
