"""Products: a type's fields, summed into one embedding."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from ..schema import Table
from . import fused
from .config import Config
from .inputs import Rows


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

# Far from zero, so that evidence of either sign adds up through many layers.
_LEAK = 0.3


def layer(width: int, config: Config) -> nn.Module:
    return nn.Sequential(nn.Linear(width, config.dim), activation(config))


def activation(config: Config) -> nn.Module:
    # Nothing is normalised, so a sum twice as large is read as twice as large.
    leaky = nn.LeakyReLU(_LEAK, inplace=True)
    return nn.Sequential(leaky, nn.Dropout(config.dropout)) if config.dropout else leaky


class Product(nn.Module):
    """Adds up the fields' projections, then applies the non-linear layers.

    This equals concatenating the fields before one linear layer. As a sum, it lets each
    field own its weights, and a field whose weights are zero changes nothing.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.randn(config.dim) * 0.1)
        self.activation = activation(config)
        deeper = [layer(config.dim, config) for _ in range(config.depth - 1)]
        self.deeper = nn.ModuleList(deeper)

    def forward(self, size: int, *fields: Part) -> Tensor:
        parts = [p for f in fields for p in (f if isinstance(f, list) else [f])]
        total = self._projected(size, [p for p in parts if isinstance(p, Term)])
        lookups = [each for each in parts if isinstance(each, Lookup)]
        if lookups and fused.applies(total):
            total, lookups = fused.add_rows(total, lookups), []
        for each in (*map(Lookup.gathered, lookups), *filter(torch.is_tensor, parts)):
            total += each
        embedding: Tensor = self.activation(total)
        for deeper in self.deeper:
            embedding = embedding + deeper(embedding)
        return embedding

    def _projected(self, size: int, terms: Sequence[Term]) -> Tensor:
        """The bias and all the terms, in one matrix product."""
        if not terms:
            return self.bias.expand(size, -1).clone()
        features, weight = terms[0]
        if len(terms) > 1:
            features = torch.cat([term.features for term in terms], dim=1)
            weight = torch.cat([term.weight for term in terms])
        return torch.addmm(self.bias, features.to(weight.dtype), weight)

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
        if not len(rows):
            return self.combine.bias.new_zeros(0, len(self.combine.bias))
        embedding: Tensor = super().__call__(rows, *children)
        return embedding
