"""The head for a target that is a list of classes."""

import math
from itertools import compress
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from ..data.batch import Examples
from ..data.columns import Array, join
from .heads import Columns, Labels, MultiClass


class MultiLabel(MultiClass):
    """Each class has a probability of its own."""

    def prior(self) -> Any:
        return np.log(self.stats.shares / (1 - self.stats.shares))

    def labels(self, examples: Examples) -> Labels:
        """A mark for each class, and a last one for any that the model lacks."""
        found = self.found(examples)
        records = np.unique(join([each.holders for each in found]))
        marks = np.zeros((len(records), len(self.classes) + 1), bool)
        for each in found:
            rows = np.searchsorted(records, each.owners)
            marks[rows, self.indices(each.column, each.scalar)] = True
        return Labels(records, marks)

    def learnable(self, examples: Examples) -> Labels:
        return self.labels(examples)

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        marks = labels[:, :-1].to(self.checked(output))
        losses = F.binary_cross_entropy_with_logits(output, marks, reduction="none")
        return losses.sum(1) / math.sqrt(len(self.classes))

    def estimates(self, output: Array) -> Any:
        return np.exp(-np.logaddexp(0, -self.checked(output)))

    def chosen(self, estimates: Array) -> Any:
        return estimates * self.decision.get("weights", 1) > 1 - estimates

    def predictions(self, estimates: Array) -> Columns:
        chosen = [[*compress(self.classes, row)] for row in self.chosen(estimates)]
        return self.by_class(chosen, self.classes, estimates)
