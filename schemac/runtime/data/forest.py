"""Records as columns, their one traversal, and making new sets of them from old."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..schema.tables import Field, Schema, Type
from .columns import Array, Column, Links, join


class Branch(NamedTuple):
    """The children of a visit's rows through one field."""

    links: Links[Any]
    # Where they start: in the next visit to their type, and among all its visited rows.
    start: int
    first: int


class Visit(NamedTuple):
    type: Type
    # How many times a cycle was closed on the way here; 0 outside cycles.
    level: int
    rows: Array
    branches: dict[Field, Branch]


@dataclass(eq=False)
class Forest:
    """One column per field of the schema, and the rows at which the trees start."""

    schema: Schema
    columns: Sequence[Any]
    # The number of rows of each type.
    sizes: Array
    # Each tree's row in the table of `root`.
    roots: Array
    # Whether the trees are groups of records.
    is_grouped: bool = False
    # Whether each row is in exactly one tree. `take` makes it so.
    is_tidy: bool = True

    def __len__(self) -> int:
        return len(self.roots)

    @property
    def root(self) -> Type:
        return self.schema.example_type if self.is_grouped else self.schema.root

    def walk(
        self, records: Array | None = None, follow: Container[Field] | None = None
    ) -> Iterator[Visit]:
        """Visit parents before children: a type once, or once per level in a cycle."""
        top, roots = self.root, self.roots if records is None else self.roots[records]
        waiting, queued, visited = {top: [roots]}, {top: len(roots)}, dict[Type, int]()
        for stage in reversed(self.schema.stages):
            level = 0
            while any(type_ in waiting for type_ in stage):
                for type_ in filter(waiting.__contains__, reversed(stage)):
                    rows, visited[type_] = join(waiting.pop(type_)), queued[type_]
                    branches = {}
                    for field, child in type_.links:
                        if follow is not None and field not in follow:
                            continue
                        links = self.columns[field.index].take(rows)
                        first = queued.get(child, 0)
                        place = first - visited.get(child, 0)
                        branches[field] = Branch(links, place, first)
                        if len(links.rows):
                            waiting.setdefault(child, []).append(links.rows)
                            queued[child] = first + len(links.rows)
                    yield Visit(type_, level, rows, branches)
                level += 1

    def view(self, records: Array) -> Self:
        """Some records, over the same columns."""
        return replace(self, roots=self.roots[records], is_tidy=False)

    def take(
        self, records: Array | None = None, follow: Container[Field] | None = None
    ) -> Self:
        """Copy some records. Rows that they do not reach by `follow` are left out."""
        visits: dict[Type, list[Visit]] = {t: [] for t in self.schema.types.values()}
        for visit in self.walk(records, follow):
            visits[visit.type].append(visit)
        columns, sizes = [], []
        for type_, own in visits.items():
            sizes.append(len(rows := join([visit.rows for visit in own])))
            columns += [self._taken(field, own, rows) for field in type_.fields]
        roots = np.arange(len(self if records is None else records))
        return type(self)(self.schema, columns, np.array(sizes), roots, self.is_grouped)

    def _taken(self, field: Field, visits: Sequence[Visit], rows: Array) -> Any:
        if not field.child:
            return self.columns[field.index].take(rows)
        branches = [each.branches[field] for each in visits if field in each.branches]
        if not branches:
            return field.column(np.zeros(len(rows) + 1, np.int64), np.arange(0))
        parts = [replace(e, rows=at + np.arange(len(e.rows))) for e, _, at in branches]
        return Column.join(parts) if parts[1:] else parts[0]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        sizes, first = np.array([part.sizes for part in parts]), parts[0]
        bases = sizes.cumsum(0) - sizes
        by_field = zip(*(part.columns for part in parts), strict=True)
        columns = list(map(Column.join, by_field))
        for field in first.schema.fields:
            if field.child:
                counts = [len(part.columns[field.index].rows) for part in parts]
                columns[field.index].rows += bases[:, field.child.index].repeat(counts)
        roots = np.concatenate([part.roots for part in parts])
        roots += bases[:, first.root.index].repeat([len(part) for part in parts])
        sizes, tidy = sizes.sum(0), all(part.is_tidy for part in parts)
        return replace(first, columns=columns, sizes=sizes, roots=roots, is_tidy=tidy)
