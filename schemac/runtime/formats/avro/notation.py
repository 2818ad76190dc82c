"""Decimals and bytes in JSON, which each family of writers spells its own way.

format          a decimal        bytes
avro-json       its bytes        a character for each
plain-json      its digits       base64, or else as in avro-json
connect-json    base64           base64
"""

import decimal
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from ...schema.avro import AvroType
from ...schema.errors import DataError, shown
from ...schema.literals import parse_number
from ..zigzags import sized, zigzag

AVRO, PLAIN, CONNECT = NOTATIONS = "avro-json", "plain-json", "connect-json"
# So many strings with base64's padding are no accident.
_PADDED = 3


class Ambiguous(DataError):
    """A value that means different things from different writers."""


class Spelled(NamedTuple):
    """A string, and the notations in which it is valid."""

    text: str
    notations: frozenset[str]


def likely_notations(strings: Iterable[Spelled]) -> frozenset[str]:
    """Those in which all of a writer's strings are valid."""
    strings, every = set(strings), frozenset(NOTATIONS)
    likely = every.intersection(*(each.notations for each in strings)) or every
    is_padded = sum(each.text.endswith("=") for each in strings) >= _PADDED
    return likely - {AVRO} if is_padded and CONNECT in likely else likely


def readings(type_: AvroType, text: str) -> dict[str, bytes]:
    """A string's bytes, in each notation in which it is valid."""
    found: dict[str, bytes | None] = {}
    with suppress(ValueError):
        found[AVRO] = text.encode("latin-1")
    with suppress(ValueError):
        if b64encode(data := b64decode(text)).decode() == text:
            found[CONNECT] = data
    found = {name: data for name, data in found.items() if _fits(type_, data)}
    if not is_decimal(type_):
        found[PLAIN] = found.get(CONNECT, found.get(AVRO))
    elif parse_number(text) is not None:
        found[PLAIN] = from_number(type_, text)
    return {name: data for name, data in found.items() if data is not None}


def is_telling(type_: AvroType, text: str, valid: Iterable[str]) -> bool:
    """Text such as "N/A" could come from any writer, though it is valid as bytes."""
    is_text = is_decimal(type_) and text.isascii() and text.isprintable()
    return bool(valid) and not (is_text and set(valid) == {AVRO})


def ambiguous(text: str, valid: Iterable[str]) -> Ambiguous:
    ways = {
        AVRO: "Avro's own bytes",
        PLAIN: "the digits or base64 that BigQuery and most others write",
        CONNECT: "base64, as Debezium and Kafka Connect write it",
    }
    options = " or ".join(f"{ways[name]} (--format {name})" for name in sorted(valid))
    return Ambiguous(f"{shown(text)} could be {options}; say which")


def is_decimal(type_: AvroType) -> bool:
    return type_.scalar is not None and type_.scalar.name.endswith("decimal")


def from_number(type_: AvroType, number: Any) -> bytes | None:
    """A number's bytes; None if the type cannot hold it exactly."""
    assert type_.scalar is not None
    value = decimal.Decimal(getattr(number, "text", str(number)))
    if not value.is_finite():
        return None
    _, digits, exponent = value.as_tuple()
    precision, scale = type_.scalar.precision, type_.scalar.scale
    if is_big := not precision:
        precision, scale = len(digits), -int(exponent)
    context = decimal.Context(precision, traps=[])
    if context.quantize(value, decimal.Decimal(1).scaleb(-scale)) != value:
        return None
    unscaled = int(context.scaleb(value, scale))
    size = type_.size if type_.kind == "fixed" else unscaled.bit_length() // 8 + 1
    data = unscaled.to_bytes(size, "big", signed=True)
    return sized(data) + zigzag(scale) if is_big else data


def _fits(type_: AvroType, data: Any) -> bool:
    scalar: Any = type_.scalar
    if type_.kind == "fixed" and len(data) != type_.size:
        return False
    if scalar.name == "big-decimal":
        with suppress(ValueError, ArithmeticError):
            return scalar.converter()(data) is not None
        return False
    is_within = abs(int.from_bytes(data, signed=True)) < 10**scalar.precision
    return not scalar.precision or bool(data and is_within)
