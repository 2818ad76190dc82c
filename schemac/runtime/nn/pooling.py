"""Pooling a bag's items, from (items, dim) to (rows, dim). An empty bag gives zeros."""

import torch
from torch import Tensor
from torch.nn import functional as F

from . import fused
from .prepared import Groups


def pool(items: Tensor, groups: Groups, mode: str) -> Tensor:
    """The "sum", "mean" or "max" of each row's items."""
    if fused.applies(items):
        # On a CPU, this is three times as fast as scattering.
        order = torch.arange(len(items))
        return F.embedding_bag(
            order, items, groups.offsets, mode=mode, include_last_offset=True
        )
    zeros = items.new_zeros(groups.sizes.shape[0], items.shape[1])
    owners = groups.owners[:, None].expand_as(items)
    if mode == "max":
        tops = (zeros - torch.inf).scatter_reduce(0, owners, items, "amax")
        return torch.where(groups.is_empty > 0, zeros, tops)
    sums = zeros.scatter_add(0, owners, items)
    return sums / groups.counts.clamp(min=1) if mode == "mean" else sums


def log_sum_exp(items: Tensor, groups: Groups) -> Tensor:
    top, _, totals = _exponentials(items, groups)
    return top + totals.log()


def attend(items: Tensor, scores: Tensor, groups: Groups) -> Tensor:
    """The mean of the items, weighted by the softmax of `scores`: (items, 1)."""
    _, weights, totals = _exponentials(scores, groups)
    return pool(items * weights, groups, "sum") / totals


def soft_count(counts: Tensor, usual: float) -> Tensor:
    """Counts in usual bags. They are linear up to two, and logarithmic from there."""
    ratio = counts / usual
    return ratio.clamp(max=2) + (ratio - 1).clamp(min=1).log()


def _exponentials(values: Tensor, groups: Groups) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's maximum, exp(value - maximum), and the sum of that; 1 when empty."""
    top = pool(values.detach(), groups, "max")
    weights = (values - top.index_select(0, groups.owners)).exp()
    return top, weights, pool(weights, groups, "sum") + groups.is_empty.to(top.dtype)
