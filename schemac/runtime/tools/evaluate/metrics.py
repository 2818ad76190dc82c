"""Scores for predictions, gathered a batch at a time in bounded memory."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from ...data.columns import Array
from .thresholds import Points

Scores = dict[str, float | None]
# From probabilities to the classes that are predicted.
Choose = Callable[[Array], Array]
_TINY = 1e-12
_CALIBRATION_BINS = 10
_NDCG_DEPTHS = {"ndcg": np.inf, "ndcg@10": 10}
# AUC and average precision are exact up to this many different probabilities.
_MOST_LEVELS = 2**17
_BITS_OF_HALF = int(np.float64(0.5).view(np.int64))


class Scorer(Protocol):
    def add(self, estimates: Array, labels: Array, /) -> None:
        """Take in at least one example."""

    def scores(self) -> Scores: ...


class Classification:
    def __init__(
        self, classes: int, choose: Choose = lambda e: e.argmax(1), positive: int = 1
    ) -> None:
        self._choose, self._positive = choose, positive
        # By class, after a first place for those that the model does not know.
        self._actual, self._guessed, self._right = np.zeros((3, classes + 1), np.int64)
        self._loss = 0.0
        # The sum of chance less outcome, for each tenth of the range.
        self._gaps = np.zeros(_CALIBRATION_BINS)
        self.curve = Curve() if classes == 2 else None

    def add(self, probabilities: Array, classes: Array) -> None:
        """`classes` is -1 for one that the model does not know."""
        guesses, known = self._choose(probabilities), classes >= 0
        size = len(self._actual)
        self._actual += np.bincount(classes + 1, minlength=size)
        self._guessed += np.bincount(guesses + 1, minlength=size)
        self._right += np.bincount(classes[guesses == classes] + 1, minlength=size)
        self._loss += _log_loss(probabilities[np.arange(len(classes)), classes] * known)
        if self.curve:
            chances, truth = probabilities[:, self._positive], classes == self._positive
            self.curve.add(chances[known], truth[known])
        else:
            chances, truth = probabilities.max(1), probabilities.argmax(1) == classes
        bins = np.fmin(chances * _CALIBRATION_BINS, _CALIBRATION_BINS - 1)
        self._gaps += np.bincount(bins.astype(int), chances - truth, _CALIBRATION_BINS)

    def scores(self) -> Scores:
        actual, right, marked = self._actual, self._right, self._actual + self._guessed
        count = int(actual.sum())
        scores: Scores = {
            "accuracy": int(right.sum()) / count,
            "balanced_accuracy": float((right[actual > 0] / actual[actual > 0]).mean()),
        }
        if self.curve:
            own = 1 + self._positive
            scores |= self.curve.scores()
            scores["precision"] = _ratio(right[own], self._guessed[own])
            scores["recall"] = _ratio(right[own], actual[own])
            scores["f1"] = _ratio(2 * right[own], marked[own])
        else:
            f1s = 2 * right[marked > 0] / marked[marked > 0]
            scores["macro_f1"] = float(f1s.mean())
        scores["log_loss"] = self._loss / count
        scores["calibration_error"] = float(np.abs(self._gaps).sum() / count)
        return scores


class Curve:
    """AUC and average precision, from the outcomes at each level of probability.

    With too many levels, all lose their last bits, so that neighbours count as ties.
    The result does not depend on the examples' order, or on how they were batched.
    """

    def __init__(self) -> None:
        # The levels, then the negatives and the positives at each: (3, levels).
        self._table = np.zeros((3, 0), np.int64)
        self._dropped_bits = 0
        self._unmerged: list[Array] = []
        self._unmerged_count = 0

    def add(self, chances: Array, truth: Array) -> None:
        levels = _levels(chances) >> self._dropped_bits
        self._unmerged.append(np.stack([levels, ~truth, truth]))
        self._unmerged_count += len(truth)
        if self._unmerged_count > _MOST_LEVELS // 4:
            self._merge()

    def scores(self) -> Scores:
        self._merge()
        negatives, positives = self._table[1:, ::-1].astype(np.float64)
        false, found = negatives.cumsum(), positives.cumsum()
        # The pairs in which the positive ranks higher; a tie counts as half.
        wins = (negatives * (found - positives / 2)).sum()
        precisions = (positives * found / (found + false)).sum()
        return {
            "auc": _ratio(wins, negatives.sum() * positives.sum()),
            "average_precision": _ratio(precisions, positives.sum()),
        }

    def rates(self) -> tuple[Array, Array]:
        """The false and the true positive rate, as the threshold falls."""
        self._merge()
        counts = np.pad(self._table[1:, ::-1].cumsum(1), [(0, 0), (1, 0)])
        false, true = counts / counts[:, -1:]
        return false, true

    def points(self) -> Points:
        self._merge()
        levels = self._table[0] << self._dropped_bits
        near = np.minimum(levels, 2 * _BITS_OF_HALF - levels).view(np.float64)
        chances = np.where(levels > _BITS_OF_HALF, 1 - near, near)
        return Points.of(chances, *self._table[1:])

    def _merge(self) -> None:
        table = np.concatenate([self._table, *self._unmerged], axis=1)
        table = table[:, np.argsort(table[0], kind="stable")]
        while len(starts := _starts_of_runs(table[0])) > _MOST_LEVELS:
            table[0] >>= 1
            self._dropped_bits += 1
        counts = np.add.reduceat(table[1:], starts, axis=1)
        self._table = np.vstack([table[0, starts], counts])
        self._unmerged, self._unmerged_count = [], 0


def _starts_of_runs(levels: Array) -> Array:
    return np.flatnonzero(np.diff(levels, prepend=-1))


def _levels(chances: Array) -> Array:
    """Integers in the order of the chances, and as finely spaced near 1 as near 0."""
    bits = np.fmin(np.fmin(chances, 1 - chances), 0.5).astype(np.float64).view(np.int64)
    levels: Array = np.where(chances > 0.5, 2 * _BITS_OF_HALF - bits, bits)
    return levels


class MultiLabel:
    def __init__(self, choose: Choose = lambda e: e > 0.5) -> None:
        self._choose = choose
        self._count = self._exact = self._right = self._marked = self._width = 0
        self._loss = 0.0

    def add(self, probabilities: Array, truth: Array) -> None:
        """`truth` has one more column, which marks any class that the model lacks."""
        # That column counts as a class only if some example has it.
        self._width = max(self._width, probabilities.shape[1] + int(truth[:, -1].any()))
        guesses = np.pad(self._choose(probabilities), [(0, 0), (0, 1)])
        probabilities = np.pad(probabilities, [(0, 0), (0, 1)])
        self._count += len(truth)
        self._exact += int((guesses == truth).all(1).sum())
        self._right += int((guesses & truth).sum())
        self._marked += int(guesses.sum() + truth.sum())
        self._loss += _log_loss(np.where(truth, probabilities, 1 - probabilities))

    def scores(self) -> Scores:
        return {
            "accuracy": self._exact / self._count,
            "f1": _ratio(2 * self._right, self._marked),
            "log_loss": self._loss / (self._count * self._width),
        }


class Regression:
    def __init__(self) -> None:
        self._count = 0
        self._squared = self._absolute = 0.0
        # The labels' mean and squared deviations. They are measured from the first
        # label, so that equal labels have no spread at all.
        self._origin = self._mean = self._deviations = 0.0

    def add(self, guesses: Array, truth: Array) -> None:
        errors = guesses - truth
        self._squared += float((errors**2).sum())
        self._absolute += float(np.abs(errors).sum())
        if not self._count:
            self._origin = float(truth[0])
        # Chan's update, which a large mean does not upset.
        labels, before = truth - self._origin, self._count
        self._count += len(labels)
        step, share = float(labels.mean()) - self._mean, len(labels) / self._count
        self._mean += step * share
        self._deviations += float(labels.var()) * len(labels) + step**2 * before * share

    def scores(self) -> Scores:
        unexplained = _ratio(self._squared, self._deviations)
        return {
            "rmse": float(np.sqrt(self._squared / self._count)),
            "mae": self._absolute / self._count,
            "r2": None if unexplained is None else 1 - unexplained,
        }


class Ranking:
    """The mean NDCG of the lists that have a relevant item, with gains of 2^r - 1."""

    def __init__(self) -> None:
        self._count = 0
        self._sums = dict.fromkeys(_NDCG_DEPTHS, 0.0)

    def add(self, scores: Array, relevance: Array, lists: Array) -> None:
        """Take in whole lists. `lists` says which each item is in, counting from 0."""
        gains = np.exp2(relevance) - 1
        counted = np.bincount(lists, gains) > 0
        self._count += int(counted.sum())
        for name, depth in _NDCG_DEPTHS.items():
            got, best = (_dcg(each, gains, lists, depth) for each in (scores, gains))
            self._sums[name] += float((got[counted] / best[counted]).sum())

    def scores(self) -> Scores:
        return {name: _ratio(total, self._count) for name, total in self._sums.items()}


def _dcg(scores: Array, gains: Array, lists: Array, depth: float) -> Array:
    order = np.lexsort((-scores, lists))
    scores, gains, lists = scores[order], gains[order], lists[order]
    places = np.arange(len(lists)) - np.searchsorted(lists, lists)
    # Tied items share their gains, which is the mean over all their orders.
    ties = np.cumsum((places == 0) | (scores != np.roll(scores, 1))) - 1
    shared = (np.bincount(ties, gains) / np.bincount(ties))[ties]
    return np.bincount(lists, shared * (places < depth) / np.log2(places + 2))


def _log_loss(likelihoods: Array) -> float:
    return float(-np.log(likelihoods.clip(_TINY)).sum())


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
