"""Decimals in JSON, where a string may hold a number's digits or its bytes."""

import decimal
from typing import Literal, Self

from ...schema.avro import AvroType
from ...schema.errors import DataError, shown
from ...schema.literals import parse_number

# Avro's own JSON writes a decimal's bytes as a string; plain JSON writes its digits.
Notation = Literal["bytes", "digits"]


class ExactFloat(float):
    """A JSON number that keeps its text, as a decimal may need more digits."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


class AmbiguousDecimal(DataError):
    """A string that is valid in both notations."""


def from_number(type_: AvroType, number: float | str) -> bytes | None:
    """A number's bytes; None if the type cannot hold it exactly."""
    assert type_.scalar is not None
    value = decimal.Decimal(getattr(number, "text", str(number)))
    context = decimal.Context(type_.scalar.precision, traps=[])
    step = decimal.Decimal(1).scaleb(-type_.scalar.scale)
    if not value.is_finite() or context.quantize(value, step) != value:
        return None
    unscaled = int(context.scaleb(value, type_.scalar.scale))
    size = type_.size if type_.kind == "fixed" else unscaled.bit_length() // 8 + 1
    return unscaled.to_bytes(size, "big", signed=True)


def from_string(
    type_: AvroType, text: str, notation: Notation | None, seen: set[Notation]
) -> bytes | None:
    """A string's bytes. What it shows of its writer's notation is added to `seen`."""
    if notation == "bytes":
        return text.encode("latin-1")
    is_numeric = parse_number(text) is not None
    as_digits = from_number(type_, text) if is_numeric else None
    if notation == "digits":
        return as_digits
    as_bytes = text.encode("latin-1")
    if not _fits(type_, as_bytes):
        if as_digits is not None:
            seen.add("digits")
        return as_digits
    if as_digits is not None:
        raise AmbiguousDecimal(
            f"the decimal {shown(text)} reads both as a number and as Avro's bytes; "
            "say which with --format plain-json or avro-json (format=...)"
        )
    # Text such as "N/A" could come from any writer.
    if not (text.isascii() and text.isprintable()):
        seen.add("bytes")
    return as_bytes


def _fits(type_: AvroType, data: bytes) -> bool:
    assert type_.scalar is not None
    if not data or (type_.kind == "fixed" and len(data) != type_.size):
        return False
    return bool(abs(int.from_bytes(data, signed=True)) < 10**type_.scalar.precision)
