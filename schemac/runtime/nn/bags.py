"""Fields that hold other values: one nested record, or a bag."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..data.columns import Array
from ..imports import need
from ..leaves.base import (
    FIELD_STD,
    Both,
    Features,
    FieldEncoder,
    Part,
    Remark,
    Scope,
    Term,
    sum_by,
)
from ..leaves.number import Number
from ..schema.config import Config
from ..schema.tables import Field
from .inputs import Groups, ListFeatures, Rows, has_none
from .product import Layer, Product

_FEWEST_LISTS = 10


class HolderStats(NamedTuple):
    # The context of the rows that the field holds. It is stored with the weights, so
    # the statistics kept under it outlive the field's name.
    context: Array
    # Whether the held embeddings are bounded, as in a cycle they could grow forever.
    is_bounded: Array
    # The mean length of the lists that are not empty.
    usual_length: Array
    # That of lists of numbers, if it is constant, so that they are vectors too.
    constant_length: Array = np.array(0)


class Holder(FieldEncoder):
    """A field that holds records, or else scalars that `item` encodes."""

    stats: HolderStats

    def __init__(self, config: Config, item: FieldEncoder | None = None) -> None:
        super().__init__(config)
        self.item: Any = item
        self.longest = 2 * config.dim**0.5
        self.resize("weight", config.dim, config.dim, std=0.1 / config.dim**0.5)

    def bind(self, field: Field) -> None:
        super().bind(field)
        digest = hashlib.sha256(f"{field.owner}.{field.label}".encode()).digest()
        context = np.array(int.from_bytes(digest[:8], "little", signed=True))
        self.stats = HolderStats(context, np.array(field.closes_cycle), np.array(1.0))
        if self.item:
            self.item.bind(field)

    def instants(self, column: Any) -> Any:
        return self.item and self.item.instants(column.items)

    def calibrate(self, column: Any, scope: Scope) -> None:
        lengths = column.lengths
        usual = lengths[lengths > 0].mean() if lengths.any() else 1.0
        self.stats = self.stats._replace(usual_length=np.array(usual))
        if self.item:
            self.item.calibrate(column.items, of_items(scope, lengths))

    def prepare(self, column: Any, scope: Scope) -> Features:
        items = self.item.prepare(column.items, of_items(scope, column.lengths))
        return ListFeatures(column, items)

    def measures(self, column: Any, scope: Scope) -> dict[str, Array]:
        return {"count": column.counts}

    def held(self, groups: Groups, children: Tensor) -> Tensor:
        """This field's share of a type's embeddings."""
        if isinstance(own := groups.items, slice):
            items = children if len(children) == len(groups.owners) else children[own]
        else:
            items = children.index_select(0, own)
        if not self.stats.is_bounded:
            return items
        if items.requires_grad and not torch.compiler.is_exporting():
            # Over many levels gradients fade to subnormal numbers, which are very slow.
            items.register_hook(lambda grad: grad.hardshrink(1e-25))  # type: ignore[no-untyped-call]
        return self.bounded(items)

    def bounded(self, items: Tensor) -> Tensor:
        excess: Tensor = items.norm(dim=1, keepdim=True) / self.longest
        return items / excess.clamp(min=1)


def of_items(scope: Scope, lengths: Array) -> Scope:
    record, context = scope.record.repeat(lengths), scope.context.repeat(lengths)
    return Scope(record, context, scope.latest, scope.device, scope.times)


class Child(Holder):
    """One nested record, or a learned vector where there is none."""

    outputs = "weight", "absent"

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.absent = nn.Parameter(torch.randn(config.dim) * FIELD_STD)
        # From the start, what the record holds gets through, however deep it lies.
        self.weight.detach().diagonal().add_(1)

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

    outputs = "weight", "bypass"

    def __init__(self, config: Config, item: FieldEncoder | None = None) -> None:
        super().__init__(config, item)
        # Records come from a non-linear layer; scalars need one before they are pooled.
        self.embed_item = Product(config) if item else None
        self.bypass = nn.Parameter(torch.ones(config.dim))
        self.pool_by(config.pooling)

    def pool_by(self, names: Sequence[str]) -> None:
        self.poolings = [name for name in names if name != "count"]
        self.reads_count, dim = "count" in names, self.config.dim
        width = len(self.poolings) * dim + (3 if self.reads_count else 2)
        self.summarise = Layer(width, self.config)
        self.score: Any = None
        if "attention" in names:
            layers = nn.Linear(dim, dim), nn.Tanh(), nn.Linear(dim, 1, bias=False)
            self.score = nn.Sequential(*layers)

    def survey(self, column: Any, records: Array) -> Remark | None:
        if not self.item:
            return None
        remark: Remark | None = self.item.survey(
            column.items, records.repeat(column.lengths)
        )
        lengths = column.lengths[column.lengths > 0]
        is_numbers = type(self) is Bag and type(self.item) is Number and self.item.infer
        is_constant = (
            len(lengths) >= _FEWEST_LISTS and 1 < lengths.min() == lengths.max()
        )
        length = lengths[0] if is_numbers and is_constant and not remark else 0
        self.adopt(self.stats._replace(constant_length=np.array(length)))
        return remark

    def adopt(self, stats: HolderStats) -> None:
        self.stats, length = stats, int(stats.constant_length)
        vector = length and need("leaves.vector").Vector(
            self.config, length, strict=False
        )
        self.set_second(vector or None)

    def calibrate(self, column: Any, scope: Scope) -> None:
        super().calibrate(column, scope)
        if self.second:
            self.second.calibrate(column, scope)

    def prepare(self, column: Any, scope: Scope) -> Features:
        lists = super().prepare(column, scope)
        return Both(lists, self.second.prepare(column, scope)) if self.second else lists

    def items(self, groups: Groups, children: Any) -> Tensor:
        if not self.embed_item:
            return self.held(groups, children)
        rows = Rows(groups.owners.shape[0], {})
        return self.embed_item(rows, self.item(groups.items))

    def pool(self, groups: Groups, items: Tensor) -> Sequence[Tensor]:
        """The poolings and the sizes, side by side; then the first pooling alone."""
        pooling = Pooling(self, items, groups)
        pooled = [getattr(pooling, name)() for name in self.poolings]
        sizes = groups.sizes if self.reads_count else groups.sizes[:, 1:]
        return torch.cat([*pooled, sizes.to(items.dtype)], dim=1), *pooled[:1]

    def forward(self, groups: Groups, children: Tensor | None = None) -> Part:
        pooled, *first = self.pool(groups, self.items(groups, children))
        return [Term(self.summarise(pooled), self.weight), *map(self.bypass.mul, first)]


class Pooling:
    """From (items, dim) to (rows, dim), with zeros for an empty bag.

    Each public method is a pooling that `Config.pooling` can name.
    """

    def __init__(self, bag: Bag, items: Tensor, groups: Groups) -> None:
        self.items, self.owners = items, groups.owners
        self.usual, self.score = float(bag.stats.usual_length), bag.score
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
        lowest = torch.zeros_like(self.counts).masked_fill(self.counts > 0, -torch.inf)
        tops = lowest.to(values.dtype).expand(-1, values.shape[1])
        owners = self.owners[:, None].expand_as(values)
        return tops.scatter_reduce(0, owners, values.detach(), "amax")

    def _exponentials(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's maximum, exp(value - maximum), and the sum of that; 1 if empty."""
        tops = self._tops(values)
        weights = (values - tops.index_select(0, self.owners)).exp()
        return tops, weights, self._sums(weights).clamp(min=1)
