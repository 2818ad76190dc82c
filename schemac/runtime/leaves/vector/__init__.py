"""Lists of numbers whose positions mean something."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from ...data.columns import Array, Lists
from ...data.conversions import as_floats
from ...schema.config import Config
from ...schema.errors import DataError
from ..base import Dense, FieldEncoder, Scope, Term
from ..scale import LARGEST

# What a long vector of few examples loses at each step.
_DROPOUT = 0.4


class VectorStats(NamedTuple):
    centres: Array
    spreads: Array
    # The share of positions that training drops, lest it learn few examples by heart.
    dropout: Array


class Vector(FieldEncoder):
    """A standard score for each position. An empty list is absent."""

    stats: VectorStats

    def __init__(self, config: Config, length: int, strict: bool = True) -> None:
        """A list of another length is an error, or if not `strict`, absent."""
        super().__init__(config)
        self.length, self.strict = length, strict
        self.stats = VectorStats(np.zeros(length), np.ones(length), np.array(0.0))
        self.set_width(length + 1)

    def calibrate(self, column: Lists[Any], scope: Scope) -> None:
        matrix, filled = self.raw(column)
        values = np.ma.masked_invalid(matrix.clip(-LARGEST, LARGEST))
        if values.count():
            centres, spreads = values.mean(0).filled(0), values.std(0).filled(0)
            examples = len(np.unique(scope.record[filled]))
            dropout = _DROPOUT * self.length / (self.length + 32 + examples / 10)
            spreads = np.where(spreads > 0, spreads, 1)
            self.adopt(VectorStats(centres, spreads, np.array(dropout)))

    def prepare(self, column: Lists[Any], scope: Scope) -> Dense:
        values, filled = self.raw(column)
        centres, spreads, _ = self.stats
        scores = (values.clip(-LARGEST, LARGEST) - centres) / spreads
        features = np.zeros((len(column), self.length + 1), np.float32)
        features[filled, :-1] = np.nan_to_num(scores).clip(-5, 5)
        features[:, -1] = ~filled
        return Dense(features, scope.device)

    def measures(self, column: Lists[Any], scope: Scope) -> dict[str, Array]:
        values, filled = self.raw(column)
        matrix = np.full((self.length, len(column)), np.nan)
        matrix[:, filled] = values.T.clip(-1e30, 1e30)
        return {str(index): each for index, each in enumerate(matrix)}

    def forward(self, features: Tensor) -> Term:
        rate, drops = float(self.stats.dropout), self.training and self.is_fitting
        return Term(F.dropout(features, rate, drops), self.weight)

    def raw(self, column: Lists[Any]) -> tuple[Array, Array]:
        lengths = column.lengths
        filled = lengths == self.length
        for wrong in lengths[~filled & (lengths != 0) & self.strict][:1]:
            reason = f"compiled as vector:{self.length}, but a list has {wrong} items"
            raise DataError(reason, path=self.label)
        values = as_floats(column.items, self.scalar)
        values[~column.items.mask()] = np.nan
        return values[filled.repeat(lengths)].reshape(-1, self.length), filled
