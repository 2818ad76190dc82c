"""Checks on the labels, before time is spent on them."""

import shlex
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...data.batch import Examples
from ...nn.heads import Head, Regression
from ...nn.preparing import Masked
from ...schema.errors import UsageError, counted, warn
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
        if not known:
            raise UsageError(
                f"{what} has none of the classes of '{head.name}' that the model was "
                "calibrated on"
            )
        if unknown := len(labels.records) - known:
            warn(
                f"left out {counted(unknown, 'example')} of {what} with a class of "
                f"'{head.name}' that the model was not calibrated on"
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
            f"'{path}' alone gives '{target}' away; if it is not known when "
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
