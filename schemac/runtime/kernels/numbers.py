"""Expanding numbers and times into features."""

import math

import numpy as np

from .decorators import kernel
from .indices import place_of
from .wire import Array

# The columns before the ramps.
SCORE, ABSENT, NOT_A_NUMBER, RAMPS = range(4)

NO_TIME = -(1 << 63)
DAY = 86_400 * 10**9
YEAR = int(365.2425 * DAY)
# Sines for half a day, a day and a year; their cosines; and the weekdays.
CYCLE_FEATURES = 2 * 3 + 7


@kernel
def expand(
    values: Array,
    present: Array,
    contexts: Array,
    known: Array,
    centres: Array,
    spreads: Array,
    edges: Array,
    sentinels: Array,
    out: Array,
    start: int,
) -> None:
    """Write each value's damped standard score, and a ramp for each pair of edges.

    The statistics have a row for each `known` context and one for the others, padded
    with NaN. A sentinel is flagged like NaN, with a score that says which it is. `out`
    is zero from the column `start` on. With `present` empty, all the values are.
    """
    for i in range(len(values)):
        value, scale, row = values[i], place_of(known, contexts[i]), out[i, start:]
        sentinel = 0
        for place in range(sentinels.shape[1]):
            if value == sentinels[scale, place]:
                sentinel = place + 1
        if len(present) and not present[i]:
            row[ABSENT] = 1
        elif sentinel or math.isnan(value):
            row[NOT_A_NUMBER] = 1
            row[SCORE] = (sentinel + 1) // 2 * (1 if sentinel % 2 else -1)
        else:
            score = min(max((value - centres[scale]) / spreads[scale], -1e4), 1e4)
            if abs(score) > 2:
                score = math.copysign(2 + math.log(abs(score) - 1), score)
            row[SCORE] = score
            lows, highs, ramps = edges[scale], edges[scale, 1:], row[RAMPS:]
            for ramp in range(len(highs)):
                low, high = lows[ramp], highs[ramp]
                share = min(max((value - low) / (high - low), 0.0), 1.0)
                ramps[ramp] = 2 * share - 1 if low < high else 0


@kernel
def cycles(times: Array, out: Array) -> None:
    """Where each time falls in the day and the year, on circles, and its weekday."""
    for i in range(len(times)):
        time = times[i]
        if time == NO_TIME:
            continue
        phases = time % (DAY // 2) / (DAY // 2), time % DAY / DAY, time % YEAR / YEAR
        for j in range(3):
            angle = np.float32(2 * math.pi * phases[j])
            out[i, j], out[i, 3 + j] = math.sin(angle), math.cos(angle)
        out[i, 6 + time // DAY % 7] = 1


@kernel
def gaps(
    times: Array, records: Array, latest: Array, before: Array, out: Array, known: Array
) -> None:
    """Seconds to each time's anchor and from the time `before`, and which are known.

    They are subtracted as integers, which are halved, as five centuries would overflow.
    """
    for i in range(len(times)):
        time, earlier = times[i], before[i] if len(before) else NO_TIME
        out[0, i] = ((latest[records[i]] >> 1) - (time >> 1)) * 2e-9
        out[1, i] = ((time >> 1) - (earlier >> 1)) * 2e-9
        known[0, i], known[1, i] = time != NO_TIME, earlier != NO_TIME


@kernel
def raise_latest(latest: Array, records: Array, times: Array) -> None:
    for i in range(len(times)):
        latest[records[i]] = max(latest[records[i]], times[i])


@kernel
def from_epoch(values: Array, step: int, last: int, out: Array) -> None:
    """Whole numbers of `step` nanoseconds, if they are above 0 and at most `last`."""
    most = last // step
    for i in range(len(values)):
        out[i] = values[i] * step if 0 < values[i] <= most else NO_TIME
