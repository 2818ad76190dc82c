"""How far chance could move a score: a jackknife over twenty groups of records."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array
from ..train.places import mixed, places_of
from .metrics import Scorer, Scores

_GROUPS = 20
# Student's t for 95%, with one degree of freedom fewer than that.
_T = 2.093
_FEWEST_UNITS = 30
# Beyond this many estimates of one part, a sample stands for them.
_MOST_VALUES = 200_000
_UNBOUNDED = dict.fromkeys(["rmse", "mae", "log_loss"], (0.0, np.inf))
_UNBOUNDED["r2"] = -np.inf, 1.0


class Units:
    """Numbers a stream's examples alike where they share a key, or else a record."""

    def __init__(self) -> None:
        self._count, self._last = 0, -1

    def of(self, examples: Examples) -> Array:
        facts = examples.facts
        is_new = np.diff(facts["record"], prepend=self._last) != 0
        numbers = self._count + np.cumsum(is_new | ("item" not in facts))
        self._count, self._last = numbers[-1], facts["record"][-1]
        if "key" in facts:
            numbers = np.where(facts["keyed"], facts["key"], numbers)
        return mixed(numbers.astype(np.uint64))


class Jackknife:
    def __init__(self, scorer: Callable[[], Scorer]) -> None:
        self._scorer, self._count, self._limit = scorer, 0, 1.0
        self._held: list[tuple[Array, ...]] = []
        self._size = 0

    def add(self, estimates: Array, labels: Array, units: Array) -> None:
        self._count += len(labels)
        self._hold(estimates, labels, units)
        while self._size > _MOST_VALUES:
            held, self._held, self._size = self._held, [], 0
            self._limit /= 2
            self._hold(*map(np.concatenate, zip(*held, strict=True)))

    def _hold(self, estimates: Array, labels: Array, units: Array) -> None:
        if (kept := places_of(units) < self._limit).any():
            self._held.append((estimates[kept], labels[kept], units[kept]))
            self._size += self._held[-1][0].size

    def intervals(self, scores: Scores) -> dict[str, list[float]]:
        """At 95%, for each score that every part of the examples has."""
        if not self._held:
            return {}
        estimates, labels, units = map(np.concatenate, zip(*self._held, strict=True))
        if len(distinct := np.unique(units)) < _FEWEST_UNITS:
            return {}
        groups, partial = np.searchsorted(distinct, units) % _GROUPS, []
        for group in range(_GROUPS):
            scorer = self._scorer()
            scorer.add(estimates[groups != group], labels[groups != group])
            partial.append(scorer.scores())
        found, scale = {}, (_GROUPS - 1) * len(labels) / self._count
        for name in partial[0]:
            values = np.array([scores[name], *(each[name] for each in partial)], float)
            margin = _T * np.sqrt(scale * values[1:].var())
            ends = values[0] - margin, values[0] + margin
            if np.isfinite(values).all():
                found[name] = np.clip(ends, *_UNBOUNDED.get(name, (0, 1))).tolist()
        return found


def with_margin(
    scores: Mapping[str, Any], metric: str, shown: Callable[[float], str]
) -> str:
    """A score as text, and how far its interval reaches from it."""
    if (value := scores.get(metric)) is None:
        return "-"
    if not (ends := scores.get("intervals", {}).get(metric)):
        return shown(value)
    return f"{shown(value)} ± {shown(max(value - ends[0], ends[1] - value))}"
