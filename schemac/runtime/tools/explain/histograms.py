"""Histograms of the training data, as plain values for the checkpoint.

Strings are in them only as hashes, except for the usual keys of a map.
"""

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array, Strings, positions_in
from ...data.conversions import keys_of
from ...leaves.noticing import blurred, is_shared
from ...leaves.number import Number
from ...leaves.text import Text
from ...leaves.vocabulary import FEW_VALUES
from ...model import BaseModel
from ...schema.paths import Step
from ...schema.spelling import spell
from ..train.validation import units_of
from .contents import Contents
from .rows_by_path import Place, commonest, places_in
from .subject import Subject

# It has `edges` or `keys`, the `shares` in those bins, and its `observations`.
Histogram = dict[str, Any]
# By the two parts of a place's address, and then by the name of a series.
Profile = dict[str, dict[str, dict[str, Histogram]]]

_MOST_EXAMPLES = 5000
# A value has a bin of its own if it is this frequent.
_FEWEST, _RAREST = 5, 0.005
# A key that is in more than this share of the maps is more of a field than a value.
USUAL_KEY = 0.1


class Series(NamedTuple):
    name: str
    values: Array
    # The values of one record or key go together, so they count as one observation.
    units: Array

    @property
    def observations(self) -> int:
        return _count(self.units)


def profile(model: BaseModel, examples: Examples) -> Profile:
    """Of the inputs and targets, in a sample of the examples."""
    order = np.random.default_rng(0).permutation(len(examples))
    some = examples.view(np.sort(order[:_MOST_EXAMPLES]))
    subject, units, found = Subject(model), units_of(some), Profile()
    for place in places_in(some.forest).below():
        # Even its hash would show a key that few records have.
        if any(_is_rare_key(each, units) for each in place.way):
            continue
        series = series_at(place, Contents.at(place), subject, units)
        if not (histograms := {each.name: _histogram(each) for each in series}):
            continue
        if place.key is not None and subject.role(place) == "input":
            is_usual = histograms["present"]["shares"][1] > USUAL_KEY
            if is_usual:
                histograms["present"]["key"] = place.key
        path, keys = address(place)
        found.setdefault(path, {})[keys] = histograms
    return found


def _is_rare_key(place: Place, units: Array) -> bool:
    return place.key is not None and _count(units[place.reached.owners]) < _FEWEST


def address(place: Place) -> tuple[str, str]:
    """Its FIELD without keys, and for each list on the way a slash and a hashed key."""
    steps = place.steps[place.forest.is_grouped :]
    keys = (_hashed(step.key) for step in steps if step.field.repeated)
    return spell([Step(step.field) for step in steps]), "".join(f"/{k}" for k in keys)


def series_at(
    place: Place, contents: Contents, subject: Subject, units: Array
) -> Iterator[Series]:
    """What is counted at a place. `units` are equal for examples that go together."""
    if subject.role(place) not in ("input", "target"):
        return
    around = units[place.around.owners]
    if contents.lengths is None:
        yield Series("present", contents.is_set.astype(np.int64), around)
    else:
        unread = (e for e in place.by_key.values() if subject.role(e) != "input")
        lengths = contents.lengths - sum(Contents.at(each).is_set for each in unread)
        yield Series("present", (lengths > 0).astype(np.int64), around)
        yield Series("lengths", lengths.astype(np.float64), around)

    values, scalar, leaf = contents.values, contents.scalar, subject.leaf(place)
    # Dates and identifiers are expected to be new, and the model reads neither.
    is_muted = isinstance(leaf, Number | Text) and leaf.stats.is_muted
    if not (values and scalar) or is_muted or contents.times(leaf) is not None:
        return
    own = units[contents.owners]
    if (amounts := contents.amounts(leaf)) is not None:
        yield Series("amounts", amounts, own)
        return
    yield Series("values", keys_of(values, scalar), own)
    if isinstance(values, Strings):
        yield Series("bytes", values.lengths.astype(np.float64), own)


def shares_in(values: Array, bins: Histogram) -> Array:
    """With keys, the first bin is for all others. With edges, the last is for NaN."""
    if "keys" in bins:
        size = len(bins["keys"]) + 1
        places = 1 + positions_in(np.array(bins["keys"], np.int64), values)
    else:
        size = len(bins["edges"]) + 2
        places = np.searchsorted(bins["edges"], values)
        places[np.isnan(values)] = size - 1
    return np.bincount(places, minlength=size) / max(len(values), 1)


def _histogram(series: Series) -> Histogram:
    values, bins = series.values, Histogram()
    if series.name == "present":
        bins["keys"] = [1]
    elif series.name == "values":
        firsts, counts = commonest(values, FEW_VALUES)
        is_frequent = counts >= max(_FEWEST, _RAREST * len(values))
        is_frequent &= is_shared(values, series.units)[firsts]
        bins["keys"] = sorted(values[firsts[is_frequent]].tolist())
    elif len(rows := np.flatnonzero(np.isfinite(values))):
        rows = rows[np.argsort(values[rows])]
        finite = blurred(values[rows].clip(-1e300, 1e300), series.units[rows])
        deciles = np.quantile(finite, np.linspace(0, 1, 11), method="nearest")
        # The first bin is for what lies below all of these, and the last for above.
        edges = np.append(np.nextafter(deciles[0], -np.inf), np.unique(deciles))
        bins |= {"edges": edges.tolist(), "median": float(deciles[5])}
    else:
        bins["edges"] = []
    shares = shares_in(values, bins).round(6).tolist()
    return bins | {"shares": shares, "observations": series.observations}


def _count(units: Array) -> int:
    return int(np.count_nonzero(np.bincount(units)))


def _hashed(key: str | None) -> str:
    return "" if key is None else hashlib.blake2b(key.encode()).hexdigest()[:12]
