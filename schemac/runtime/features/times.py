"""Times: cycles and differences, never the date itself, which would not recur."""

import datetime
import math

import numpy as np

from ..arrays import Array
from ..columns import Column, Numbers, Strings
from ..scalars import NANOSECONDS, Scalar
from .scope import NO_TIME

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
# Nanoseconds in 64 bits reach from 1678 to 2262; times beyond count as those years.
_FARTHEST = 9_200_000_000 * 10**9
_DAY = NANOSECONDS["days"]
_PERIODS = (_DAY, 7 * _DAY, int(365.2425 * _DAY))
CYCLES = 2 * len(_PERIODS)


def instants(column: Column, scalar: Scalar, unit: str | None) -> Array:
    """Nanoseconds since 1970, with NO_TIME for a value that is absent or no time."""
    if isinstance(column, Strings):
        distinct, codes = column.distinct()
        parsed = [_parse(value, unit) for value in distinct.tolist()]
        times = np.array(parsed, np.int64)[codes]
    else:
        assert isinstance(column, Numbers)
        if scalar.paired:
            seconds, nanos = column.values.T
            times = _scaled(seconds, NANOSECONDS["s"]) + nanos
        else:
            times = _scaled(column.values, NANOSECONDS[unit or scalar.unit or "s"])
    return times if column.present is None else np.where(column.present, times, NO_TIME)


def _scaled(values: Array, step: int) -> Array:
    most = _FARTHEST // step
    if values.dtype.kind == "f":
        finite = np.isfinite(values)
        bounded = np.where(finite, values, 0).astype(np.float64).clip(-most, most)
        return np.where(finite, (bounded * step).astype(np.int64), NO_TIME)
    if values.dtype == np.uint64:
        values = np.minimum(values, most)
    scaled: Array = values.astype(np.int64).clip(-most, most) * step
    return scaled


def _parse(value: bytes, unit: str | None) -> int:
    try:
        if unit:
            number = int(value) if value.isdigit() else float(value)
            nanoseconds = int(number * NANOSECONDS[unit])
        else:
            time = datetime.datetime.fromisoformat(value.decode().strip())
            time = time.replace(tzinfo=time.tzinfo or datetime.UTC)
            nanoseconds = (time - _EPOCH) // datetime.timedelta(microseconds=1) * 1000
    except (ValueError, OverflowError):
        return int(NO_TIME)
    return max(-_FARTHEST, min(nanoseconds, _FARTHEST))


def cycles(times: Array) -> Array:
    """Where each time falls in the day, the week and the year, on a circle."""
    phases = np.stack([times % period / period for period in _PERIODS], axis=1)
    angles = (2 * math.pi * phases).astype(np.float32)
    circle = np.concatenate([np.sin(angles), np.cos(angles)], axis=1)
    circle[times == NO_TIME] = 0
    return circle


def seconds_between(earlier: Array, later: Array) -> Array:
    """Subtracted as integers, and unsigned, as five centuries overflow a signed one."""
    seconds: Array = (later - earlier).view(np.uint64) * 1e-9
    return seconds
