"""`--join`: what a loader declares of related tables, and how their keys compare."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Context, Decimal
from typing import Any, Self

import numpy as np

from ..schema.literals import parse_number
from ..schema.scalars import Scalar
from ..schema.tables import Field, Schema, Table, Tables, Type
from .columns import Array, Child, Many, Strings
from .columns import join as concatenate
from .conversions import NO_TIME, instants, keys_of
from .records import python_values
from .selection import Found

_EXACT = Context(prec=1000)


@dataclass(eq=False)
class Joined(Many[Child]):
    """Rows of another table, which other rows may hold too."""

    # For each row, how many earlier rows it would hold, were there no limit.
    omitted: Any = None

    def __post_init__(self) -> None:
        if self.omitted is None:
            self.omitted = np.zeros(len(self), np.int64)

    @property
    def counts(self) -> Array:
        counts: Array = self.lengths + self.omitted
        return counts

    def take(self, rows: Array) -> Self:
        return replace(super().take(rows), omitted=self.omitted[rows])

    def with_empty_row(self) -> Self:
        return replace(super().with_empty_row(), omitted=np.append(self.omitted, 0))


@dataclass(eq=False, kw_only=True)
class Join(Field):
    """The `latest` rows of another table whose `theirs` equals this row's `ours`."""

    child: Any = None
    theirs: str
    ours: str
    latest: int
    time: str | None = None
    # The unit of a `time` that is a plain number.
    unit: str | None = None

    def place(self, schema: Schema, way: Sequence[Field], holder: Type) -> None:
        """`way` leads from the record to `holder`, the type that has this field."""
        labels = [each.label for each in way]
        earlier = [(i, f.name) for i, f in enumerate(way, 1) if isinstance(f, Join)]
        count, self.parent = earlier[-1] if earlier else (0, "")
        self.way, self.holder, self.path = way, holder, ".".join([*labels, self.label])
        # `ours`, from a row of the `parent` table.
        self.reference = ".".join([*labels[count:], self.ours])
        self.our_path = ".".join([*labels, self.ours])
        paths = schema.find(self.ours, holder), schema.find(self.theirs, self.child)
        self._families = {_family(r.scalar) for path in paths for r in path.scalars}
        self._has_numbers = bool(self._families & {"number", "decimal"})

    def keys(self, found: Sequence[Found]) -> tuple[Array, Array]:
        """The owners that have a key, on either side, and a stand-in for each."""
        parts = [(each.owners, *self._keys(each.column, each.scalar)) for each in found]
        owners = concatenate([own[is_set] for own, _, is_set in parts])
        return owners, concatenate([keys[is_set] for _, keys, is_set in parts])

    def _keys(self, column: Any, scalar: Scalar) -> tuple[Array, Array]:
        if "time" in self._families:
            return (times := instants(column, scalar)), times != NO_TIME
        if isinstance(column, Strings) and scalar.meaning == "text":
            column = _stripped(column)
        keys, is_set = keys_of(column, scalar), np.ones(len(column), bool)
        if isinstance(column, Strings):
            is_set = column.lengths > 0
        elif column.values.dtype.kind == "f":
            is_set = ~np.isnan(column.values)
        if len(self._families) > 1 or self._families & {"decimal", "uuid"}:
            _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
            texts = map(self._spelled, python_values(column.take(firsts), scalar))
            keys = Strings.of([each.encode() for each in texts]).hashes()[codes]
        return keys, is_set

    def _spelled(self, value: object) -> str:
        """Between types, a key is its text; beside numbers, "007" and 7.0 are 7."""
        value = int(value) if isinstance(value, bool) and self._has_numbers else value
        text = value.decode(errors="replace") if type(value) is bytes else str(value)
        if self._has_numbers and parse_number(text.strip()) is not None:
            with suppress(ArithmeticError):
                text = str(Decimal(text).normalize(_EXACT))
        return text.lower() if "uuid" in self._families else text


# In a table's class, a join stands where its column's type is declared.
join: Callable[..., Any] = Join


def _stripped(column: Strings) -> Strings:
    """Exports pad their keys, and people type spaces after commas."""
    filled = np.flatnonzero(column.lengths)
    edges = column.data[[column.offsets[filled], column.offsets[filled + 1] - 1]]
    if (edges > ord(" ")).all():
        return column
    return Strings.of([each.strip() for each in column.tolist()])


def _family(scalar: Scalar) -> object:
    """The types of one family hold equal values alike."""
    if scalar.name == "uuid" or scalar.precision:
        return "decimal" if scalar.precision else "uuid"
    return scalar.meaning if scalar.meaning in ("number", "text", "time") else scalar


class JoinedSchema(Schema):
    """`time` says when a record began to exist, unless the records are grouped."""

    joins: list[Join]

    def __init__(
        self,
        root: type[Table],
        tables: Tables,
        each: str = "",
        grouping: Any = None,
        time: str | None = None,
        unit: str | None = None,
    ) -> None:
        super().__init__(root, tables, each, grouping)
        self.time, self.unit, self.joins = time, unit, []
        # The compiler gave the types on the way to a join one place each.
        ways: dict[Type, tuple[Field, ...]] = {self.root: ()}
        for type_ in (reached := [self.root]):
            for field, child in type_.links:
                if isinstance(field, Join):
                    field.place(self, ways[type_], type_)
                    self.joins.append(field)
                if child not in ways:
                    ways[child] = *ways[type_], field
                    reached.append(child)
        # The keys by which the record's own joins know it.
        self.keys = [*dict.fromkeys(each.ours for each in self.joins if not each.way)]
