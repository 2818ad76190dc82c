"""How much each part counts, by its scores for the held-out examples."""

from typing import NamedTuple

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


class Scored(NamedTuple):
    # For the problem's held-out rows.
    scores: Array
    largest_share: float = np.inf


def shares_of(parts: list[Scored | None], problem: Problem) -> Array:
    """A factor for each part, of which the first is the network. 0 drops it."""
    kept = {index: each for index, each in enumerate(parts) if each}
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


def _without(parts: dict[int, Scored], index: int, problem: Problem) -> float:
    """Also with zeros in its place, as even those would let the others shrink."""
    others = [each for own, each in parts.items() if own != index]
    zeros = Scored(0 * others[0].scores)
    return min(_fit(each, problem)[0] for each in (others, [*others, zeros]))


def _fit(parts: list[Scored], problem: Problem) -> tuple[float, Array]:
    scores, rows = np.array([each.scores for each in parts]), problem.held
    equal = np.full(len(parts), 1 / len(parts))

    def loss(shares: Array) -> tuple[float, Array]:
        total, slopes, _ = problem.loss(np.tensordot(shares, scores, 1), rows)
        gaps = shares - equal
        slopes = (scores * slopes).sum((1, 2)) + 2 * _PENALTY * gaps
        return total + _PENALTY * float(gaps @ gaps), slopes

    bounds = [(_LEAST, None), *((0, each.largest_share) for each in parts[1:])]
    best = optimize.minimize(loss, equal, jac=True, bounds=bounds)
    return float(best.fun), best.x
