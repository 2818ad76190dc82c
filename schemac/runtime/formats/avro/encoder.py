"""Avro bytes from Python values, from plain JSON, and from Avro's own JSON encoding.

fastavro's writer takes only the first of these, accepts values of the wrong type, and
cannot leave a field out, as records that are yet to be labelled do.
"""

import datetime
import decimal
import functools
import struct
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from fastavro.write import LOGICAL_WRITERS

from ...schema.avro import AvroField, AvroType, logical_attributes, time_unit
from ...schema.avro_scalars import is_date, is_near_1970, likelier_unit
from ...schema.errors import DataError, did_you_mean, shown
from ...schema.literals import parse_number
from ...schema.scalars import NANOSECONDS
from ...schema.times import Count, parse_time
from ..dicts import as_map, plain, respelled
from ..zigzags import sized, zigzag
from . import notation
from .notation import AVRO, Ambiguous, Spelled
from .resolution import is_nullable

Notations = frozenset[str]
_OWN_NOTATION = frozenset([AVRO])
_RICH = (datetime.time, datetime.timedelta, uuid.UUID)
_FLOATS = "float", "double"
_BITS = {"int": 31, "long": 63}
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


def encode_default(field: AvroField) -> bytes:
    if "default" not in field.source:
        raise DataError("no default")
    return Encoder(flagged=False).default(field)


class Habits(NamedTuple):
    """With no `notations`, encoding only finds out what the values show of these."""

    notations: Notations = _OWN_NOTATION
    # Whether some of a field's numbers are plainly in its own unit.
    is_dated: Callable[[AvroType], bool] = lambda _: True


_OWN_HABITS = Habits()


class _Fit(NamedTuple):
    """A value encoded as one branch of a union."""

    loss: int
    encoded: bytes
    trial: "Encoder"


