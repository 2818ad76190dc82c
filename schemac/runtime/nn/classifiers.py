"""Heads with an output for each class."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.arrays import Array, positions_in
from ..data.conversions import keys_of
from ..data.examples import Examples
from ..data.records import json_value, python_values
from ..leaves.category.encoder import all_symbols
from ..schema.errors import UsageError
from ..schema.scalars import Scalar
from ..schema.tables import Schema
from .heads import Head, Labels

MOST_CLASSES = 50_000


@dataclass(frozen=True)
class Classes:
    keys: Array
    # The classes as a JSON list, and the share of the examples that have each.
    names: Array
    shares: Array

    def places(self, keys: Array) -> Array:
        order = np.argsort(self.keys)
        return np.append(order, -1).take(positions_in(self.keys[order], keys))


class MultiClass(Head):
    """A logit for each class: an enum's values, and any others that calibration saw."""

    kind = "category"
    stats: Classes

    def bind(self, schema: Schema, seen: Sequence[Any] = ()) -> None:
        """The classes are in the order of their values, or of an enum's numbers."""
        own, found = self.scalar(schema), {}
        symbols = [(all_symbols(own), own)] if own and own.meaning == "enum" else []
        for column, scalar, *_ in (*seen, *symbols):
            keys, firsts = np.unique(keys_of(column, scalar), return_index=True)
            if len(keys) > MOST_CLASSES:
                raise UsageError(f"'{self.name}' has {len(keys):,} classes: too many")
            names = json_value(python_values(column.take(firsts), scalar))
            values = column.values[firsts].tolist() if scalar.dtype else names
            for key, value, name in zip(keys.tolist(), values, names, strict=True):
                found[key] = isinstance(value, str), value, name
        ordered = sorted(found, key=lambda key: found[key][:2])
        text = np.frombuffer(json.dumps([found[k][2] for k in ordered]).encode(), "u1")
        self.adopt(Classes(np.array(ordered, np.int64), text, np.full(len(found), 0.5)))

    def adopt(self, stats: Classes) -> None:
        self.stats, self.classes = stats, json.loads(stats.names.tobytes())
        self.set_outputs(len(self.classes))

    def calibrate(self, examples: Examples) -> None:
        old, weight = self.stats, self.weight
        self.bind(examples.forest.schema, self.found(examples))
        self.keep_rows(weight, old.places(self.stats.keys), self.std)
        labels = self.labels(examples).values
        shares = (self.counts(labels) + 0.5) / (len(labels) + 1)
        self.stats = replace(self.stats, shares=shares)
        self.bias.detach().copy_(torch.from_numpy(self.prior()))

    def counts(self, labels: Array) -> Any:
        return np.bincount(labels, minlength=len(self.classes))

    def prior(self) -> Any:
        return np.log(self.stats.shares)

    def indices(self, column: Any, scalar: Scalar) -> Array:
        """Each value's class, or -1."""
        return self.stats.places(keys_of(column, scalar))

    def labels(self, examples: Examples) -> Labels:
        return self.one_each(examples, self.indices)

    def learnable(self, examples: Examples) -> Labels:
        records, values = self.labels(examples)
        return Labels(records[values >= 0], values[values >= 0])

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.checked(output), labels, reduction="none")

    def estimates(self, output: Array) -> Any:
        odds = np.exp(output - self.checked(output).max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def predictions(self, estimates: Array) -> dict[str, list[Any]]:
        chosen = [self.classes[index] for index in estimates.argmax(1)]
        return self.by_class(chosen, self.classes, estimates)

    def checked(self, output: Any) -> Any:
        if not self.classes:
            raise UsageError(
                f"'{self.name}' has no classes yet; fit or calibrate first"
            )
        return output
