"""Scores for predictions, on arrays."""

import numpy as np

from .arrays import Array

Scores = dict[str, float | None]
_TINY = 1e-12


def classification(probabilities: Array, classes: Array) -> Scores:
    """`classes` is -1 for one that the model does not know."""
    guesses = probabilities.argmax(1)
    known = classes >= 0
    likelihoods = probabilities[np.arange(len(classes)), classes] * known
    scores: Scores = {"accuracy": float((guesses == classes).mean())}
    recalls, f1s = _by_class(guesses, classes)
    scores["balanced_accuracy"] = float(recalls.mean())
    if probabilities.shape[1] == 2:
        chances, truth = probabilities[:, 1], classes == 1
        scores["auc"] = auc(chances[known], truth[known])
        scores["average_precision"] = average_precision(chances[known], truth[known])
        scores["f1"] = _f1(guesses == 1, truth)
    else:
        chances, truth = probabilities.max(1), guesses == classes
        scores["macro_f1"] = float(f1s.mean())
    scores["log_loss"] = float(-np.log(likelihoods.clip(_TINY)).mean())
    scores["calibration_error"] = calibration_error(chances, truth)
    return scores


def _by_class(guesses: Array, classes: Array) -> tuple[Array, Array]:
    """The recall of each class that occurs, and the F1 of guessed ones too."""
    size = max(guesses.max(), classes.max()) + 2
    actual, guessed, right = (
        np.bincount(each + 1, minlength=size)
        for each in (classes, guesses, classes[guesses == classes])
    )
    either = actual + guessed
    recalls = right[actual > 0] / actual[actual > 0]
    return recalls, 2 * right[either > 0] / either[either > 0]


def _f1(guesses: Array, truth: Array) -> float | None:
    marked = guesses.sum() + truth.sum()
    return float(2 * (guesses & truth).sum() / marked) if marked else None


def average_precision(scores: Array, truth: Array) -> float | None:
    """The mean, over the positives, of the precision of all that score as high."""
    if not truth.any():
        return None
    positives, everything = np.sort(-scores[truth]), np.sort(-scores)
    found, taken = (
        np.searchsorted(e, positives, "right") for e in (positives, everything)
    )
    return float((found / taken).mean())


def calibration_error(chances: Array, truth: Array) -> float:
    """The mean gap between chances and outcomes, within each tenth of the range."""
    bins = np.minimum(chances * 10, 9).astype(np.int64)
    return float(np.abs(np.bincount(bins, chances - truth)).sum() / len(truth))


def multi_label(probabilities: Array, truth: Array) -> Scores:
    guesses = probabilities > 0.5
    likelihoods = np.where(truth, probabilities, 1 - probabilities)
    return {
        "accuracy": float((guesses == truth).all(1).mean()),
        "f1": _f1(guesses, truth),
        "log_loss": float(-np.log(likelihoods.clip(_TINY)).mean()),
    }


def regression(guesses: Array, truth: Array) -> Scores:
    errors = guesses - truth
    squared, variance = (errors**2).mean(), truth.var()
    return {
        "rmse": float(np.sqrt(squared)),
        "mae": float(np.abs(errors).mean()),
        "r2": float(1 - squared / variance) if variance else None,
    }


def auc(scores: Array, truth: Array) -> float | None:
    """The chance that a positive outranks a negative; a tie counts as half."""
    positives, negatives = scores[truth], np.sort(scores[~truth])
    if not len(positives) or not len(negatives):
        return None
    below = np.searchsorted(negatives, positives, "left")
    not_above = np.searchsorted(negatives, positives, "right")
    return float((below + not_above).mean() / 2 / len(negatives))


def ranking(scores: Array, relevance: Array, lists: Array) -> Scores:
    """The mean NDCG of the lists that have a relevant item, with gains of 2^r - 1."""
    gains = np.exp2(relevance) - 1
    result: Scores = {}
    for name, depth in (("ndcg", len(gains)), ("ndcg@10", 10)):
        got, best = (_dcg(each, gains, lists, depth) for each in (scores, gains))
        result[name] = (
            float((got[best > 0] / best[best > 0]).mean()) if best.any() else None
        )
    return result


def _dcg(scores: Array, gains: Array, lists: Array, depth: int) -> Array:
    order = np.lexsort((-scores, lists))
    scores, gains, lists = scores[order], gains[order], lists[order]
    places = np.arange(len(lists)) - np.searchsorted(lists, lists)
    # Tied items share their gains, which is the mean over all their orders.
    ties = np.cumsum((places == 0) | (scores != np.roll(scores, 1))) - 1
    shared = (np.bincount(ties, gains) / np.bincount(ties))[ties]
    return np.bincount(lists, shared * (places < depth) / np.log2(places + 2))
