"""Columns of scalars as the Python values that protobuf and fastavro would give."""

import base64
import datetime
import math
import struct
from collections.abc import Callable
from typing import Any

from fastavro.read import LOGICAL_READERS

from .columns import Column, Lists, Numbers, Strings
from .scalars import CELL, Enumeration, Scalar

# fastavro's keys for the logical types that are not held as integers.
_LOGICAL_KEYS = {
    "decimal": "bytes-decimal",
    "uuid": "string-uuid",
    "calendar-duration": "fixed-duration",
}


def python_values(column: Column, scalar: Scalar) -> list[Any]:
    """One value per row, with None where it is absent."""
    if isinstance(column, Lists):
        items = python_values(column.items, scalar)
        values = split(items, column.offsets.tolist())
    elif isinstance(column, Numbers):
        values = column.values.tolist()
    else:
        assert isinstance(column, Strings)
        values = column.tolist()
        if scalar.meaning == "text":
            values = [_or_raw(bytes.decode, value) for value in values]

    if not isinstance(column, Lists) and (convert := converter(scalar)):
        values = [_or_raw(convert, value) for value in values]
    return blank_absent(values, column)


def split(items: list[Any], offsets: list[int]) -> list[Any]:
    return [items[offsets[i] : offsets[i + 1]] for i in range(len(offsets) - 1)]


def blank_absent(values: list[Any], column: Column) -> list[Any]:
    if column.present is None:
        return values
    present = column.present.tolist()
    return [v if there else None for v, there in zip(values, present, strict=True)]


def converter(scalar: Scalar) -> Callable[[Any], Any] | None:
    """What turns a stored value into its Python form, if that differs."""
    if isinstance(scalar, Enumeration):
        names = scalar.names()
        return lambda number: names.get(number, number)
    if scalar.paired:
        return lambda pair: {"seconds": pair[0], "nanos": pair[1]}
    if scalar.meaning == "null":
        return lambda _: None
    if scalar == CELL:
        return lambda text: int(text) if str(int(text)) == text else text
    base = "int" if scalar.dtype == "int32" else "long"
    key = _LOGICAL_KEYS.get(scalar.name, f"{base}-{scalar.name}")
    if read := LOGICAL_READERS.get(key):
        schema = {"precision": scalar.precision, "scale": scalar.scale}
        return lambda value: read(value, schema, None)
    return None


def _or_raw(convert: Callable[[Any], Any], value: Any) -> Any:
    """A value that Python's type cannot hold, like the year 10000, stays as it is."""
    try:
        return convert(value)
    except (ValueError, ArithmeticError, struct.error):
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
