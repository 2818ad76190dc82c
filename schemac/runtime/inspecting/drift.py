"""Histograms of the training data, and how far other data has moved from them.

They are plain values, for the checkpoint. Strings are in them only as hashes.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, positions_in
from ..columns import Strings
from ..drawing import brief, number, percent
from ..errors import counted
from ..examples.examples import Examples
from ..features.categories import FEW_VALUES, all_symbols, keys_of
from ..nn.numbers import Number
from ..nn.tokens import Text
from ..places import Place, commonest, places_in
from ..syntax import split_key
from ..values import python_values
from .contents import Contents
from .subject import Subject

# By path, and then by what is counted: `edges` or `keys`, `shares` and `examples`.
Histogram = dict[str, Any]
Profile = dict[str, dict[str, Histogram]]

_MOST_EXAMPLES = 5000
# The usual bound between a stable population and one that has moved.
_STABLE = 0.1
# Chance alone exceeds this many standard deviations once in 10,000 histograms.
_DEVIATIONS = 3.72
# A value has a bin of its own if it is this frequent.
_FEWEST, _RAREST = 5, 0.005
_MEDIANS = {"amounts": "median", "lengths": "median length", "bytes": "median bytes"}


class Drift(NamedTuple):
    path: str
    # The population stability index.
    psi: float
    change: str


class _Series(NamedTuple):
    name: str
    values: Array
    owners: Array


def profile(examples: Examples, subject: Subject) -> Profile:
    """Of the inputs and targets, in a sample of the examples."""
    some = np.random.default_rng(0).permutation(len(examples))[:_MOST_EXAMPLES]
    histograms: Profile = {}
    for place in places_in(examples.forest.view(np.sort(some))).below():
        if subject.role(place) in ("input", "target"):
            series = _series(place, Contents.at(place), subject)
            histograms[_address(place)] = {e.name: _histogram(e) for e in series}
    return histograms


def drifts(root: Place, subject: Subject, trained: Mapping[str, Any]) -> list[Drift]:
    """The largest change at each place that has moved; the largest first."""
    found: list[Drift] = []
    for place in root.below():
        if subject.role(place) not in ("input", "target"):
            continue
        known, contents = trained.get(_address(place), {}), Contents.at(place)
        changes = [
            Drift(place.path, psi, _change(each, known[each.name], contents))
            for each in _series(place, contents, subject)
            if each.name in known and (psi := _distance(each, known[each.name]))
        ]
        found += sorted(changes, key=lambda each: -each.psi)[:1]
        found += _changed_keys(place, trained)
    return sorted(found, key=lambda each: -each.psi)


def headline(found: Sequence[Drift]) -> str:
    count = counted(len(found), "field") if found else "No field"
    return f"{count} {'have' if found[1:] else 'has'} drifted from the training data."


def _address(place: Place) -> str:
    """Its path, unless that is shared, as by an entry and its value."""
    holder = place.holder
    return f"{place.path}.value" if holder and holder.path == place.path else place.path


def _series(place: Place, contents: Contents, subject: Subject) -> Iterator[_Series]:
    around = place.around.owners
    yield _Series("present", contents.is_set.astype(np.int64), around)
    if contents.lengths is not None:
        yield _Series("lengths", contents.lengths.astype(np.float64), around)
    values, scalar, owners = contents.values, contents.scalar, contents.owners
    leaf = subject.leaf(place)
    # Dates and identifiers are expected to be new, and the model reads neither.
    is_muted = isinstance(leaf, Number | Text) and leaf.stats.is_muted
    if not (values and scalar) or is_muted or contents.times(leaf) is not None:
        return
    if (amounts := contents.amounts(leaf)) is not None:
        yield _Series("amounts", amounts, owners)
        return
    yield _Series("values", keys_of(values, scalar), owners)
    if isinstance(values, Strings):
        yield _Series("bytes", values.lengths.astype(np.float64), owners)


def _histogram(series: _Series) -> Histogram:
    values, bins = series.values, Histogram()
    if series.name == "present":
        bins["keys"] = [1]
    elif series.name == "values":
        firsts, counts = commonest(values, FEW_VALUES)
        is_frequent = counts >= max(_FEWEST, _RAREST * len(values))
        bins["keys"] = sorted(values[firsts[is_frequent]].tolist())
    elif len(finite := values[np.isfinite(values)].clip(-1e300, 1e300)):
        deciles = np.quantile(finite, np.linspace(0, 1, 11), method="nearest")
        # The first bin is for what lies below all of these, and the last for above.
        edges = np.append(np.nextafter(deciles[0], -np.inf), np.unique(deciles))
        bins |= {"edges": edges.tolist(), "median": float(deciles[5])}
    else:
        bins["edges"] = []
    shares = _shares(values, bins).round(6).tolist()
    return bins | {"shares": shares, "examples": _examples_in(series)}


def _shares(values: Array, bins: Histogram) -> Array:
    if "keys" in bins:
        size = len(bins["keys"]) + 1
        places = 1 + positions_in(np.array(bins["keys"], np.int64), values)
    else:
        size = len(bins["edges"]) + 2
        places = np.searchsorted(bins["edges"], values)
        places[np.isnan(values)] = size - 1
    return np.bincount(places, minlength=size) / max(len(values), 1)


def _examples_in(series: _Series) -> int:
    """The values of one example go together, so they count as one observation."""
    return int(np.count_nonzero(np.bincount(series.owners)))


def _distance(series: _Series, old: Histogram) -> float:
    shares = np.array(old["shares"]), _shares(series.values, old)
    return _psi(*shares, old["examples"], _examples_in(series))


def _psi(old: Array, new: Array, old_count: int, new_count: int) -> float:
    """Zero, unless it is beyond both the usual bound and chance."""
    if not (old_count and new_count):
        return 0.0
    noise = 1 / old_count + 1 / new_count
    psi = float(((new - old) * np.log((new + noise / 2) / (old + noise / 2))).sum())
    # Without a change, psi / noise is chi-squared. Wilson and Hilferty's quantile:
    freedom = max(int(np.count_nonzero(old + new)) - 1, 1)
    spread = 2 / (9 * freedom)
    chance = noise * freedom * (1 - spread + _DEVIATIONS * math.sqrt(spread)) ** 3
    return psi if psi > max(_STABLE, chance) else 0.0


def _change(series: _Series, old: Histogram, contents: Contents) -> str:
    before, after = np.array(old["shares"]), _shares(series.values, old)
    if series.name == "present":
        return f"present in {_moved(before[1], after[1])}"
    if series.name == "values":
        return _change_of_value(series.values, old, contents)
    if abs(after[-1] - before[-1]) > _STABLE:
        return f"not a number in {_moved(before[-1], after[-1])}"
    finite = series.values[np.isfinite(series.values)]
    if not (len(finite) and old["edges"]):
        return "other values"
    median = float(np.quantile(finite, 0.5, method="nearest"))
    gaps = (after - before)[: len(old["edges"])].cumsum()
    middle = int(np.searchsorted(old["edges"], old["median"]))
    if median != old["median"] and abs(gaps[middle]) >= np.abs(gaps).max() / 3:
        return f"{_MEDIANS[series.name]} {number(median)}, was {number(old['median'])}"
    widest = int(np.abs(gaps).argmax())
    shares = _moved(before[: widest + 1].sum(), after[: widest + 1].sum())
    what = "" if series.name == "amounts" else f"{series.name} of "
    return f"{what}{number(old['edges'][widest])} or less in {shares}"


def _change_of_value(keys: Array, old: Histogram, contents: Contents) -> str:
    """The value whose share has moved most, of those that can be named."""
    values, scalar = contents.values, contents.scalar
    assert values is not None and scalar is not None
    firsts, counts = commonest(keys, FEW_VALUES)
    before = dict(zip(old["keys"], old["shares"][1:], strict=True))
    after = dict(zip(keys[firsts].tolist(), counts / len(keys), strict=True))
    names = dict(zip(after, python_values(values.take(firsts), scalar), strict=True))
    if (symbols := all_symbols(scalar)) is not None:
        known = keys_of(symbols, scalar).tolist(), python_values(symbols, scalar)
        names |= dict(zip(*known, strict=True))
    key = max(names, key=lambda k: abs(after.get(k, 0) - before.get(k, 0)))
    others = old["shares"][0], _shares(keys, old)[0]
    if others[1] - others[0] > 2 * abs(after.get(key, 0) - before.get(key, 0)):
        return f"rare or new values in {_moved(*others)}"
    was = percent(before[key]) if key in before else "rare or unseen"
    return f"{brief(names[key])} in {percent(after.get(key, 0))}, was {was}"


def _changed_keys(place: Place, trained: Mapping[str, Any]) -> Iterator[Drift]:
    """The keys of a map that are usual on one side alone."""
    if place.key is not None or not place.field.repeated or place.path not in trained:
        return
    shares = {
        e.path: float(Contents.at(e).is_set.mean()) for e in place.by_key.values()
    }
    before = {
        path: each["present"]["shares"][1]
        for path, each in trained.items()
        if _is_key_of(place.path, path)
    }
    examples = len(np.unique(place.around.owners))
    counts = trained[place.path]["present"]["examples"], examples
    for path in sorted(shares.keys() ^ before.keys()):
        old, new = before.get(path, 0.0), shares.get(path, 0.0)
        psi = _psi(np.array([1 - old, old]), np.array([1 - new, new]), *counts)
        # A key may just have crossed the line between rare and usual.
        if psi and max(old, new) > _STABLE:
            change = f"was in {percent(old)}" if old else f"is in {percent(new)}"
            yield Drift(
                path, psi, f"{'a lost' if old else 'a new'} key, which {change}"
            )


def _is_key_of(holder: str, path: str) -> bool:
    rest = path.removeprefix(holder)
    if rest == path or not (rest.startswith("[") and rest.endswith("]")):
        return False
    return not split_key(rest)[1]


def _moved(before: float, after: float) -> str:
    return f"{percent(after)}, was {percent(before)}"
