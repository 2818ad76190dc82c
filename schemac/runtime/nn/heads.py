"""Heads: from a record's embedding to one target, with its labels, loss and scores."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .. import metrics
from ..arrays import Array
from ..columns import Column
from ..config import Config
from ..errors import UsageError
from ..examples.examples import Examples
from ..examples.gathering import Found, last_of_each
from ..examples.tables import LabelKind
from ..features.numbers import as_floats
from ..scalars import Scalar
from ..schema import Schema
from ..syntax import parse_test
from ..targets import Target
from .calibrated import Calibrated

Values = TypeVar("Values", Tensor, Array)


class Labels(NamedTuple):
    """One target's labels, for the examples that have one."""

    records: Array
    values: Array


class Head(Calibrated, ABC):
    # How it reads a table's column.
    kind: ClassVar[LabelKind]
    weight: nn.Parameter
    bias: nn.Parameter

    def __init__(self, config: Config, name: str, test: str | None = None) -> None:
        """`name` is the target's field, unless there is a `test` to derive it by."""
        super().__init__()
        self.config = config
        self.name = name
        parsed = None if test is None else parse_test(test)
        self.target = Target(name, parsed.field if parsed else name, parsed)
        self.set_outputs(1)

    def bind(self, schema: Schema) -> None:
        """Take what the schema says of the target."""

    @property
    def weight_std(self) -> float:
        return float(0.3 / self.config.dim**0.5)

    def set_outputs(self, count: int) -> None:
        self.resize("weight", count, self.config.dim, std=self.weight_std)
        self.resize("bias", count)

    def found(self, examples: Examples) -> list[Found]:
        return self.target.read(examples, self.kind)

    def has_labels(self, examples: Examples) -> bool:
        return bool(len(self.labels(examples).records))

    def one_each(
        self, examples: Examples, convert: Callable[[Column, Scalar], Array]
    ) -> Labels:
        """Each example's label. That of a group is its last event's that has one."""
        found = self.found(examples)
        if any(each.crowded for each in found):
            raise UsageError(f"'{self.name}' has several values in some examples")
        parts = [(convert(each.column, each.scalar), each.owners) for each in found]
        labels = last_of_each(parts, len(examples))
        records = np.flatnonzero(labels.mask())
        return Labels(records, labels.values[records])

    def learnable(self, labels: Labels) -> Labels:
        """Without those that the head has no output for."""
        return labels

    def forward(self, embedding: Tensor) -> Tensor:
        return self.shaped(F.linear(embedding, self.weight, self.bias))

    def shaped(self, scores: Values) -> Values:
        """The output, from the linear layer's."""
        return scores

    @abstractmethod
    def calibrate(self, examples: Examples) -> None: ...

    @abstractmethod
    def labels(self, examples: Examples) -> Labels: ...

    @abstractmethod
    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        """One loss for each record."""

    @abstractmethod
    def estimates(self, output: Array) -> Array:
        """Probabilities, or values in the target's unit."""

    @abstractmethod
    def baseline(self) -> Array:
        """The estimate of a model that knows only the calibration's labels."""

    @abstractmethod
    def scorer(self) -> metrics.Scorer:
        """What scores estimates against labels, over any number of batches."""

    @abstractmethod
    def predictions(self, estimates: Array) -> dict[str, list[Any]]:
        """The columns of `predict`'s rows."""

    def relevance(self, estimates: Array) -> Array | None:
        """What to rank a list's items by, if the labels have an order."""
        return None

    def prior(self) -> Array | None:
        """The baseline's logits, if the output is logits."""
        return None

    def start_at_prior(self) -> None:
        with torch.no_grad():
            self.bias.copy_(torch.from_numpy(np.asarray(self.prior())))

    def temper(self, factor: float) -> None:
        """Scale the distance of the logits from the prior's."""
        if (prior := self.prior()) is not None:
            with torch.no_grad():
                start = torch.from_numpy(prior).to(self.bias)
                self.weight.mul_(factor)
                self.bias.copy_(start.lerp(self.bias, factor))


class Binary(Head):
    """A logit for each example."""

    kind = "binary"
    # The share of positives.
    stats: Array = np.array([0.5])

    def shaped(self, scores: Values) -> Values:
        return scores[:, 0]

    def calibrate(self, examples: Examples) -> None:
        labels = self.labels(examples).values
        self.stats = np.array([(labels.sum() + 0.5) / (len(labels) + 1)])
        self.start_at_prior()

    def prior(self) -> Array:
        return logits(self.stats)

    def labels(self, examples: Examples) -> Labels:
        records, values = self.one_each(examples, as_floats)
        usable = np.isfinite(values)
        return Labels(records[usable], (values[usable] != 0).astype(np.int64))

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        return logistic_losses(output, labels)

    def estimates(self, output: Array) -> Array:
        return sigmoid(output[:, None] * (-1, 1))

    def baseline(self) -> Array:
        return np.concatenate([1 - self.stats, self.stats])

    def scorer(self) -> metrics.Scorer:
        return metrics.Classification(2)

    def relevance(self, estimates: Array) -> Array:
        return estimates[:, 1]

    def predictions(self, estimates: Array) -> dict[str, list[Any]]:
        return {
            self.name: (estimates[:, 1] > 0.5).tolist(),
            f"{self.name}_probabilities": by_class([False, True], estimates),
        }


class Regression(Head):
    """A value in the target's own unit."""

    kind = "number"
    # The labels' mean and standard deviation.
    stats: Array = np.array([0.0, 1.0])

    def shaped(self, scores: Values) -> Values:
        mean, spread = self.stats.tolist()
        # Single precision would lose a small spread around a large mean.
        if isinstance(scores, Tensor) and self._wide:
            scores = scores.double()
        values: Values = scores[:, 0] * spread + mean
        return values

    @property
    def _wide(self) -> bool:
        mean, spread = np.abs(self.stats)
        return bool(mean > 1e3 * spread or not 1e-30 < spread < 1e30)

    def calibrate(self, examples: Examples) -> None:
        labels = self.labels(examples).values
        if len(labels):
            # Rounding gives equal values a deviation that is not quite zero.
            spread = labels.std() if labels.min() < labels.max() else 1.0
            self.stats = np.array([labels.mean(), spread])

    def labels(self, examples: Examples) -> Labels:
        records, values = self.one_each(examples, as_floats)
        usable = np.abs(values) < 1e150
        return Labels(records[usable], values[usable])

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        errors = (output - labels.to(output.dtype)) / float(self.stats[1])
        return errors.float().square() / 2

    def estimates(self, output: Array) -> Array:
        return output

    def baseline(self) -> Array:
        return np.asarray(self.stats[0])

    def scorer(self) -> metrics.Scorer:
        return metrics.Regression()

    def relevance(self, estimates: Array) -> Array:
        return estimates

    def predictions(self, estimates: Array) -> dict[str, list[Any]]:
        return {self.name: estimates.tolist()}


def sigmoid(values: Array) -> Array:
    shares: Array = np.exp(-np.logaddexp(0, -values))
    return shares


def logits(shares: Array) -> Array:
    odds: Array = np.log(shares / (1 - shares))
    return odds


def logistic_losses(output: Tensor, labels: Tensor) -> Tensor:
    labels = labels.to(output.dtype)
    return F.binary_cross_entropy_with_logits(output, labels, reduction="none")


def by_class(classes: list[Any], probabilities: Array) -> list[dict[str, float]]:
    names = [each if isinstance(each, str) else json.dumps(each) for each in classes]
    return [dict(zip(names, row, strict=True)) for row in probabilities.tolist()]
