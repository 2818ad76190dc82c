"""Flags, enums and codes: values that have no order."""

import numpy as np
from torch import Tensor

from ...data.columns import Array, Column, Numbers
from ...data.conversions import keys_of
from ...schema.config import Config
from ...schema.scalars import Enumeration, Scalar
from ...schema.tables import Field
from ..base import FIELD_STD, Dense, FieldEncoder, Lookup, Scope
from ..noticing import is_shared
from ..vocabulary import FEW_VALUES, Embedding, Vocabulary

_MOST_KEYS = 65_536


def all_symbols(scalar: Scalar | None) -> Numbers:
    """Every value of an enum, as a column; for any other type, none."""
    numbers = scalar.names() if isinstance(scalar, Enumeration) else ()
    return Numbers(np.array(sorted(numbers), np.int32))


class Category(FieldEncoder):
    """A learned vector for each flag, enum value or frequent code."""

    stats: Vocabulary
    reads, outputs = "keys", ("table.weight",)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.table = Embedding(config.dim)
        self.adopt(Vocabulary(buckets=np.array(64)))

    def bind(self, field: Field) -> None:
        super().bind(field)
        if self.scalar.meaning == "enum":
            keys = keys_of(all_symbols(self.scalar), self.scalar)
            self.adopt(Vocabulary(np.unique(keys)))
        elif self.scalar.meaning == "flag":
            self.adopt(Vocabulary(np.arange(2)))

    def adopt(self, stats: Vocabulary) -> None:
        self.stats = stats
        # Few values start far apart. Many start as one, lest rare ones be noise.
        self.table.std = FIELD_STD if stats.size <= FEW_VALUES else FIELD_STD / 10
        self.table.fit_to(stats)

    def calibrate(self, column: Column, scope: Scope) -> None:
        old, weight = self.stats, self.table.weight
        keys = keys_of(column, self.scalar)[column.mask()]
        distinct, firsts, counts = np.unique(keys, True, return_counts=True)
        shared = counts * is_shared(keys, scope.record[column.mask()])[firsts]
        is_fixed = self.scalar.meaning in ("flag", "enum")
        new = old if is_fixed else Vocabulary.fit(distinct, shared, _MOST_KEYS)
        self.adopt(new.counting(new.rows(distinct), counts))
        self.table.carry_over(weight, new.rows_in(old))

    def prepare(self, column: Column, scope: Scope) -> Dense:
        keys = keys_of(column, self.scalar)
        return Dense(self.stats.rows(keys, column.present), scope.device)

    def measures(self, column: Column, scope: Scope) -> dict[str, Array]:
        return {"key": column.or_nan(keys_of(column, self.scalar))}

    def tokens(self, column: Column) -> tuple[Array, Array]:
        # A later schema may renumber an enum, and hashes could not follow that.
        rows = np.flatnonzero(column.mask() & (self.scalar.meaning != "enum"))
        return rows, keys_of(column, self.scalar)[rows]

    def forward(self, rows: Tensor) -> Lookup:
        return self.table.forward(rows)
