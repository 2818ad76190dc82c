"""Checks on the labels, before time is spent on them."""

import json
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...data.batch import Examples
from ...data.columns import join
from ...data.conversions import NO_TIME, instants
from ...data.cutoffs import clocks_of
from ...data.selection import gather
from ...data.tests import EARLIEST_DATE, gather_times
from ...nn.classes import classes_of
from ...nn.heads import Head, MultiClass, Regression
from ...nn.preparing import Masked
from ...schema.errors import LOG, UsageError, counted, shown, warn
from .leaks import MOST_EXAMPLES, LeakFinder
from .validation import units_of


def require_something_to_learn(
    heads: Sequence[Head], training: Examples, validation: Examples | None
) -> None:
    for examples, what in ((training, "training"), (validation, "validation")):
        if examples is not None:
            require_labels(heads, examples, f"the {what} data")
            _require_learnable(heads, examples, f"the {what} data")
    _refuse_constant(heads, training)


def require_labels(heads: Sequence[Head], examples: Examples, what: str) -> None:
    if not len(examples):
        raise UsageError(f"{what} has no examples")
    if not heads:
        raise UsageError(
            "this model has no target; compile it with --target, or load with labels"
        )
    for head in heads:
        if head.task(examples):
            continue
        if head.field is None and not examples.table:
            raise UsageError(
                f"the labels of '{head.name}' are in a table: --labels FILE"
            )
        raise UsageError(f"no example of {what} has a value for '{head.name}'")


def _require_learnable(heads: Sequence[Head], examples: Examples, what: str) -> None:
    for head in heads:
        labels = head.labels(examples)
        known = len(head.learnable(examples).records)
        unknown = len(labels.records) - known
        if isinstance(head, Regression) and unknown:
            far = f"{counted(unknown, 'label')} of '{head.name}' in {what}"
            LOG.warning(f"note: left out {far}, as far beyond all others")
        elif unknown:
            refuse_unknown_classes(head, examples, what)


def refuse_unknown_classes(head: Head, examples: Examples, what: str) -> None:
    """A few are new classes. Many are the old ones under other names."""
    labels = head.labels(examples).values
    if (
        isinstance(head, MultiClass)
        and labels.ndim == 1
        and (labels < 0).mean() > 0.5
        and len(labels) >= 10
    ):
        found = classes_of(head, examples.forest.schema, head.found(examples))
        names = [e for e in json.loads(found.names.tobytes()) if e not in head.classes]
        raise UsageError(
            f"most of {what} has classes of '{head.name}' that the model lacks: "
            f"{shown(names)}, where it has {shown(head.classes)}"
        )


def require_sound_cutoffs(examples: Examples) -> None:
    """Otherwise the model would learn from events that came after its labels."""
    if examples.table and examples.table.dated:
        column = examples.table.dated[0]
        raise UsageError(
            f"{examples.table.source} has times in '{column}', and no cutoff is set, "
            "so the model could learn from later events; give --cutoff "
            f"{shlex.quote(column)}, or --cutoff none if the labels hold for all events"
        )
    schema: Any = examples.forest.schema
    if _has_later_rows(examples):
        raise UsageError(
            f"joined rows are later than their record's '{schema.time}', and no cutoff "
            "is set, so the model could learn from them; give --cutoff "
            f"{shlex.quote(schema.time)}, or --cutoff none if they are known "
            "when predicting"
        )
    if "cutoff" not in examples.facts or not len(examples):
        return
    clocks, step = clocks_of(schema).values(), len(examples) // MOST_EXAMPLES + 1
    some = examples.forest.view(np.arange(0, len(examples), step))
    found = [
        (e, unit) for field, unit in clocks for e in gather(some, schema.find(field))
    ]
    times = join([instants(e.column, e.scalar, unit) for e, unit in found])
    last, cutoffs = examples.facts["newest"][0], examples.facts["cutoff"]
    newest, cutoff = float(last), float(cutoffs.min())
    span = newest - float(times[times != NO_TIME].min(initial=last))
    # A single cutoff may well be the day on which the model is trained.
    is_now = cutoff == cutoffs.max() and newest >= EARLIEST_DATE
    if cutoff - newest > 3 * span > 0 and not is_now:
        raise UsageError(
            f"all the cutoffs are long after the last '{next(iter(clocks)).field}', "
            "so no event would be dropped; give both in the same unit"
        )


def _has_later_rows(examples: Examples) -> bool:
    """Whether joined rows are later than their record's own time, and nobody said."""
    schema, facts = examples.forest.schema, examples.facts
    if not getattr(schema, "time", None) or facts.keys() & {"cutoff", "timeless"}:
        return False
    return any(
        (gather_times(examples.forest, schema.find(field), unit) > facts["time"]).any()
        for table, (field, unit) in clocks_of(schema).items()
        if table
    )


def _refuse_constant(heads: Sequence[Head], examples: Examples) -> None:
    for head in heads:
        values = head.learnable(examples).values
        if (values == values[0]).all():
            cause = ""
            if test := head.test:
                cause = f" ({test} is {'always' if values[0] else 'never'} true)"
            raise UsageError(
                f"'{head.name}' is constant: it has one value in "
                f"{counted(len(values), 'example')}{cause}: nothing to learn"
            )


def warn_of_leaks(
    heads: Sequence[Head], examples: Examples, masked: Callable[[Examples], Masked]
) -> None:
    for path, target in find_leaks(heads, examples, masked):
        warn(
            f"'{path}' alone all but decides '{target}'; if it is not known when "
            f"predicting, compile with --exclude {shlex.quote(path)}"
        )


def find_leaks(
    heads: Sequence[Head], examples: Examples, masked: Callable[[Examples], Masked]
) -> Iterator[tuple[str, str]]:
    """Paths, each with the target that it gives away."""
    units = units_of(examples)
    some = np.sort(np.random.default_rng(0).permutation(len(examples))[:MOST_EXAMPLES])
    examples = examples.view(some)
    finder = LeakFinder(masked(examples), units[some])
    for head in heads:
        records, labels = head.labels(examples)
        if not len(records):
            continue
        for path in finder.leaks(records, labels, isinstance(head, Regression))[:5]:
            yield path, head.name
