"""Pooling a bag's items, from (items, dim) to (rows, dim). An empty bag gives zeros.

Each method is a pooling that `Config.pooling` can name.
"""

import torch
from torch import Tensor, nn

from ..leaves.base import sum_by
from .inputs import Groups


class Pooling:
    def __init__(
        self, items: Tensor, groups: Groups, usual: float, score: nn.Module
    ) -> None:
        """`usual` is a bag's mean length, and `score` rates items for attention."""
        self.items, self.owners = items, groups.owners
        self.usual, self.score = usual, score
        lengths = groups.offsets[1:] - groups.offsets[:-1]
        self.counts = lengths[:, None].to(items.dtype)
        self.means = self._sums(items) / self.counts.clamp(min=1)

    def mean(self) -> Tensor:
        return self.means

    def sum(self) -> Tensor:
        return self.means * (self.counts / self.usual)

    def soft_sum(self) -> Tensor:
        """Linear in the count up to two usual bags, and logarithmic from there."""
        ratio = self.counts / self.usual
        return self.means * (ratio.clamp(max=2) + (ratio - 1).clamp(min=1).log())

    def max(self) -> Tensor:
        tops = self._tops(self.items)
        if not self.items.requires_grad:
            return tops
        # The mean of the largest items has their gradient, at a quarter of the cost.
        is_top = tops.index_select(0, self.owners).eq_(self.items.detach())
        return self._sums(self.items * is_top) / self._sums(is_top).clamp_(min=1)

    def logsumexp(self) -> Tensor:
        tops, _, totals = self._exponentials(self.items)
        return tops + totals.log()

    def attention(self) -> Tensor:
        _, weights, totals = self._exponentials(self.score(self.items))
        return self._sums(self.items * weights) / totals

    def _sums(self, values: Tensor) -> Tensor:
        return sum_by(values, self.owners, self.counts.shape[0])

    def _tops(self, values: Tensor) -> Tensor:
        lowest = torch.where(self.counts > 0, -torch.inf, 0).to(values.dtype)
        tops = lowest.expand(-1, values.shape[1])
        owners = self.owners[:, None].expand_as(values)
        return tops.scatter_reduce(0, owners, values.detach(), "amax")

    def _exponentials(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's maximum, exp(value - maximum), and the sum of that; 1 if empty."""
        tops = self._tops(values)
        weights = (values - tops.index_select(0, self.owners)).exp()
        return tops, weights, self._sums(weights).clamp(min=1)
