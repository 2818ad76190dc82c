"""The types that a leaf can have. The compiler uses them too, so no NumPy here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

Meaning = Literal["flag", "number", "enum", "text", "bytes", "time", "null"]

NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "days": 86_400 * 10**9,
}
# A number that falls before this time, in 1973, is not meant as a date.
EARLIEST_DATE = 10**8 * NANOSECONDS["s"]


@dataclass(frozen=True)
class Scalar:
    """How a value is stored, and what it means."""

    name: str
    # A NumPy dtype; None for strings of bytes.
    dtype: str | None
    meaning: Meaning = "number"
    # For times held in one integer: a key of NANOSECONDS.
    unit: str | None = None
    # Held as a (seconds, nanos) pair.
    paired: bool = False
    # Inside a message such as google.protobuf.Int32Value.
    wrapped: bool = False
    # For Avro's fixed and decimal.
    size: int | None = None
    precision: int = 0
    scale: int = 0


@dataclass(frozen=True)
class Enumeration(Scalar):
    symbols: tuple[tuple[str, int], ...] = ()
    # Whether a number outside `symbols` counts as an unknown field.
    closed: bool = False
    # Whether a value is identified by its number (Protobuf) or its symbol (Avro).
    numbered: bool = True

    def names(self) -> dict[int, str]:
        """The symbol for each number; of several aliases, the first."""
        return {number: symbol for symbol, number in reversed(self.symbols)}


def enumeration(
    name: str, symbols: Mapping[str, int] | Sequence[str], *, closed: bool = False
) -> Enumeration:
    if isinstance(symbols, Mapping):
        pairs = tuple(symbols.items())
        return Enumeration(name, "int32", "enum", symbols=pairs, closed=closed)
    pairs = tuple((symbol, index) for index, symbol in enumerate(symbols))
    return Enumeration(name, "int32", "enum", symbols=pairs, numbered=False)


def wrapper(scalar: Scalar) -> Scalar:
    return replace(scalar, wrapped=True)


def fixed(size: int) -> Scalar:
    return Scalar("fixed", None, "bytes", size=size)


def decimal(precision: int, scale: int) -> Scalar:
    return Scalar("decimal", None, precision=precision, scale=scale)


FLOAT = Scalar("float", "float32")
DOUBLE = Scalar("double", "float64")
STRING = Scalar("string", None, "text")
BYTES = Scalar("bytes", None, "bytes")

# Protobuf
BOOL = Scalar("bool", "bool", "flag")
INT32 = Scalar("int32", "int32")
INT64 = Scalar("int64", "int64")
UINT32 = Scalar("uint32", "uint32")
UINT64 = Scalar("uint64", "uint64")
SINT32 = Scalar("sint32", "int32")
SINT64 = Scalar("sint64", "int64")
FIXED32 = Scalar("fixed32", "uint32")
FIXED64 = Scalar("fixed64", "uint64")
SFIXED32 = Scalar("sfixed32", "int32")
SFIXED64 = Scalar("sfixed64", "int64")
# A proto2 string, which need not be valid UTF-8.
UNCHECKED_STRING = Scalar("unchecked-string", None, "text")
TIMESTAMP = Scalar("timestamp", "int64", "time", paired=True)
DURATION = Scalar("duration", "int64", paired=True)

# Avro
NULL = Scalar("null", "bool", "null")
BOOLEAN = Scalar("boolean", "bool", "flag")
INT = Scalar("int", "int32")
LONG = Scalar("long", "int64")
UUID = Scalar("uuid", None, "text")
DATE = Scalar("date", "int32", "time", unit="days")
TIME_MILLIS = Scalar("time-millis", "int32")
TIME_MICROS = Scalar("time-micros", "int64")
TIMESTAMP_MILLIS = Scalar("timestamp-millis", "int64", "time", unit="ms")
TIMESTAMP_MICROS = Scalar("timestamp-micros", "int64", "time", unit="us")
TIMESTAMP_NANOS = Scalar("timestamp-nanos", "int64", "time", unit="ns")
LOCAL_TIMESTAMP_MILLIS = replace(TIMESTAMP_MILLIS, name="local-timestamp-millis")
LOCAL_TIMESTAMP_MICROS = replace(TIMESTAMP_MICROS, name="local-timestamp-micros")
LOCAL_TIMESTAMP_NANOS = replace(TIMESTAMP_NANOS, name="local-timestamp-nanos")
# Avro's duration: months, days and milliseconds.
CALENDAR_DURATION = Scalar("calendar-duration", None, size=12)

# In no schema: a cell of a label table, and a time in nanoseconds whatever its field's.
CELL = Scalar("cell", None, "text")
INSTANT = Scalar("instant", "int64", "time", unit="ns")


def as_wrapped(scalar: Scalar) -> Scalar:
    """Under a map's key, bytes are text, as tf.Example has no other way to hold it."""
    return UNCHECKED_STRING if scalar.name == "bytes" else scalar
