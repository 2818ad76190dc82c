"""Lists whose order matters."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..leaves.base import FieldEncoder
from ..schema.config import Config
from .bags import Bag
from .inputs import Groups
from .product import Layer

_PLACE_FEATURES = 19


class Ordered(Bag):
    """A sequence: each item is read with its place and the item before it."""

    def __init__(self, config: Config, item: FieldEncoder | None = None) -> None:
        super().__init__(config, item)
        self.mix = Layer(2 * config.dim + _PLACE_FEATURES, config)

    def items(self, groups: Groups, children: Any) -> Tensor:
        items = super().items(groups, children)
        index = torch.arange(items.shape[0], device=items.device)
        before = (index - groups.offsets[groups.owners])[:, None]
        after = (groups.offsets[groups.owners + 1] - 1 - index)[:, None]
        steps = torch.arange(8, device=items.device)
        share = before / (before + after).clamp(min=1)
        place = [before == steps, after == steps, before.log1p(), after.log1p(), share]
        previous = F.pad(items, (0, 0, 1, 0))[:-1] * (before > 0)
        context = torch.cat([items, previous, torch.cat(place, 1).to(items.dtype)], 1)
        mixed: Tensor = items + self.mix(context)
        return mixed
