"""Columns as the Python values that protobuf and fastavro would give."""

import base64
import datetime
import math
from collections.abc import Callable
from typing import Any

from ..schema.scalars import Scalar
from ..schema.tables import Field, Type
from .columns import Lists, Numbers, One, split
from .forest import Forest

# Messages that stand for JSON values, and hold theirs in the one field that is set.
JSON_TYPES = [f"google.protobuf.{name}" for name in ("Struct", "Value", "ListValue")]


def to_records(forest: Forest, finish: Any = None) -> list[Any]:
    """The trees as Python values. Built from the leaves up, for any depth."""
    built: dict[Type, list[Any]] = {}
    for type_, _, picks, branches in reversed(list(forest.walk())):
        rows: list[dict[str, Any]] = [{} for _ in picks]
        for field in type_.fields:
            if field.child:
                column, first, _ = branches[field]
                values = split(built.get(field.child, []), column.offsets + first)
                values = list(map(_holder(type_, field), values))
            elif field.scalar:
                column = forest.columns[field.index].take(picks)
                values = python_values(column, field.scalar)
            is_set = column.lengths if field.column is One else column.mask()
            for row, value, there in zip(rows, values, is_set.tolist(), strict=True):
                if there:
                    row[field.union or field.name] = value
                elif not field.number:
                    # Avro has an explicit null; Protobuf leaves an unset field out.
                    row.setdefault(field.union or field.name, None)
        built[type_] = [(finish or as_value)(type_, row) for row in rows]
    return built[type_]


def as_value(type_: Type, row: dict[str, Any]) -> Any:
    if type_.is_entry:
        return row.get("key"), row.get("value")
    if type_.is_boxed or type_.name in JSON_TYPES:
        return next((v for name, v in row.items() if name != "null_value"), None)
    return type_.table._value(row)


def _holder(type_: Type, field: Field) -> Callable[[list[Any]], Any]:
    """What makes a field's value from the list of records that it holds."""
    if field.repeated:
        return dict if field.shape == "map" else list
    # Among several records in a union, fastavro writes a value as (name, record).
    rivals = [f for f in type_.fields if f.union == field.union and f.column is One]
    name = field.union and field.child and rivals[1:] and field.child.name
    return lambda held: held and ((name, held[0]) if name else held[0])


def python_values(column: Any, scalar: Scalar) -> list[Any]:
    """One value per row of a column of scalars, with None where it is absent."""
    if isinstance(column, Lists):
        values = split(python_values(column.items, scalar), column.offsets)
    else:
        values = (column.values if isinstance(column, Numbers) else column).tolist()
        if convert := scalar.converter():
            values = [_or_raw(convert, value) for value in values]
    pairs = zip(values, column.mask().tolist(), strict=True)
    return [value if is_there else None for value, is_there in pairs]


def _or_raw(convert: Callable[[Any], Any], value: Any) -> Any:
    """A value that Python's type cannot hold, like the year 10000, stays as it is."""
    try:
        return convert(value)
    except (ValueError, ArithmeticError):
        return value


def json_value(value: Any) -> Any:
    """A record's value in JSON's terms, spelled as ProtoJSON would."""
    if isinstance(value, dict):
        return {key: json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return value if isinstance(value, str | int | float | None) else str(value)
