"""One key of a map, or of a list of pairs, read as a field of its own."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data.columns import Array, Column, Lists, Numbers, Strings, join, offsets_of
from ..data.conversions import NO_TIME, as_floats, instants, keys_of
from ..data.forest import Forest
from ..data.selection import Found, gather, hide
from ..leaves.base import Features, FieldEncoder, Remark, Scope
from ..schema.scalars import DOUBLE, INT64, STRING, TIMESTAMP, Scalar
from ..schema.tables import Field, Type
from .bags import Holder

_SCALARS = {"floats": DOUBLE, "keys": INT64, "times": TIMESTAMP, "strings": STRING}


class Keyed(FieldEncoder):
    """Gives the values at `path` to `encoder`, and takes them out of their bag."""

    has_path = True

    def __init__(self, path: str, encoder: FieldEncoder) -> None:
        super().__init__(encoder.config)
        self.path, self.encoder, self.length = path, encoder, encoder.length
        self.outputs = [f"encoder.{name}" for name in encoder.outputs]
        self.reads = self._leaf.reads

    @property
    def _leaf(self) -> Any:
        return self.encoder.item if isinstance(self.encoder, Holder) else self.encoder

    def field_in(self, type_: Type, attribute: str) -> Field:
        return _key_field(type_, attribute, self.path, _SCALARS[self.reads])

    def lift(self, forest: Forest, owner: Type) -> Column:
        """The values as a column of their owner's table."""
        size = int(forest.sizes[owner.index])
        found = gather(forest, forest.schema.find(self.path, owner), np.arange(size))
        if self.reads == "strings":
            found = [each for each in found if isinstance(each.column, Strings)]
        values = Column.join(list(map(self._converted, found)))
        owners = join([each.owners for each in found])
        if not (self.length or isinstance(self.encoder, Holder)):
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
        if self.reads == "times":
            times = instants(found.column, found.scalar, self._leaf.unit)
            pairs = np.stack(np.divmod(times, 10**9), axis=1)
            return Numbers(pairs, present=times != NO_TIME)
        if self.reads == "strings":
            return found.column
        convert = keys_of if self.reads == "keys" else as_floats
        return Numbers(convert(found.column, found.scalar))

    def bind(self, field: Field) -> None:
        super().bind(field)
        self.encoder.bind(field)

    def survey(self, column: Column, records: Array) -> Remark | None:
        return self.encoder.survey(column, records)

    def instants(self, column: Column) -> Array | None:
        return self.encoder.instants(column)

    def calibrate(self, column: Column, scope: Scope) -> None:
        self.encoder.calibrate(column, scope)

    def prepare(self, column: Column, scope: Scope) -> Features:
        return self.encoder.prepare(column, scope)

    def forward(self, features: Any) -> Any:
        return self.encoder(features)


def lift_keys(
    forest: Forest, by_type: Mapping[Type, Mapping[Field, FieldEncoder]]
) -> tuple[Forest, dict[Field, Column]]:
    """Take the keys out of their bags. Their columns suit the forest once tidied."""
    keyed = [
        (type_, field, module, module.lift(forest, type_))
        for type_, own in by_type.items()
        for field, module in own.items()
        if isinstance(module, Keyed) and module.has_path
    ]
    for type_, _, module, _ in keyed:
        forest = hide(forest, forest.schema.find(module.path, type_))
    visits = list(forest.walk(follow={f for own in by_type.values() for f in own}))
    return forest, {
        field: column.take(join([each.rows for each in visits if each.type is type_]))
        for type_, field, _, column in keyed
    }


@functools.cache
def _key_field(type_: Type, attribute: str, path: str, scalar: Scalar) -> Field:
    """Stands for one key's values, as if they were a field of the type."""
    return Field(
        scalar, name=path, optional=True, owner=type_.name, attribute=attribute
    )
