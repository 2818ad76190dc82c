"""Avro bytes from Python values, from plain JSON, and from Avro's own JSON encoding.

fastavro's writer takes only the first of these, accepts values of the wrong type, and
cannot leave a field out, as records that are yet to be labelled do.
"""

import datetime
import decimal
import re
import struct
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from fastavro.write import LOGICAL_WRITERS

from ...schema.avro import AvroField, AvroType, logical_attributes
from ...schema.errors import DataError, did_you_mean, shown
from ...schema.scalars import NANOSECONDS
from ..framing import varint
from . import decimals
from .decimals import AmbiguousDecimal, Notation
from .resolution import is_nullable

_RICH = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID)
_BITS = {"int": 31, "long": 63}
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_NANOS = re.compile(r"[.,]\d{6}(\d{1,3})")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def encode_default(field: AvroField) -> bytes:
    if "default" not in field.source:
        raise DataError("no default")
    return Encoder(flagged=False).default(field)


class _Fit(NamedTuple):
    """A value encoded as one branch of a union."""

    loss: int
    encoded: bytes
    trial: "Encoder"


class Encoder:
    """Encodes one record, and keeps what it had to pass over."""

    def __init__(self, flagged: bool = True, notation: Notation | None = None) -> None:
        # Whether a 0 or 1 goes before each field, to say if it was given.
        self._flagged = flagged
        self._notation = notation
        self._in_default = False
        # Each union's outcome for each value, which is held so that its id stays its
        # own. Without this, recursive unions of records take exponential time.
        self._tried: dict[object, tuple[Any, _Fit | DataError]] = {}
        self.absent: list[str] = []
        self.unknown: list[tuple[Any, AvroType]] = []
        self.notations: set[Notation] = set()

    def default(self, field: AvroField) -> bytes:
        trial = self._trial("bytes")
        trial._in_default = True
        encoded = trial.encode(field.type, field.source.get("default"))
        self._keep(trial)
        return encoded

    def _trial(self, notation: Notation | None) -> "Encoder":
        trial = Encoder(self._flagged, notation)
        trial._in_default, trial._tried = self._in_default, self._tried
        return trial

    def _keep(self, trial: "Encoder") -> None:
        self.absent += trial.absent
        self.unknown += trial.unknown
        self.notations |= trial.notations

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
            encoded = _scalar(type_, self._plain(type_, value, loose), loose)
        except AmbiguousDecimal:
            raise
        except (ValueError, TypeError, ArithmeticError, struct.error):
            encoded = None
        if encoded is None:
            hint = did_you_mean(value, type_.symbols) if isinstance(value, str) else ""
            raise DataError(f"expected {type_}, got {shown(value)}{hint}")
        return encoded

    def _plain(self, type_: AvroType, value: Any, loose: bool) -> Any:
        if loose and type_.scalar and type_.scalar.name == "decimal":
            if isinstance(value, str):
                return decimals.from_string(
                    type_, value, self._notation, self.notations
                )
            if isinstance(value, int | float) and not isinstance(value, bool):
                return decimals.from_number(type_, value)
        return _plain(type_, value, loose)

    def _entry(self, map_: AvroType, key: Any, value: Any) -> bytes:
        if not isinstance(key, str):
            raise DataError(f"a map's keys are strings, not {shown(key)}")
        encoded_key = _sized(key.encode(errors="surrogatepass"))
        return encoded_key + self.encode(map_.parts[0], value)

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
        nullable = is_nullable(field.type)
        if key is not None and (nullable or value[key] is not None):
            return self.encode(field.type, value[key])
        if key is None and (nullable or field.source.get("default") is not None):
            return self.default(field)
        if not self._flagged:
            raise DataError("the field has no value")
        self.absent.append(f"{record.short_name}.{field.name}")
        return None

    def _union(self, union: AvroType, value: Any) -> bytes:
        """The named branch; or the first that takes the value with the least loss."""
        key = id(union), id(value), self._notation, self._in_default
        if key not in self._tried:
            fits: list[_Fit] = []
            errors: list[DataError] = []
            for options in self._options(union, value):
                for index, inner, loose, notation in options:
                    trial = self._trial(notation)
                    try:
                        encoded = trial.encode(union.parts[index], inner, loose)
                    except DataError as error:
                        errors.append(error)
                        continue
                    loss = len(trial.unknown) + len(trial.absent)
                    fits.append(_Fit(loss, zigzag(index) + encoded, trial))
                    if not loss:
                        break
                if fits:
                    break
            best = min(fits, key=lambda fit: fit.loss, default=None)
            self._tried[key] = value, best or _refusal(union, value, errors)
        outcome = self._tried[key][1]
        if isinstance(outcome, DataError):
            # A copy, as each caller adds to its path.
            raise type(outcome)(outcome.reason, path=outcome.path)
        self._keep(outcome.trial)
        return outcome.encoded

    def _options(
        self, union: AvroType, value: Any
    ) -> Iterator[list[tuple[int, Any, bool, Notation | None]]]:
        """Rounds of branches to try: index, value, `loose` and notation."""
        notation = self._notation
        if self._in_default and union.parts:
            yield [(0, value, True, notation)]
        options = [(index, value, notation) for index in _likely_branches(union, value)]
        if tagged := _tagged_branch(union, value):
            # Only Avro's own JSON names a branch with an object.
            is_json = isinstance(value, Mapping) and notation != "digits"
            options.insert(0, (*tagged, "bytes" if is_json else notation))
        yield [(i, inner, False, n) for i, inner, n in options]
        yield [(i, inner, True, n) for i, inner, n in options if union.parts[i].scalar]


def _refusal(union: AvroType, value: Any, errors: list[DataError]) -> DataError:
    for error in errors:
        if error.path or isinstance(error, AmbiguousDecimal):
            return error
    return DataError(f"expected {union}, got {shown(value)}")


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
    nanoseconds = 0
    if loose and isinstance(value, str) and unit:
        # Python's datetime stops at microseconds.
        if digits := _NANOS.search(value):
            nanoseconds = int(digits[1].ljust(3, "0"))
        value = datetime.datetime.fromisoformat(value)
    elif loose and isinstance(value, str) and name.startswith("time-"):
        value = datetime.time.fromisoformat(value)

    if unit and isinstance(value, datetime.datetime):
        if unit == "days" and not loose:
            return value
        # Never the machine's zone: the same record must read the same everywhere.
        if value.tzinfo is None or unit == "days" or name.startswith("local"):
            value = value.replace(tzinfo=datetime.UTC)
        microseconds = (value - _EPOCH) // datetime.timedelta(microseconds=1)
        return (microseconds * 1000 + nanoseconds) // NANOSECONDS[unit]
    write = LOGICAL_WRITERS.get(f"{type_.kind}-{attributes['logicalType']}")
    if write and isinstance(value, _RICH):
        return write(value, attributes | {"size": type_.size})
    return value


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


def zigzag(value: int) -> bytes:
    return varint((value << 1) ^ (value >> 63))


def _sized(data: bytes) -> bytes:
    return zigzag(len(data)) + data


def _blocks(items: list[bytes]) -> bytes:
    return zigzag(len(items)) + b"".join(items) + b"\0" if items else b"\0"
