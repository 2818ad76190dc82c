"""What `evaluate` reports, gathered from any number of batches."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ...data.batch import BaseBatch, Examples
from ...data.columns import Array
from ...model import BaseModel
from ...nn.heads import Head
from ...schema.errors import UsageError
from ..train import checks
from . import metrics, tasks

# Gains of 2^r - 1 make sense for grades of relevance, not for any number.
_HIGHEST_RELEVANCE = 31


def evaluate(model: BaseModel, data: Iterable[BaseBatch]) -> dict[str, dict[str, Any]]:
    """Each target's scores. A record's items may be split among adjacent batches."""
    heads, batches = model.heads, [data] if isinstance(data, BaseBatch) else data
    tallies = [_Tally(head) for head in heads]
    latest = None
    for batch in batches:
        if not len(examples := model.examples_of(batch)):
            continue
        if not heads:
            checks.require_labels(heads, examples, "the data")
        latest, outputs = examples, None
        for tally in tallies:
            records, labels = tally.head.labels(examples)
            if len(records):
                if not tally.count:
                    checks.refuse_unknown_classes(tally.head, examples, "the data")
                outputs = outputs or model.infer(batch, heads)
                tally.add(outputs[tally.head.name][records], labels, examples, records)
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
    """One target's scores so far, and its baseline's."""

    def __init__(self, head: Head) -> None:
        self.head, self.count = head, 0
        self._own, self._trivial = tasks.scorer(head), tasks.scorer(head)
        self._lists: _Lists | None = _Lists()

    def add(
        self, output: Array, labels: Array, examples: Examples, records: Array
    ) -> None:
        head, facts = self.head, examples.facts
        estimates = head.estimates(output)
        self.count += len(labels)
        self._own.add(estimates, labels)
        self._trivial.add(
            np.broadcast_to(tasks.baseline(head), estimates.shape), labels
        )

        relevance = tasks.relevance(head, estimates)
        is_graded = 0 <= labels.min() <= labels.max() <= _HIGHEST_RELEVANCE
        if self._lists and "items" in facts and relevance is not None and is_graded:
            places = np.column_stack([facts["record"], facts["items"]])
            self._lists.add(_Items(relevance, labels, places[records]))
        else:
            self._lists = None

    def report(self) -> dict[str, Any]:
        own, trivial = self._own.scores(), self._trivial.scores()
        if self._lists:
            self._lists.finish()
            own |= self._lists.own.scores()
            trivial |= self._lists.trivial.scores()
        return {"records": self.count, **own, "baseline": trivial}


class _Lists:
    """Ranks whole lists, by holding a batch's last record back for the next batch."""

    def __init__(self) -> None:
        self.own, self.trivial = metrics.Ranking(), metrics.Ranking()
        self._held: list[_Items] = []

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
        self.own.add(scores, grades, lists)
        self.trivial.add(np.zeros(len(grades)), grades, lists)
        self._held = []


def _follows(place: Array, earlier: Array) -> bool:
    """Whether an item is later in the same record, as each input counts from 0."""
    return bool(place[0] == earlier[0] and place.tolist() > earlier.tolist())
