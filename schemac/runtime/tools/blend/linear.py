"""Fitting a linear model to the tokens' TF-IDF."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from ...blend.parts import Linear
from ...data.columns import Array
from .problems import Problem

# A token is stored, so it must be in more than one record.
_FEWEST = 2
_MOST_TOKENS, _MOST_WEIGHTS = 200_000, 1_000_000
_PENALTY, _STEPS = 0.5, 50


class Fitted(NamedTuple):
    weights: Array
    # For the problem's held-out rows, from weights that did not learn from those.
    scores: Array


def vocabulary(units: Array, hashes: Array, width: int) -> Linear:
    """The commonest tokens, with no weights yet. `units` has each one's record."""
    keys, codes = np.unique(hashes, return_inverse=True)
    # Asked for counts, NumPy sorts, which is far faster here than its hashing.
    pairs = np.unique(units * len(keys) + codes, return_counts=True)[0]
    counts, total = np.bincount(pairs % max(len(keys), 1)), np.bincount(units) > 0
    most = min((counts >= _FEWEST).sum(), _MOST_TOKENS, _MOST_WEIGHTS // width)
    kept = np.sort(np.argsort(-counts, kind="stable")[:most])
    rarities = 1 + np.log((1 + total.sum()) / (1 + counts[kept]))
    return Linear(keys[kept], rarities.astype(np.float32))


def fit(inputs: sparse.csr_array, problem: Problem) -> Fitted | None:
    if not inputs.nnz:
        return None
    scores = []
    for training, held in problem.splits:
        weights = _weights(inputs[training], problem, training)
        scores.append(inputs[held] @ weights)
    if len(problem.training) > len(training):
        weights = _weights(inputs[problem.training], problem, problem.training)
    return Fitted(weights, problem.pooled(scores))


def _weights(inputs: sparse.csr_array, problem: Problem, rows: Array) -> Array:
    scales = _scales(inputs, problem, rows)

    def loss(flat: Array) -> tuple[float, Array]:
        weights = flat.reshape(scales.shape)
        scores = inputs @ (weights * scales)
        total, slopes = problem.loss(scores, rows), problem.derivatives(scores, rows)[0]
        slopes = (inputs.T @ slopes) * scales + _PENALTY * weights
        return total + _PENALTY / 2 * float(flat @ flat), slopes.ravel()

    options = {"maxiter": _STEPS, "maxcor": 5, "ftol": 1e-4}
    start = np.zeros(scales.size)
    best = optimize.minimize(loss, start, method="L-BFGS-B", jac=True, options=options)
    return np.asarray(best.x.reshape(scales.shape) * scales)


def _scales(inputs: sparse.csr_array, problem: Problem, rows: Array) -> Array:
    """A token is penalised less the more it favours a class, as in NBSVM."""
    labels, has_token = problem.labels[rows], inputs.sign().T
    marks = labels if problem.head.prior() is not None else labels > np.median(labels)
    inside, outside = has_token @ marks + 1.0, has_token @ (1.0 - marks) + 1.0
    odds = np.abs(np.log(inside / inside.sum(0) * outside.sum(0) / outside))
    counts = inside + outside
    return np.asarray(odds / (np.sqrt(np.average(odds**2, weights=counts)) or 1))
