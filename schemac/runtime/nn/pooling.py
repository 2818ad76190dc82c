"""Pooling a bag's items. An empty bag pools to zeros."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .prepared import Groups


def pool(items: Tensor, groups: Groups, mode: str) -> Tensor:
    """The "sum", "mean" or "max" of each row's items: (items, dim) to (rows, dim)."""
    # On a CPU, this is three times as fast as scattering.
    return F.embedding_bag(
        torch.arange(len(items), device=items.device),
        items,
        groups.offsets,
        mode=mode,
        include_last_offset=True,
    )
