"""Matching a table's keys, which are text, with a field's."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from ...data.columns import Array, Column, Numbers, Strings, positions_in
from ...data.conversions import keys_of
from ...data.records import json_value, python_values
from ...data.selection import Found
from ...data.tests import spellings
from ...schema.errors import DataError, counted, shown, warn
from ...schema.literals import Moment, parse_number, parse_value
from ...schema.scalars import NANOSECONDS, Scalar
from .cells import is_rounded
from .table import KEY, LabelTable

_THOUSANDS = re.compile(r"\d{1,3}([ ,.'\u00a0\u202f]\d{3})+")


def match_keys(
    table: LabelTable, known: Array, found: Sequence[Found], field: str
) -> Array:
    """Each row's place in `known`, the sorted keys of the examples, or -1."""
    texts = table.columns[KEY]
    places = np.full(len(texts), -1)
    for each in found:
        for column, rows in _readings(texts, each):
            matches = positions_in(known, keys_of(column, each.scalar))
            places[rows] = np.where(places[rows] < 0, matches, places[rows])
    for each in found:
        if isinstance(each.column, Strings) and not each.scalar.precision:
            _match_without_zeros(table, places, known, each.column)

    unmatched = np.flatnonzero(places < 0).tolist()
    for row in unmatched:
        if is_rounded(texts[row]):
            reason = f"a spreadsheet rounded the key to {texts[row]}; save keys as text"
            raise DataError(reason, table.source, line=table.lines[row])
    if not unmatched:
        return places
    first = shown(texts[unmatched[0]])
    if len(unmatched) == len(texts):
        seen = [python_values(f.column.take(np.arange(1)), f.scalar)[0] for f in found]
        seen = json_value(seen)
        data = f"has values such as {shown(seen[0])}" if seen else "is never present"
        reason = f"none of its keys, such as {first}, is in the data"
        raise DataError(f"{reason}, where '{field}' {data}", table.source)
    warn(
        f"{table.source}: {len(unmatched):,} of {counted(len(texts), 'row')} unmatched "
        f"by any example, such as {first} on line {table.lines[unmatched[0]]}"
    )
    return places


def _readings(texts: Sequence[str], found: Found) -> Iterator[tuple[Column, Array]]:
    """The table's keys as the field would hold them, with their rows."""
    scalar = found.scalar
    for read in _readers(found):
        values = {}
        for row, text in enumerate(texts):
            with suppress(ValueError, KeyError, ArithmeticError):
                values[row] = read(text)
        held = list(values.values())
        if held and scalar.dtype:
            dtype = scalar.dtype if scalar.dtype.startswith("float") else "int64"
            with np.errstate(over="ignore"):
                column = Numbers(np.array(held, dtype))
            yield column, np.array(list(values))
        elif held:
            yield Strings.of(held), np.array(list(values))


def _readers(found: Found) -> list[Callable[[str], Any]]:
    """The ways to spell a key, likeliest first. Each raises for one that is not so."""
    scalar = found.scalar
    if scalar.dtype in ("float32", "float64"):
        return [float, partial(_number, scalar=scalar)]
    if scalar.dtype:
        return [partial(_number, scalar=scalar)]
    if scalar.precision:
        assert isinstance(found.column, Strings)
        stored: dict[object, bytes] = {
            Fraction(int.from_bytes(each, signed=True), 10**scalar.scale): each
            for each in found.column.distinct()[0].tolist()
        }
        return [lambda text: stored[_decimal(text, scalar)]]
    return spellings(scalar)


def _plain_number(text: str) -> str:
    return re.sub(r"\D", "", text) if _THOUSANDS.fullmatch(text) else text


def _decimal(text: str, scalar: Scalar) -> Decimal | None:
    text = text if scalar.scale else _plain_number(text)
    return None if parse_number(text) is None else Decimal(text)


def _number(text: str, scalar: Scalar) -> int | tuple[int, int]:
    """A whole number, an enum's value or a time, as the field stores it."""
    value = parse_value(re.sub(r"(?<=\d)[.,]0+$", "", _plain_number(text)), scalar)
    is_moment = isinstance(value, Moment)
    step = NANOSECONDS[scalar.unit or ("s" if scalar.paired else "ns")]
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        whole, nanos = divmod(value, step if is_moment else 1)
        # Tools with no unsigned type write a large id as a negative one.
        whole = (whole + 2**63) % 2**64 - 2**63
        if scalar.paired:
            return whole, nanos
        if not nanos:
            return whole
    raise ValueError(text)


def _match_without_zeros(
    table: LabelTable, places: Array, known: Array, column: Strings
) -> None:
    """A spreadsheet turns 007 into 7. Match those, where only one key can be meant."""
    texts = table.columns[KEY]
    digits = {
        row: number[1].encode()
        for row in np.flatnonzero(places < 0).tolist()
        if (number := re.fullmatch(r"([0-9]+)([.,]0+)?", texts[row]))
    }
    if not digits:
        return
    distinct = column.distinct()[0]
    own = positions_in(known, distinct.hashes()).tolist()
    by_number: dict[bytes, list[tuple[bytes, int]]] = {}
    for text, place in zip(distinct.tolist(), own, strict=True):
        if text.isdigit():
            by_number.setdefault(text.lstrip(b"0"), []).append((text, place))
    # Where the table also has a key as it is, the other row is about another one.
    exact, matched = set(places.tolist()), 0
    for row, wanted in digits.items():
        options = by_number.get(wanted.lstrip(b"0"), [])
        if len(options) != 1:
            continue
        ((text, place),) = options
        # Between 07 and 007, neither side has lost its zeros.
        are_padded = all(re.match(rb"0\d", each) for each in (text, wanted))
        if place not in exact and (text == wanted or not are_padded):
            places[row], matched = place, matched + 1
    if matched:
        keys = counted(matched, "key")
        warn(f"{table.source}: matched {keys} as numbers, ignoring leading zeros")
