"""A vocabulary of 64-bit keys, and a learned vector for each of its rows."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..data.columns import Array, positions_in
from .base import Calibrated, Lookup, owners_in, sum_by

# A vocabulary with no more values than this is a set of categories; none is rare.
FEW_VALUES = 32
# Training drops a row that was seen this often a quarter of the time, and the rarest
# half of the time.
_OFTEN, _MOST_DROPPED = 300, 0.5


class Vocabulary(NamedTuple):
    """Row 0 is for an absent value, then come shared rows, then one for each key."""

    keys: Array = np.zeros(0, np.int64)
    # How many rows the other keys are spread over.
    buckets: Array = np.array(1, np.int64)
    # How often calibration met each row; empty before that.
    counts: Array = np.zeros(0, np.float32)

    @classmethod
    def fit(cls, keys: Array, counts: Array, most: int, buckets: int = 1) -> Self:
        """Keep the most frequent of some distinct keys, if they were seen twice."""
        order = np.lexsort((keys, -counts))[:most]
        return cls(np.sort(keys[order[counts[order] > 1]]), np.array(buckets))

    def counting(self, rows: Array, counts: Array) -> Self:
        totals = np.bincount(rows, counts, self.size).astype(np.float32)
        # That a value is absent is no rare detail.
        totals[0] = np.inf
        return self._replace(counts=totals)

    @property
    def size(self) -> int:
        return 1 + int(self.buckets) + len(self.keys)

    def rows(self, keys: Array, present: Array | None = None) -> Array:
        rows = positions_in(self.keys, keys, 1, int(self.buckets))
        return rows if present is None else rows * present

    def rows_in(self, old: Self) -> Array:
        """For each row, the row that meant the same in another vocabulary, or -1."""
        shared = np.arange(1 + int(self.buckets))
        shared[1:] = shared[1:] if self.buckets == old.buckets else -1
        places = positions_in(old.keys, self.keys)
        return np.append(shared, np.where(places < 0, -1, 1 + old.buckets + places))


class Embedding(Calibrated):
    """In `fit`, rare rows are dropped at random, so that none is relied on alone."""

    weight: nn.Parameter
    # The chance that each row is kept; None if all are.
    keep_rates: Tensor | None

    def __init__(self, width: int, std: float = 0.02) -> None:
        super().__init__()
        self.width, self.std = width, std
        self.register_buffer("keep_rates", None, persistent=False)
        self.fit_to(None)

    def fit_to(self, vocabulary: Vocabulary | None) -> None:
        rows = vocabulary.size if vocabulary else 0
        self.resize("weight", rows, self.width, std=self.std)
        self.keep_rates = None
        if vocabulary and (vocabulary.counts > 0).sum() > FEW_VALUES:
            rates = 1 - _MOST_DROPPED * _OFTEN / (_OFTEN + vocabulary.counts)
            self.keep_rates = torch.from_numpy(rates).to(self.weight)

    def carry_over(self, old: Tensor, sources: Array) -> None:
        """Keep the vectors of the rows that an earlier vocabulary had too."""
        if len(old) and len(self.weight):
            self.keep_rows(old, sources, self.std)

    def forward(self, rows: Tensor) -> Lookup:
        return Lookup(self.weight, rows, self.kept(rows))

    def sums(self, offsets: Tensor, rows: Tensor, shares: Tensor) -> Tensor:
        """The weighted sum of each stretch of `rows`."""
        shares, kept = shares.to(self.weight.dtype), self.kept(rows)
        return self.add_up(offsets, rows, shares if kept is None else shares * kept)

    def kept(self, rows: Tensor, picks: Any = slice(None)) -> Tensor | None:
        """In `fit`, a factor for each of `rows[picks]`: 0 if it is dropped."""
        if not (self.training and self.is_fitting) or self.keep_rates is None:
            return None
        rates = self.keep_rates.index_select(0, rows[picks])
        return torch.rand_like(rates).lt_(rates).div_(rates)

    def add_up(self, offsets: Tensor, rows: Tensor, shares: Tensor) -> Tensor:
        # This is the faster way, but it has no second derivative and no ONNX form.
        if not (torch.is_grad_enabled() or torch.compiler.is_exporting()):
            bags = rows, self.weight, offsets[:-1]
            return F.embedding_bag(*bags, mode="sum", per_sample_weights=shares)
        vectors = Lookup(self.weight, rows, shares).found()
        return sum_by(vectors, owners_in(offsets, rows.shape[0]), offsets.shape[0] - 1)
