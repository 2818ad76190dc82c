"""How much each part counts, by its scores for the held-out examples."""

import numpy as np
from scipy import optimize

from ...data.columns import Array
from .problems import Problem

# The network always has a share, so that a loop of the user's own can train it on.
_LEAST = 0.05
# Towards equal shares, as a few examples are no reason to move far from those.
_PENALTY = 2.0
# A part stays if it lowers the summed loss by this much, which chance seldom does.
_GAIN = 0.5


def shares_of(parts: list[Array | None], problem: Problem) -> Array:
    """A factor for each part, of which the first is the network. 0 drops it."""
    kept = [index for index, each in enumerate(parts) if each is not None]
    best, shares = _fit(parts, kept, problem)
    while kept[1:]:
        fewer = [[each for each in kept if each != index] for index in kept[1:]]
        fits = [_fit(parts, each, problem) for each in fewer]
        least = int(np.argmin([loss for loss, _ in fits]))
        if fits[least][0] > best + _GAIN:
            return shares
        kept, (best, shares) = fewer[least], fits[least]
    return np.eye(len(parts))[0]


def _fit(
    parts: list[Array | None], kept: list[int], problem: Problem
) -> tuple[float, Array]:
    scores, rows = np.array([parts[index] for index in kept]), problem.held
    equal = np.full(len(kept), 1 / len(kept))

    def loss(shares: Array) -> tuple[float, Array]:
        total, slopes, _ = problem.loss(np.tensordot(shares, scores, 1), rows)
        gaps = shares - equal
        slopes = (scores * slopes).sum((1, 2)) + 2 * _PENALTY * gaps
        return total + _PENALTY * float(gaps @ gaps), slopes

    bounds = [(0 if index else _LEAST, None) for index in kept]
    best, shares = optimize.minimize(loss, equal, jac=True, bounds=bounds), np.zeros(3)
    shares[kept] = best.x
    return float(best.fun), shares
