"""Heads: from a record's embedding to one target, with its labels, loss and scores."""

from __future__ import annotations

import json
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .. import metrics
from ..arrays import Array, owners_of, positions_in
from ..columns import Column, Lists
from ..errors import UsageError
from ..features.categories import all_symbols, keys_of
from ..features.numbers import as_floats
from ..forest import Forest
from ..scalars import Scalar
from ..schema import Schema
from ..values import json_value, python_values
from .calibrated import Calibrated
from .config import Config

_MOST_CLASSES = 50_000


class Labels(NamedTuple):
    """One target's labels, for the records that have one."""

    records: Array
    values: Array


class Head(Calibrated, ABC):
    scalar: Scalar
    weight: nn.Parameter
    bias: nn.Parameter

    def __init__(self, config: Config, name: str) -> None:
        """`name` is the target's path from the root."""
        super().__init__()
        self.config = config
        self.name = name

    def bind(self, schema: Schema) -> None:
        self.path = schema.find(self.name)
        assert self.path[-1].scalar is not None
        self.scalar = self.path[-1].scalar

    def set_outputs(self, count: int) -> None:
        self.resize("weight", count, self.config.dim, std=0.3 / self.config.dim**0.5)
        self.resize("bias", count)

    def column(self, forest: Forest) -> tuple[Column, Array]:
        """The target's values where it is present, and the records that have them."""
        column, records = forest.at(self.path)
        present = np.flatnonzero(column.mask())
        return column.take(present), records[present]

    def forward(self, embedding: Tensor) -> Tensor:
        return F.linear(embedding, self.weight, self.bias)

    @abstractmethod
    def calibrate(self, forest: Forest) -> None: ...

    @abstractmethod
    def labels(self, forest: Forest) -> Labels: ...

    @abstractmethod
    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        """One loss for each record."""

    @abstractmethod
    def estimates(self, output: Tensor) -> Array:
        """Probabilities, or values in the target's unit."""

    @abstractmethod
    def baseline(self) -> Array:
        """The estimate of a model that knows only the calibration's labels."""

    @abstractmethod
    def scores(self, estimates: Array, labels: Array) -> metrics.Scores: ...

    @abstractmethod
    def predictions(self, estimates: Array) -> dict[str, list[Any]]:
        """The columns of `predict`'s rows."""

    def _start_at(self, bias: Array) -> None:
        with torch.no_grad():
            self.bias.copy_(torch.from_numpy(bias))


class Binary(Head):
    """A logit for each record."""

    # The share of positives.
    stats: Array

    def __init__(self, config: Config, name: str) -> None:
        super().__init__(config, name)
        self.stats = np.array([0.5])
        self.set_outputs(1)

    def forward(self, embedding: Tensor) -> Tensor:
        return super().forward(embedding)[:, 0]

    def calibrate(self, forest: Forest) -> None:
        labels = self.labels(forest).values
        self.stats = np.array([(labels.sum() + 0.5) / (len(labels) + 1)])
        self._start_at(np.log(self.stats / (1 - self.stats)))

    def labels(self, forest: Forest) -> Labels:
        column, records = self.column(forest)
        return Labels(records, keys_of(column, self.scalar))

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        return _logistic_losses(output, labels)

    def estimates(self, output: Tensor) -> Array:
        return torch.stack([-output, output], dim=1).double().sigmoid().numpy()

    def baseline(self) -> Array:
        return np.concatenate([1 - self.stats, self.stats])

    def scores(self, estimates: Array, labels: Array) -> metrics.Scores:
        return metrics.classification(estimates, labels)

    def predictions(self, estimates: Array) -> dict[str, list[Any]]:
        return {
            self.name: (estimates[:, 1] > 0.5).tolist(),
            f"{self.name}_probabilities": _by_class([False, True], estimates),
        }


@dataclass(frozen=True)
class Classes:
    keys: Array
    # The classes as a JSON list, and the share of the records that have each.
    names: Array
    shares: Array


class Classifier(Head):
    """A logit for each class: an enum's values, and any others that calibration saw."""

    stats: Classes

    def bind(self, schema: Schema) -> None:
        super().bind(schema)
        symbols = all_symbols(self.scalar)
        self.adopt(self._classes([] if symbols is None else [symbols], records=0))

    def adopt(self, stats: Classes) -> None:
        self.stats = stats
        self.classes: list[Any] = json.loads(stats.names.tobytes())
        self.set_outputs(len(self.classes))

    def calibrate(self, forest: Forest) -> None:
        column, records = self.column(forest)
        if isinstance(column, Lists):
            column = column.items.take(np.flatnonzero(column.items.mask()))
        symbols = all_symbols(self.scalar)
        columns = [column] if symbols is None else [column, symbols]
        self.adopt(self._classes(columns, len(records)))

    def _classes(self, columns: list[Column], records: int) -> Classes:
        keys: Array = np.zeros(0, np.int64)
        names, counts = [], keys
        if columns:
            column = type(columns[0]).join(columns)
            keys, firsts, counts = np.unique(
                keys_of(column, self.scalar), return_index=True, return_counts=True
            )
            if len(keys) > _MOST_CLASSES:
                raise UsageError(f"'{self.name}' has {len(keys):,} classes: too many")
            distinct = column.take(firsts)
            names = json_value(python_values(distinct, self.scalar))
            order = np.array(_natural_order(distinct), np.int64)
            keys, names, counts = keys[order], [names[i] for i in order], counts[order]
        encoded = np.frombuffer(json.dumps(names).encode(), np.uint8)
        return Classes(keys, encoded, (counts / (records + 2)).clip(1e-6, 1 - 1e-6))

    def indices(self, column: Column) -> Array:
        """Each value's class, or -1."""
        order = np.argsort(self.stats.keys)
        places = positions_in(self.stats.keys[order], keys_of(column, self.scalar))
        return np.append(order, -1)[np.where(column.mask(), places, -1)]

    def require_classes(self) -> None:
        if not self.classes:
            raise UsageError(
                f"'{self.name}' has no classes yet; fit or calibrate first"
            )


