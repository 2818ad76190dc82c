"""A target of any task as a matrix of labels, with the loss that goes with it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from ...data.batch import Examples
from ...data.columns import Array
from ...nn.heads import Head, MultiClass
from ...nn.multilabel import MultiLabel
from ..train.validation import Split
from .outputs import start_and_unit


def labels_of(head: Head, examples: Examples) -> Array:
    """(examples, outputs): marks or standard scores, and NaN for no label."""
    records, values = head.learnable(examples)
    labels = np.full((len(examples), len(head.bias)), np.nan, np.float32)
    if isinstance(head, MultiLabel):
        labels[records] = values[:, :-1]
    elif isinstance(head, MultiClass):
        labels[records] = values[:, None] == np.arange(len(head.bias))
    else:
        start, unit = start_and_unit(head) if head.prior() is None else (0, 1)
        labels[records] = (values[:, None] - start) / unit
    return labels


class Problem(NamedTuple):
    head: Head
    labels: Array
    # Rows with a label: those of each member of the network, and all to learn from.
    splits: Sequence[Split]
    training: Array
    # How much each row counts: (rows, 1).
    weights: Array

    @property
    def width(self) -> int:
        return int(self.labels.shape[1])

    @property
    def held(self) -> Array:
        return np.unique(np.concatenate([each.held for each in self.splits]))

    def pooled(self, scores: Sequence[Array]) -> Array:
        """From scores for each split's held-out rows, scores for `held`."""
        rows = np.concatenate([each.held for each in self.splits])
        return np.concatenate(scores)[np.unique(rows, return_index=True)[1]]

    def loss(self, scores: Array, rows: Array) -> float:
        """The sum for some rows."""
        labels = self.labels[rows]
        if (prior := self.head.prior()) is None:
            losses = (scores - labels) ** 2 / 2
        elif type(self.head) is MultiClass:
            losses = -special.log_softmax(scores + prior, axis=1) * labels
        else:
            losses = np.logaddexp(0, logits := scores + prior) - logits * labels
        return float((losses * self.weights[rows]).sum())

    def derivatives(self, scores: Array, rows: Array) -> tuple[Array, Array]:
        """The loss's first and second, by each score."""
        labels, weights = self.labels[rows], self.weights[rows]
        if (prior := self.head.prior()) is None:
            return (scores - labels) * weights, np.ones_like(scores) * weights
        if type(self.head) is MultiClass:
            chances = special.softmax(scores + prior, axis=1)
        else:
            chances = special.expit(scores + prior)
        return (chances - labels) * weights, chances * (1 - chances) * weights
