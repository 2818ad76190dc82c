"""The scalars that only Avro has."""

import io
import struct
import uuid
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from .scalars import NANOSECONDS, Converter, Enumeration, Scalar

_UNITS = {
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}


class Null(Scalar):
    def converter(self) -> Converter:
        return lambda _: None


class Logical(Scalar):
    """Its Python form is the one that fastavro gives."""

    def converter(self) -> Converter:
        from fastavro.read import LOGICAL_READERS

        base = {"int32": "int", "int64": "long", None: "bytes"}[self.dtype]
        key = "fixed-duration" if self.size else f"{base}-{self.name}"
        read = LOGICAL_READERS.get(key)
        schema = {"precision": self.precision, "scale": self.scale}
        # An absent value is empty, which a duration cannot be.
        return (
            (lambda v: None if v == b"" and self.size else read(v, schema, None))
            if read
            else None
        )

    def to_float(self, stored: bytes) -> float:
        if self.precision:
            return float(int.from_bytes(stored, signed=True) / 10**self.scale)
        if self == CALENDAR_DURATION:
            months, days, milliseconds = struct.unpack("<3I", stored.ljust(12, b"\0"))
            return float((30 * months + days) * 86_400 + milliseconds / 1000)
        return float(stored)


class BigDecimal(Scalar):
    def converter(self) -> Converter:
        return _big_decimal

    def to_float(self, stored: bytes) -> float:
        return float(_big_decimal(stored))


def _big_decimal(stored: bytes) -> Decimal:
    """Each value has its unscaled number as Avro's bytes, then its scale as an int."""
    from fastavro import schemaless_reader

    try:
        stream = io.BytesIO(stored)
        digits, scale = (schemaless_reader(stream, each) for each in ("bytes", "int"))
    except (EOFError, IndexError, MemoryError):
        raise ValueError("not a big-decimal") from None
    if stream.read() or not (isinstance(digits, bytes) and isinstance(scale, int)):
        raise ValueError("not a big-decimal")
    return Decimal(f"{int.from_bytes(digits, signed=True)}e{-scale}")


class Uuid(Scalar):
    def converter(self) -> Converter:
        return (lambda stored: uuid.UUID(bytes=stored)) if self.size else _uuid_or_text


def _uuid_or_text(stored: bytes) -> uuid.UUID | str:
    try:
        return uuid.UUID(stored.decode())
    except ValueError:
        return stored.decode()


def is_near_1970(count: float, unit: str) -> bool:
    """Within four months. In a unit that is too fine, any date up to 2286 is so."""
    return abs(count) * NANOSECONDS[unit] < 1e16


def is_date(count: float, unit: str) -> bool:
    """Up to the year 9999, which may stand for "never"."""
    return 1e16 <= abs(count) * NANOSECONDS[unit] < 2.6e20


def likelier_unit(count: float, scalar: Scalar) -> str | None:
    """Why a number is not a time in the field's unit, if it is a date in another."""
    for unit, name in () if is_date(count, scalar.unit or "") else _UNITS.items():
        if 1e16 <= abs(count) * NANOSECONDS[unit] < 1e19:
            return f"the field is a {scalar.name}, and {count} looks like {name}"
    return None


def enumeration(name: str, symbols: Sequence[str]) -> Enumeration:
    pairs = tuple((symbol, index) for index, symbol in enumerate(symbols))
    return Enumeration(name, "int32", "enum", symbols=pairs, numbered=False)


def fixed(size: int) -> Scalar:
    return Scalar("fixed", None, "bytes", size=size)


def decimal(precision: int, scale: int) -> Scalar:
    return Logical("decimal", None, precision=precision, scale=scale)


NULL = Null("null", "bool", "null")
BOOLEAN = Scalar("boolean", "bool", "flag")
INT = Scalar("int", "int32")
LONG = Scalar("long", "int64")
UUID = Uuid("uuid", None, "text")
FIXED_UUID = Uuid("fixed-uuid", None, "bytes", size=16)
BIG_DECIMAL = BigDecimal("big-decimal", None)
DATE = Logical("date", "int32", "time", unit="days")
TIME_MILLIS = Logical("time-millis", "int32")
TIME_MICROS = Logical("time-micros", "int64")
TIMESTAMP_MILLIS = Logical("timestamp-millis", "int64", "time", unit="ms")
TIMESTAMP_MICROS = Logical("timestamp-micros", "int64", "time", unit="us")
TIMESTAMP_NANOS = Logical("timestamp-nanos", "int64", "time", unit="ns")
LOCAL_TIMESTAMP_MILLIS = replace(TIMESTAMP_MILLIS, name="local-timestamp-millis")
LOCAL_TIMESTAMP_MICROS = replace(TIMESTAMP_MICROS, name="local-timestamp-micros")
LOCAL_TIMESTAMP_NANOS = replace(TIMESTAMP_NANOS, name="local-timestamp-nanos")
# Months, days and milliseconds.
CALENDAR_DURATION = Logical("calendar-duration", None, size=12)
