"""Heads: from an example's embedding to one target, with its labels and loss."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..data.batch import Examples
from ..data.columns import Array, Column, join, positions_in
from ..data.conversions import as_floats, keys_of
from ..data.selection import Found, gather
from ..imports import need
from ..leaves.base import Calibrated
from ..schema.config import Config
from ..schema.errors import UsageError
from ..schema.paths import Path
from ..schema.scalars import Scalar
from ..schema.tables import Field, Schema

# The kinds of head, by the names that checkpoints know them by.
TASKS: dict[str, type["Head"]] = {}
# The columns of `predict`'s rows, by name.
Columns = dict[str, list[Any]]
Convert = Callable[[Column, Scalar], Array]


class Labels(NamedTuple):
    """One target's labels, for the examples that have one."""

    records: Array
    values: Array


class Head(Calibrated, ABC):
    # How it reads a table's column: "binary", "number" or "category".
    kind: ClassVar[str]
    weight: nn.Parameter
    bias: nn.Parameter

    def __init_subclass__(cls) -> None:
        TASKS.setdefault(cls.__name__, cls)

    def __init__(self, config: Config, name: str, test: str | None = None) -> None:
        """`name` is the target's field, unless there is a `test` to derive it by."""
        super().__init__()
        self.config, self.name, self.std = config, name, 0.3 / config.dim**0.5
        self.test: Any = need("schema.tests").parse_test(test) if test else None
        # None if only a table has the labels.
        self.field: str | None = self.test.field if self.test else name
        self.decision: dict[str, Any] = {}
        self.set_outputs(1)

    def bind(self, schema: Schema) -> None:
        """Take what the schema says of the target."""

    def set_outputs(self, count: int) -> None:
        self.resize("weight", count, self.config.dim, std=self.std)
        self.resize("bias", count)

    def path(self, schema: Schema) -> Path[Field] | None:
        return None if self.field is None else schema.find(self.field)

    def scalar(self, schema: Schema) -> Scalar | None:
        """The type of its field, if there is one and it is not tested."""
        path = None if self.test else self.path(schema)
        return path.scalars[0].scalar if path and len(path.scalars) == 1 else None

    def found(self, examples: Examples) -> list[Found]:
        """The labels. A table's column of the target's name overrides its field."""
        forest, table = examples.forest, examples.table
        if table and self.name in table.labels:
            scalar = self.scalar(forest.schema)
            classes = getattr(self, "classes", ())
            return [table.found(self.name, self.kind, scalar, examples, classes)]
        if self.test:
            return [need("data.tests").outcomes(forest, self.test)]
        return gather(forest, path) if (path := self.path(forest.schema)) else []

    def task(self, examples: Examples) -> str | None:
        """The kind of head that these labels call for; None if there are none."""
        return type(self).__name__ if len(self.labels(examples).records) else None

    def one_each(self, examples: Examples, convert: Convert) -> Labels:
        """Each example's label. That of a group is its last event's that has one."""
        found = self.found(examples)
        if any(each.crowded for each in found):
            raise UsageError(f"'{self.name}' has several values in some examples")
        owners = join([each.owners for each in found])[::-1]
        values = join([convert(each.column, each.scalar) for each in found])[::-1]
        records, lasts = np.unique(owners, return_index=True)
        return Labels(records, values[lasts])

    def learnable(self, examples: Examples) -> Labels:
        """The labels, without those that the head has no output for."""
        return self.labels(examples)

    def forward(self, embedding: Tensor) -> Tensor:
        output: Tensor = self.shaped(F.linear(embedding, self.weight, self.bias))
        return output

    def shaped(self, scores: Any) -> Any:
        """The output, from the linear layer's."""
        return scores

    def prior(self) -> Array | None:
        """The logits of the classes' shares, if the output is logits."""
        return None

    @abstractmethod
    def calibrate(self, examples: Examples) -> None: ...

    @abstractmethod
    def labels(self, examples: Examples) -> Labels: ...

    @abstractmethod
    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        """One for each example. Labels are on the host: some GPUs lack float64."""

    def estimates(self, output: Array) -> Array:
        """Probabilities, or values in the target's unit."""
        return output

    def chosen(self, estimates: Array) -> Any:
        """Each example's class. A threshold t is a weight of (1 - t) / t."""
        return (estimates * self.decision.get("weights", 1)).argmax(1)

    def predictions(self, estimates: Array) -> Columns:
        if "offsets" not in self.decision:
            return {self.name: estimates.tolist()}
        bins = np.searchsorted(self.decision["edges"], estimates)
        ends = estimates[:, None] + np.array(self.decision["offsets"])[bins]
        rows = [{"low": low, "high": high} for low, high in ends.tolist()]
        return {self.name: estimates.tolist(), f"{self.name}_interval": rows}

    def by_class(self, chosen: list[Any], classes: list[Any], shares: Array) -> Columns:
        names = [c if isinstance(c, str) else json.dumps(c) for c in classes]
        rows = [dict(zip(names, row, strict=True)) for row in shares.tolist()]
        return {self.name: chosen, f"{self.name}_probabilities": rows}