class MultiClass(Classifier):
    def calibrate(self, forest: Forest) -> None:
        super().calibrate(forest)
        self._start_at(np.log(self.stats.shares))

    def labels(self, forest: Forest) -> Labels:
        column, records = self.column(forest)
        return Labels(records, self.indices(column))

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        self.require_classes()
        return F.cross_entropy(output, labels, ignore_index=-1, reduction="none")

    def estimates(self, output: Tensor) -> Array:
        self.require_classes()
        return output.double().softmax(1).numpy()

    def baseline(self) -> Array:
        shares: Array = self.stats.shares / self.stats.shares.sum()
        return shares

    def scores(self, estimates: Array, labels: Array) -> metrics.Scores:
        return metrics.classification(estimates, labels)

    def predictions(self, estimates: Array) -> dict[str, list[Any]]:
        return {
            self.name: [self.classes[index] for index in estimates.argmax(1)],
            f"{self.name}_probabilities": _by_class(self.classes, estimates),
        }


class MultiLabel(Classifier):
    def calibrate(self, forest: Forest) -> None:
        super().calibrate(forest)
        self._start_at(np.log(self.stats.shares / (1 - self.stats.shares)))

    def labels(self, forest: Forest) -> Labels:
        column, records = self.column(forest)
        assert isinstance(column, Lists)
        # The extra column catches the classes that the model does not know.
        marks = np.zeros((len(records), len(self.classes) + 1), bool)
        marks[owners_of(column.offsets), self.indices(column.items)] = True
        return Labels(records, marks[:, :-1])

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        self.require_classes()
        return _logistic_losses(output, labels).sum(1) / math.sqrt(len(self.classes))

    def estimates(self, output: Tensor) -> Array:
        self.require_classes()
        return output.double().sigmoid().numpy()

    def baseline(self) -> Array:
        return self.stats.shares

    def scores(self, estimates: Array, labels: Array) -> metrics.Scores:
        return metrics.multi_label(estimates, labels)

    def predictions(self, estimates: Array) -> dict[str, list[Any]]:
        chosen = [np.flatnonzero(row > 0.5) for row in estimates]
        return {
            self.name: [[self.classes[index] for index in row] for row in chosen],
            f"{self.name}_probabilities": _by_class(self.classes, estimates),
        }


class Regression(Head):
    """A value in the target's own unit."""

    # The labels' mean and standard deviation.
    stats: Array

    def __init__(self, config: Config, name: str) -> None:
        super().__init__(config, name)
        self.stats = np.array([0.0, 1.0])
        self.set_outputs(1)

    def forward(self, embedding: Tensor) -> Tensor:
        mean, spread = self.stats.tolist()
        scores = super().forward(embedding)[:, 0]
        # Single precision would lose a small spread around a large mean.
        values: Tensor = (scores.double() if self._wide else scores) * spread + mean
        return values

    @property
    def _wide(self) -> bool:
        mean, spread = np.abs(self.stats)
        return bool(mean > 1e3 * spread or not 1e-30 < spread < 1e30)

    def calibrate(self, forest: Forest) -> None:
        labels = self.labels(forest).values
        if len(labels):
            self.stats = np.array([labels.mean(), labels.std() or 1.0])

    def labels(self, forest: Forest) -> Labels:
        column, records = self.column(forest)
        values = as_floats(column, self.scalar)
        usable = np.abs(values) < 1e150
        return Labels(records[usable], values[usable])

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        errors = (output - labels.to(output.dtype)) / float(self.stats[1])
        return errors.float().square() / 2

    def estimates(self, output: Tensor) -> Array:
        return output.double().numpy()

    def baseline(self) -> Array:
        return np.asarray(self.stats[0])

    def scores(self, estimates: Array, labels: Array) -> metrics.Scores:
        return metrics.regression(estimates, labels)

    def predictions(self, estimates: Array) -> dict[str, list[Any]]:
        return {self.name: estimates.tolist()}


def _logistic_losses(output: Tensor, labels: Tensor) -> Tensor:
    labels = labels.to(output.dtype)
    return F.binary_cross_entropy_with_logits(output, labels, reduction="none")


def _natural_order(column: Any) -> list[int]:
    values = column.values.tolist() if hasattr(column, "values") else column.tolist()
    return sorted(range(len(values)), key=values.__getitem__)


def _by_class(classes: list[Any], probabilities: Array) -> list[dict[str, float]]:
    names = [each if isinstance(each, str) else json.dumps(each) for each in classes]
    return [dict(zip(names, row, strict=True)) for row in probabilities.tolist()]
