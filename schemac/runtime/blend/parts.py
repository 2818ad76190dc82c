"""The stored trees and linear model, and their shares in each output."""

import json
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from ..data.columns import Array, offsets_of, positions_in
from ..jit import compiled
from ..kernels.trees import descend
from ..leaves.base import Calibrated
from .features import Fields


class Trees(NamedTuple):
    # What `aggregate` and `descend` take.
    queries: Array = np.zeros((0, 6))
    roots: Array = np.zeros((0, 2), np.int32)
    nodes: Array = np.zeros((0, 4), np.int32)
    cuts: Array = np.zeros(0, np.float32)


class Linear(NamedTuple):
    # The tokens' hashes, in order; their inverse document frequencies; their weights.
    keys: Array = np.zeros(0, np.int64)
    rarities: Array = np.zeros(0, np.float32)
    weights: Array = np.zeros((0, 0), np.float32)

    def tf_idf(self, records: Array, hashes: Array, size: int) -> list[Array]:
        """A sparse row of length 1 for each example: values, their tokens, offsets."""
        tokens = positions_in(self.keys, hashes)
        pairs = (records * len(self.keys) + tokens)[tokens >= 0]
        pairs, counts = np.unique(pairs, return_counts=True)
        records, tokens = np.divmod(pairs, max(len(self.keys), 1))
        values = (1 + np.log(counts)) * self.rarities[tokens]
        values /= np.sqrt(np.bincount(records, values**2))[records]
        offsets = offsets_of(np.bincount(records, minlength=size))
        return [values.astype(np.float32), tokens, offsets]

    def scores(self, values: Array, tokens: Array, offsets: Array) -> Array:
        arrays = tokens, self.weights, offsets[:-1], values
        rows, table, starts, shares = map(torch.from_numpy, arrays)
        sums = F.embedding_bag(
            rows, table, starts, mode="sum", per_sample_weights=shares
        )
        return sums.numpy()


class BlendStats(NamedTuple):
    # JSON: the "clocks", "tables" and "tokens" to read, and each target's "outputs".
    plan: Array = np.frombuffer(b'{"outputs": {}}', np.uint8)
    trees: Trees = Trees()
    linear: Linear = Linear()
    # For each output, the factors of the network, the trees and the linear model, and
    # a constant. The last output is the network alone, for classes that came later.
    shares: Array = np.zeros((4, 0))


class Blend(Calibrated):
    """Until `fit` gives it parts, it has no outputs and changes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.adopt(BlendStats())

    def adopt(self, stats: BlendStats) -> None:
        self.stats, self.plan = stats, json.loads(stats.plan.tobytes())

    def parts(self, fields: Fields) -> list[Array]:
        """The trees' and the linear model's scores: (examples, outputs)."""
        _, trees, linear, shares = self.stats
        found = [*np.zeros((2, fields.size, shares.shape[1]))]
        if len(trees.roots):
            aggregates = fields.aggregates(self.plan, trees.queries)
            compiled(descend)(*trees[1:], aggregates, found[0])
        if len(linear.keys):
            tokens = fields.tokens(self.plan["tokens"])
            found[1] = linear.scores(*linear.tf_idf(*tokens, fields.size))
        return found

    def forward(self, outputs: dict[str, Any], parts: list[Any]) -> dict[str, Any]:
        """Blend the network's outputs, which are arrays or tensors."""
        blended = dict(outputs)
        for name in outputs.keys() & self.plan["outputs"]:
            own, picks = outputs[name], self.plan["outputs"][name]
            terms = [own, *(_like(own, each[:, picks]) for each in parts), 1]
            shares = _like(own, self.stats.shares[:, picks])
            blended[name] = sum(a * b for a, b in zip(terms, shares, strict=True))
        return blended


def _like(model: Any, values: Any) -> Any:
    if torch.is_tensor(model):
        return torch.as_tensor(values, dtype=model.dtype, device=model.device)
    return values
