"""Arrow's scalars as ours. The cells that come here are not null."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ....data.columns import Array, Column, Numbers, Ragged, Strings, offsets_of
from ....schema.errors import did_you_mean, shown
from ....schema.scalars import INT32, INT64, Enumeration, Scalar
from . import numbers, times
from .cells import Cells, pa

C = TypeVar("C", bound=Column)
_BYTES = ("string", "binary")
# What Java, and so Spark, calls a number that an open enum does not list.
_UNLISTED = re.compile(r"UNKNOWN_ENUM_VALUE_\w*_(-?\d{1,10})")
_UUID_BYTES = 16


def read_leaves(
    cells: Cells, scalar: Scalar, fallbacks: Mapping[str, int]
) -> Numbers | Strings:
    """`fallbacks` has the value that stands for an unknown symbol, by enum."""
    family = cells.family
    if family == "struct" and (scalar.wrapped or scalar.paired):
        return _from_message(cells, scalar)
    if isinstance(scalar, Enumeration):
        return Numbers(_enum(cells, scalar, fallbacks.get(scalar.name)))
    if scalar.meaning == "time" and family == "string":
        return Numbers(times.from_text(cells, scalar))
    if scalar.paired:
        return Numbers(times.pairs(cells, scalar))
    if family == "duration" and scalar.name == "double":
        return Numbers(times.seconds(cells))
    if family in times.FAMILIES:
        return Numbers(times.counts(cells, scalar))
    if scalar.meaning == "flag" and family == "bool":
        flags = cells.array.fill_null(False).to_numpy(zero_copy_only=False)
        return Numbers(cells.pick(flags))
    if scalar.dtype and scalar.dtype != "bool":
        values = numbers.read_numbers(cells, scalar)
        return Numbers(times.checked(cells, values, scalar) if scalar.unit else values)
    if scalar.name == "big-decimal" and family in ("decimal", "integer"):
        return numbers.read_big_decimals(cells)
    if scalar.name == "fixed-uuid" and family == "string":
        return _packed_uuids(cells)
    if scalar.precision and family in ("decimal", "integer"):
        return numbers.read_decimals(cells, scalar)
    if scalar.name == "calendar-duration" and family == "month_day_nano_interval":
        return times.calendar_durations(cells)
    # Text is no way to write a decimal's or a duration's bytes.
    accepted = _BYTES if scalar.meaning in ("text", "bytes") else ("binary",)
    if scalar.dtype or family not in accepted:
        raise cells.mismatch(scalar.name)
    return _strings(cells, scalar)


def _strings(cells: Cells, scalar: Scalar) -> Strings:
    strings = cells.strings()
    if scalar.size is not None:
        lengths = strings.lengths
        cells.refuse(
            lengths != scalar.size,
            lambda at: f"expected {scalar.size} bytes, got {lengths[at]}",
        )
    is_packed = scalar.name == "uuid" and cells.family == "binary"
    if is_packed and (strings.lengths == _UUID_BYTES).all():
        return _uuids(strings)
    if scalar.name in ("string", "uuid") and not _is_utf8(strings):
        bad = [
            each.decode(errors="ignore").encode() != each for each in strings.tolist()
        ]
        cells.refuse(np.array(bad), "the string is not valid UTF-8")
    return strings


def _is_utf8(strings: Strings) -> bool:
    if strings.data.max(initial=0) < 0x80:
        return True
    buffers = [None, pa.py_buffer(strings.offsets), pa.py_buffer(strings.data)]
    text = pa.Array.from_buffers(pa.large_string(), len(strings), buffers)
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _uuids(packed: Strings) -> Strings:
    digits = np.frombuffer(packed.data.tobytes().hex().encode(), np.uint8)
    text = np.insert(digits.reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1)
    return Strings(np.arange(len(text) + 1) * text.shape[1], text.ravel())


def _packed_uuids(cells: Cells) -> Strings:
    digits = [each.replace(b"-", b"") for each in cells.strings().tolist()]
    good = np.array([bool(re.fullmatch(rb"[\da-fA-F]{32}", each)) for each in digits])
    cells.refuse(~good, "expected a UUID")
    pairs = zip(digits, good, strict=True)
    return Strings.of([bytes.fromhex(e.decode()) if ok else b"" for e, ok in pairs])


def _enum(cells: Cells, enum: Enumeration, fallback: int | None) -> Array:
    is_open = enum.numbered and not enum.closed
    if cells.family in ("integer", "real"):
        values = numbers.read_numbers(cells, enum)
        if not is_open:
            cells.refuse(
                ~np.isin(values, list(enum.names())),
                lambda at: f"{enum.name} has no number {values[at]}",
            )
        return values
    if cells.family not in _BYTES:
        raise cells.mismatch(f"the enum {enum.name}")

    distinct, codes = cells.strings().distinct()
    names = [each.decode(errors="replace") for each in distinct.tolist()]
    symbols = dict(enum.symbols)
    unlisted = filter(None, map(_UNLISTED.fullmatch, names if is_open else ()))
    known = {m[0]: int(m[1]) for m in unlisted if -(2**31) <= int(m[1]) < 2**31}
    known |= symbols
    found = [known.get(name, fallback) for name in names]

    def reason(at: int) -> str:
        name = names[codes[at]]
        return f"{enum.name} has no symbol {shown(name)}{did_you_mean(name, symbols)}"

    cells.refuse(np.array([each is None for each in found])[codes], reason)
    numbered: Array = np.array([each or 0 for each in found], np.int32)[codes]
    return numbered


def _from_message(cells: Cells, scalar: Scalar) -> Numbers | Strings:
    """A wrapper, a Timestamp or a Duration that was written as the message it is."""
    parts = {"seconds": INT64, "nanos": INT32}
    if scalar.wrapped:
        parts = {"value": replace(scalar, wrapped=False)}
    names = cells.names
    if not set(names) <= parts.keys():
        raise cells.mismatch(scalar.name)
    columns = []
    for name, part in parts.items():
        column: Numbers | Strings = (
            Numbers(np.zeros(0, part.dtype)) if part.dtype else Strings.of([])
        )
        valid: Array | None = np.zeros(len(cells), bool)
        if name in names:
            values, valid = cells.member(names.index(name)).values()
            column = read_leaves(values, part, {}) if len(values) else column
        columns.append(spread(column, valid))
    if scalar.wrapped:
        return columns[0]
    halves = [each.values for each in columns if isinstance(each, Numbers)]
    return Numbers(np.stack(halves, axis=1))


def spread(column: C, mask: Array | None) -> C:
    """Put a column's rows where a mask says, with zero or nothing in between."""
    if mask is None:
        return column
    if isinstance(column, Ragged):
        return replace(column, offsets=column.offsets[offsets_of(mask)], present=None)
    assert isinstance(column, Numbers)
    values = np.zeros((len(mask), *column.values.shape[1:]), column.values.dtype)
    values[mask] = column.values
    return replace(column, values=values, present=None)
