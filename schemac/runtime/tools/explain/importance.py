"""How much each field matters: how far predictions move when it is shuffled."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from ...data.batch import BaseBatch, Examples
from ...data.columns import Array, Column, Links, Lists, Ragged, offsets_of, owners_of
from ...model import BaseModel
from ...nn.heads import Head, Regression
from ...schema.errors import UsageError
from .rows_by_path import Place, places_in
from .subject import Subject, predictor

# The commands use this many examples, or fewer if their rows, taken once for each
# field, would be more than this.
_MOST_EXAMPLES, _FEWEST_EXAMPLES, _MOST_WORK = 2000, 100, 10_000_000
# Few examples are shuffled several times over, while the work stays below this.
_WANTED_EXAMPLES, _SPARE_WORK = 500, 1_000_000
# A call of the model costs something for each field, so small trials share one.
_ROWS_IN_CALL = 50_000
# Of a recursive type, only so many levels are lengthened, as each multiplies the next.
_LEVELS = 3


class _Trial(NamedTuple):
    """A column in a field's place. The change, times `factor`, counts for `name`."""

    name: str
    place: Place
    column: Column
    factor: float = 1


def enough_of(examples: Examples, subject: Subject) -> Examples:
    """The first of some examples in a random order."""
    first = examples.view(np.arange(min(_MOST_EXAMPLES, len(examples))))
    work = _rows_in(first) * max(len(_inputs(first, subject)), 1)
    count = max(_MOST_WORK * len(first) // work, _FEWEST_EXAMPLES)
    return first.view(np.arange(min(count, len(first))))


def importance(examples: Examples, subject: Subject) -> dict[str, dict[str, float]]:
    """By target, and then by path, the largest first."""
    if len(examples) < 2:
        raise UsageError("importance compares examples, so it needs at least two")
    everyone = np.arange(len(examples))
    # Each needs its own copy of a joined row, to have that shuffled.
    examples = Examples(**vars(examples)).take(everyone)
    places = _inputs(examples, subject)
    work = _rows_in(examples) * max(len(places), 1)
    if (copies := min(_WANTED_EXAMPLES // len(examples), _SPARE_WORK // work)) > 1:
        examples = examples.take(np.tile(everyone, copies))
        places = _inputs(examples, subject)

    before = subject.estimates(examples)
    scores = {target: dict[str, float]() for target in before}
    progress = tqdm(places, unit="field", delay=5, leave=False, disable=None)
    trials = (t for e in progress for t in _trials(e, e.field in subject.vectors))
    for some in _in_lots(trials, _rows_in(examples) / len(examples)):
        for target, name, change in _changes(some, examples, subject, before):
            scores[target][name] = scores[target].get(name, 0) + change / len(examples)
    return {
        target: {
            path: max(own[path], 0.0) for path in sorted(own, key=lambda p: -own[p])
        }
        for target, own in scores.items()
    }


def unit_of(head: Head) -> str:
    return "the value" if isinstance(head, Regression) else "the probability"


def figure(score: float, largest: float) -> str:
    """With the decimals that give the largest score three digits."""
    return f"{score:,.{max(2 - math.floor(math.log10(largest)), 0)}f}"


def _rows_in(examples: Examples) -> int:
    return sum(len(visit.rows) for visit in examples.forest.walk())


def _inputs(examples: Examples, subject: Subject) -> list[Place]:
    places = places_in(examples.forest).below()
    return [e for e in places if not e.is_under_key and subject.role(e) == "input"]


def _touched(trial: _Trial) -> Array:
    return np.unique(trial.place.around.owners)


def _in_lots(trials: Iterable[_Trial], rows_each: float) -> Iterator[list[_Trial]]:
    buffer, rows = list[_Trial](), 0.0
    for trial in trials:
        own = rows_each * len(_touched(trial))
        if buffer and rows + own > _ROWS_IN_CALL:
            yield buffer
            buffer, rows = [], 0
        buffer.append(trial)
        rows += own
    yield from [buffer] if buffer else []


def _changes(
    trials: Sequence[_Trial],
    examples: Examples,
    subject: Subject,
    before: Mapping[str, Array],
) -> Iterator[tuple[str, str, float]]:
    """For each target and trial, how far the predictions move in all."""
    touched, variants = list(map(_touched, trials)), []
    for trial, own in zip(trials, touched, strict=True):
        columns = list(examples.forest.columns)
        columns[trial.place.field.index] = trial.column
        changed = replace(examples, forest=replace(examples.forest, columns=columns))
        variants.append(changed.take(own) if trials[1:] else changed.view(own))
    starts = np.cumsum([0, *map(len, touched[:-1])])
    for target, after in subject.estimates(Examples.join(variants)).items():
        moves = np.abs(after - before[target][np.concatenate(touched)])
        sums = np.add.reduceat(moves.reshape(len(moves), -1).max(1), starts)
        for trial, total in zip(trials, sums.tolist(), strict=True):
            yield target, trial.name, trial.factor * total


def _trials(place: Place, is_vector: bool) -> Iterator[_Trial]:
    column, around = place.forest.columns[place.field.index], place.around
    rng = np.random.default_rng(0)

    def shuffled(size: int, rows: Array, *strata: Array) -> Array:
        """An order of `size` rows in which these have changed places, within strata."""
        order = np.arange(size)
        sources = rows[np.lexsort((rng.random(len(rows)), *strata))]
        order[rows[np.lexsort((rows, *strata))]] = sources
        return order

    # At one depth, no row is inside another, so the trees stay trees.
    order = shuffled(len(column), around.rows, around.depths)
    if place.key is not None:
        assert isinstance(column, Links)
        yield _Trial(place.path, place, _with_entries_moved(column, place, order))
        return
    if not (place.field.child or place.field.repeated) or is_vector:
        if place.column.mask().any():
            yield _Trial(place.path, place, column.take(order))
        return

    assert isinstance(column, Ragged)
    if isinstance(column, Lists):
        own = np.flatnonzero(np.isin(owners_of(column.offsets), around.rows))
        if len(own):
            items = column.items.take(shuffled(len(column.items), own))
            yield _Trial(place.path, place, replace(column, items=items))
    if place.by_key and not len(place.reached.rows):
        return
    lengths = np.where(column.mask(), column.lengths, -1)[around.rows]
    if len(np.unique(states := np.sign(lengths))) > 1:
        # What an exchange does beyond one that leaves the empty and the absent alone.
        alike = shuffled(len(column), around.rows, around.depths, states)
        yield _Trial(f"{place.path} (presence)", place, column.take(order))
        yield _Trial(f"{place.path} (presence)", place, column.take(alike), -1)
    rows = around.rows[(lengths > 0) & (around.depths < around.depths.min() + _LEVELS)]
    others = column.lengths[shuffled(len(column), rows)]
    if (others > column.lengths).any():
        # Shortening would lose items. Each lengthening stands for its opposite too.
        longer = _repeated(column, np.maximum(others, column.lengths))
        yield _Trial(f"{place.path} (length)", place, longer, 2)


def _repeated(column: Ragged, lengths: Array) -> Column:
    """Each list's items over and over, until it has this length."""
    offsets = offsets_of(lengths)
    owners = owners_of(offsets)
    indices = (np.arange(len(owners)) - offsets[owners]) % column.lengths[owners]
    picks = column.offsets[owners] + indices
    if isinstance(column, Lists):
        return replace(column, offsets=offsets, items=column.items.take(picks))
    assert isinstance(column, Links)
    return replace(column, offsets=offsets, rows=column.rows[picks])


def _with_entries_moved(links: Links[object], place: Place, order: Array) -> Column:
    owners = owners_of(links.offsets)
    owners = np.where(np.isin(links.rows, place.reached.rows), order[owners], owners)
    lengths = np.bincount(owners, minlength=len(links))
    present = None if links.present is None else links.present | (lengths > 0)
    rows = links.rows[np.argsort(owners, kind="stable")]
    return replace(links, offsets=offsets_of(lengths), rows=rows, present=present)


def of_model(model: BaseModel, data: BaseBatch) -> dict[str, dict[str, float]]:
    """The most important path comes first. No labels are needed."""
    return importance(model.examples_of(data), predictor(model, data.device))
