"""Fields that hold other values: one nested record, a bag, or a sequence."""

import hashlib

import numpy as np
import torch
from torch import Tensor, nn

from ..arrays import Array
from ..columns import Column, Lists
from ..features.scope import Scope
from ..schema import Field
from .config import Config
from .leaves import FIELD_STD, FieldEncoder
from .pooling import pool
from .prepared import Groups, ScalarLists
from .product import Product, Term, layer


class Holder(FieldEncoder):
    """A field that holds records, or else scalars that `item` encodes."""

    # The context of the rows that this field holds. It is stored with the weights, so
    # the statistics kept under it outlive the field's name.
    stats: Array
    weight: nn.Parameter

    def __init__(self, config: Config, item: FieldEncoder | None = None) -> None:
        super().__init__(config)
        self.item = item
        self.resize(
            "weight", config.dim, config.dim, std=2 * FIELD_STD / config.dim**0.5
        )

    def bind(self, field: Field) -> None:
        super().bind(field)
        name = f"{field.owner}.{field.label}".encode()
        self.stats = np.frombuffer(hashlib.sha256(name).digest(), "<i8", 1).copy()
        if self.item:
            self.item.bind(field)

    def instants(self, column: Column) -> Array | None:
        assert self.item and isinstance(column, Lists)
        return self.item.instants(column.items)

    def calibrate(self, column: Column, scope: Scope) -> None:
        assert self.item and isinstance(column, Lists)
        self.item.calibrate(column.items, scope.repeat(column.lengths))

    def prepare(self, column: Column, scope: Scope) -> ScalarLists:
        assert self.item and isinstance(column, Lists)
        items = self.item.prepare(column.items, scope.repeat(column.lengths))
        return ScalarLists(column.offsets, column.present, items)


class Child(Holder):
    """One nested record, or a learned vector where there is none."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.absent = nn.Parameter(torch.randn(config.dim) * FIELD_STD)

    def forward(self, groups: Groups, children: Tensor) -> Tensor:
        absent = self.absent.expand(len(groups.sizes), -1)
        if not len(groups.owners):
            return absent
        return absent.index_copy(0, groups.owners, children[groups.items] @ self.weight)


class Bag(Holder):
    """Items in any order: their mean, maximum and count, then a non-linear layer."""

    def __init__(self, config: Config, item: FieldEncoder | None = None) -> None:
        super().__init__(config, item)
        # Records come from a non-linear layer; scalars need one before they are pooled.
        self.embed_item = Product(config) if item else None
        self.summarise = layer(2 * config.dim + 3, config)

    def forward(self, groups: Groups, children: Tensor | None = None) -> Term:
        if self.item and self.embed_item:
            items = self.embed_item(len(groups.owners), self.item(groups.items))
        else:
            assert children is not None
            whole = len(children) == len(groups.owners)
            items = children if whole else children[groups.items]
        items = self.arrange(items, groups)
        pooled = [pool(items, groups, "mean"), pool(items, groups, "max")]
        summary = torch.cat([*pooled, groups.sizes.to(items.dtype)], dim=1)
        return Term(self.summarise(summary), self.weight)

    def arrange(self, items: Tensor, groups: Groups) -> Tensor:
        return items


class Ordered(Bag):
    """A sequence: each item is read with its place and the item before it."""

    _PLACE_FEATURES = 19

    def __init__(self, config: Config, item: FieldEncoder | None = None) -> None:
        super().__init__(config, item)
        self.mix = layer(2 * config.dim, config)
        self.place = nn.Linear(self._PLACE_FEATURES, 2 * config.dim, bias=False)

    def arrange(self, items: Tensor, groups: Groups) -> Tensor:
        index = torch.arange(len(items), device=items.device)
        before = (index - groups.offsets[groups.owners])[:, None]
        after = (groups.offsets[groups.owners + 1] - 1 - index)[:, None]
        steps = torch.arange(8, device=items.device)
        share = before / (before + after).clamp(min=1)
        place = [before == steps, after == steps, before.log1p(), after.log1p(), share]
        previous = items.roll(1, 0) * (before > 0)
        pairs = torch.cat([items, previous], dim=1)
        mixed: Tensor = self.mix(
            pairs + self.place(torch.cat(place, 1).to(items.dtype))
        )
        return mixed
