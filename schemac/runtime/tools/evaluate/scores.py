"""What `evaluate` reports, gathered from any number of batches."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ...data.batch import BaseBatch, Examples
from ...data.columns import Array
from ...model import BaseModel
from ...nn.heads import Head
from ...schema.errors import UsageError
from ..blend.outputs import MODEL, by_part
from ..train import checks
from . import coverage, metrics, tasks
from .intervals import Jackknife, Units
from .thresholds import Goal

# Gains of 2^r - 1 make sense for grades of relevance, not for any number.
_HIGHEST_RELEVANCE = 31
_BASELINE = "baseline"
_SHOWN_GOALS = Goal("f1"), Goal("precision", 0.9), Goal("recall", 0.9)


def evaluate(model: BaseModel, data: Iterable[BaseBatch]) -> dict[str, dict[str, Any]]:
    """Each target's scores. A record's items may be split among adjacent batches."""
    heads, batches = model.heads, [data] if isinstance(data, BaseBatch) else data
    tallies = [_Tally(head) for head in heads]
    latest, numbering = None, Units()
    for batch in batches:
        if not len(examples := model.examples_of(batch)):
            continue
        if not heads:
            checks.require_labels(heads, examples, "the data")
        latest, outputs, units = examples, None, numbering.of(examples)
        for tally in tallies:
            records, labels = tally.head.labels(examples)
            if len(records):
                if not tally.count:
                    checks.refuse_unknown_classes(tally.head, examples, "the data")
                outputs = outputs or by_part(model, batch)
                tally.add(outputs[tally.head.name], labels, examples, records, units)
    if latest is None:
        raise UsageError("the data has no examples")
    if unlabelled := [each.head for each in tallies if not each.count]:
        checks.require_labels(unlabelled, latest, "the data")
    return {each.head.name: each.report() for each in tallies}


class _Items(NamedTuple):
    """Labelled examples of `--each`."""

    scores: Array
    grades: Array
    # The record of each, then its index in each list on the way to it.
    places: Array


class _Tally:
    """One target's scores so far: the model's, its parts' and its baseline's."""

    def __init__(self, head: Head) -> None:
        self.head, self.count = head, 0
        # The labels within their intervals, and the sum of the intervals' widths.
        self._covered, self._widths = 0, 0.0
        self._predictors: dict[str, _Predictor] = defaultdict(lambda: _Predictor(head))

    def add(
        self,
        outputs: dict[str, Array],
        labels: Array,
        examples: Examples,
        records: Array,
        units: Array,
    ) -> None:
        head, facts, places = self.head, examples.facts, None
        self.count += len(labels)
        if "items" in facts and 0 <= labels.min() <= labels.max() <= _HIGHEST_RELEVANCE:
            places = np.column_stack([facts["record"], facts["items"]])[records]
        estimates = {n: head.estimates(each[records]) for n, each in outputs.items()}
        if "offsets" in head.decision:
            low, high = coverage.ends(head, estimates[MODEL])
            self._covered += int(((low <= labels) & (labels <= high)).sum())
            self._widths += float((high - low).sum())
        constant = np.broadcast_to(tasks.baseline(head), estimates[MODEL].shape)
        self._predictors[_BASELINE].add(constant, labels, places)
        for name, each in estimates.items():
            self._predictors[name].add(each, labels, places)
            self._predictors[name].jackknife.add(each, labels, units[records])

    def report(self) -> dict[str, Any]:
        parts: dict[str, Any] = {n: e.scores() for n, e in self._predictors.items()}
        baseline = parts.pop(_BASELINE)
        for name, own in parts.items():
            own["intervals"] = self._predictors[name].jackknife.intervals(own)
        model = parts.pop(MODEL)
        report = {"records": self.count, **model, "baseline": baseline, "parts": parts}
        return report | self._decision()

    def _decision(self) -> dict[str, Any]:
        head, decision = self.head, self.head.decision
        if "offsets" in decision:
            measured, width = self._covered / self.count, self._widths / self.count
            level = decision["asked"]["interval"]
            return {"coverage": {"level": level, "measured": measured, "width": width}}
        if not (curve := getattr(self._predictors[MODEL].scorer, "curve", None)):
            return {}
        own, weights = tasks.positive(head), decision.get("weights", [1, 1])
        points = curve.points()
        return {
            "positive": tasks.classes_of(head)[own],
            "threshold": weights[1 - own] / sum(weights),
            "thresholds": {
                str(goal): points.at(points.best(goal))
                for goal in _SHOWN_GOALS
                if points.reaches(goal)
            },
        }


class _Predictor:
    def __init__(self, head: Head) -> None:
        self._head, self.scorer = head, tasks.scorer(head)
        self._lists: _Lists | None = _Lists()
        self.jackknife = Jackknife(lambda: tasks.scorer(head))

    def add(self, estimates: Array, labels: Array, places: Array | None) -> None:
        self.scorer.add(estimates, labels)
        relevance = tasks.relevance(self._head, estimates)
        if self._lists and places is not None and relevance is not None:
            self._lists.add(_Items(relevance, labels, places))
        else:
            self._lists = None

    def scores(self) -> metrics.Scores:
        if self._lists:
            self._lists.finish()
        ranking = self._lists.ranking.scores() if self._lists else {}
        return self.scorer.scores() | ranking


class _Lists:
    """Ranks whole lists, by holding a batch's last record back for the next batch."""

    def __init__(self) -> None:
        self.ranking, self._held = metrics.Ranking(), list[_Items]()

    def add(self, items: _Items) -> None:
        if self._held and not _follows(items.places[0], self._held[-1].places[-1]):
            self.finish()
        is_last = items.places[:, 0] == items.places[-1, 0]
        if not is_last.all():
            self._held.append(_Items(*(each[~is_last] for each in items)))
            self.finish()
        self._held.append(_Items(*(each[is_last] for each in items)))

    def finish(self) -> None:
        scores, grades, places = map(np.concatenate, zip(*self._held, strict=True))
        lists = np.unique(places[:, :-1], axis=0, return_inverse=True)[1].ravel()
        self.ranking.add(scores, grades, lists)
        self._held = []


def _follows(place: Array, earlier: Array) -> bool:
    """Whether an item is later in the same record, as each input counts from 0."""
    return bool(place[0] == earlier[0] and place.tolist() > earlier.tolist())
