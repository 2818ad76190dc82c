"""A learned vector for each row of a vocabulary."""

from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..arrays import Array, renumber
from ..features.categories import FEW_VALUES, Vocabulary
from . import fused
from .calibrated import Calibrated
from .product import Lookup

# Training drops a row that was seen this often a quarter of the time, and the rarest
# half of the time.
_OFTEN, _MOST_DROPPED = 300, 0.5
# On a CPU, updating all of a table with more rows than this would dominate a step.
_LARGE = 4096


class Table(Calibrated):
    """In `fit`, rare rows are dropped at random, so that none is relied on alone."""

    weight: nn.Parameter
    # The chance that each row is kept; None if all are.
    keep_rates: Tensor | None
    # Gradients that several processes add up must be dense.
    may_be_sparse = True

    def __init__(self, width: int, std: float = 0.02) -> None:
        super().__init__()
        self.width, self.std = width, std
        self.register_buffer("keep_rates", None, persistent=False)
        self.resize("weight", 0, width)

    def fit_to(self, vocabulary: Vocabulary | None) -> None:
        rows = len(vocabulary) if vocabulary else 0
        self.resize("weight", rows, self.width, std=self.std)
        self.keep_rates = None
        if vocabulary and (vocabulary.counts > 0).sum() > FEW_VALUES:
            rates = 1 - _MOST_DROPPED * _OFTEN / (_OFTEN + vocabulary.counts)
            self.keep_rates = torch.from_numpy(rates).to(self.weight)

    @property
    def has_rare_rows(self) -> bool:
        return self.keep_rates is not None

    def carry_over(self, old: Tensor, sources: Array) -> None:
        """Keep the vectors of the rows that an earlier vocabulary had too."""
        if len(old) and len(self.weight):
            self.keep_rows("weight", old, sources, self.std)

    def forward(self, rows: Tensor) -> Lookup:
        weight, kept = cast(Tensor, self.weight), self.kept(rows)
        if self._is_sparse:
            used, rows = map(torch.from_numpy, renumber(rows.numpy(), len(weight)))
            weight = F.embedding(used, weight, sparse=True)
        return Lookup(weight, rows, kept)

    if TYPE_CHECKING:
        __call__ = forward

    def sums(self, rows: Tensor, factors: Tensor, owners: Tensor, count: int) -> Tensor:
        """For each of `count` owners, the weighted sum of its rows."""
        if (kept := self.kept(rows)) is not None:
            factors = factors * kept
        if fused.applies(weight := self.weight):
            return fused.sum_rows(weight, rows, factors, owners, count, self._is_sparse)
        vectors = Lookup(weight, rows, factors.to(weight.dtype)).gathered()
        zeros = vectors.new_zeros(count, self.width)
        return zeros.scatter_add(0, owners[:, None].expand_as(vectors), vectors)

    def kept(self, rows: Tensor) -> Tensor | None:
        """A factor for each row: 0 if it is dropped. None if none can be."""
        if not self.regularises or self.keep_rates is None:
            return None
        if fused.applies(self.keep_rates):
            return fused.kept(self.keep_rates, rows)
        rates = self.keep_rates.index_select(0, rows)
        return (torch.rand_like(rates) < rates) / rates

    @property
    def _is_sparse(self) -> bool:
        """Whether the gradient holds only the rows that were used."""
        is_large = (
            self.may_be_sparse and self.has_rare_rows and len(self.weight) > _LARGE
        )
        return self.regularises and is_large and fused.applies(self.weight)
