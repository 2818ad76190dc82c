"""Trees that share the rows of joined tables."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..schema.tables import Field, Type
from .batch import Examples
from .columns import Array
from .forest import Forest, Visit
from .joins import Join, Joined

# Gives a field's column for some rows of its type, each of which has a tag.
ColumnOf = Callable[[Field, Array, Array], Any]


@dataclass(eq=False, kw_only=True)
class Placed(Joined[Any]):
    # Where each of the rows is, among the distinct ones.
    places: Array


class _Distinct(NamedTuple):
    """Stands in for a join's column, so that a walk goes on with each row once."""

    links: Joined[Any]
    rows: Any = None

    def take(self, rows: Array) -> "_Distinct":
        links = self.links.take(rows)
        distinct, places = np.unique(links.rows, return_inverse=True)
        if len(distinct) == len(places):
            return _Distinct(links, links.rows)
        return _Distinct(Placed(**vars(links), places=places), distinct)


class SharedForest(Forest):
    """Its walk visits a joined row once, however many rows hold it."""

    @classmethod
    def of(cls, forest: Forest) -> Self:
        return replace(cls(**vars(forest)), is_tidy=False)

    def walk(
        self, records: Array | None = None, follow: Container[Field] | None = None
    ) -> Iterator[Visit]:
        columns, joins = list(self.columns), self.schema.joins
        for field in joins:
            columns[field.index] = _Distinct(columns[field.index])
        for visit in Forest.walk(replace(self, columns=columns), records, follow):
            for field in visit.branches.keys() & joins:
                branch: Any = visit.branches[field]
                visit.branches[field] = branch._replace(links=branch.links.links)
            yield visit

    def _taken(self, field: Field, visits: Sequence[Visit], rows: Array) -> Any:
        # The type that holds a join is in no cycle, so it has one visit.
        branch = visits[0].branches.get(field) if visits else None
        if not (branch and isinstance(links := branch.links, Placed)):
            return super()._taken(field, visits, rows)
        held = branch.first + links.places
        return Joined(links.offsets, held, links.omitted, present=links.present)


class JoinedExamples(Examples):
    def take(self, positions: Array) -> Self:
        taken = SharedForest.of(self.forest).take(positions)
        forest = replace(Forest(**vars(taken)), is_tidy=False)
        return replace(self.view(positions), forest=forest)


def types_to(forest: Forest, joins: Iterable[Join]) -> set[Type]:
    """Those from the root down to the ones that hold the joins."""
    ways = [[forest.root, forest.schema.root, *(f.child for f in e.way)] for e in joins]
    return {type_ for way in ways for type_ in way if type_}


def separate(
    forest: Forest,
    tags: Array,
    tagged: Container[Type],
    copied: Container[Type] = (),
    column_of: ColumnOf | None = None,
) -> Forest:
    """Give trees with different `tags` their own rows of the `tagged` types.

    Those types and the `copied` ones get their columns from `column_of`. Each stands
    in one place, and so do those above it. The rows of other types stay shared.
    """
    columns, sizes = list(forest.columns), forest.sizes.copy()
    pending = [(forest.root, forest.roots, tags)]
    for type_, rows, own in pending:
        sizes[type_.index] = len(rows)
        for field in type_.fields:
            column: Any = column_of and column_of(field, rows, own)
            column = (
                forest.columns[field.index].take(rows) if column is None else column
            )
            if field.child and (field.child in tagged or field.child in copied):
                below = own.repeat(column.lengths) * (field.child in tagged)
                codes = np.unique(below, return_inverse=True)[1]
                pairs = column.rows * (len(tags) + 1) + codes
                _, firsts, places = np.unique(pairs, True, True)
                pending.append((field.child, column.rows[firsts], below[firsts]))
                column = replace(column, rows=places)
            columns[field.index] = column
    roots = np.arange(len(forest))
    return replace(forest, columns=columns, sizes=sizes, roots=roots, is_tidy=False)
