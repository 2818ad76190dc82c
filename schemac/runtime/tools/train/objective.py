"""Labelled examples, prepared for training, and how well embeddings fit them."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...data.batch import BaseBatch, Examples
from ...data.columns import Array
from ...leaves.base import on
from ...model import BaseModel
from ...nn.heads import Head
from ...nn.preparing import Prepared

# The range of the factor by which validation may scale a head's logits.
_FLATTEST, _SHARPEST = 0.02, 4.0


class _Target(NamedTuple):
    head: Head
    # Each example's place in `labels`, or -1.
    places: Array
    labels: Array


class _Judged(NamedTuple):
    """One target's outputs for those of some examples that have its label."""

    head: Head
    output: Tensor
    labels: Tensor
    weights: Tensor | None

    def loss(self, output: Tensor) -> Tensor:
        """The sum, for this output or one that is made from it."""
        losses = self.head.losses(output, self.labels)
        return (losses if self.weights is None else losses * self.weights).sum()


@dataclass(frozen=True)
class Objective:
    examples: Examples
    prepared: Prepared
    targets: Sequence[_Target]
    # Whether it gives only a loss, and no outputs to judge.
    is_opaque: ClassVar[bool] = False

    @classmethod
    def of(cls, model: BaseModel, data: BaseBatch) -> Objective:
        examples, targets = model.examples_of(data), []
        for head in model.heads:
            records, labels = head.learnable(examples)
            places = np.full(len(examples), -1)
            places[records] = np.arange(len(records))
            targets.append(_Target(head, places, labels))
        prepared = model.featurise(examples, data.device)
        # They would add a quarter to what training holds.
        prepared.masked.scopes = {}
        if model.overrides("loss", "forward", "embed"):
            return OwnObjective(examples, prepared, targets, model, data)
        return cls(examples, prepared, targets)

    @property
    def heads(self) -> list[Head]:
        return [each.head for each in self.targets]

    def labelled(self) -> Array:
        return np.flatnonzero(np.any([t.places >= 0 for t in self.targets], axis=0))

    def digest(self) -> int:
        """A checksum of the labels and their weights."""
        arrays = [a for each in self.targets for a in (each.places, each.labels)]
        arrays.append(self.examples.facts.get("weight", np.zeros(0)))
        return zlib.crc32(b"".join(each.tobytes() for each in arrays))

    def loss_of(self, network: nn.Module, records: Array) -> Tensor:
        return self.loss(self.prepared.embed([network], records), records)

    def loss(self, embedding: Tensor, records: Array) -> Tensor:
        """The sum of the targets' mean losses."""
        total = embedding[:0].sum()
        for each in self._outputs(embedding, records):
            total = total + each.loss(each.output) / max(len(each.labels), 1)
        return total

    def tempered_loss(
        self, embedding: Tensor, records: Array
    ) -> tuple[float, dict[str, float]]:
        """The loss once each head is as confident as suits these examples.

        A model often still improves while it grows too sure of itself. Judged by its
        plain loss, it would be stopped early.
        """
        total, factors = 0.0, {}
        for each in self._outputs(embedding, records):
            if len(each.labels):
                loss, factors[each.head.name] = _best_tempering(each)
                total += loss
        return total, factors

    def _outputs(self, embedding: Tensor, records: Array) -> Iterator[_Judged]:
        weights = self.examples.facts.get("weight")
        for head, places, labels in self.targets:
            places, output = places[records], head(embedding)
            if not (known := places >= 0).all():
                output = output[on(output.device, np.flatnonzero(known))]
            own = (
                None if weights is None else on(output.device, weights[records[known]])
            )
            yield _Judged(head, output, torch.from_numpy(labels[places[known]]), own)


@dataclass(frozen=True)
class OwnObjective(Objective):
    """A subclass's own `loss`, which takes whole batches and all the networks."""

    model: BaseModel
    data: BaseBatch
    is_opaque = True

    def loss_of(self, network: nn.Module, records: Array) -> Tensor:
        return self.model.loss(self.data[records])


@torch.no_grad()
def temper(head: Head, factor: float) -> None:
    """Scale the distance of the logits from the prior's."""
    if (prior := head.prior()) is not None:
        head.weight.mul_(factor)
        head.bias.copy_(torch.from_numpy(prior).to(head.bias).lerp(head.bias, factor))


def _best_tempering(judged: _Judged) -> tuple[float, float]:
    """The mean loss at the best factor for the logits, and that factor."""
    head, output, labels, _ = judged
    if (prior := head.prior()) is None:
        return float(judged.loss(output)) / len(labels), 1.0
    start = torch.from_numpy(prior).to(output)

    def total(log_factor: float) -> float:
        return float(judged.loss(torch.lerp(start, output, math.exp(log_factor))))

    # A few examples are no reason to move far from 1.
    best = _minimum(lambda x: total(x) + x**2, math.log(_FLATTEST), math.log(_SHARPEST))
    return total(best) / len(labels), math.exp(best)


def _minimum(function: Callable[[float], float], low: float, high: float) -> float:
    """A golden-section search, to about half a per cent of the range."""
    ratio = (math.sqrt(5) - 1) / 2
    inner = low + ratio * (high - low)
    least = function(inner)
    for _ in range(11):
        trial = low + high - inner
        if (value := function(trial)) < least:
            inner, trial, least = trial, inner, value
        low, high = (trial, high) if trial < inner else (low, trial)
    return inner
