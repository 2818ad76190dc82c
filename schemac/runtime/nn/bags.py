"""Fields that hold other values: one nested record, a bag, or a sequence."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..arrays import Array
from ..columns import Column, Lists, Ragged
from ..config import Config
from ..features.recognising import constant_length
from ..features.scope import Scope
from ..schema import Field
from . import fused, pooling
from .field import FIELD_STD, FieldEncoder, Remark
from .inputs import Rows
from .numbers import Number
from .prepared import Groups, ScalarLists, has_none
from .product import Layer, Part, Product, Term, dropped


@dataclass(frozen=True)
class HolderStats:
    # The context of the rows that the field holds. It is stored with the weights, so
    # the statistics kept under it outlive the field's name.
    context: Array
    # Whether the held embeddings are bounded, as in a cycle they could grow forever.
    is_bounded: Array
    # The mean length of the lists that are not empty.
    usual_length: Array


class Holder(FieldEncoder):
    """A field that holds records, or else scalars that `item` encodes."""

    stats: HolderStats
    weight: nn.Parameter

    def __init__(self, config: Config, item: FieldEncoder | None = None) -> None:
        super().__init__(config)
        self.item = item
        self.resize("weight", config.dim, config.dim, std=0.1 / config.dim**0.5)

    def bind(self, field: Field) -> None:
        super().bind(field)
        digest = hashlib.sha256(f"{field.owner}.{field.label}".encode()).digest()
        context = np.array(int.from_bytes(digest[:8], "little", signed=True))
        self.stats = HolderStats(context, np.array(field.closes_cycle), np.array(1.0))
        if self.item:
            self.item.bind(field)

    def survey(self, column: Column, records: Array) -> Remark | None:
        if not self.item:
            return None
        assert isinstance(column, Lists)
        return self.item.survey(column.items, records.repeat(column.lengths))

    def instants(self, column: Column) -> Array | None:
        if not self.item:
            return None
        assert isinstance(column, Lists)
        return self.item.instants(column.items)

    def calibrate(self, column: Column, scope: Scope) -> None:
        assert isinstance(column, Ragged)
        lengths = column.lengths
        usual = lengths[lengths > 0].mean() if lengths.any() else 1.0
        self.stats = replace(self.stats, usual_length=np.array(usual))
        if self.item:
            assert isinstance(column, Lists)
            self.item.calibrate(column.items, scope.repeat(lengths))

    def prepare(self, column: Column, scope: Scope) -> ScalarLists:
        assert self.item and isinstance(column, Lists)
        items = self.item.prepare(column.items, scope.repeat(column.lengths))
        return ScalarLists(column.offsets, column.present, items)

    @property
    def longest(self) -> float:
        """The bound on the length of an embedding in a cycle."""
        return 2 * math.sqrt(self.config.dim)

    def held(self, groups: Groups, children: Tensor) -> Tensor:
        """This field's share of a type's embeddings."""
        if not isinstance(groups.items, slice):
            items = children.index_select(0, groups.items)
        elif len(children) == len(groups.owners):
            items = children
        else:
            items = children[groups.items]
        if not self.stats.is_bounded:
            return items
        lengths: Tensor = items.norm(dim=1, keepdim=True)
        return items / (lengths / self.longest).clamp(min=1)


class Child(Holder):
    """One nested record, or a learned vector where there is none."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.absent = nn.Parameter(torch.randn(config.dim) * FIELD_STD)
        # From the start, what the record holds gets through, however deep it lies.
        with torch.no_grad():
            self.weight.diagonal().add_(1)

    def forward(self, groups: Groups, children: Tensor) -> Tensor:
        absent = self.absent.expand(groups.sizes.shape[0], -1)
        if has_none(groups.owners):
            return absent
        projected = self.held(groups, children) @ self.weight
        return absent.index_copy(0, groups.owners, projected.to(absent.dtype))


