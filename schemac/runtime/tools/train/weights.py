"""How much each example counts. Its weight is the fact "weight"."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ...data.batch import BaseBatch, Examples
from ...data.columns import Array, join
from ...data.shaping import with_facts
from ...model import BaseModel
from ...nn.heads import Head, MultiClass, Regression
from ...nn.network import field_modules
from ...schema.errors import UsageError, counted
from .screening import WEIGHT, say_left_out


def weights_of(examples: Examples) -> Array:
    return examples.facts.get("weight", np.ones(len(examples), np.float32))


def weighted(data: BaseBatch, weights: Any) -> BaseBatch:
    """With a number for each example."""
    try:
        values = np.asarray(weights, np.float64)
    except (TypeError, ValueError):
        raise UsageError("weight is a FIELD, or a number for each example") from None
    if values.shape != (len(data),):
        count = counted(values.size, "weight")
        raise UsageError(f"there are {count} for {counted(len(data), 'example')}")
    return type(data)(with_facts(data.examples, weight=values), (), data.device)


class Weighing:
    """Weights are scaled to a mean of 1, so that their unit does not matter."""

    def __init__(
        self, model: BaseModel, weight: Any, examples: Examples, is_sample: bool
    ) -> None:
        self._model, self._mean, has_own = model, 1.0, "weight" in examples.facts
        if isinstance(weight, str) and weight == "none":
            weight = None
        elif model.training_state.is_weighted and weight is None and not has_own:
            raise UsageError(
                "this model was trained with weights; give --weight again, or "
                "--weight none"
            )
        self._field = weight if isinstance(weight, str) else None
        self._values = None if self._field else weight
        self._is_used = weight is not None or has_own
        if self._is_used and model.overrides("loss", "forward", "embed"):
            raise UsageError(
                "a model with a loss or forward of its own takes no weight"
            )
        if self._values is not None and is_sample:
            raise UsageError("data that is streamed needs its weight in a FIELD")
        if self._field:
            scalars = [each.scalar for each in model.schema.find(weight).scalars]
            if "number" not in (each.meaning for each in scalars):
                raise UsageError(f"'{weight}' cannot be a weight: it is no number")
            # A weight is found as a label is.
            self._finder = Regression(model.config, weight)

    def training(self, data: BaseBatch) -> BaseBatch:
        """It comes first, as it sets the scale."""
        if not self._is_used:
            return data
        data = data if self._values is None else weighted(data, self._values)
        weights, labelled = self._checked(data.examples)
        self._mean = float(weights[labelled].mean())
        if not self._mean:
            raise UsageError("every weight is zero")
        return self._scaled(data, weights)

    def others(self, data: BaseBatch) -> BaseBatch:
        """Validation data that has no weights of its own counts evenly."""
        if not (self._field or "weight" in data.examples.facts):
            return data
        return self._scaled(data, self._checked(data.examples)[0])

    def _scaled(self, data: BaseBatch, weights: Array) -> BaseBatch:
        weights = (weights / self._mean).astype(np.float32)
        return type(data)(with_facts(data.examples, weight=weights), (), data.device)

    def prepare(self, examples: Examples, use: Sequence[str]) -> None:
        """Before a first training: hide the field, and start from weighted shares."""
        model, field = self._model, self._field
        model.set_state(replace(model.training_state, is_weighted=self._is_used))
        if not self._is_used or (state := model.training_state).is_fitted:
            return
        for head in model.heads:
            _weigh_prior(head, examples)
        if field and field not in use and self._is_input(field):
            model.set_state(replace(state, left_out=state.left_out | {field: WEIGHT}))
            say_left_out(field, WEIGHT)

    def _is_input(self, field: str) -> bool:
        model = self._model
        modules = field_modules(model.network, model.schema)
        return any(each.field in modules for each in model.schema.find(field).named)

    def _checked(self, examples: Examples) -> tuple[Array, Array]:
        """The weights, and which examples have a label. The others need none."""
        if self._field:
            weights = np.full(len(examples), np.nan)
            owners = join([each.owners for each in self._finder.found(examples)])
            # A group's is its last event's, as its label is.
            if (
                np.bincount(owners).max(initial=0) > 1
                and not examples.forest.is_grouped
            ):
                message = "cannot be a weight: an example has several"
                raise UsageError(f"'{self._field}' {message}")
            records, values = self._finder.labels(examples)
            weights[records] = values
        else:
            weights = examples.facts["weight"]
        labelled = np.zeros(len(examples), bool)
        for head in self._model.heads:
            labelled[head.learnable(examples).records] = True
        if count := int((labelled & ~(np.isfinite(weights) & (weights >= 0))).sum()):
            name = f"the weight '{self._field}'" if self._field else "the weight"
            some = counted(count, "example")
            raise UsageError(f"{name} is missing, negative or infinite in {some}")
        return np.where(labelled, weights, 0), labelled


def _weigh_prior(head: Head, examples: Examples) -> None:
    """The trees, the linear model and tempering all work from the head's baseline."""
    records, labels = head.learnable(examples)
    weights = weights_of(examples)[records].astype(np.float64)
    if isinstance(head, Regression):
        if weights.any():
            head.stats = np.append(np.average(labels, weights=weights), head.stats[1:])
        return
    if not isinstance(head, MultiClass):
        sums = np.array([weights @ labels])
    elif labels.ndim > 1:
        sums = weights @ labels[:, :-1]
    else:
        sums = np.bincount(labels, weights, len(head.classes))
    shares = (sums + 0.5) / (weights.sum() + 1)
    is_classes = isinstance(head, MultiClass)
    head.stats = head.stats._replace(shares=shares) if is_classes else shares
    head.bias.detach().copy_(torch.from_numpy(head.prior()))
