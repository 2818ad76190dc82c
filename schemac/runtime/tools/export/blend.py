"""The trees and the linear model, as tensor operations on inputs of their own."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...blend.features import Fields
from ...blend.parts import Blend
from ...data.columns import Array, lengths_of
from ...kernels.trees import STATISTICS
from ...leaves.base import owners_in, sum_by
from .fields import EXAMPLES, Port, Tensors

_AGGREGATES, _COUNTS = "blend.aggregates", "blend.token_counts"
_TOKENS, _VALUES = "blend.tokens", "blend.token_values"


def ports_of(blend: Blend) -> list[Port]:
    _, trees, linear, _ = blend.stats
    width = len(trees.queries) * len(STATISTICS)
    of_linear = [
        Port(_COUNTS, "int64", (EXAMPLES,)),
        Port(_TOKENS, "int64", (_TOKENS,)),
        Port(_VALUES, "float32", (_TOKENS,)),
    ]
    of_trees = [Port(_AGGREGATES, "float32", (EXAMPLES, width))]
    return of_trees * bool(len(trees.roots)) + of_linear * bool(len(linear.keys))


def arrays_of(blend: Blend, fields: Fields) -> dict[str, Array]:
    (_, trees, linear, _), arrays = blend.stats, {}
    if len(trees.roots):
        arrays[_AGGREGATES] = fields.aggregates(blend.plan, trees.queries)
    if len(linear.keys):
        found = fields.tokens(blend.plan["tokens"])
        values, tokens, offsets = linear.tf_idf(*found, fields.size)
        arrays |= {_COUNTS: lengths_of(offsets), _TOKENS: tokens, _VALUES: values}
    return arrays


class Parts(nn.Module):
    """What `Blend.parts` gives. All the trees descend together, a level at a time."""

    def __init__(self, blend: Blend) -> None:
        super().__init__()
        _, (_, roots, nodes, cuts), linear, shares = blend.stats
        self.width, self.depth = shares.shape[1], 0
        level = roots[:, 0]
        while len(level := level[nodes[level, 0] >= 0]):
            level, self.depth = np.unique(nodes[level, 1:]), self.depth + 1
        # A leaf is its own child, so it may read any input.
        arrays = roots[:, 0], roots[:, 1], nodes[:, 0].clip(0), nodes[:, 1:].ravel()
        indices = (nn.Buffer(torch.tensor(each).long()) for each in arrays)
        self.roots, self.outputs, self.inputs, self.branches = indices
        self.cuts = nn.Buffer(torch.tensor(cuts))
        self.weights = nn.Buffer(torch.tensor(linear.weights))

    def forward(self, tensors: Tensors) -> list[Tensor]:
        nothing = self.cuts.new_zeros(1, self.width)
        return [
            self._trees(tensors[_AGGREGATES]) if len(self.roots) else nothing,
            self._linear(tensors) if len(self.weights) else nothing,
        ]

    def _trees(self, aggregates: Tensor) -> Tensor:
        nodes = self.roots.expand(aggregates.shape[0], -1)
        for _ in range(self.depth):
            values = aggregates.gather(1, self.inputs[nodes])
            sides = (values > self.cuts[nodes]).long() + 2 * values.isnan().long()
            nodes = self.branches[3 * nodes + sides]
        return sum_by(self.cuts[nodes].T, self.outputs, self.width).T

    def _linear(self, tensors: Tensors) -> Tensor:
        counts, tokens = tensors[_COUNTS], tensors[_TOKENS]
        owners = owners_in(F.pad(counts.cumsum(0), (1, 0)), tokens.shape[0])
        terms = self.weights.index_select(0, tokens) * tensors[_VALUES][:, None]
        return sum_by(terms, owners, counts.shape[0])
