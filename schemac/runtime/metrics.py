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
    if probabilities.shape[1] == 2:
        scores["auc"] = auc(probabilities[known, 1], classes[known] == 1)
    scores["log_loss"] = float(-np.log(likelihoods.clip(_TINY)).mean())
    return scores


def multi_label(probabilities: Array, truth: Array) -> Scores:
    guesses = probabilities > 0.5
    likelihoods = np.where(truth, probabilities, 1 - probabilities)
    marked = guesses.sum() + truth.sum()
    return {
        "accuracy": float((guesses == truth).all(1).mean()),
        "f1": float(2 * (guesses & truth).sum() / marked) if marked else None,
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