class Binary(Head):
    """A logit for each example."""

    kind = "binary"
    # The share of positives.
    stats: Array = np.array([0.5])

    def shaped(self, scores: Any) -> Any:
        return scores[:, 0]

    def calibrate(self, examples: Examples) -> None:
        labels = self.labels(examples).values
        self.stats = np.array([(labels.sum() + 0.5) / (len(labels) + 1)])
        self.bias.detach().copy_(torch.from_numpy(self.prior()))

    def prior(self) -> Any:
        return np.log(self.stats / (1 - self.stats))

    def labels(self, examples: Examples) -> Labels:
        records, values = self.one_each(examples, as_floats)
        usable = np.isfinite(values)
        return Labels(records[usable], (values[usable] != 0).astype(np.int64))

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        marks = labels.to(output)
        return F.binary_cross_entropy_with_logits(output, marks, reduction="none")

    def estimates(self, output: Array) -> Any:
        return np.exp(-np.logaddexp(0, output[:, None] * (1, -1)))

    def predictions(self, estimates: Array) -> Columns:
        chosen = self.chosen(estimates).astype(bool).tolist()
        return self.by_class(chosen, [False, True], estimates)


class Regression(Head):
    """A value in the target's own unit."""

    kind = "number"
    # The labels' mean and standard deviation; then any bounds, beyond which is noise.
    stats: Array = np.array([0.0, 1.0])

    def shaped(self, scores: Any) -> Any:
        mean, spread, *_ = self.stats.tolist()
        # Single precision would lose a small spread around a large mean.
        if torch.is_tensor(scores) and not max(abs(mean) / 1e3, 1e-30) <= spread < 1e30:
            # Apple's GPUs have no double precision.
            scores = (scores.cpu() if scores.is_mps else scores).double()
        return scores[:, 0] * spread + mean

    def calibrate(self, examples: Examples) -> None:
        labels = self.labels(examples).values
        bounds = -_highest_sound(-labels), _highest_sound(labels)
        labels = labels[(bounds[0] <= labels) & (labels <= bounds[1])]
        # Rounding gives equal values a deviation that is not quite zero.
        spread = labels.std() if np.ptp(labels) else 1.0
        self.stats = np.array([labels.mean(), spread, *bounds])

    def learnable(self, examples: Examples) -> Labels:
        records, values = self.labels(examples)
        low, high = self.stats[2:].tolist() or (-np.inf, np.inf)
        is_sound = (low <= values) & (values <= high)
        return Labels(records[is_sound], values[is_sound])

    def labels(self, examples: Examples) -> Labels:
        records, values = self.one_each(examples, as_floats)
        usable = np.abs(values) < 1e150
        return Labels(records[usable], values[usable])

    def losses(self, output: Tensor, labels: Tensor) -> Tensor:
        errors = (output - labels.to(output)) / float(self.stats[1])
        return errors.float().square() / 2


def _highest_sound(labels: Array) -> float:
    """Above it are a few values, cut off from the rest as no heavy tail's would be."""
    ordered, centre = np.sort(labels), np.median(labels)
    most = max(len(labels) // 100, len(labels) >= 50)
    bulk = np.ptp(ordered[most : len(ordered) - most])
    tops = np.maximum(ordered[-most - 1 :] - centre, bulk)
    gaps = np.flatnonzero(tops[1:] > 30 * tops[:-1])
    return float(centre + 10 * tops[gaps[0]]) if bulk and len(gaps) else np.inf


class Classes(NamedTuple):
    keys: Array = np.zeros(0, np.int64)
    # The classes as a JSON list, and the share of the examples that have each.
    names: Array = np.frombuffer(b"[]", np.uint8)
    shares: Array = np.zeros(0)

    def places(self, keys: Array) -> Array:
        order = np.argsort(self.keys)
        return np.append(order, -1).take(positions_in(self.keys[order], keys))


class MultiClass(Head):
    """A logit for each class: an enum's values, and any others that calibration saw."""

    kind = "category"
    stats: Classes

    def bind(self, schema: Schema) -> None:
        finder = self.field is not None and need("nn.classes")
        self.adopt(finder.classes_of(self, schema) if finder else Classes())

    def adopt(self, stats: Classes) -> None:
        self.stats, self.classes = stats, json.loads(stats.names.tobytes())
        self.set_outputs(len(self.classes))

    def calibrate(self, examples: Examples) -> None:
        need("nn.classes").calibrate(self, examples)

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
        labels = labels.to(output.device)
        return F.cross_entropy(self.checked(output), labels, reduction="none")

    def estimates(self, output: Array) -> Any:
        odds = np.exp(output - self.checked(output).max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def predictions(self, estimates: Array) -> Columns:
        chosen = [self.classes[index] for index in self.chosen(estimates)]
        return self.by_class(chosen, self.classes, estimates)

    def checked(self, output: Any) -> Any:
        if not self.classes:
            advice = "fit or calibrate first"
            raise UsageError(f"'{self.name}' has no classes yet; {advice}")
        return output
