"""One key of a map, or of a list of pairs, read as a field of its own."""

from typing import Any

import numpy as np

from ..arrays import Array, join, offsets_of
from ..columns import Column, Lists, Numbers, Strings
from ..examples.gathering import Found, gather
from ..features.categories import keys_of
from ..features.numbers import as_floats
from ..features.scope import NO_TIME, Scope
from ..features.times import instants
from ..forest import Forest
from ..scalars import DOUBLE, INSTANT, LONG, STRING, Scalar
from ..schema import Field, Type
from .bags import Holder
from .field import FieldEncoder, Remark
from .numbers import Time, Vector
from .prepared import PreparedColumn
from .tokens import Category, Text


class Keyed(FieldEncoder):
    """Gives the values at `path` to `encoder`, and takes them out of their bag."""

    def __init__(self, path: str, encoder: FieldEncoder) -> None:
        super().__init__(encoder.config)
        self.path = path
        self.encoder = encoder
        scalars: dict[type, Scalar] = {Category: LONG, Text: STRING, Time: INSTANT}
        self.scalar = scalars.get(type(self._leaf), DOUBLE)

    @property
    def _leaf(self) -> FieldEncoder | None:
        return self.encoder.item if isinstance(self.encoder, Holder) else self.encoder

    def lift(self, forest: Forest, owner: Type) -> Column:
        """The values as a column of their owner's table."""
        size = int(forest.sizes[owner.index])
        found = gather(forest, forest.schema.find(self.path, owner), np.arange(size))
        if self.scalar == STRING:
            found = [each for each in found if isinstance(each.column, Strings)]
        parts = list(map(self._converted, found))
        values = type(parts[0]).join(parts)
        owners = join([each.owners for each in found])
        if not isinstance(self.encoder, Holder | Vector):
            rows = np.full(size, -1)
            rows[owners] = np.arange(len(owners))
            return values.take_or_absent(rows)
        present = np.zeros(size, bool)
        present[join([each.holders for each in found])] = True
        offsets = offsets_of(np.bincount(owners, minlength=size))
        items = values.take(np.argsort(owners, kind="stable"))
        return Lists(offsets, items, present=present)

    def _converted(self, found: Found) -> Column:
        """The branches of a choice have different types, and need a common one."""
        leaf = self._leaf
        if isinstance(leaf, Text):
            return found.column
        if isinstance(leaf, Category):
            return Numbers(keys_of(found.column, found.scalar))
        if isinstance(leaf, Time):
            times = instants(found.column, found.scalar, leaf.unit)
            return Numbers(times, present=times != NO_TIME)
        return Numbers(as_floats(found.column, found.scalar))

    def bind(self, field: Field) -> None:
        super().bind(field)
        self.encoder.bind(field)

    def survey(self, column: Column, records: Array) -> Remark | None:
        return self.encoder.survey(column, records)

    def instants(self, column: Column) -> Array | None:
        return self.encoder.instants(column)

    def calibrate(self, column: Column, scope: Scope) -> None:
        self.encoder.calibrate(column, scope)

    def prepare(self, column: Column, scope: Scope) -> PreparedColumn:
        return self.encoder.prepare(column, scope)

    def forward(self, features: Any) -> Any:
        return self.encoder(features)
