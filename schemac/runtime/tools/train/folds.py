"""`train --folds`: scores on examples that are new as later ones will be."""

import copy
import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...data.batch import BaseBatch, Examples
from ...data.columns import Array, join
from ...data.cutoffs import Times
from ...model import BaseModel
from ...nn.heads import Head, Regression
from ...schema.errors import UsageError, counted, note
from ..migrate.additions import calibrate_new_heads
from ..tables.cutoffs import read_horizon
from . import checks, validation
from .decisions import OutOfReach
from .fitting import Data, fit
from .loop import Interrupted
from .places import Placing, places_of
from .validation import Split


def scores(
    model: BaseModel,
    data: BaseBatch,
    valid: Data | None,
    count: int,
    options: Mapping[str, Any],
) -> dict[str, Any]:
    """For each target: the "folds" as `evaluate` gives them, their "mean" and "sd"."""
    if model.training_state.is_fitted:
        raise UsageError(
            "--folds cannot go on from a trained model, which may have learned the "
            "examples that it would be scored on"
        )
    reports, options = [], {**options, "state_file": None}
    parts = splits(model, data.examples, count, options.get("split_by_time"))
    for number, (training, held) in enumerate(parts, 1):
        sizes = f"training on {len(training):,}, scoring {len(held):,}"
        note(f"Fold {number} of {count}: {sizes}.")
        try:
            fit(own := copy.deepcopy(model), data[training], valid, **options)
        except Interrupted:
            # No model is worth keeping yet.
            raise KeyboardInterrupt from None
        except OutOfReach as error:
            raise UsageError(f"in fold {number}, {error}") from None
        reports.append(own.evaluate(data[held]))
    return {name: _summary([each[name] for each in reports]) for name in reports[0]}


def splits(
    model: BaseModel, examples: Examples, count: int, by_time: str | None
) -> list[Split]:
    if count < 2:
        raise UsageError("--folds must be at least 2")
    # A table's heads, and the classes, show only in calibration.
    calibrate_new_heads(model := copy.deepcopy(model), examples)
    checks.require_something_to_learn(model.heads, examples, None)
    labelled = np.unique(join([e.learnable(examples).records for e in model.heads]))
    if by_time or len(np.unique(examples.facts.get("cutoff", 0))) > 1:
        return _in_order(examples, labelled, count, by_time or "cutoff")
    targets = {head.field for head in model.heads}
    placing = Placing(validation.find_entity(examples, 1.0, targets))
    if placing.entity:
        note(f"Each fold has its own values of '{placing.entity}'.")
    folds = _dealt(examples, labelled, count, placing, model.heads[0])
    return [Split(labelled[folds != e], labelled[folds == e]) for e in range(count)]


def _dealt(
    examples: Examples, labelled: Array, count: int, placing: Placing, head: Head
) -> Array:
    """Each one's fold. Units go round by class and size, so the folds are alike."""
    linked = validation.units_of(examples, placing.keys(examples))[labelled]
    _, firsts, units, sizes = np.unique(linked, True, True, True)
    if len(sizes) < count:
        have = counted(len(sizes), "key or record")
        raise UsageError(f"{count} folds need as many keys or records; there is {have}")
    strata, (records, labels) = np.zeros(len(examples)), head.learnable(examples)
    if labels.ndim == 1 and not isinstance(head, Regression):
        strata[records] = 1 / np.bincount(labels)[labels]
    # A unit counts by its rarest class.
    np.maximum.at(rarest := np.zeros(len(sizes)), units, strata[labelled])
    places = places_of(placing.bits(examples))[labelled[firsts]]
    order = np.lexsort((places, sizes, rarest))
    return np.asarray(np.argsort(order)[units] % count)


def _in_order(
    examples: Examples, labelled: Array, count: int, field: str
) -> list[Split]:
    """Time is cut into one period more. Each fold learns from all before its own."""
    times = validation.times_of(examples, field)[labelled]
    distinct, sizes = np.unique(times, return_counts=True)
    if len(distinct) <= count:
        raise UsageError(
            f"{count} folds in order of time need {count + 1} different values of "
            f"'{field}', and there are {len(distinct)}"
        )
    # Equal times stay together, and every period has one.
    steps = np.arange(1, count + 1)
    even = (sizes.cumsum() - sizes).searchsorted(steps * len(times) // (count + 1))
    spare = np.maximum.accumulate(np.clip(even - steps, 0, len(distinct) - count - 1))
    starts = distinct[steps + spare]
    periods, gap = starts.searchsorted(times, "right"), 0
    if field == "cutoff" and (
        horizon := examples.table and examples.table.options.get("horizon")
    ):
        gap = read_horizon(horizon, Times(examples.forest.schema))
    # A label that was not yet known at a period's start has seen into that period.
    known = [(times < start) & (times <= start - gap) for start in starts]
    if not known[0].any():
        raise UsageError("no label is known before the first fold; use fewer folds")
    return [Split(labelled[e], labelled[periods == n]) for n, e in enumerate(known, 1)]


def _summary(reports: list[dict[str, Any]]) -> dict[str, Any]:
    """A score that some fold lacks has no mean."""
    for each in reports:
        if "coverage" in each:
            each["covered"] = each["coverage"]["measured"]
    names = [*reports[0]["baseline"], *["covered"] * ("covered" in reports[0])]
    columns: Any = {name: [each.get(name) for each in reports] for name in names}
    return {
        title: {n: None if None in own else measure(own) for n, own in columns.items()}
        for title, measure in (("mean", statistics.fmean), ("sd", statistics.stdev))
    } | {"folds": reports}
