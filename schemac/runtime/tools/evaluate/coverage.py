"""Prediction intervals for a number, by split conformal prediction.

Errors often grow with the prediction, so each range of predictions has its own.
"""

import math
from typing import Any

import numpy as np

from ...data.columns import Array
from ...nn.heads import Head

_MOST_BINS = 8
# A bin has about this many errors beyond each end of its interval, at least.
_IN_TAIL = 10


def fewest_for(level: float) -> int:
    """With fewer errors, even the extreme ones would cover too little."""
    return math.ceil(2 / (1 - level) - 1 - 1e-9)


def fit(estimates: Array, labels: Array, level: float) -> dict[str, Any]:
    """The `edges` between the bins, and for each bin the `offsets` of the two ends."""
    fewest = fewest_for(level)
    for count in range(
        max(min(len(labels) // (_IN_TAIL * fewest), _MOST_BINS), 1), 0, -1
    ):
        edges = np.unique(np.quantile(estimates, np.arange(1, count) / count))
        bins = np.searchsorted(edges, estimates)
        # Equal predictions may leave a bin all but empty.
        if np.bincount(bins, minlength=len(edges) + 1).min() >= fewest:
            break
    offsets = []
    for index in range(len(edges) + 1):
        errors = np.sort((labels - estimates)[bins == index])
        rank = max(math.floor((len(errors) + 1) * (1 - level) / 2 + 1e-9), 1)
        offsets.append([float(errors[rank - 1]), float(errors[-rank])])
    return {"edges": edges.tolist(), "offsets": offsets}


def ends(head: Head, estimates: Array) -> Array:
    """The low and the high ends that `predict` gives: (2, examples)."""
    rows = head.predictions(estimates)[f"{head.name}_interval"]
    return np.array([[*each.values()] for each in rows]).T
