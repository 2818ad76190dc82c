"""Reading a column of any scalar as keys, as floats or as times."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ..schema.literals import parse_number
from ..schema.scalars import NANOSECONDS, Enumeration, Scalar
from ..schema.times import parse_time
from .columns import Array, Strings

NO_TIME = -(1 << 63)
# Nanoseconds in 64 bits reach from 1678 to 2262; times beyond count as those years.
FARTHEST = 9_200_000_000 * 10**9


def keys_of(column: Any, scalar: Scalar) -> Array:
    """64-bit keys that stay the same when an enum is reordered or a number widened."""
    keys: Array = column.hashes() if isinstance(column, Strings) else column.values
    if isinstance(scalar, Enumeration) and not scalar.numbered:
        names = Strings.of([symbol.encode() for symbol, _ in scalar.symbols] or [b""])
        keys = names.hashes()[keys]
    elif scalar.paired:
        keys = keys[:, 0] * 10**9 + keys[:, 1]
    elif keys.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            wide = np.where(np.isnan(keys), np.nan, keys.astype(np.float64))
            whole = wide.astype(np.int64)
        keys = np.where(whole == wide, whole, wide.view(np.int64))
    return keys.astype(np.int64, copy=False)


def as_floats(column: Any, scalar: Scalar, origin: float = 0.0) -> Array:
    """The values less `origin`, which is taken off before integers are rounded."""
    if isinstance(column, Strings):
        return _parsed(column, scalar.to_float, math.nan) - origin
    values: Array = column.values
    if scalar.paired:
        values = (values[:, 0] - origin) + values[:, 1] * 1e-9
    elif origin and values.dtype in (np.int64, np.uint64):
        high, low = divmod(origin, 2.0**32)
        values = ((values >> 32) - high) * 2.0**32 + ((values & 0xFFFFFFFF) - low)
    elif values.dtype.kind != "f":
        values = values - np.float64(origin)
    else:
        # Widening a signalling NaN sets the "invalid" flag.
        with np.errstate(invalid="ignore"):
            values = values - np.float64(origin)
    return values


def instants(column: Any, scalar: Scalar, unit: str | None = None) -> Array:
    """Nanoseconds since 1970, with NO_TIME for a value that is absent or no time.

    A number with no unit is taken for seconds, milli-, micro- or nanoseconds by size.
    """
    unit = unit or scalar.unit
    if isinstance(column, Strings):
        times = _parsed(column, lambda value: _instant(value, unit), NO_TIME)
    elif scalar.paired:
        times = scaled(column.values[:, 0], 10**9) + column.values[:, 1]
    else:
        times = scaled(column.values, _step(column.values, unit))
    return times if column.present is None else np.where(column.present, times, NO_TIME)


def scaled(values: Array, step: int | Array) -> Array:
    """Counts of `step` nanoseconds, as nanoseconds."""
    most = FARTHEST // step
    if values.dtype.kind == "f":
        finite = np.isfinite(values)
        bounded = np.where(finite, values, 0).astype(np.float64).clip(-most, most)
        return np.where(finite, (bounded * step).astype(np.int64), NO_TIME)
    if values.dtype == np.uint64:
        values = np.minimum(values, FARTHEST)
    times: Array = np.maximum(np.minimum(values.astype(np.int64), most), -most) * step
    return times


def _step(values: Array, unit: str | None) -> Any:
    """Nanoseconds in the unit, or in the one that puts each value in 1973 to 5138."""
    if unit:
        return NANOSECONDS[unit]
    sizes = np.abs(values.astype(np.float64))
    return 10**9 // 1000 ** np.searchsorted([1e11, 1e14, 1e17], sizes)


def _instant(value: bytes, unit: str | None) -> int:
    text = value.decode(errors="replace").strip()
    number = parse_number(text)
    time = None if unit and number is not None else parse_time(text)
    if number is not None and time is None:
        number = max(-FARTHEST, min(number, FARTHEST))
        time = int(number * int(_step(np.array(number), unit)))
    return NO_TIME if time is None else max(-FARTHEST, min(time, FARTHEST))


def _parsed(column: Strings, parse: Callable[[bytes], float], default: float) -> Array:
    distinct, codes = column.distinct()
    values = np.full(len(distinct), default)
    for index, text in enumerate(distinct.tolist()):
        with suppress(ValueError, OverflowError):
            values[index] = parse(text)
    return values.take(codes)
