"""Products: a type's fields, summed into one embedding."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..leaves.base import Lookup, Part, Term
from ..schema.config import Config
from ..schema.tables import Table
from .inputs import NO_ROWS, Rows

# Far from zero, so that evidence of either sign adds up through many layers.
LEAK = 0.3


def _activated(total: Tensor, dropout: float) -> Tensor:
    # Nothing is normalised, so a sum twice as large is read as twice as large.
    values = F.leaky_relu(total, LEAK, inplace=True)
    return F.dropout(values, dropout) if dropout else values


class Layer(nn.Linear):
    """A linear layer, and then the non-linearity."""

    def __init__(self, width: int, config: Config) -> None:
        super().__init__(width, config.dim)
        self.dropout = config.dropout

    def forward(self, input: Tensor) -> Tensor:
        return _activated(super().forward(input), self.dropout * self.training)


class Product(nn.Module):
    """Adds up the fields' projections, then applies the non-linear layers.

    This equals concatenating the fields before one linear layer. As a sum, it lets each
    field own its weights, and a field whose weights are zero changes nothing.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.dropout = config.dropout
        self.bias = nn.Parameter(torch.randn(config.dim) * 0.1)
        # Any training loop moves this from zero, which is how `is_trained` knows.
        self.bias.detach()[0] = 0
        layers = [Layer(config.dim, config) for _ in range(config.depth - 1)]
        self.deeper = nn.ModuleList(layers)

    def forward(self, rows: Rows, *fields: Part) -> Tensor:
        parts = [p for f in fields for p in (f if isinstance(f, list) else [f])]
        if terms := [each for each in parts if isinstance(each, Term)]:
            # All the terms go into one matrix product.
            features, weight = terms[0]
            if terms[1:]:
                features = torch.cat([term.features for term in terms], dim=1)
                weight = torch.cat([term.weight for term in terms])
            total = torch.addmm(self.bias, features.to(weight.dtype), weight)
        else:
            total = self.bias.expand(rows._size, -1).clone()
        total = self.add(total, [each for each in parts if not isinstance(each, Term)])
        embedding = _activated(total, self.dropout * self.training)
        for deeper in self.deeper:
            embedding = embedding + deeper(embedding)
        return embedding

    def add(self, total: Tensor, parts: Sequence[Lookup | Tensor]) -> Tensor:
        for each in parts:
            total += each.found() if isinstance(each, Lookup) else each
        return total

    if TYPE_CHECKING:
        __call__ = forward


class Encoder(nn.Module):
    """Embeds the rows of one table. Its modules are named after the table's fields."""

    def __init__(
        self, table: type[Table], config: Config, hide: Sequence[str] = ()
    ) -> None:
        """`hide` names keys, as `field[key]`, that leave their bags unread."""
        super().__init__()
        # No field's attribute starts with an underscore. `network.py` reads these.
        self._table, self._hidden = table, tuple(hide)
        self.combine = Product(config)

    def __call__(self, rows: Rows, *children: Any) -> Tensor:
        # In a large schema, most types have no rows in most minibatches.
        if rows is NO_ROWS:
            return self.combine.bias.new_zeros(0, len(self.combine.bias))
        embedding: Tensor = super().__call__(rows, *children)
        return embedding
