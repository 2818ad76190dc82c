"""How far some data has moved from the histograms of the training data."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...data.batch import BaseBatch, Examples
from ...data.columns import Array, Numbers
from ...data.conversions import keys_of
from ...data.records import python_values
from ...leaves.category import all_symbols
from ...leaves.vocabulary import FEW_VALUES
from ...model import BaseModel
from ...schema.errors import UsageError, counted
from ...schema.spelling import bracketed
from ..display.text import number, percent
from ..display.values import brief
from ..train.validation import units_of
from .contents import Contents
from .histograms import (
    USUAL_KEY,
    Histogram,
    Profile,
    Series,
    address,
    series_at,
    shares_in,
)
from .rows_by_path import Place, commonest, places_in
from .subject import Subject

# The usual bound between a stable population and one that has moved.
_STABLE = 0.1
# Chance alone exceeds this many standard deviations once in 10,000 histograms.
_DEVIATIONS = 3.72
_MEDIANS = {"amounts": "median", "lengths": "median length", "bytes": "median bytes"}
_UNITS = {"amounts": "or less", "lengths": "items or fewer", "bytes": "bytes or fewer"}


class Drift(NamedTuple):
    path: str
    # The population stability index.
    psi: float
    change: str


def drifts(examples: Examples, subject: Subject, trained: Profile) -> list[Drift]:
    """The largest change at each place that has moved; the largest first."""
    units, found = units_of(examples), list[Drift]()
    for place in places_in(examples.forest).below():
        (path, keys), contents = address(place), Contents.at(place)
        known = trained.get(path, {}).get(keys)
        if not known or (subject.role(place) == "target" and _is_blank(contents)):
            continue
        series = list(series_at(place, contents, subject, units))
        changes = [
            Drift(place.path, psi, _change(each, known[each.name], contents))
            for each in series
            if each.name in known and (psi := _distance(each, known[each.name]))
        ]
        found += sorted(changes, key=lambda each: -each.psi)[:1]
        if series and contents.lengths is not None:
            found += _changed_keys(place, subject, trained[path], series[0])
    return sorted(found, key=lambda each: -each.psi)


def of_model(model: BaseModel, data: BaseBatch) -> list[dict[str, Any]]:
    if not (trained := model.provenance["profile"]):
        raise UsageError(
            "this model has no record of its training data to compare with"
        )
    if not len(examples := model.examples_of(data)):
        raise UsageError("the data has no examples")
    return [each._asdict() for each in drifts(examples, Subject(model), trained)]


def headline(found: Sequence[Drift]) -> str:
    count = counted(len(found), "field") if found else "No field"
    return f"{count} {'have' if found[1:] else 'has'} drifted from the training data."


def _is_blank(contents: Contents) -> bool:
    """As a target is in data that has no labels yet."""
    values = contents.values
    is_zero = isinstance(values, Numbers) and not values.values.any()
    return is_zero or not contents.is_set.any()


def _distance(series: Series, old: Histogram) -> float:
    shares = np.array(old["shares"]), shares_in(series.values, old)
    return _psi(*shares, old["observations"], series.observations)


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


def _change(series: Series, old: Histogram, contents: Contents) -> str:
    before, after = np.array(old["shares"]), shares_in(series.values, old)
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
    return f"{number(old['edges'][widest])} {_UNITS[series.name]} in {shares}"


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
    others = old["shares"][0], shares_in(keys, old)[0]
    if others[1] - others[0] > 2 * abs(after.get(key, 0) - before.get(key, 0)):
        return f"rare or new values in {_moved(*others)}"
    was = percent(before[key]) if key in before else "rare or unseen"
    return f"{brief(names[key])} in {percent(after.get(key, 0))}, was {was}"


def _changed_keys(
    place: Place,
    subject: Subject,
    trained: Mapping[str, Mapping[str, Histogram]],
    present: Series,
) -> Iterator[Drift]:
    """The keys of a map that are usual on one side, and unknown on the other."""
    own = address(place)[1]
    now = {address(each)[1]: each for each in place.by_key.values()}
    moves = [
        (each.path, 0.0, float(Contents.at(each).is_set.mean()))
        for keys, each in now.items()
        if keys not in trained and subject.role(each) == "input"
    ]
    for keys, histograms in trained.items():
        was = histograms["present"]
        if "key" in was and keys not in now and f"{keys.rpartition('/')[0]}/" == own:
            moves.append((place.path + bracketed(was["key"]), was["shares"][1], 0.0))
    counts = trained[own]["present"]["observations"], present.observations
    for path, old, new in moves:
        psi = _psi(np.array([1 - old, old]), np.array([1 - new, new]), *counts)
        if psi and old:
            yield Drift(path, psi, f"a lost key, which was in {percent(old)}")
        elif psi and new > USUAL_KEY:
            yield Drift(path, psi, f"a new key, which is in {percent(new)}")


def _moved(before: float, after: float) -> str:
    return f"{percent(after)}, was {percent(before)}"