class Encoder:
    """Encodes one record, and keeps what it had to pass over."""

    def __init__(self, flagged: bool = True, habits: Habits = _OWN_HABITS) -> None:
        # Whether a 0 or 1 goes before each field, to say if it was given.
        self._flagged = flagged
        self._notations, self._is_dated = habits
        self.dated: set[AvroType] = set()
        self._in_default = False
        # Each union's outcome for each value, which is held so that its id stays its
        # own. Without this, recursive unions of records take exponential time.
        self._tried: dict[object, tuple[Any, _Fit | DataError]] = {}
        self.absent: list[str] = []
        self.unknown: list[tuple[Any, AvroType]] = []
        self.strings: list[Spelled] = []
        self._respelled = 0

    def default(self, field: AvroField) -> bytes:
        trial = self._trial(_OWN_NOTATION)
        trial._in_default = True
        encoded = trial.encode(field.type, field.source.get("default"))
        trial.strings = []
        self._keep(trial)
        return encoded

    def _trial(self, notations: Notations) -> "Encoder":
        trial = Encoder(self._flagged, Habits(notations, self._is_dated))
        trial.dated = self.dated
        trial._in_default, trial._tried = self._in_default, self._tried
        return trial

    def _keep(self, trial: "Encoder") -> None:
        self.absent += trial.absent
        self.unknown += trial.unknown
        self.strings += trial.strings
        self._respelled += trial._respelled

    def encode(self, type_: AvroType, value: Any, loose: bool = True) -> bytes:
        """With `loose`, a value may be written as JSON has to: a date as a string."""
        value = plain(value)
        if type_.kind == "union":
            return self._union(type_, value)
        if type_.kind == "record" and isinstance(value, Mapping):
            return self._record(type_, value)
        if type_.kind == "array" and isinstance(value, list | tuple):
            return _blocks([self.encode(type_.parts[0], item) for item in value])
        value = as_map(value) if type_.kind == "map" and loose else value
        if type_.kind == "map" and isinstance(value, Mapping):
            return _blocks([self._entry(type_, *entry) for entry in value.items()])
        try:
            encoded = _scalar(type_, self._base_value(type_, value, loose), loose)
        except Ambiguous:
            raise
        except (ValueError, TypeError, ArithmeticError, struct.error):
            encoded = None
        if encoded is None:
            hint = did_you_mean(value, type_.symbols) if isinstance(value, str) else ""
            raise DataError(f"expected {type_}, got {shown(value)}{hint}")
        return encoded

    def _base_value(self, type_: AvroType, value: Any, loose: bool) -> Any:
        """A logical type's value, or one that JSON spells, as its base type has it."""
        if (scalar := type_.scalar) is None or isinstance(value, bool):
            return value
        if isinstance(value, Count) and (unit := time_unit(scalar)):
            return value * NANOSECONDS[value.unit] // NANOSECONDS[unit]
        if scalar.unit:
            return self._time(type_, value, loose)
        is_text = loose and isinstance(value, str)
        if scalar.name == "fixed-uuid" and is_text and len(value) == 36:
            value = uuid.UUID(value)
        elif is_text and type_.kind in ("bytes", "fixed"):
            return self._bytes(type_, value)
        elif is_text and scalar.meaning == "number" and value not in _NOT_FINITE:
            is_clock = scalar.name.startswith("time-") and ":" in value
            value = datetime.time.fromisoformat(value) if is_clock else _number(value)
        elif is_text and type_.kind == "enum" and value not in type_.symbols:
            return type_.source.get("default", value)

        is_exact = isinstance(value, decimal.Decimal)
        is_number = is_exact or (loose and isinstance(value, int | float))
        if is_number and notation.is_decimal(type_):
            return notation.from_number(type_, value)
        if is_exact and loose:
            return _number(str(value))
        if isinstance(value, uuid.UUID) and scalar.name == "fixed-uuid":
            return value.bytes
        if isinstance(value, _RICH) and (attributes := logical_attributes(type_)):
            write = LOGICAL_WRITERS.get(f"{type_.kind}-{attributes['logicalType']}")
            return write(value, attributes | {"size": type_.size}) if write else value
        return value

    def _time(self, type_: AvroType, value: Any, loose: bool) -> Any:
        scalar: Any = type_.scalar
        is_day = scalar.unit == "days"
        if isinstance(value, datetime.date):
            # In a union, a date and a datetime each prefer the branch of their kind.
            if not loose and is_day == isinstance(value, datetime.datetime):
                return None
        elif not (loose and isinstance(value, str)):
            return self._count(value, type_)
        # Never the machine's zone: the same record must read the same everywhere.
        time = parse_time(str(value), local=is_day or scalar.name.startswith("local"))
        if time is None:
            return self._count(_number(str(value)), type_)
        return time // NANOSECONDS[scalar.unit]

    def _count(self, value: Any, type_: AvroType) -> Any:
        scalar: Any = type_.scalar
        if not isinstance(value, int | float) or self._notations == _OWN_NOTATION:
            return value
        if is_date(value, scalar.unit):
            self.dated.add(type_)
        reason = self._notations and likelier_unit(value, scalar)
        # A date near 1970 is believed among others, such as dates of birth.
        if reason and not (is_near_1970(value, scalar.unit) and self._is_dated(type_)):
            raise Ambiguous(
                f"{reason}; pandas writes milliseconds unless given date_format='iso'. "
                "Give the time as text, or --format avro-json if the number is right"
            )
        return value

    def _bytes(self, type_: AvroType, text: str) -> bytes | None:
        readings = notation.readings(type_, text)
        if is_telling := notation.is_telling(type_, text, readings):
            allowed = self._notations or readings.keys()
            self.strings.append(Spelled(text, frozenset(allowed & readings.keys())))
        if not self._notations:
            return next(iter(readings.values()), None)
        valid = self._notations & readings.keys()
        values = {readings[each] for each in valid}
        if len(values) > 1 or (values and len(self._notations) > 1 and not is_telling):
            raise notation.ambiguous(text, valid)
        return next(iter(values), None)

    def _entry(self, map_: AvroType, key: Any, value: Any) -> bytes:
        if not isinstance(key, str):
            raise DataError(f"a map's keys are strings, not {shown(key)}")
        encoded_key = sized(key.encode(errors="surrogatepass"))
        return encoded_key + self.encode(map_.parts[0], value)

    def _record(self, record: AvroType, value: Mapping[Any, Any]) -> bytes:
        parts, used, given = [], set(), value
        value = respelled(given, _fields(record))
        self._respelled += len(value.keys() - given.keys()) if value is not given else 0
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
        is_float = any(each.kind in _FLOATS for each in field.type.branches)
        own = plain(value.get(key), is_float)
        if key is not None and (nullable or own is not None):
            return self.encode(field.type, own)
        if key is None and (nullable or field.source.get("default") is not None):
            return self.default(field)
        if not self._flagged:
            raise DataError("the field has no value")
        self.absent.append(f"{record.short_name}.{field.name}")
        return None

    def _union(self, union: AvroType, value: Any) -> bytes:
        """The named branch; or the first that takes the value with the least loss."""
        key = id(union), id(value), self._notations, self._in_default
        if key not in self._tried:
            fits: list[_Fit] = []
            errors: list[DataError] = []
            for options in self._options(union, value):
                for index, inner, loose, notations in options:
                    trial = self._trial(notations)
                    if notations is not self._notations:
                        trial.strings.append(Spelled("", notations))
                    try:
                        encoded = trial.encode(union.parts[index], inner, loose)
                    except DataError as error:
                        errors.append(error)
                        continue
                    loss = len(trial.unknown) + len(trial.absent) + trial._respelled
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
    ) -> Iterator[list[tuple[int, Any, bool, Notations]]]:
        """Rounds of branches to try: index, value, `loose` and notations."""
        own = self._notations
        if self._in_default and union.parts:
            yield [(0, value, True, own)]
        options = [(index, value, own) for index in _likely_branches(union, value)]
        if tagged := _tagged_branch(union, value):
            # Only Avro's own JSON names a branch with an object.
            is_json = isinstance(value, Mapping) and (AVRO in own or not own)
            options.insert(0, (*tagged, _OWN_NOTATION if is_json else own))
        yield [(i, inner, False, n) for i, inner, n in options]
        loose = [each.scalar or each.kind == "map" for each in union.parts]
        yield [(i, inner, True, n) for i, inner, n in options if loose[i]]


