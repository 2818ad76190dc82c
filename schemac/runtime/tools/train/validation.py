"""Holding examples out, without splitting a record or a key."""

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array
from ...data.conversions import NO_TIME
from ...data.tests import gather_times
from ...schema.errors import UsageError, note

SHARE = 0.1
MOST = 10_000
# With fewer examples than this, none are held out.
_FEWEST_TO_SPLIT = 30


def split(
    examples: Examples,
    labelled: Array,
    strata: Array,
    count: int,
    rng: np.random.Generator,
    by_time: str | None,
) -> list[tuple[Array, Array]]:
    """For each of `count` networks, the examples to train on and those to validate on.

    Each holds out other examples, unless the split is by time.
    """
    _, firsts, units = np.unique(
        units_of(examples)[labelled], return_index=True, return_inverse=True
    )
    sizes = np.bincount(units)
    order = _evenly_mixed(strata[labelled[firsts]], rng)
    if by_time is not None:
        latest = np.full(len(sizes), NO_TIME)
        np.maximum.at(latest, units, _times(examples, by_time)[labelled])
        order = order[np.argsort(~latest[order], kind="stable")]
    if len(labelled) < _FEWEST_TO_SPLIT:
        return [(labelled, labelled[:0])] * count

    wanted = min(round(len(labelled) * SHARE), MOST)
    # A unit that is most of the data stays in training.
    order = order[sizes[order] <= len(labelled) / 2]
    if not len(order):
        note("Nothing is held out for validation, as that would split a record or key.")
    splits = []
    for _ in range(count):
        held = order[: np.searchsorted(np.cumsum(sizes[order]), wanted) + 1]
        is_held = np.isin(units, held)
        splits.append((labelled[~is_held], labelled[is_held]))
        if by_time is None:
            order = np.roll(order, -len(held))
    return splits


def _evenly_mixed(strata: Array, rng: np.random.Generator) -> Array:
    """A random order, any stretch of which has its share of each stratum."""
    shuffled = rng.permutation(len(strata))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    _, starts, counts = np.unique(strata[order], return_index=True, return_counts=True)
    ranks = np.arange(len(order)) - (starts - rng.random(len(starts))).repeat(counts)
    mixed: Array = order[np.argsort(ranks / counts.repeat(counts), kind="stable")]
    return mixed


def units_of(examples: Examples) -> Array:
    """Equal numbers for examples that are linked through shared records or keys."""
    facts, units = examples.facts, np.arange(len(examples))
    codes = []
    if "item" in facts:
        codes.append(np.unique(facts["record"], return_inverse=True)[1])
    if "key" in facts:
        keys = np.unique(facts["key"], return_inverse=True)[1]
        codes.append(np.where(facts["keyed"], keys, len(units) + units))
    while True:
        before = units
        for each in codes:
            lowest = np.full(2 * len(units), len(units))
            np.minimum.at(lowest, each, units)
            units = lowest[each]
        units = units[units]
        if np.array_equal(units, before):
            return units


def _times(examples: Examples, field: str) -> Array:
    schema = examples.forest.schema
    if field == "cutoff" and "cutoff" in examples.facts:
        return examples.facts["cutoff"]
    grouping = schema.grouping
    unit = grouping.unit if grouping and field == grouping.time else None
    times = gather_times(examples.forest, schema.find(field), unit)
    if (times == NO_TIME).all():
        raise UsageError(f"cannot split by '{field}': no example has a time there")
    return times
