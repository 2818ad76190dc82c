"""What the data holds at one place."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ...data.columns import Array, Column, Lists, Ragged, Strings
from ...data.conversions import NO_TIME, as_floats, instants
from ...leaves.base import FieldEncoder
from ...leaves.category import Category
from ...leaves.number import Number
from ...leaves.text import Text
from ...leaves.time import Time, without_placeholders
from ...schema.scalars import Scalar, as_wrapped
from .rows_by_path import Place


class Contents(NamedTuple):
    # For each row around the place: whether it has anything there, and how many items.
    is_set: Array
    lengths: Array | None
    # The scalars that are there, and their examples.
    values: Column | None
    scalar: Scalar | None
    owners: Array

    @classmethod
    def at(cls, place: Place) -> Self:
        owners, field = place.around.owners, place.field
        if place.key is not None:
            has_key = np.isin(place.around.rows, place.reached.holders)
            return cls(has_key, None, None, None, owners)
        column = place.column
        is_set, lengths = _is_set(column, not field.has_presence), None
        if field.repeated:
            assert isinstance(column, Ragged)
            lengths = column.lengths
            is_set = lengths > 0
        if not field.scalar or field.scalar.meaning == "null":
            return cls(is_set, lengths, None, None, owners)
        picks = np.flatnonzero(is_set)
        if isinstance(column, Lists):
            column, owners = column.items, owners.repeat(column.lengths)
            picks = np.flatnonzero(column.mask())
        values = replace(column.take(picks), present=None)
        scalar = as_wrapped(field.scalar) if place.is_under_key else field.scalar
        return cls(is_set, lengths, values, scalar, owners[picks])

    def instants(self, leaf: FieldEncoder | None) -> Array | None:
        """Each value in nanoseconds, if they are read as times."""
        if self.values is None or self.scalar is None:
            return None
        leaf = leaf.second if isinstance(leaf, Text) else leaf
        if isinstance(leaf, Time) or self.scalar.meaning == "time":
            unit = leaf.unit if isinstance(leaf, Time) else None
            return without_placeholders(instants(self.values, self.scalar, unit))
        is_number = isinstance(leaf, Number) and self.scalar.dtype
        return leaf.instants(self.values) if leaf and is_number else None

    def times(self, leaf: FieldEncoder | None) -> Array | None:
        times = self.instants(leaf)
        return None if times is None else times[times != NO_TIME]

    def amounts(self, leaf: FieldEncoder | None) -> Array | None:
        """The values as floats, if they are read as quantities."""
        if self.values is None or self.scalar is None:
            return None
        is_amount = isinstance(leaf, Number) or self.scalar.meaning == "number"
        if isinstance(leaf, Category | Text) or not is_amount:
            return None
        return as_floats(self.values, self.scalar)


def _is_set(column: Column, is_required: bool) -> Array:
    """An empty string is how a missing one looks, where the schema has no other way."""
    if isinstance(column, Ragged) and (is_required or not isinstance(column, Strings)):
        return column.lengths > 0
    return column.mask()
