"""Matching a table's keys, which are text, with a field's."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ..arrays import Array, positions_in
from ..columns import Column, Numbers, Strings
from ..errors import DataError, UsageError, counted, shown, warn
from ..features.categories import keys_of
from ..scalars import Scalar
from ..syntax import parse_value
from ..values import python_values
from .gathering import Found
from .tables import KEY, LabelTable

_HEX = re.compile(r"([0-9a-fA-F]{2})+")
_THOUSANDS = re.compile(r"\d{1,3}([ ,.'\u00a0\u202f]\d{3})+")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")


def match_keys(
    table: LabelTable, known: Array, found: Sequence[Found], field: str
) -> Array:
    """Each row's place in `known`, the sorted keys of the examples, or -1."""
    texts = table.columns[KEY]
    places = np.full(len(texts), -1)
    for each in found:
        for column, rows in _readings(texts, each.scalar):
            matches = positions_in(known, keys_of(column, each.scalar))
            places[rows] = np.where(places[rows] < 0, matches, places[rows])
    for each in found:
        if isinstance(each.column, Strings):
            _match_without_zeros(table, places, known, each.column)

    unmatched = np.flatnonzero(places < 0).tolist()
    for row in unmatched:
        if _ROUNDED.fullmatch(texts[row]):
            reason = f"a spreadsheet rounded the key to {texts[row]}; save keys as text"
            raise DataError(reason, table.source, line=table.lines[row])
    if not unmatched:
        return places
    first = shown(texts[unmatched[0]])
    if len(unmatched) == len(texts):
        seen = [python_values(f.column.take(np.arange(1)), f.scalar)[0] for f in found]
        data = f"has values such as {shown(seen[0])}" if seen else "is never present"
        reason = f"none of its keys, such as {first}, is in the data"
        raise DataError(f"{reason}, where '{field}' {data}", table.source)
    warn(
        f"{table.source}: {len(unmatched):,} of {counted(len(texts), 'row')} unmatched "
        f"by any example, such as {first} on line {table.lines[unmatched[0]]}"
    )
    return places


def _readings(texts: Sequence[str], scalar: Scalar) -> list[tuple[Column, Array]]:
    """The table's keys as a field of this type would hold them, with their rows."""
    if scalar.dtype is None:
        plain = [each.lower() for each in texts] if scalar.name == "uuid" else texts
        readings: list[tuple[Column, Array]] = [
            (Strings.of([each.encode() for each in spelled]), np.arange(len(texts)))
            for spelled in ([texts] if plain is texts else [texts, plain])
        ]
        if scalar.meaning == "bytes":
            rows = [row for row, each in enumerate(texts) if _HEX.fullmatch(each)]
            hexes = Strings.of([bytes.fromhex(texts[row]) for row in rows])
            readings.append((hexes, np.array(rows, np.int64)))
        return readings
    values = {}
    for row, text in enumerate(texts):
        if _THOUSANDS.fullmatch(text):
            text = re.sub(r"\D", "", text)
        with suppress(UsageError):
            value = parse_value(re.sub(r"(?<=\d)[.,]0+$", "", text), scalar)
            if isinstance(value, int) and -(2**63) <= value < 2**64:
                values[row] = (value + 2**63) % 2**64 - 2**63
    column = Numbers(np.array(list(values.values()), np.int64))
    return [] if scalar.paired else [(column, np.array(list(values), np.int64))]


def _match_without_zeros(
    table: LabelTable, places: Array, known: Array, column: Strings
) -> None:
    """A spreadsheet turns 007 into 7. Match those, where only one key can be meant."""
    texts = table.columns[KEY]
    digits = {
        row: number[1].encode().lstrip(b"0")
        for row in np.flatnonzero(places < 0).tolist()
        if (number := re.fullmatch(r"([0-9]+)([.,]0+)?", texts[row]))
    }
    if not digits:
        return
    distinct = column.distinct()[0]
    own = positions_in(known, distinct.hashes()).tolist()
    by_number: dict[bytes, list[int]] = {}
    for text, place in zip(distinct.tolist(), own, strict=True):
        if text.isdigit():
            by_number.setdefault(text.lstrip(b"0"), []).append(place)
    # Where the table also has a key as it is, the other row is about another one.
    exact, matched = set(places.tolist()), 0
    for row, wanted in digits.items():
        options = by_number.get(wanted, [])
        if len(options) == 1 and options[0] not in exact:
            places[row], matched = options[0], matched + 1
    if matched:
        keys = counted(matched, "key")
        warn(f"{table.source}: matched {keys} as numbers, ignoring leading zeros")
