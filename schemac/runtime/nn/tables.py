"""A learned vector for each row of a vocabulary."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..arrays import Array
from ..features.categories import Vocabulary
from .calibrated import Calibrated

# Training drops a row that was seen this often a quarter of the time, and the rarest
# half of the time. In a small vocabulary, nothing is rare.
_OFTEN, _MOST_DROPPED = 300, 0.5
_SMALL = 32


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

    def carry_over(self, old: Tensor, sources: Array) -> None:
        """Keep the vectors of the rows that an earlier vocabulary had too."""
        if len(old) and len(self.weight):
            self.keep_rows("weight", old, sources, self.std)

    def forward(self, rows: Tensor) -> Tensor:
        vectors, kept = self.weight.index_select(0, rows), self.kept(rows)
        return vectors if kept is None else vectors * kept[:, None]

    if TYPE_CHECKING:
        __call__ = forward

    def sums(self, rows: Tensor, offsets: Tensor) -> Tensor:
        """The sum of each run of rows, over the square root of its length."""
        sums = F.embedding_bag(
            rows,
            self.weight,
            offsets,
            mode="sum",
            per_sample_weights=self.kept(rows),
            include_last_offset=True,
        )
        return sums * offsets.diff().to(sums.dtype).rsqrt()[:, None]

    def kept(self, rows: Tensor) -> Tensor | None:
        """A factor for each row: 0 if it is dropped. None if none can be."""
        if not self.regularises or self.keep_rates is None:
            return None
        rates = self.keep_rates.index_select(0, rows)
        return (torch.rand_like(rates) < rates) / rates
