"""The types that a leaf can have."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "days": 86_400 * 10**9}
Meaning = Literal["flag", "number", "enum", "text", "bytes", "time", "null"]
Converter = Callable[[Any], Any] | None
Symbols = Mapping[str, int]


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

    def converter(self) -> Converter:
        """What turns a stored value into its Python form, if that differs."""
        if self.paired:
            return lambda pair: {"seconds": pair[0], "nanos": pair[1]}
        return bytes.decode if self.meaning == "text" else None

    def to_float(self, stored: bytes) -> float:
        return float(stored)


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

    def converter(self) -> Converter:
        names = self.names()
        return lambda number: names.get(number, number)


def enumeration(name: str, symbols: Symbols, *, closed: bool = False) -> Enumeration:
    pairs = tuple(symbols.items())
    return Enumeration(name, "int32", "enum", symbols=pairs, closed=closed)


def wrapper(scalar: Scalar) -> Scalar:
    return replace(scalar, wrapped=True)


def as_wrapped(scalar: Scalar) -> Scalar:
    """Under a map's key, bytes are text, as tf.Example has no other way to hold it."""
    return UNCHECKED_STRING if scalar.name == "bytes" else scalar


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
FLOAT = Scalar("float", "float32")
DOUBLE = Scalar("double", "float64")
STRING = Scalar("string", None, "text")
# A proto2 string, which need not be valid UTF-8.
UNCHECKED_STRING = Scalar("unchecked-string", None, "text")
BYTES = Scalar("bytes", None, "bytes")
TIMESTAMP = Scalar("timestamp", "int64", "time", paired=True)
DURATION = Scalar("duration", "int64", paired=True)
