"""Judging each epoch on held-out examples, and deciding which one to keep."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...data.columns import Array, batches
from ...leaves.base import on
from ...nn.inference import Outputs, through
from .objective import Objective
from .schedule import Schedule

_BATCH = 1024
# A rise in the validation loss is taken for noise up to this many examples' worth.
# Otherwise a small validation set would often pick an early epoch by chance.
_NOISE, _WIDEST_MARGIN = 4, 0.1


class Epoch(NamedTuple):
    loss: float
    valid_loss: float | None
    # Whether the model ended with this epoch's weights.
    kept: bool = False


class Validator:
    """Each example is judged by the members that did not learn from it."""

    def __init__(self, objective: Objective, held_out: Sequence[Array]) -> None:
        self.objective, self.held_out = objective, held_out
        self.members = len(held_out)
        self.records, self._places, self._votes = np.unique(
            np.concatenate(held_out), return_inverse=True, return_counts=True
        )
        self.margin = 1 + min(_NOISE / max(len(self.records), 1), _WIDEST_MARGIN)

    @torch.no_grad()
    def __call__(
        self, networks: Sequence[nn.Module]
    ) -> tuple[float | None, dict[str, float]]:
        """The loss, and for each target the factor that it was tempered by."""
        if not len(self.records):
            return None, {}
        if self.objective.is_opaque:
            parts = batches(self.records, _BATCH)
            losses = [self.objective.loss_of(networks[0], e) * len(e) for e in parts]
            return float(sum(losses)) / len(self.records), {}
        return self.objective.tempered_loss(self._embed(networks), self.records)

    @torch.no_grad()
    def outputs(self, networks: Sequence[nn.Module]) -> Outputs:
        """For all the examples that are held out, in order."""
        outputs = through(self.objective.heads, self._embed(networks))
        return {name: each.cpu().double().numpy() for name, each in outputs.items()}

    def _embed(self, networks: Sequence[nn.Module]) -> Tensor:
        embeddings = torch.cat(
            [
                self.objective.prepared.embed([network], part)
                for network, held in zip(networks, self.held_out, strict=True)
                for part in batches(held, _BATCH)
            ]
        )
        device = embeddings.device
        sums = embeddings.new_zeros(len(self.records), embeddings.shape[1])
        sums.index_add_(0, on(device, self._places), embeddings)
        return sums / on(device, self._votes)[:, None]


@dataclass
class EarlyStopping:
    """The epochs so far, in plain values."""

    losses: list[tuple[float, float | None]] = field(default_factory=list)
    # The epoch to keep, whose validation loss is near the lowest, and its factors.
    kept: int = 0
    factors: dict[str, float] = field(default_factory=dict)
    lowest: float = math.inf
    lowest_at: int = 0

    def add(
        self, loss: float, valid: float | None, factors: dict[str, float], margin: float
    ) -> bool:
        """Count an epoch, and say whether it is now the one to keep."""
        epoch = len(self.losses)
        self.losses.append((loss, valid))
        if valid is None or valid < self.lowest * margin or not epoch:
            self.kept, self.factors = epoch, factors
        if valid is None or valid <= self.lowest:
            self.lowest, self.lowest_at = valid or 0.0, epoch
        return self.kept == epoch

    def is_over(self, schedule: Schedule) -> bool:
        last = len(self.losses) - 1
        return (
            len(self.losses) >= schedule.epochs
            or last - self.lowest_at >= schedule.longest_plateau
            or last - self.kept >= schedule.patience
        )

    def history(self) -> list[Epoch]:
        return [Epoch(*each, i == self.kept) for i, each in enumerate(self.losses)]
