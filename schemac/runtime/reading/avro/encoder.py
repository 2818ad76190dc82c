"""Avro bytes from Python values, from plain JSON, and from Avro's own JSON encoding.

fastavro's writer takes only the first of these, accepts values of the wrong type, and
cannot leave a field out, as records that are yet to be labelled do.
"""

import datetime
import decimal
import struct
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
from fastavro.write import LOGICAL_WRITERS

from ...avro_schema import AvroField, AvroType, logical_attributes
from ...errors import DataError, did_you_mean, shown
from ...scalars import NANOSECONDS
from ..varints import zigzag

_RICH = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID)
_BITS = {"int": 31, "long": 63}
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def encode_default(field: AvroField) -> bytes:
    if "default" not in field.source:
        raise DataError("no default")
    return Encoder(flagged=False).encode(field.type, field.source["default"])


class Encoder:
    """Encodes one record, and keeps what it had to pass over."""

    def __init__(self, flagged: bool = True) -> None:
        # Whether a 0 or 1 goes before each field, to say if it was given.
        self._flagged = flagged
        self.absent: list[str] = []
        self.unknown: list[tuple[Any, AvroType]] = []

    def encode(self, type_: AvroType, value: Any, loose: bool = True) -> bytes:
        """With `loose`, a value may be written as JSON has to: a date as a string."""
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        if type_.kind == "union":
            return self._union(type_, value)
        if type_.kind == "record" and isinstance(value, Mapping):
            return self._record(type_, value)
        if type_.kind == "array" and isinstance(value, list | tuple):
            return _blocks([self.encode(type_.parts[0], item) for item in value])
        if type_.kind == "map" and isinstance(value, Mapping):
            return _blocks([self._entry(type_, *entry) for entry in value.items()])
        try:
            encoded = _scalar(type_, _plain(type_, value, loose), loose)
        except (ValueError, TypeError, ArithmeticError, struct.error):
            encoded = None
        if encoded is None:
            hint = did_you_mean(value, type_.symbols) if isinstance(value, str) else ""
            raise DataError(f"expected {type_}, got {shown(value)}{hint}")
        return encoded

    def _entry(self, map_: AvroType, key: Any, value: Any) -> bytes:
        if not isinstance(key, str):
            raise DataError(f"a map's keys are strings, not {shown(key)}")
        return _sized(key.encode(errors="surrogatepass")) + self.encode(
            map_.parts[0], value
        )

    def _record(self, record: AvroType, value: Mapping[Any, Any]) -> bytes:
        parts, used = [], set()
        for field in record.fields:
            key = next((k for k in (field.name, *field.aliases) if k in value), None)
            used.add(key)
            try:
                encoded = self._field(record, field, key, value)
            except DataError as error:
                error.path = ".".join(filter(None, [field.name, error.path]))
                raise
            if self._flagged:
                parts.append(zigzag(encoded is not None))
            parts.append(encoded or b"")
        unknown = [key for key in value if key not in used]
        if unknown and len(unknown) == len(value) and record.fields:
            hint = did_you_mean(str(unknown[0]), (each.name for each in record.fields))
            raise DataError(f"{record} has no field {shown(unknown[0])}{hint}")
        self.unknown += [(key, record) for key in unknown]
        return b"".join(parts)

    def _field(
        self, record: AvroType, field: AvroField, key: str | None, value: Any
    ) -> bytes | None:
        nullable = any(each.kind == "null" for each in field.type.branches)
        if key is not None and (nullable or value[key] is not None):
            return self.encode(field.type, value[key])
        if key is None and (nullable or field.source.get("default") is not None):
            return self.encode(field.type, field.source.get("default"))
        if not self._flagged:
            raise DataError("the field has no value")
        self.absent.append(f"{record.short_name}.{field.name}")
        return None

    def _union(self, union: AvroType, value: Any) -> bytes:
        """The named branch; or the first that takes the value with the least loss."""
        options = [(index, value) for index in _likely_branches(union, value)]
        if tagged := _tagged_branch(union, value):
            options.insert(0, tagged)
        fits, errors = [], []
        for loose in (False, True):
            for index, inner in options:
                branch = union.parts[index]
                if loose and not branch.scalar:
                    continue
                trial = Encoder(self._flagged)
                try:
                    encoded = zigzag(index) + trial.encode(branch, inner, loose)
                except DataError as error:
                    errors.append(error)
                    continue
                fits.append((len(trial.unknown) + len(trial.absent), encoded, trial))
                if not fits[-1][0]:
                    break
            if fits:
                _, encoded, trial = min(fits, key=lambda fit: fit[0])
                self.absent += trial.absent
                self.unknown += trial.unknown
                return encoded
        inside = [error for error in errors if error.path]
        raise (inside or [DataError(f"expected {union}, got {shown(value)}")])[0]


