"""From estimates to answers: class weights, thresholds and intervals.

They are set after training, so the probabilities stay what the data says.
"""

import json
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array
from ...model import BaseModel
from ...nn.heads import Head, Regression
from ...nn.inference import Outputs
from ...nn.multilabel import MultiLabel
from ...schema.errors import UsageError, counted, did_you_mean, note, shown
from ..display.text import number
from ..evaluate import coverage, tasks
from ..evaluate.thresholds import Goal, Points
from .early_stopping import Validator
from .options import FitOptions
from .plans import Plan
from .weights import weights_of

# Unasked, a class that is this rare gets the threshold with the best F1, as 0.5 may
# never predict it. That takes so many validation examples of it, and some skill.
_RARE, _FEWEST_RARE, _LIFT = 0.05, 5, 2
# Against so many held-out positives, the model's own probabilities count as much. With
# a handful, the labels alone would choose a threshold by luck.
_TRUSTED = 30
_SUITS = {
    "threshold": "a target with two classes, or a list of classes",
    "class_weight": "a target with classes",
    "interval": "a target that is a number",
}


class OutOfReach(UsageError):
    """No threshold meets the goal. The model is trained, and has none of its own."""


class Decided(NamedTuple):
    by_target: dict[str, Any]
    # For `fit` to raise, once it has done all the rest.
    missed: list[OutOfReach]


class Deciding:
    """What an earlier training was asked for holds, until another option is given."""

    def __init__(self, model: BaseModel, options: FitOptions) -> None:
        self._model, self._earlier = model, model.training_state.decisions
        self._given = given = dict[str, Any]()
        if options.threshold is not None:
            given["threshold"] = str(Goal.parse(options.threshold))
        if options.class_weight is not None:
            given["class_weight"] = _class_weight(options.class_weight)
        if len(given) > 1:
            raise UsageError("give class weights or a threshold; each sets the other")
        if (level := options.interval) is not None:
            if not (isinstance(level, Real) and 0 < float(level) < 1):
                raise UsageError(f"interval is a share, such as 0.9; got {level!r}")
            given["interval"] = float(level)

    def check(self, validator: Validator) -> None:
        """Before time is spent on training."""
        heads = self._model.heads
        for option, wanted in _SUITS.items():
            if option in self._given and not any(_suits(option, e) for e in heads):
                raise UsageError(f"{option} needs {wanted}, and this model has none")
        named = self._given.get("class_weight")
        known = [name for head in heads for name in _names(head)]
        for name in named if isinstance(named, dict) else ():
            if name.lower() not in map(str.lower, known):
                hint = did_you_mean(name, known) or f"; there are {shown(known)}"
                raise UsageError(f"there is no class '{name}' to weigh{hint}")
        for head in heads:
            asked, labels = self._asked(head), _held(head, validator)[1]
            lacking = ""
            if "interval" in asked:
                fewest = coverage.fewest_for(asked["interval"])
                lacking = f"{fewest:,} examples" * (len(labels) < fewest)
            elif "threshold" in asked and Goal.parse(asked["threshold"]).name:
                lacking = "both classes" * (len(np.unique(_truth(head, labels))) < 2)
            if lacking:
                raise UsageError(
                    f"the {next(iter(asked))} of '{head.name}' needs {lacking} to "
                    f"validate on, and has {counted(len(labels), 'example')}; give "
                    "more data, or --valid"
                )

    def decide(self, plan: Plan, outputs: Outputs) -> Decided:
        """`outputs` are for the held-out examples, and NaN where there is none."""
        validator, decisions, missed = plan.validator, {}, []
        for head in self._model.heads:
            asked, (places, labels) = self._asked(head), _held(head, validator)
            own = outputs[head.name][places] if outputs else np.zeros(0)
            known = ~np.isnan(own).any(tuple(range(1, own.ndim)))
            own, labels = own[known], labels[known]
            records = validator.records[places[known]]
            weights = weights_of(validator.objective.examples)[records]
            if "interval" in asked:
                found = _interval(head, own, labels, asked["interval"])
            elif "class_weight" in asked:
                found = {
                    "weights": _by_class(head, asked["class_weight"], plan.examples)
                }
            else:
                try:
                    found = _threshold(
                        head, own, labels, weights, asked.get("threshold")
                    )
                except OutOfReach as error:
                    missed.append(error)
                    continue
            if found:
                decisions[head.name] = found | {"asked": asked}
        return Decided(decisions, missed)

    def _asked(self, head: Head) -> dict[str, Any]:
        earlier = self._earlier.get(head.name, {}).get("asked", {})
        now, then = (
            {name: value for name, value in each.items() if _suits(name, head)}
            for each in (self._given, earlier)
        )
        return now or then


