"""How much each part counts, by its scores for the held-out examples."""

from typing import Any

import numpy as np
from scipy import optimize

from ...data.columns import Array
from .problems import Problem

# The network always has a share, so that a loop of the user's own can train it on.
_LEAST = 0.05
# Towards equal shares, as a few examples are no reason to move far from those.
_PENALTY = 2.0
# Towards earlier shares, which more examples stand behind.
_REVISION_PENALTY = 10.0
# A part stays if it lowers the summed loss by this much, which chance seldom does.
_GAIN = 0.5


def shares_of(parts: list[Array | None], problem: Problem) -> Array:
    """A factor for each part, of which the first is the network. 0 drops it."""
    kept = {index: each for index, each in enumerate(parts) if each is not None}
    shares = np.zeros(len(parts))
    while len(kept) > 1:
        best, factors = _fit([*kept.values()], problem)
        losses = {index: _without(kept, index, problem) for index in [*kept][1:]}
        if min(losses.values()) > best + _GAIN:
            shares[[*kept]] = factors
            return shares
        del kept[min(losses, key=losses.__getitem__)]
    shares[0] = 1
    return shares


def revised(parts: list[Array], earlier: Array, problem: Problem) -> Array:
    """Only the network's share may grow: the others may have seen these examples."""
    bounds = [(_LEAST, None), *((0, each) for each in earlier[1:])]
    return _nearest(parts, problem, earlier, _REVISION_PENALTY, bounds)[1]


def _without(parts: dict[int, Array], index: int, problem: Problem) -> float:
    """Also with zeros in its place, as even those would let the others shrink."""
    others = [each for own, each in parts.items() if own != index]
    return min(_fit(each, problem)[0] for each in (others, [*others, 0 * others[0]]))


def _fit(parts: list[Array], problem: Problem) -> tuple[float, Array]:
    equal = np.full(len(parts), 1 / len(parts))
    bounds = [(_LEAST, None), *[(0, None)] * len(parts[1:])]
    return _nearest(parts, problem, equal, _PENALTY, bounds)


def _nearest(
    parts: list[Array], problem: Problem, start: Array, penalty: float, bounds: Any
) -> tuple[float, Array]:
    scores, rows = np.array(parts), problem.held

    def loss(shares: Array) -> tuple[float, Array]:
        blend = np.tensordot(shares, scores, 1)
        total, slopes = problem.loss(blend, rows), problem.derivatives(blend, rows)[0]
        gaps = shares - start
        slopes = (scores * slopes).sum((1, 2)) + 2 * penalty * gaps
        return total + penalty * float(gaps @ gaps), slopes

    best = optimize.minimize(loss, start, jac=True, bounds=bounds)
    return float(best.fun), best.x
