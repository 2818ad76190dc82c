"""Products: a type's fields, summed into one embedding."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..config import Config
from ..kernels.layers import LEAK
from ..schema import Table
from . import fused
from .inputs import NO_ROWS, Rows


class Term(NamedTuple):
    """A field's part in its product, `features @ weight`, not yet multiplied."""

    features: Tensor  # (rows, width)
    weight: Tensor  # (width, dim)


class Lookup(NamedTuple):
    """A field's part in its product, `table[rows] * factors`, not yet gathered."""

    table: Tensor  # (any, dim)
    rows: Tensor  # (rows,)
    factors: Tensor | None = None  # (rows,)

    def gathered(self) -> Tensor:
        vectors = self.table.index_select(0, self.rows)
        return vectors if self.factors is None else vectors * self.factors[:, None]


# What a field adds to its product.
Addend = Term | Lookup | Tensor
Part = Addend | list[Addend]


def activated(total: Tensor, bias: Tensor, lookups: Sequence[Lookup] = ()) -> Tensor:
    """Add the bias and the look-ups to a fresh tensor, and apply the non-linearity."""
    # Nothing is normalised, so a sum twice as large is read as twice as large.
    if fused.applies(total) and total.ndim == 2:
        return fused.activate(total, bias, lookups)
    return F.leaky_relu(sum(map(Lookup.gathered, lookups), total + bias), LEAK)


def dropped(values: Tensor, layer: "Layer | Product") -> Tensor:
    return F.dropout(values, layer.dropout, layer.training) if layer.dropout else values


class Layer(nn.Linear):
    """A linear layer, and then the non-linearity."""

    def __init__(self, width: int, config: Config) -> None:
        super().__init__(width, config.dim)
        self.dropout = config.dropout

    def forward(self, input: Tensor) -> Tensor:
        return dropped(activated(F.linear(input, self.weight), self.bias), self)

    if TYPE_CHECKING:
        __call__ = forward


class Product(nn.Module):
    """Adds up the fields' projections, then applies the non-linear layers.

    This equals concatenating the fields before one linear layer. As a sum, it lets each
    field own its weights, and a field whose weights are zero changes nothing.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.randn(config.dim) * 0.1)
        self.dropout = config.dropout
        deeper = [Layer(config.dim, config) for _ in range(config.depth - 1)]
        self.deeper = nn.ModuleList(deeper)

    def forward(self, rows: Rows, *fields: Part) -> Tensor:
        parts = [p for f in fields for p in (f if isinstance(f, list) else [f])]
        total = self._projected(rows, [p for p in parts if isinstance(p, Term)])
        for each in parts:
            if isinstance(each, Tensor):
                total += each
        lookups = [each for each in parts if isinstance(each, Lookup)]
        embedding = dropped(activated(total, self.bias, lookups), self)
        for deeper in self.deeper:
            embedding = embedding + deeper(embedding)
        return embedding

    def _projected(self, rows: Rows, terms: Sequence[Term]) -> Tensor:
        """All the terms, in one matrix product."""
        if not terms:
            return self.bias.new_zeros(rows._size, len(self.bias))
        features, weight = terms[0]
        if len(terms) > 1:
            features = torch.cat([term.features for term in terms], dim=1)
            weight = torch.cat([term.weight for term in terms])
        return features.to(weight.dtype) @ weight

    if TYPE_CHECKING:
        __call__ = forward


class Encoder(nn.Module):
    """Embeds the rows of one table. Its modules are named after the table's fields."""

    def __init__(
        self, table: type[Table], config: Config, hide: Sequence[str] = ()
    ) -> None:
        """`hide` names keys, as `field[key]`, that leave their bags unread."""
        super().__init__()
        self._table = table
        self._hidden = tuple(hide)
        self.combine = Product(config)

    def __call__(self, rows: Rows, *children: Any) -> Tensor:
        # In a large schema, most types have no rows in most minibatches.
        if rows is NO_ROWS:
            return self.combine.bias.new_zeros(0, len(self.combine.bias))
        embedding: Tensor = super().__call__(rows, *children)
        return embedding