def _suits(option: str, head: Head) -> bool:
    if option == "threshold":
        return tasks.has_two_classes(head) or isinstance(head, MultiLabel)
    return isinstance(head, Regression) == (option == "interval")


def _held(head: Head, validator: Validator) -> tuple[Array, Array]:
    """The places of the held-out examples that have a label, and those labels."""
    target = next(each for each in validator.objective.targets if each.head is head)
    rows = target.places[validator.records]
    return np.flatnonzero(rows >= 0), target.labels[rows[rows >= 0]]


def _name(value: Any) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str) else json.dumps(value)


def _names(head: Head) -> list[str]:
    names = [_name(each) for each in tasks.classes_of(head)]
    return [*names, "0", "1"] if head.kind == "binary" else names


def _class_weight(given: object) -> str | dict[str, float]:
    if isinstance(given, str) and given == "balanced":
        return given
    if isinstance(given, Mapping) and all(
        isinstance(each, Real) and 0 < float(each) < math.inf for each in given.values()
    ):
        return {_name(name): float(each) for name, each in given.items()}
    wanted = "'balanced', or a weight above zero for some classes"
    raise UsageError(f"class_weight is {wanted}; got {shown(given)}")


def _by_class(
    head: Head, given: str | dict[str, float], examples: Examples
) -> list[float]:
    shares = tasks.baseline(head)
    if isinstance(given, str):
        labels = head.learnable(examples).values
        if isinstance(head, MultiLabel):
            is_seen, balanced = labels[:, :-1].any(0), (1 - shares) / shares
        else:
            is_seen = np.bincount(labels, minlength=len(shares)) > 0
            balanced = 1 / shares / is_seen.sum()
        # A class that never occurs is not to be chosen for being rare.
        return [*map(float, np.where(is_seen, balanced, 1))]
    weights, names = [1.0] * len(shares), _names(head)
    for name, weight in given.items():
        exact = [index for index, each in enumerate(names) if each == name]
        loose = [i for i, each in enumerate(names) if each.lower() == name.lower()]
        for index in exact or loose:
            weights[index % len(shares)] = weight
    return weights


def _truth(head: Head, labels: Array) -> Array:
    is_list = isinstance(head, MultiLabel)
    return labels[:, :-1] if is_list else labels == tasks.positive(head)


def _threshold(
    head: Head, outputs: Array, labels: Array, weights: Array, asked: str | None
) -> dict[str, Any]:
    if asked is None and not (
        tasks.has_two_classes(head)
        and tasks.baseline(head)[tasks.positive(head)] < _RARE
        and _truth(head, labels).sum() >= _FEWEST_RARE
    ):
        return {}
    goal, is_list = Goal.parse(asked or "f1"), isinstance(head, MultiLabel)
    own, threshold = slice(None) if is_list else tasks.positive(head), goal.value
    if goal.name:
        chances, truth = head.estimates(outputs)[:, own], _truth(head, labels)
        weights = weights[:, None] if is_list else weights
        likely = truth + (chances - truth) * _TRUSTED / (_TRUSTED + truth.sum())
        seen, points = (
            Points.of(*map(np.ravel, (chances, weights * (1 - e), weights * e)))
            for e in (truth, likely)
        )
        precision = seen.scores["precision"]
        if not asked and precision[seen.best(goal)] < _LIFT * precision[-1]:
            return {}
        # The model's probabilities never promise a precision of 1, though labels may.
        is_near = seen.reaches(goal) and points.reaches(goal, within=0.01)
        is_met = points.reaches(goal)
        best = points.at((seen if is_near and not is_met else points).best(goal))
        threshold = best.pop("threshold")
        scores = ", ".join(f"{name} {value:.3f}" for name, value in best.items())
        if asked and not (is_met or is_near):
            raise OutOfReach(
                f"no threshold of '{head.name}' reaches {goal} on the validation data; "
                f"at the nearest, expect {scores}"
            )
        cause = f"for {goal}" if asked else "for f1, as the class is rare"
        scores += ", by weight" * bool(np.ptp(weights))
        note(f"Threshold of '{head.name}', {cause}: {threshold:.4g}. Expect {scores}.")
    by_class = np.ones(len(tasks.classes_of(head)))
    by_class[own] = (1 - threshold) / threshold
    return {"weights": by_class.tolist()}


def _interval(
    head: Head, outputs: Array, labels: Array, level: float
) -> dict[str, Any]:
    found = coverage.fit(outputs, labels, level)
    width = np.diff(found["offsets"]).mean()
    note(f"The {level * 100:g}% intervals of '{head.name}' are {number(width)} wide.")
    return found
