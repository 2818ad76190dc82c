"""Expanding numbers and times into features."""

import math

import numpy as np

from .arrays import place_of
from .base import Array, Arrays, kernel

# The columns before the ramps.
SCORE, ABSENT, NOT_A_NUMBER, RAMPS = range(4)
DAY = 86_400 * 10**9
YEAR = int(365.2425 * DAY)
# Sines for half a day, a day and a year; their cosines; and the weekdays.
CYCLE_FEATURES = 2 * 3 + 7


@kernel
def expand(
    values: Array, present: Array, contexts: Array, scale: Arrays, out: Array
) -> None:
    """Write each value's damped standard score, and a ramp for each pair of edges.

    A sentinel is flagged like NaN, with a score that says which it is. An empty
    `present` stands for all.
    """
    known, centres, spreads, edges, sentinels = scale
    for i in range(len(values)):
        value, own, row, sentinel = values[i], place_of(known, contexts[i]), out[i], 0
        for place in range(sentinels.shape[1]):
            sentinel = place + 1 if value == sentinels[own, place] else sentinel
        if len(present) and not present[i]:
            row[ABSENT] = 1
        elif sentinel or math.isnan(value):
            row[NOT_A_NUMBER] = 1
            row[SCORE] = (sentinel + 1) // 2 * (1 if sentinel % 2 else -1)
        else:
            score = min(max((value - centres[own]) / spreads[own], -1e4), 1e4)
            if abs(score) > 2:
                score = math.copysign(2 + math.log(abs(score) - 1), score)
            row[SCORE] = score
            lows, highs, ramps = edges[own], edges[own, 1:], row[RAMPS:]
            for ramp in range(len(highs)):
                low, high = lows[ramp], highs[ramp]
                share = min(max((value - low) / (high - low), 0.0), 1.0)
                ramps[ramp] = 2 * share - 1 if low < high else 0


@kernel
def cycles(times: Array, present: Array, out: Array) -> None:
    """Where each time falls in the day and the year, on circles, and its weekday."""
    for i, time in enumerate(times):
        if present[i]:
            for j, period in enumerate((DAY // 2, DAY, YEAR)):
                angle = np.float32(2 * math.pi * (time % period / period))
                out[i, j], out[i, 3 + j] = math.sin(angle), math.cos(angle)
            out[i, 6 + time // DAY % 7] = 1