def _likely_branches(union: AvroType, value: Any) -> list[int]:
    """A union's branches in order, but for those that would round a number."""
    lossy = ("float",) if isinstance(value, float) else ("float", "double")
    return sorted(range(len(union.parts)), key=lambda i: union.parts[i].kind in lossy)


def _tagged_branch(union: AvroType, value: Any) -> tuple[int, Any] | None:
    """Read fastavro's `(name, value)`, and `{name: value}` from Avro's JSON."""
    if isinstance(value, Mapping) and len(value) == 1:
        value = next(iter(value.items()))
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str):
        for names in (
            [each.name or each.kind for each in union.parts],
            [each.short_name for each in union.parts],
        ):
            if value[0] in names:
                return names.index(value[0]), value[1]
    return None


def _plain(type_: AvroType, value: Any, loose: bool) -> Any:
    """A logical type's value, as its base type holds it."""
    attributes = logical_attributes(type_)
    if not attributes or type_.scalar is None:
        return value
    unit, name = type_.scalar.unit, type_.scalar.name
    if loose and isinstance(value, str) and unit:
        value = datetime.datetime.fromisoformat(value)
    elif loose and isinstance(value, str) and name.startswith("time-"):
        value = datetime.time.fromisoformat(value)
    elif loose and name == "decimal" and type(value) in (int, float):
        value = decimal.Decimal(str(value))
    elif name == "decimal" and isinstance(value, str) and _is_decimal_text(value):
        value = decimal.Decimal(value)

    if unit and isinstance(value, datetime.datetime):
        if unit == "days" and not loose:
            return value
        # Never the machine's zone: the same record must read the same everywhere.
        if value.tzinfo is None or unit == "days" or name.startswith("local"):
            value = value.replace(tzinfo=datetime.UTC)
        microseconds = (value - _EPOCH) // datetime.timedelta(microseconds=1)
        return microseconds * 1000 // NANOSECONDS[unit]
    write = LOGICAL_WRITERS.get(f"{type_.kind}-{attributes['logicalType']}")
    if write and isinstance(value, _RICH):
        return write(value, attributes | {"size": type_.size})
    return value


def _is_decimal_text(text: str) -> bool:
    """Avro's JSON holds a decimal's bytes; only digits around a point are a number."""
    whole, point, fraction = text.removeprefix("-").partition(".")
    return bool(point) and text.isascii() and whole.isdigit() and fraction.isdigit()


def _scalar(type_: AvroType, value: Any, loose: bool) -> bytes | None:
    kind = type_.kind
    if value is None or isinstance(value, bool):
        if kind == ("null" if value is None else "boolean"):
            return b"" if value is None else bytes([value])
    elif kind in _BITS:
        if loose and isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, int) and -(1 << _BITS[kind]) <= value < 1 << _BITS[kind]:
            return zigzag(value)
    elif kind in ("float", "double"):
        if isinstance(value, int | float) or (loose and value in _NOT_FINITE):
            return struct.pack("<f" if kind == "float" else "<d", float(value))
    elif kind == "string" and isinstance(value, str):
        return _sized(value.encode())
    elif kind == "enum" and isinstance(value, str):
        return zigzag(type_.symbols.index(value))
    elif kind in ("bytes", "fixed"):
        data = value.encode("latin-1") if loose and isinstance(value, str) else value
        if isinstance(data, bytes | bytearray) and kind == "bytes":
            return _sized(bytes(data))
        if isinstance(data, bytes | bytearray) and len(data) == type_.size:
            return bytes(data)
    return None


def _sized(data: bytes) -> bytes:
    return zigzag(len(data)) + data


def _blocks(items: list[bytes]) -> bytes:
    return zigzag(len(items)) + b"".join(items) + b"\0" if items else b"\0"
