"""Expanding numbers into features."""

import math

from .decorators import kernel
from .wire import Array

# The columns before the ramps.
SCORE, ABSENT, NOT_A_NUMBER, RAMPS = range(4)


@kernel
def expand(
    values: Array,
    present: Array,
    scales: Array,
    centres: Array,
    spreads: Array,
    edges: Array,
    sentinels: Array,
    out: Array,
) -> None:
    """Write each value's damped standard score, and a ramp for each pair of edges.

    Value `i` is measured by row `scales[i]` of the statistics, whose rows are padded
    with NaN. A sentinel is flagged like NaN, with a score that says which it is. `out`
    starts as zeros.
    """
    for i in range(len(values)):
        value, scale = values[i], scales[i]
        sentinel = 0
        for place in range(sentinels.shape[1]):
            if value == sentinels[scale, place]:
                sentinel = place + 1
        if not present[i]:
            out[i, ABSENT] = 1
        elif sentinel or math.isnan(value):
            out[i, NOT_A_NUMBER] = 1
            out[i, SCORE] = (sentinel + 1) // 2 * (1 if sentinel % 2 else -1)
        else:
            score = min(max((value - centres[scale]) / spreads[scale], -1e4), 1e4)
            if abs(score) > 2:
                score = math.copysign(2 + math.log(abs(score) - 1), score)
            out[i, SCORE] = score
            for ramp in range(edges.shape[1] - 1):
                low, high = edges[scale, ramp], edges[scale, ramp + 1]
                if low < high:
                    share = min(max((value - low) / (high - low), 0.0), 1.0)
                    out[i, RAMPS + ramp] = 2 * share - 1
