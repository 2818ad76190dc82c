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
    out: Array,
) -> None:
    """Write each value's damped standard score, and a ramp for each pair of edges.

    Value `i` is measured by row `scales[i]` of the statistics. `out` starts as zeros.
    """
    for i in range(len(values)):
        value, scale = values[i], scales[i]
        if not present[i]:
            out[i, ABSENT] = 1
        elif math.isnan(value):
            out[i, NOT_A_NUMBER] = 1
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
