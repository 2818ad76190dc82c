"""Times: cycles and differences, never the date itself, which would not recur."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Array
from ..columns import Column, Numbers, Strings
from ..jit import compiled
from ..kernels import numbers as kernel
from ..kernels.numbers import CYCLE_FEATURES, DAY
from ..scalars import INSTANT, NANOSECONDS, Scalar
from ..syntax import parse_number, parse_time
from .numbers import Scale
from .scope import NO_TIME, Scope

# Nanoseconds in 64 bits reach from 1678 to 2262; times beyond count as those years.
_FARTHEST = 9_200_000_000 * 10**9


@dataclass(frozen=True)
class Clock:
    """The scales of a time's age in its example, and of its gap to a sibling."""

    recency: Scale = field(default_factory=Scale)
    elapsed: Scale = field(default_factory=Scale)

    @classmethod
    def fit(cls, scope: Scope, bins: int) -> Clock:
        return cls(*(Scale.fit(*g, scope.context, bins) for g in _gaps(scope)))

    @functools.cached_property
    def width(self) -> int:
        return CYCLE_FEATURES + self.recency.width + self.elapsed.width

    def features(self, scope: Scope) -> Array:
        recency, elapsed = _gaps(scope)
        out = np.zeros((len(scope.record), self.width), np.float32)
        compiled(kernel.cycles)(scope.times, out)
        self.recency.write(*recency, scope.context, out, CYCLE_FEATURES)
        start = CYCLE_FEATURES + self.recency.width
        self.elapsed.write(*elapsed, scope.context, out, start)
        return out


def _gaps(scope: Scope) -> list[tuple[Array, Array]]:
    """Seconds to the example's anchor and from the sibling before, and where known."""
    times = scope.times
    assert times is not None
    before = np.full(len(times), NO_TIME) if scope.siblings else times[:0]
    for sibling in scope.siblings:
        np.maximum(before, np.where(sibling <= times, sibling, NO_TIME), out=before)
    seconds, known = np.empty((2, len(times))), np.empty((2, len(times)), bool)
    compiled(kernel.gaps)(times, scope.record, scope.latest, before, seconds, known)
    return [(seconds[0], known[0]), (seconds[1], known[1])]


def epoch_instants(column: Column, step: int) -> Array:
    """For numbers that were found to be times, among which zero or less means unset."""
    assert isinstance(column, Numbers)
    if column.values.dtype == np.int64 and column.present is None:
        times = np.empty(len(column.values), np.int64)
        compiled(kernel.from_epoch)(column.values, step, _FARTHEST - DAY, times)
        return times
    is_set = column.mask() & (column.values > 0)
    return without_placeholders(np.where(is_set, _scaled(column.values, step), NO_TIME))


def without_placeholders(times: Array) -> Array:
    """The years 1 and 9999 mean no time. As anchors, they would make ages dates."""
    return np.where(np.abs(times) > _FARTHEST - DAY, NO_TIME, times)


def instants(column: Column, scalar: Scalar, unit: str | None) -> Array:
    """Nanoseconds since 1970, with NO_TIME for a value that is absent or no time.

    A number with no unit is taken for seconds, milli-, micro- or nanoseconds by size.
    """
    unit = scalar.unit if scalar == INSTANT else unit or scalar.unit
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
            values = column.values
            times = _scaled(
                values, NANOSECONDS[unit] if unit else _likely_steps(values)
            )
    return times if column.present is None else np.where(column.present, times, NO_TIME)


def _likely_steps(values: Array) -> Array:
    """Nanoseconds in the unit that puts each value between the years 1973 and 5138."""
    thousands = np.searchsorted([1e11, 1e14, 1e17], np.abs(values.astype(np.float64)))
    steps: Array = 10**9 // 1000**thousands
    return steps


def _scaled(values: Array, step: int | Array) -> Array:
    most = _FARTHEST // step
    if values.dtype.kind == "f":
        finite = np.isfinite(values)
        bounded = np.where(finite, values, 0).astype(np.float64).clip(-most, most)
        return np.where(finite, (bounded * step).astype(np.int64), NO_TIME)
    if values.dtype == np.uint64:
        values = np.minimum(values, _FARTHEST)
    scaled: Array = np.maximum(np.minimum(values.astype(np.int64), most), -most) * step
    return scaled


def _parse(value: bytes, unit: str | None) -> int:
    text = value.decode(errors="replace").strip()
    time = None if unit else parse_time(text)
    number = parse_number(text)
    # Python would take some runs of nine or more digits for a date and an hour.
    if number is not None and (time is None or len(text) > 8):
        number = max(-_FARTHEST, min(number, _FARTHEST))
        step = NANOSECONDS[unit] if unit else int(_likely_steps(np.array(number)))
        time = int(number * step)
    return int(NO_TIME) if time is None else max(-_FARTHEST, min(time, _FARTHEST))
