"""A learned vector for each row of a vocabulary."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..arrays import Array, renumber
from ..features.categories import Vocabulary
from . import fused
from .calibrated import Calibrated
from .product import Lookup

# Training drops a row that was seen this often a quarter of the time, and the rarest
# half of the time. In a small vocabulary, nothing is rare.
_OFTEN, _MOST_DROPPED = 300, 0.5
_SMALL = 32
# On a CPU, updating all of a table with more rows than this would dominate a step.
_LARGE = 4096


class Table(Calibrated):
    """In `fit`, rare rows are dropped at random, so that none is relied on alone."""

    weight: nn.Parameter
    # The chance that each row is kept; None if all are.
    keep_rates: Tensor | None

    def __init__(self, width: int, std: float = 0.02) -> None:
        super().__init__()
        self.width, self.std = width, std
        self.register_buffer("keep_rates", None, persistent=False)
        self.resize("weight", 0, width)

    def fit_to(self, vocabulary: Vocabulary | None) -> None:
        rows = len(vocabulary) if vocabulary else 0
        self.resize("weight", rows, self.width, std=self.std)
        self.keep_rates = None
        if vocabulary and (vocabulary.counts > 0).sum() > _SMALL:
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
        return Lookup(*self._used(rows), self.kept(rows))

    if TYPE_CHECKING:
        __call__ = forward

    def sums(self, rows: Tensor, offsets: Tensor, factors: Tensor) -> Tensor:
        """The weighted sum of each run of rows."""
        if (kept := self.kept(rows)) is not None:
            factors = factors * kept
        weight, rows = self._used(rows)
        if fused.applies(weight):
            return fused.sum_runs(weight, rows, offsets, factors)
        return F.embedding_bag(
            rows,
            weight,
            offsets,
            mode="sum",
            per_sample_weights=factors.to(self.weight.dtype),
            include_last_offset=True,
        )

    def kept(self, rows: Tensor) -> Tensor | None:
        """A factor for each row: 0 if it is dropped. None if none can be."""
        if not self.regularises or self.keep_rates is None:
            return None
        rates = self.keep_rates.index_select(0, rows)
        return (torch.rand_like(rates) < rates) / rates

    def _used(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Vectors and rows to look up, such that a large table's gradient is sparse."""
        if not (
            self.is_fitting
            and self.has_rare_rows
            and len(self.weight) > _LARGE
            and fused.applies(self.weight)
        ):
            return self.weight, rows
        distinct, places = map(
            torch.from_numpy, renumber(rows.numpy(), len(self.weight))
        )
        return F.embedding(distinct, self.weight, sparse=True), places
