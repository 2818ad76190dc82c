"""Decision thresholds: what each would reach, and which is best for a goal."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...data.columns import Array
from ...schema.errors import UsageError

# The open range of the number that each goal takes.
_RANGES = {"": 1.0, "precision": 1 + 1e-9, "recall": 1 + 1e-9, "cost": math.inf}


class Goal(NamedTuple):
    # "" for a threshold that is given as it is.
    name: str
    value: float = 0.0

    @classmethod
    def parse(cls, given: object) -> Goal:
        if (text := str(given).strip().lower()) == "f1":
            return cls(text)
        name, _, number = text.rpartition("=")
        try:
            if 0 < float(number) < _RANGES[name.strip()]:
                return cls(name.strip(), float(number))
        except (KeyError, ValueError):
            pass
        raise UsageError(
            "a threshold is f1, precision=SHARE, recall=SHARE, cost=RATIO or a "
            f"probability, such as precision=0.9 or 0.2; got '{given}'"
        )

    def __str__(self) -> str:
        return "f1" if self.name == "f1" else f"{self.name}={self.value:g}".lstrip("=")


class Points(NamedTuple):
    """Thresholds, falling, with the negatives and the positives above each."""

    thresholds: Array
    false: Array
    true: Array

    @classmethod
    def of(cls, chances: Array, negatives: Array, positives: Array) -> Points:
        """Each chance has so many negatives and positives, or their weights."""
        levels, codes = np.unique(-chances, return_inverse=True)
        bounds = np.concatenate([[1], -levels, [0]])
        false, true = (
            np.append(0, np.bincount(codes, each).cumsum())
            for each in (negatives, positives)
        )
        middles = (bounds[1:] + bounds[:-1]) / 2
        return cls(middles.clip(1e-300, 1 - 1e-16), false, true)

    @property
    def scores(self) -> dict[str, Array]:
        taken, everyone = self.true + self.false, self.true[-1]
        with np.errstate(invalid="ignore"):
            return {
                "precision": np.nan_to_num(self.true / taken),
                "recall": np.nan_to_num(self.true / everyone),
                "f1": np.nan_to_num(2 * self.true / (taken + everyone)),
            }

    def reaches(self, goal: Goal, within: float = 0.0) -> bool:
        if not (self.true[-1] and self.false[-1]):
            return False
        highest = self.scores["precision"].max()
        return goal.name != "precision" or highest + within >= goal.value

    def best(self, goal: Goal) -> int:
        """A precision that is out of reach gives way to the highest there is."""
        scores = self.scores
        if goal.name == "cost":
            return int((self.false - goal.value * self.true).argmin())
        if goal.name == "f1":
            return int(scores["f1"].argmax())
        other = "recall" if goal.name == "precision" else "precision"
        is_enough = scores[goal.name] >= min(goal.value, scores[goal.name].max())
        return int(np.where(is_enough, scores[other], -1).argmax())

    def at(self, index: int) -> dict[str, float]:
        columns = {"threshold": self.thresholds} | self.scores
        return {name: float(each[index]) for name, each in columns.items()}
