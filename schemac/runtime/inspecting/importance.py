"""How much each field matters: how far predictions move when it is shuffled."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from tqdm.auto import tqdm

from ..arrays import Array, offsets_of, owners_of
from ..columns import Column, Links, Lists, Ragged
from ..drawing import number
from ..errors import UsageError
from ..examples.examples import Examples
from ..nn.heads import Head, Regression
from ..places import Place, places_in
from .subject import Subject

# The commands use this many examples, or as many of them as these rows allow.
_MOST_EXAMPLES, _FEWEST_EXAMPLES, _MOST_ROWS = 2000, 100, 400_000
# Few examples are shuffled several times over, while the fields times the rows allow.
_WANTED_EXAMPLES, _MOST_WORK = 500, 1_000_000
# Of a recursive type, only so many levels are lengthened, as each multiplies the next.
_LEVELS = 3

# The mean change for each target, with this column in a field's place.
Measure = Callable[[Column], Array]


def enough_of(examples: Examples) -> Examples:
    """The first of some examples in a random order."""
    rows = sum(len(visit.rows) for visit in examples.forest.walk())
    count = max(_MOST_ROWS * len(examples) // rows, _FEWEST_EXAMPLES)
    return examples.view(np.arange(min(count, _MOST_EXAMPLES, len(examples))))


def importance(examples: Examples, subject: Subject) -> dict[str, dict[str, float]]:
    """By target, and then by path, the largest first."""
    if len(examples) < 2:
        raise UsageError("importance compares examples, so it needs at least two")
    everyone = np.arange(len(examples))
    examples = examples.take(everyone)
    places = _inputs(examples, subject)
    work = int(examples.forest.sizes.sum()) * max(len(places), 1)
    if (copies := min(_WANTED_EXAMPLES // len(examples), _MOST_WORK // work)) > 1:
        examples = examples.take(np.tile(everyone, copies))
        places = _inputs(examples, subject)

    before, scores = subject.estimates(examples), dict[str, Array]()
    for place in tqdm(places, unit="field", delay=5, leave=False, disable=None):
        measure = functools.partial(_mean_change, examples, subject, before, place)
        scores |= _scores(place, place.field in subject.vectors, measure)
    ranked = {}
    for index, name in enumerate(before):
        own = {path: float(each[index]) for path, each in scores.items()}
        ranked[name] = dict(sorted(own.items(), key=lambda pair: -pair[1]))
    return ranked


def _inputs(examples: Examples, subject: Subject) -> list[Place]:
    places = places_in(examples.forest).below()
    return [e for e in places if not e.is_under_key and subject.role(e) == "input"]


def _mean_change(
    examples: Examples,
    subject: Subject,
    before: Mapping[str, Array],
    place: Place,
    column: Column,
) -> Array:
    columns, touched = list(examples.forest.columns), np.unique(place.around.owners)
    columns[place.field.index] = column
    changed = replace(examples, forest=replace(examples.forest, columns=columns))
    after = subject.estimates(changed.view(touched))
    moves = (np.abs(after[name] - before[name][touched]) for name in before)
    largest = (each.reshape(len(touched), -1).max(1) for each in moves)
    return np.array([each.sum() / len(examples) for each in largest])


def unit_of(head: Head) -> str:
    return "the value" if isinstance(head, Regression) else "the probability"


def figure(head: Head, score: float) -> str:
    return number(score) if isinstance(head, Regression) else f"{score:.3f}"


def _scores(
    place: Place, is_vector: bool, measure: Measure
) -> Iterator[tuple[str, Array]]:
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
        yield place.path, measure(_with_entries_moved(column, place, order))
        return
    if not (place.field.child or place.field.repeated) or is_vector:
        if place.column.mask().any():
            yield place.path, measure(column.take(order))
        return

    assert isinstance(column, Ragged)
    if isinstance(column, Lists):
        own = np.flatnonzero(np.isin(owners_of(column.offsets), around.rows))
        if len(own):
            items = column.items.take(shuffled(len(column.items), own))
            yield place.path, measure(replace(column, items=items))
    if place.by_key and not len(place.reached.rows):
        return
    lengths = np.where(column.mask(), column.lengths, -1)[around.rows]
    if len(np.unique(states := np.sign(lengths))) > 1:
        # What an exchange does beyond one that leaves the empty and the absent alone.
        alike = shuffled(len(column), around.rows, around.depths, states)
        beyond = measure(column.take(order)) - measure(column.take(alike))
        yield f"{place.path} (presence)", beyond.clip(0)
    rows = around.rows[(lengths > 0) & (around.depths < around.depths.min() + _LEVELS)]
    others = column.lengths[shuffled(len(column), rows)]
    if (others > column.lengths).any():
        # Shortening would lose items. Each lengthening stands for its opposite too.
        longer = _repeated(column, np.maximum(others, column.lengths))
        yield f"{place.path} (length)", 2 * measure(longer)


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
