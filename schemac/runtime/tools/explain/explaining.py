"""Finding a small part of an example that keeps its prediction.

Parts are taken out for as long as the prediction holds: first whole records and items,
from the top down, and then single fields. What the model says of an example unlike any
that it has seen means little. So a list that is never empty keeps an item until the
end, and a field goes only if the prediction holds both with the field unset and, on
average, with other examples' values in its place.
"""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...data.batch import BaseBatch, Examples
from ...data.columns import Array, Links, batches, join
from ...data.forest import Forest
from ...model import BaseModel
from ...nn.heads import Head, Regression
from ...nn.multilabel import MultiLabel
from ...schema.errors import note
from ...schema.tables import Field
from .explanation import Explanation
from .pruning import UNSET, Parts
from .subject import Subject, predictor

# What a prediction may lose: this share of a probability, or of a standard deviation.
TOLERANCE = 0.1
_STAND_INS = 8
MOST_OTHERS = 1000
_FEWEST_ROWS, _NEARLY_ALL = 20, 0.99
# A round tries at most this many parts in all, so a large example's go in runs.
_PARTS_IN_ROUND, _FEWEST_RUNS = 500_000, 8
_MOST_ROUNDS = 30
# Levels below this are pruned together.
_DEEPEST = 8


def explain(
    examples: Examples, others: Examples, subject: Subject, heads: Sequence[Head] = ()
) -> Iterator[Explanation]:
    """For each example, and each of `heads` or else all. `others` lend their values."""
    some = np.random.default_rng(0).permutation(len(others))[:MOST_OTHERS]
    lenders = others.forest.take(np.sort(some))
    if len(lenders) < _FEWEST_ROWS:
        note("note: too few examples to tell what is usual, so zeros may be left out")
    for index in range(len(examples)):
        parts = Parts(examples.view(np.array([index])), subject.vectors)
        for head in heads or subject.heads:
            yield _Search(parts, lenders, subject, head).run()


def _never_empty(forest: Forest) -> set[Field]:
    return {
        field
        for field, column in zip(forest.schema.fields, forest.columns, strict=True)
        if isinstance(column, Links) and len(column) >= _FEWEST_ROWS
        if (column.lengths > 0).mean() >= _NEARLY_ALL
    }


