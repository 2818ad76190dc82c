"""Heads with an output for each class."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from .. import metrics
from ..arrays import Array, join, positions_in
from ..columns import Column
from ..errors import UsageError
from ..examples.examples import Examples
from ..features.categories import all_symbols, keys_of
from ..scalars import Scalar
from ..schema import Schema
from ..values import json_value, python_values
from .heads import Head, Labels, by_class, logistic_losses, logits, sigmoid

MOST_CLASSES = 50_000


@dataclass(frozen=True)
class Classes:
    keys: Array
    # The classes as a JSON list, and the share of the examples that have each.
    names: Array
    shares: Array


class Classifier(Head):
    """A logit for each class: an enum's values, and any others that calibration saw."""

    kind = "category"
    stats: Classes

    def bind(self, schema: Schema) -> None:
        self.adopt(self._classes(self._symbols(schema)))

    def adopt(self, stats: Classes) -> None:
        self.stats = stats
        self.classes: list[Any] = json.loads(stats.names.tobytes())
        self.set_outputs(len(self.classes))

    def calibrate(self, examples: Examples) -> None:
        columns = [(each.column, each.scalar) for each in self.found(examples)]
        old, weight = self.stats, self.weight
        self.adopt(self._classes(columns + self._symbols(examples.forest.schema)))
        sources = _places(old.keys, self.stats.keys)
        self.keep_rows("weight", weight, sources, self.weight_std)

        labels = self.labels(examples).values
        shares = (self._counts(labels) + 0.5) / (len(labels) + 1)
        self.stats = Classes(self.stats.keys, self.stats.names, shares)
        self.start_at_prior()

    def _counts(self, labels: Array) -> Array:
        return np.bincount(labels, minlength=len(self.classes))

    def _symbols(self, schema: Schema) -> list[tuple[Column, Scalar]]:
        scalar = self.target.scalar(schema)
        symbols = all_symbols(scalar) if scalar else None
        return [] if scalar is None or symbols is None else [(symbols, scalar)]

    def _classes(self, columns: Sequence[tuple[Column, Scalar]]) -> Classes:
        """In the order of their values, which for an enum are its numbers."""
        found: dict[int, tuple[bool, Any, Any]] = {}
        for column, scalar in columns:
            keys, firsts = np.unique(keys_of(column, scalar), return_index=True)
            if len(keys) > MOST_CLASSES:
                raise UsageError(f"'{self.name}' has {len(keys):,} classes: too many")
            distinct: Any = column.take(firsts)
            names = json_value(python_values(distinct, scalar))
            values = distinct.values.tolist() if scalar.dtype else names
            for key, value, name in zip(keys.tolist(), values, names, strict=True):
                found[key] = isinstance(value, str), value, name
        ordered = sorted(found, key=lambda key: found[key][:2])
        text = json.dumps([found[key][2] for key in ordered]).encode()
        shares = np.full(len(ordered), 0.5)
        return Classes(
            np.array(ordered, np.int64), np.frombuffer(text, np.uint8), shares
        )

    def indices(self, column: Column, scalar: Scalar) -> Array:
        """Each value's class, or -1."""
        return _places(self.stats.keys, keys_of(column, scalar))

    def require_classes(self) -> None:
        if not self.classes:
            raise UsageError(
                f"'{self.name}' has no classes yet; fit or calibrate first"
            )


class MultiClass(Classifier):
    def prior(self) -> Array:
        logs: Array = np.log(self.stats.shares)
        return logs

    def labels(self, examples: Examples) -> Labels:
        return self.one_each(examples, self.indices)

    def learnable(self, labels: Labels) -> Labels:
        known = labels.values >= 0
        return Labels(labels.records[known], labels.values[known])

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        self.require_classes()
        return F.cross_entropy(output, labels, reduction="none")

    def estimates(self, output: Array) -> Array:
        self.require_classes()
        odds: Array = np.exp(output - output.max(1, keepdims=True))
        odds /= odds.sum(1, keepdims=True)
        return odds

    def baseline(self) -> Array:
        shares: Array = self.stats.shares / self.stats.shares.sum()
        return shares

    def scorer(self) -> metrics.Scorer:
        return metrics.Classification(len(self.classes))

    def predictions(self, estimates: Array) -> dict[str, list[Any]]:
        return {
            self.name: [self.classes[index] for index in estimates.argmax(1)],
            f"{self.name}_probabilities": by_class(self.classes, estimates),
        }


class MultiLabel(Classifier):
    def prior(self) -> Array:
        return logits(self.stats.shares)

    def _counts(self, labels: Array) -> Array:
        counts: Array = labels[:, :-1].sum(0)
        return counts

    def labels(self, examples: Examples) -> Labels:
        """A mark for each class, and a last one for any that the model lacks."""
        found = self.found(examples)
        records = np.unique(join([each.holders for each in found]))
        marks = np.zeros((len(records), len(self.classes) + 1), bool)
        for each in found:
            rows = np.searchsorted(records, each.owners)
            marks[rows, self.indices(each.column, each.scalar)] = True
        return Labels(records, marks)

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        self.require_classes()
        losses = logistic_losses(output, labels[:, :-1])
        return losses.sum(1) / math.sqrt(len(self.classes))

    def estimates(self, output: Array) -> Array:
        self.require_classes()
        return sigmoid(output)

    def baseline(self) -> Array:
        return self.stats.shares

    def scorer(self) -> metrics.Scorer:
        return metrics.MultiLabel()

    def predictions(self, estimates: Array) -> dict[str, list[Any]]:
        chosen = [np.flatnonzero(row > 0.5) for row in estimates]
        return {
            self.name: [[self.classes[index] for index in row] for row in chosen],
            f"{self.name}_probabilities": by_class(self.classes, estimates),
        }


def _places(known: Array, keys: Array) -> Array:
    """Where each key is in `known`, which is in any order, or -1."""
    order = np.argsort(known)
    places: Array = np.append(order, -1)[positions_in(known[order], keys)]
    return places
