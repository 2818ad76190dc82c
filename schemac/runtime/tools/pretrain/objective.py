"""Pretraining's loss: to predict what is hidden, and to match an example's halves."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...data.batch import Examples
from ...data.columns import Array, join
from ...leaves.base import on
from ...model import BaseModel
from ..train.places import fingerprints
from .decoders import Decoders, Hidden
from .views import Halves

_SHARPEST, _CENTRING = 20, 3
# For one output in one step.
_MOST_LOGITS = 2**18


@dataclass(frozen=True)
class Pretext:
    """What the training loop needs of an objective, with no labels."""

    model: BaseModel
    decoders: Decoders
    examples: Examples
    heads: ClassVar = ()
    is_opaque: ClassVar = True

    def labelled(self) -> Array:
        return np.arange(len(self.examples))

    def digest(self) -> int:
        return int(fingerprints(self.examples.forest).sum())

    def loss_of(self, network: nn.Module, records: Array) -> Tensor:
        # Validation hides the same cells every time.
        seed = int(torch.randint(2**62, ())) if network.training else 0
        rng = np.random.default_rng(seed)
        masked = self.model.masked(self.examples.view(np.tile(records, 2)))
        view, hidden = self.decoders.hide(masked, Halves(len(records), rng))
        embedded = view.embed(network)
        loss = _contrast(embedded.examples, self.decoders.sharpness)
        if not hidden:
            return loss
        thinned = [_thinned(each, rng) for each in hidden]
        by_output = {each.output: weights for each, weights in thinned}
        losses, weights = [], []
        for group, log_shares, rows in self.decoders(embedded, [e for e, _ in thinned]):
            picks = rows * log_shares.shape[1] + join([e.classes for e in group])
            losses.append(-log_shares.take(on(loss.device, picks)))
            weights += [by_output[each.output] for each in group]
        shares = (join(weights) / join(weights).sum()).astype(np.float32)
        return loss + (torch.cat(losses) * on(loss.device, shares)).sum()


def _thinned(hidden: Hidden, rng: np.random.Generator) -> tuple[Hidden, Array]:
    """The cells of only some rows, if all would be much work; and their weights."""
    # A long list or text counts for more than one value, but not by its length.
    weights = np.bincount(records := hidden.records)[records] ** -0.5
    most = _MOST_LOGITS / hidden.output.table.log_shares.shape[1]
    if len(records) <= most or (share := most / len(hidden.shared()[0])) >= 1:
        return hidden, weights
    draws = rng.random(len(hidden.source.column))[hidden.cells.rows]
    picks = draws <= max(share, draws.min())
    return hidden.where(picks), weights[picks] / picks.mean()


def _contrast(halves: Tensor, sharpness: Tensor) -> Tensor:
    """Each part is to be nearer to its twin than to any other, by cosine: InfoNCE."""
    # Without their mean, or an easy first step would be to make them all alike.
    vectors = F.normalize(halves - halves.mean(0))
    scale = sharpness.exp().clamp(max=_SHARPEST)
    similar = (vectors @ vectors.T * scale).fill_diagonal_(-torch.inf)
    twins = torch.arange(len(halves), device=halves.device).roll(len(halves) // 2)
    # Users compare embeddings as they are, so the mean is to be small.
    offset = F.normalize(halves).mean(0).square().sum()
    return F.cross_entropy(similar, twins) + _CENTRING * offset
