"""Records as columns, and the operations that make new sets of records from old."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .arrays import Array, join
from .columns import Column, Links
from .schema import Field, Schema, Type
from .threads import in_order
from .walk import Visit, walk

_ROWS_WORTH_THREADS = 100_000


@dataclass(frozen=True, eq=False)
class Forest:
    """One column per field of the schema, and the rows at which the trees start."""

    schema: Schema
    columns: Sequence[Column]
    # The number of rows of each type.
    sizes: Array
    # Each tree's row in the root type's table.
    roots: Array
    # Whether the trees are groups of records.
    is_grouped: bool = False
    # Whether each row is in exactly one tree. `take` makes it so.
    is_tidy: bool = True

    def __len__(self) -> int:
        return len(self.roots)

    @property
    def root(self) -> Type:
        if self.is_grouped and self.schema.grouping:
            return self.schema.types[self.schema.grouping.table]
        return self.schema.root

    @property
    def nbytes(self) -> int:
        return self.roots.nbytes + sum(each.nbytes for each in self.columns)

    def walk(
        self, records: Array | None = None, follow: Container[Field] | None = None
    ) -> Iterator[Visit]:
        roots = self.roots if records is None else self.roots[records]
        return walk(self.schema, self.columns, self.root, roots, follow)

    def view(self, records: Array) -> Forest:
        """Some records, over the same columns."""
        return replace(self, roots=self.roots[records], is_tidy=False)

    def take(
        self, records: Array | None = None, follow: Container[Field] | None = None
    ) -> Forest:
        """Copy some records. Rows that they do not reach by `follow` are left out."""
        visits: dict[Type, list[Visit]] = {t: [] for t in self.schema.types.values()}
        for visit in self.walk(records, follow):
            visits[visit.type].append(visit)

        columns, sizes = [], []
        for type_, visited in visits.items():
            rows = join([visit.rows for visit in visited])
            sizes.append(len(rows))
            for field in type_.fields:
                if field.child is None:
                    columns.append(self.columns[field.index].take(rows))
                else:
                    columns.append(_relink(field, visited, len(rows)))
        count = len(self if records is None else records)
        roots = np.arange(count)
        return Forest(self.schema, columns, np.array(sizes), roots, self.is_grouped)

    @staticmethod
    def join(parts: Sequence[Forest]) -> Forest:
        if len(parts) == 1:
            return parts[0]
        schema = parts[0].schema
        sizes = np.array([part.sizes for part in parts])
        bases = sizes.cumsum(0) - sizes

        def joined(field: Field) -> Column:
            pieces: list[Any] = [part.columns[field.index] for part in parts]
            if field.child is None:
                column: Column = type(pieces[0]).join(pieces)
                return column
            assert issubclass(field.column, Links)
            return field.column.join(pieces, bases[:, field.child.index])

        each: Any = in_order if sizes.sum() > _ROWS_WORTH_THREADS else map
        columns = list(each(joined, schema.fields))
        roots = np.concatenate([part.roots for part in parts])
        roots += bases[:, parts[0].root.index].repeat([len(part) for part in parts])
        is_tidy = all(part.is_tidy for part in parts)
        return Forest(
            schema, columns, sizes.sum(0), roots, parts[0].is_grouped, is_tidy
        )


def _relink(field: Field, visits: Sequence[Visit], size: int) -> Column:
    assert issubclass(field.column, Links)
    branches = [visit.branches[field] for visit in visits if field in visit.branches]
    if not branches:
        return field.column(np.zeros(size + 1, np.int64), np.zeros(0, np.int64))
    parts = [
        replace(branch.links, rows=branch.first + np.arange(len(branch.links.rows)))
        for branch in branches
    ]
    return parts[0] if len(parts) == 1 else field.column.join(parts)