def _refusal(union: AvroType, value: Any, errors: list[DataError]) -> DataError:
    for error in errors:
        if error.path or isinstance(error, Ambiguous):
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


@functools.lru_cache(maxsize=4096)
def _fields(record: AvroType) -> dict[str, AvroField]:
    return {name: each for each in record.fields for name in (*each.aliases, each.name)}


def _number(text: str) -> int | float:
    """BigQuery writes whole numbers as strings."""
    if (number := parse_number(text)) is None:
        raise ValueError(text)
    return number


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
    elif kind in _FLOATS:
        if isinstance(value, int | float) or (loose and value in _NOT_FINITE):
            return struct.pack("<f" if kind == "float" else "<d", float(value))
    elif kind == "string" and isinstance(value, str):
        return sized(value.encode())
    elif kind == "enum" and isinstance(value, str):
        return zigzag(type_.symbols.index(value))
    elif kind in ("bytes", "fixed"):
        if isinstance(value, bytes | bytearray) and kind == "bytes":
            return sized(bytes(value))
        if isinstance(value, bytes | bytearray) and len(value) == type_.size:
            return bytes(value)
    return None


def _blocks(items: list[bytes]) -> bytes:
    return zigzag(len(items)) + b"".join(items) + b"\0" if items else b"\0"
