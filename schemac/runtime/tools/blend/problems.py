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

    def loss(self, scores: Array, rows: Array) -> tuple[float, Array, Array]:
        """Its sum, and its first and second derivatives by each score."""
        losses, slopes, curvatures = self._unweighted(scores, self.labels[rows])
        weights = self.weights[rows]
        return float((losses * weights).sum()), slopes * weights, curvatures * weights

    def _unweighted(self, scores: Array, labels: Array) -> tuple[Array, Array, Array]:
        if (prior := self.head.prior()) is None:
            errors = scores - labels
            return errors**2 / 2, errors, np.ones_like(errors)
        logits = scores + prior
        if type(self.head) is MultiClass:
            logs = special.log_softmax(logits, axis=1)
            losses, chances = -logs * labels, np.exp(logs)
        else:
            losses = np.logaddexp(0, logits) - logits * labels
            chances = special.expit(logits)
        return losses, chances - labels, chances * (1 - chances)
