"""Fields that would raise the scores in training, and be of no use when predicting."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...data.batch import Examples
from ...data.columns import Numbers
from ...data.conversions import NO_TIME
from ...data.records import python_values
from ...leaves.noticing import FEWEST, NEARLY_ALL
from ...leaves.number import Number
from ...model import BaseModel
from ...nn.network import hidden_keys
from ...nn.preparing import announce
from ...schema.errors import LOG, UsageError, did_you_mean
from ...schema.paths import Path, Step, key_field
from ...schema.tables import Field
from ..explain.contents import Contents
from ..explain.rows_by_path import Place, places_in
from ..explain.subject import Subject

_MOST_EXAMPLES = 20_000
WEIGHT = "is the weight, which may follow from the label"


def calibrate(
    model: BaseModel, examples: Examples, use: Sequence[str] = (), total: int = 0
) -> None:
    """Calibrate the encoders without such fields, unless they are among those to `use`.

    `total` is the number of examples, if these are a sample.
    """
    schema, earlier = model.schema, model.training_state.left_out
    used = [route for text in use for route in schema.find(text).named]
    _refuse_misspelled_keys(model, examples)
    left_out = {p: r for p, r in earlier.items() if r == WEIGHT and p not in use}
    model.set_state(replace(model.training_state, left_out=dict(left_out)))
    # What is a time shows only in calibration.
    remarks = model.calibrate_encoders(examples)
    subject = Subject(model)
    some = examples.view(
        np.arange(0, len(examples), len(examples) // _MOST_EXAMPLES + 1)
    )
    for place in places_in(some.forest).below():
        if subject.role(place) != "input" or any(map(place.passes, used)):
            continue
        reasons = _reasons(model, subject, place, some, total or len(examples))
        if reason := next(reasons, None):
            left_out[place.path] = reason
    if left_out != model.training_state.left_out:
        model.set_state(replace(model.training_state, left_out=left_out))
        remarks = model.calibrate_encoders(examples)
    for path, reason in left_out.items():
        if reason != WEIGHT:
            say_left_out(path, reason)
    announce(remarks, schema)


def say_left_out(path: str, reason: str) -> None:
    flag = f"--use {shlex.quote(path)}"
    LOG.warning(f"note: '{path}' is left out, as it {reason}; to read it: {flag}")


def _reasons(
    model: BaseModel, subject: Subject, place: Place, examples: Examples, total: int
) -> Iterator[str]:
    for head in model.heads:
        if (path := head.path(model.schema)) and _is_like(place, path):
            yield f"is the target '{head.name}' under another path"
    if place.key is not None or not place.field.scalar:
        return
    contents, leaf = Contents.at(place), subject.leaf(place)
    if contents.values is None or leaf is None:
        return
    times = contents.instants(leaf)
    if times is not None and "cutoff" in examples.facts:
        is_late = (times > examples.facts["cutoff"][contents.owners]) & (
            times != NO_TIME
        )
        # Hiding only these values would leak too, by which are hidden.
        if is_late.any():
            yield "has times after the cutoff, so it may be written later"
    is_plain = times is None and isinstance(leaf, Number) and leaf.infer
    if is_plain and not leaf.stats.is_muted and _is_serial(contents, examples, total):
        yield "only numbers the records"


def _is_like(place: Place, target: Path[Field]) -> bool:
    """Whether it is the same field of the same type, and the same key of that."""

    def ending(steps: Sequence[Step[Field]]) -> list[tuple[str, str, str | None]]:
        keyed = [index for index, step in enumerate(steps) if step.key is not None]
        own = steps[keyed[0] if keyed else -1 :]
        return [(each.field.owner, each.field.label, each.key) for each in own]

    # A joined table may be another file of the same records, under another type's name.
    is_joined = any(each.field in place.forest.schema.joins for each in place.steps)
    if is_joined and place.field.label in [each.field.label for each in target.named]:
        return True
    return ending(place.steps) in [ending(route.steps) for route in target.named]


def _is_serial(contents: Contents, examples: Examples, total: int) -> bool:
    """Whether each record has its own whole number, with few gaps between them."""
    values = contents.values
    if not isinstance(values, Numbers) or values.values.dtype.kind not in "iu":
        return False
    records = examples.facts["record"][contents.owners]
    numbers, firsts = np.unique(values.values, return_index=True)
    if values.values.ndim > 1 or len(numbers) < max(FEWEST, NEARLY_ALL * len(examples)):
        return False
    if len(records) > len(examples) or len(numbers) < NEARLY_ALL * len(records):
        return False
    span = float(numbers[-1]) - float(numbers[0])
    in_step = (
        np.corrcoef(numbers - numbers[0], records[firsts])[0, 1]
        if np.ptp(records)
        else 0
    )
    return bool(span < 2 * total or abs(in_step) > 0.9995)


def _refuse_misspelled_keys(model: BaseModel, examples: Examples) -> None:
    """An excluded key that never occurs excludes nothing."""
    schema = model.schema
    for path in hidden_keys(model.network, schema):
        step = next(each for each in path.named[0].steps if each.key is not None)
        key = key_field(step.field.child)
        if key.scalar.meaning != "text":
            continue
        column = examples.forest.columns[key.index]
        names = set(map(str, python_values(column.distinct()[0], key.scalar)))
        if step.key not in names and (hint := did_you_mean(str(step.key), names)):
            raise UsageError(
                f"'{path.text}' is to be hidden, but no record has that key{hint}"
            )