class Bag(Holder):
    """Items in any order, pooled, and then through a non-linear layer.

    The first pooling also goes around that layer, which keeps deep items within reach.
    """

    def __init__(self, config: Config, item: FieldEncoder | None = None) -> None:
        super().__init__(config, item)
        # Records come from a non-linear layer; scalars need one before they are pooled.
        self.embed_item = Product(config) if item else None
        self.bypass = nn.Parameter(torch.ones(config.dim))
        self.pool_by(config.pooling)

    def pool_by(self, names: Sequence[str]) -> None:
        dim = self.config.dim
        self.poolings = [name for name in names if name != "count"]
        self.reads_count = "count" in names
        self.is_default = tuple(names) == Config.pooling
        width = len(self.poolings) * dim + 2 + self.reads_count
        self.summarise = Layer(width, self.config)
        self.score = None
        if "attention" in names:
            layers = nn.Linear(dim, dim), nn.Tanh(), nn.Linear(dim, 1, bias=False)
            self.score = nn.Sequential(*layers)

    def survey(self, column: Column, records: Array) -> Remark | None:
        remark = super().survey(column, records)
        if remark or type(self) is not Bag or not isinstance(self.item, Number):
            return remark
        assert isinstance(column, Lists)
        if not (length := constant_length(column.lengths)):
            return None
        finding = f"always has {length} numbers, whose order is ignored"
        advice = "if their positions mean something, compile with"
        return Remark(finding, advice, f"vector:{length}")

    def forward(self, groups: Groups, children: Tensor | None = None) -> Part:
        if self.item and self.embed_item:
            rows = Rows(groups.owners.shape[0], {})
            items = self.embed_item(rows, self.item(groups.items))
        else:
            assert children is not None
            items = self.held(groups, children)
        items, usual = self.arrange(items, groups), float(self.stats.usual_length)
        if self.is_default and fused.applies(items):
            summary, around = fused.summarise(
                items, groups, usual, self.summarise, self.bypass
            )
            return [Term(dropped(summary, self.summarise), self.weight), around]
        pooled = self._pooled(items, groups, usual)
        sizes = groups.sizes if self.reads_count else groups.sizes[:, 1:]
        summary = self.summarise(torch.cat([*pooled, sizes.to(items.dtype)], dim=1))
        return [Term(summary, self.weight), *(p * self.bypass for p in pooled[:1])]

    def arrange(self, items: Tensor, groups: Groups) -> Tensor:
        return items

    def _pooled(self, items: Tensor, groups: Groups, usual: float) -> list[Tensor]:
        pooled, mean = [], None
        for name in self.poolings:
            if name == "max":
                pooled.append(pooling.pool(items, groups, "max"))
            elif name == "logsumexp":
                pooled.append(pooling.log_sum_exp(items, groups))
            elif name == "attention":
                assert self.score is not None
                pooled.append(pooling.attend(items, self.score(items), groups))
            else:
                mean = pooling.pool(items, groups, "mean") if mean is None else mean
                if name == "mean":
                    pooled.append(mean)
                    continue
                counts = groups.counts.to(items.dtype)
                is_soft = name == "soft_sum"
                scale = pooling.soft_count(counts, usual) if is_soft else counts / usual
                pooled.append(mean * scale)
        return pooled


class Ordered(Bag):
    """A sequence: each item is read with its place and the item before it."""

    _PLACE_FEATURES = 19

    def __init__(self, config: Config, item: FieldEncoder | None = None) -> None:
        super().__init__(config, item)
        self.mix = Layer(2 * config.dim + self._PLACE_FEATURES, config)

    def arrange(self, items: Tensor, groups: Groups) -> Tensor:
        index = torch.arange(items.shape[0], device=items.device)
        before = (index - groups.offsets[groups.owners])[:, None]
        after = (groups.offsets[groups.owners + 1] - 1 - index)[:, None]
        steps = torch.arange(8, device=items.device)
        share = before / (before + after).clamp(min=1)
        place = [before == steps, after == steps, before.log1p(), after.log1p(), share]
        previous = _shifted(items) * (before > 0)
        context = torch.cat([items, previous, torch.cat(place, 1).to(items.dtype)], 1)
        mixed: Tensor = items + self.mix(context)
        return mixed


def _shifted(items: Tensor) -> Tensor:
    """Each row is the one before it; the first is arbitrary."""
    # Rolling is faster, but asks whether there are any rows.
    if torch.compiler.is_exporting():
        return F.pad(items, (0, 0, 1, 0))[:-1]
    return items.roll(1, 0)
