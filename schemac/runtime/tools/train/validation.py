"""Holding examples out as later data will be new: by time, by entity, or at random."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array, Numbers, Strings
from ...data.conversions import NO_TIME
from ...data.cutoffs import clocks_of
from ...data.tests import gather_times
from ...leaves.noticing import FEWEST, ID_WORDS, opaque_kind, words_of
from ...schema.errors import UsageError, counted, note
from ..explain.contents import Contents
from ..explain.rows_by_path import Place, places_in
from .places import Placing, fingerprints, mixed, places_of

SHARE = 0.1
MOST = 10_000
# With fewer examples than this, none are held out.
_FEWEST_TO_SPLIT = 30
# An identifier shows entities if this share of the examples have another's value.
_RECURRING = 0.2


class Split(NamedTuple):
    training: Array
    held: Array


def by_place(
    examples: Examples, labelled: Array, placing: Placing, share: float, count: int
) -> list[Split]:
    """For each of `count` networks, another tenth of the places."""
    if len(labelled) < _FEWEST_TO_SPLIT:
        return [Split(labelled, labelled[:0])] * count
    units = units_of(examples, placing.keys(examples))
    # Linked examples take the place of one of them, chosen without regard to it.
    bits = placing.bits(examples)
    order = np.lexsort((mixed(bits), units))
    places = places_of(bits[order[np.searchsorted(units[order], units)]])[labelled]
    # A unit that is most of the data stays in training.
    sizes = np.bincount(units[labelled])[units[labelled]]
    places[sizes > len(labelled) / 2] = np.inf
    if np.isinf(places).all():
        note("Nothing is held out for validation, as that would split a record or key.")
    splits = []
    for member in range(count):
        with np.errstate(invalid="ignore"):
            turned = np.nan_to_num((places - member * SHARE) % 1, nan=2)
        # Among few units, a tenth of the places may have none.
        is_held = (turned < share) | ((turned == turned.min()) & (turned < 2))
        splits.append(Split(labelled[~is_held], labelled[is_held]))
    return splits


def by_time(examples: Examples, labelled: Array, field: str) -> Split | None:
    """The latest examples are held out. None if all are of one time."""
    times = times_of(examples, field)[labelled]
    start = first_held(latest_of([np.stack([times, np.ones_like(times)])]), len(times))
    if start is None:
        return None
    return Split(labelled[times < start], labelled[times >= start])


def latest_of(parts: Sequence[Array]) -> Array:
    """Times and their counts, (2, times), merged. Those too early to matter go."""
    times, counts = np.hstack(parts)
    distinct, codes = np.unique(times, return_inverse=True)
    sums = np.bincount(codes, counts).astype(np.int64)
    return np.stack([distinct, sums])[:, -MOST - 1 :]


def first_held(latest: Array, total: int) -> int | None:
    """The earliest time that is held out, among `total` examples."""
    if total < _FEWEST_TO_SPLIT or latest.shape[1] < 2:
        return None
    times, later = latest[0, ::-1], latest[1, ::-1].cumsum()
    place = later.searchsorted(min(round(total * SHARE), MOST))
    # Equal times stay together, and training keeps the larger part if it can.
    return int(times[place - (later[place] > total / 2 and place > 0)])


def units_of(examples: Examples, keys: Numbers | None = None) -> Array:
    """Equal numbers for examples that are linked through shared records or keys."""
    facts, units = examples.facts, np.arange(len(examples))
    codes = []
    if "item" in facts:
        codes.append(np.unique(facts["record"], return_inverse=True)[1])
    if (keys := keys or Placing().keys(examples)) is not None:
        own = np.unique(keys.values, return_inverse=True)[1]
        codes.append(np.where(keys.mask(), own, len(units) + units))
    while True:
        before = units
        for each in codes:
            lowest = np.full(2 * len(units), len(units))
            np.minimum.at(lowest, each, units)
            units = lowest[each]
        units = units[units]
        if np.array_equal(units, before):
            return units


def find_entity(examples: Examples, sampled: float, targets: set[str]) -> str | None:
    """Of the identifiers that recur, the one with most values; or else of the times.

    `sampled` is the share of the data that the examples are, which thins the repeats.
    """
    if "key" in examples.facts or examples.forest.is_grouped:
        return None
    found = {}
    for place in places_in(examples.forest, by_key=False).below():
        if not (scalar := place.field.scalar) or place.path in targets:
            continue
        is_time = scalar.meaning == "time"
        if not (is_time or _is_identifier(place)):
            continue
        keys: Any = Placing(place.path).keys(examples)
        # The items of one record are no repeats, and zero is how no id looks.
        pairs = np.stack([examples.facts["record"], keys.values])
        own = np.unique(pairs[:, keys.mask() & (keys.values != 0)], axis=1)[1]
        counts = np.unique(own, return_counts=True)[1]
        recurs = counts[counts > 1].sum() >= _RECURRING * sampled * len(own)
        # A few large groups are categories, which new data will have too.
        if len(counts) < FEWEST or not recurs or counts.max() > SHARE / 2 * len(own):
            continue
        # A record's items may link so many values that none could be held out.
        if np.bincount(units_of(examples, keys)).max() <= len(examples) / 2:
            found[place.path] = not is_time, len(counts)
    return max(found, key=lambda path: found[path], default=None)


def _is_identifier(place: Place) -> bool:
    if any(step.field.repeated for step in place.steps):
        return False
    contents, name = Contents.at(place), place.field.label
    values, scalar = contents.values, place.field.scalar
    if values is None or np.count_nonzero(np.bincount(contents.owners)) < len(values):
        return False
    if ID_WORDS.search(words_of(name)):
        return bool(scalar and scalar.meaning in ("number", "text", "bytes"))
    distinct = values.distinct()[0] if isinstance(values, Strings) else None
    return bool(distinct and opaque_kind(distinct, np.arange(len(distinct)), name))


def refuse_overlap(training: Examples, valid: Examples) -> None:
    """Examples on both sides would make the validation loss one of training."""
    have_rows = "line" in training.facts and "line" in valid.facts
    if have_rows and training.table.source == valid.table.source:
        own, other = (_rows(each) for each in (training, valid))
        if shared := int(np.isin(other, own).sum()):
            raise UsageError(
                f"the validation data joins {counted(shared, 'row')} of the label "
                "table that training joins too; give it its own with --valid-labels"
            )
    own, other = (_identities(each) for each in (training, valid))
    shared = int(np.isin(other, own).sum())
    # With few fields, equal records are to be expected.
    counts = np.unique(own, return_counts=True)[1]
    chance = counts[counts > 1].sum() / len(own)
    if shared > (2 * chance + 0.02) * len(other) + 2:
        raise UsageError(
            f"{shared:,} of the {len(other):,} validation examples are in the training "
            "data too; validate on other records, or leave --valid out"
        )


def _rows(examples: Examples) -> Array:
    facts = examples.facts
    rows = mixed(facts["key"].astype(np.uint64)) + _cutoffs(examples)
    return np.asarray(rows[facts["line"] >= 0])


def _identities(examples: Examples) -> Array:
    return fingerprints(examples.forest) + _cutoffs(examples)


def _cutoffs(examples: Examples) -> Array:
    return examples.facts.get("cutoff", np.zeros(len(examples))).astype(np.uint64)


def times_of(examples: Examples, field: str) -> Array:
    """Each one's cutoff; or by a field, the latest time of its record or key."""
    schema = examples.forest.schema
    if field == "cutoff" and "cutoff" in examples.facts:
        return examples.facts["cutoff"]
    unit = dict(clocks_of(schema).values()).get(field)
    times = gather_times(examples.forest, schema.find(field), unit)
    if (times == NO_TIME).all():
        raise UsageError(f"cannot split by '{field}': no example has a time there")
    units = units_of(examples)
    np.maximum.at(latest := np.full(len(units), NO_TIME), units, times)
    return np.asarray(latest[units])