class _Search:
    def __init__(
        self, parts: Parts, others: Forest, subject: Subject, head: Head
    ) -> None:
        self._parts, self._others = parts, others
        self._subject, self._head = subject, head
        self._kept = np.ones(len(parts), bool)
        self._stand_ins = np.array([UNSET])
        self._needed_lists = parts.lists_of(_never_empty(others))
        self._whole = subject.estimates(parts.example)[head.name][0]

    def run(self) -> Explanation:
        parts = self._parts
        is_item = parts.is_free & ~parts.is_cell
        levels = np.minimum(parts.depths, _DEEPEST)
        for level in np.unique(levels[is_item]):
            self._shrink(is_item & (levels == level))
        if len(self._others) >= _FEWEST_ROWS:
            self._stand_ins = np.arange(UNSET, _STAND_INS)
        self._shrink(parts.is_free)
        # What is left of a list only so that it was not empty may go now.
        self._needed_lists[:] = -1
        needed = self._kept & parts.is_cell & parts.is_free
        self._shrink(is_item & ~parts.holding(needed))

        runs = self._runs(parts.is_free)
        unset, lent = self._estimates([np.zeros(0, np.int64), *runs])
        losses = self._support(lent[:1]) - self._support(lent[1:])
        weights = np.full(len(parts), np.nan)
        for run, loss in zip(runs, losses, strict=True):
            weights[run] = loss[np.abs(loss).argmax()] / len(run)
        estimates, key = (self._whole, unset[0]), self._subject.key
        return Explanation(parts, self._kept, weights, self._head, *estimates, key)

    def _shrink(self, may_go: Array) -> None:
        for _ in range(_MOST_ROUNDS):
            if not (runs := self._runs(may_go)):
                return
            slack = self._slack(runs)
            order = np.argsort(-slack, kind="stable")
            spare = [runs[each] for each in order if slack[each] >= 0]
            if not (spare := self._without_last_items(spare)):
                return
            # Each can go alone, but two that stand in for each other cannot both.
            together = [np.concatenate(spare[: i + 1]) for i in range(len(spare))]
            if not (count := np.append(self._slack(together) >= 0, False).argmin()):
                return
            self._kept[together[count - 1]] = False
            self._kept = self._parts.alive(self._kept)

    def _without_last_items(self, runs: Sequence[Array]) -> list[Array]:
        """Of each needed list that the runs would empty, the last item stays."""
        lists, going = self._needed_lists, join(runs)
        stays = self._kept.copy()
        stays[going] = False
        going = going[::-1]
        emptied = going[(lists[going] >= 0) & ~np.isin(lists[going], lists[stays])]
        stays[emptied[np.unique(lists[emptied], return_index=True)[1]]] = True
        return [rest for run in runs if len(rest := run[~stays[run]])]

    def _runs(self, may_go: Array) -> list[Array]:
        numbers = np.flatnonzero(self._kept & may_go)
        most = max(_PARTS_IN_ROUND // self._size, _FEWEST_RUNS)
        return np.array_split(numbers, min(len(numbers), most)) if len(numbers) else []

    @property
    def _size(self) -> int:
        """The parts that one trial takes."""
        return int(self._kept.sum()) * len(self._stand_ins)

    def _estimates(self, removals: Sequence[Array]) -> tuple[Array, Array]:
        """After each removal: with the fields unset, and the mean with stand-ins."""
        found, ways = [], len(self._stand_ins)
        at_once = max(_PARTS_IN_ROUND // self._size, 1)
        for some in batches(np.arange(len(removals)), at_once):
            kept = np.tile(self._kept, (len(some), 1))
            for row, index in zip(kept, some, strict=True):
                row[removals[index]] = False
            stand_ins = np.tile(self._stand_ins, len(some))
            variants = self._parts.variants(
                self._kept, kept.repeat(ways, 0), stand_ins, self._others
            )
            found.append(self._subject.estimates(variants)[self._head.name])
        every = np.concatenate(found).reshape(len(removals), ways, *self._whole.shape)
        return every[:, 0], every[:, ways > 1 :].mean(1)

    def _slack(self, removals: Sequence[Array]) -> Array:
        """How far each removal stays within the tolerance; negative if it does not."""
        slack: Array = np.minimum(*map(self._margin, self._estimates(removals)))
        return slack

    def _support(self, estimates: Array) -> Array:
        """The value; or the probability of each thing that was predicted."""
        if isinstance(self._head, Regression):
            return estimates[:, None]
        chosen = self._head.chosen(self._whole[None])
        if isinstance(self._head, MultiLabel):
            return np.where(chosen, estimates, 1 - estimates)
        return estimates[:, chosen]

    def _margin(self, estimates: Array) -> Array:
        support, whole = self._support(estimates), self._support(self._whole[None])
        margins: Array
        if isinstance(self._head, Regression):
            margins = TOLERANCE - np.abs(support - whole) / self._head.stats[1]
        else:
            # The probability below which another answer would be chosen.
            (chosen,) = self._head.chosen(self._whole[None])
            weights = np.ones(len(self._whole)) * self._head.decision.get("weights", 1)
            if isinstance(self._head, MultiLabel):
                rival = (1 - support) * np.where(chosen, 1 / weights, weights)
            else:
                others = np.delete(estimates * weights, chosen, axis=1)
                rival = others.max(1, keepdims=True, initial=0) / weights[chosen]
            margins = support - np.maximum((1 - TOLERANCE) * whole, rival)
        smallest: Array = margins.min(1)
        return smallest


def of_model(
    model: BaseModel, data: BaseBatch, index: int
) -> dict[str, dict[str, Any]]:
    """The other examples show what is usual, so there should be some hundreds."""
    chosen = model.examples_of(data[operator.index(index)])
    found = explain(chosen, data.examples, predictor(model, data.device))
    return {each.head.name: each.to_json() for each in found}
