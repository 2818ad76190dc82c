"""Turning values into classes: amounts by bins, and keys by a list of them.

Both keep the share of each class in each context. Their last row is for all the
contexts that training had too few of.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from ...data.columns import Array, positions_in
from ...leaves.decoder import NO_AMOUNT
from ...leaves.noticing import blurred
from ...leaves.vocabulary import FEW_VALUES

ABSENT, NOT_A_NUMBER, BELOW = range(3)
_BINS = 32
# There is one more for what lies above all the bins.
WIDTH = BELOW + _BINS + 2
# A key or a context is stored only if this many examples have it.
FEWEST = 5
_MOST_BINNED, _MOST_LISTED, _MOST_KEYS = 4096, 256, 2048
# What is added to each class's count, so that none is impossible.
_SMOOTHING = 0.1


class Bins(NamedTuple):
    contexts: Array
    log_shares: Array  # (contexts + 1, WIDTH)
    # A value is in the bin of the last edge that it reaches.
    edges: Array
    # A value for each class, and how far the values are spread.
    typical: Array
    spreads: Array

    @classmethod
    def fit(cls, values: Array, contexts: Array, units: Array) -> Self:
        known = commonest(contexts, units, FEWEST, _MOST_BINNED)
        rows = [_bins(values[e], units[e]) for e in _groups(known, contexts)]
        return cls(known, *map(np.array, zip(*rows, strict=True)))

    def classes(self, values: Array, slots: Array) -> Array:
        return _classes(values, self.edges[slots])

    def expected(self, log_shares: Array, slot: int) -> float | None:
        """The median of a distribution over the classes; None if that is absence."""
        if (shares := np.exp(log_shares))[ABSENT] > 0.5:
            return None
        totals = shares[BELOW:].cumsum()
        median = self.typical[slot, BELOW + (totals < totals[-1] / 2).sum()]
        return None if np.isnan(median) else float(median)

    def excess(self, values: Array, slots: Array, tail: float) -> Array:
        """How far each lies beyond all but a share at each end, in log spreads."""
        totals = np.exp(self.log_shares[:, BELOW:]).cumsum(1)
        ends = ((totals[:, :-1] < totals[:, -1:] * e).sum(1) for e in (tail, 1 - tail))
        low, high = (self.typical[slots, BELOW + each[slots]] for each in ends)
        beyond = np.maximum(low - values, values - high).clip(0)
        beyond = np.where(np.isfinite(beyond), beyond, 0)
        return np.asarray(np.log1p(beyond / self.spreads[slots]))


class Choices(NamedTuple):
    contexts: Array
    # The first class is for all other keys.
    log_shares: Array  # (contexts + 1, keys + 1)
    keys: Array

    @classmethod
    def fit(cls, values: Array, contexts: Array, units: Array) -> Self:
        known = commonest(contexts, units, FEWEST, _MOST_LISTED)
        lasting = _is_lasting(values, units)
        keys = commonest(values[lasting], units[lasting], FEWEST, _MOST_KEYS)
        classes = 1 + positions_in(keys, values)
        counts = [
            np.bincount(classes[each], minlength=len(keys) + 1)
            for each in _groups(known, contexts)
        ]
        return cls(known, np.array(list(map(_log_shares, counts))), keys)

    def classes(self, values: Array, slots: Array) -> Array:
        return 1 + positions_in(self.keys, values)


Table = Bins | Choices


def slots_in(table: Table, contexts: Array) -> Array:
    """The table's row for each context."""
    return positions_in(table.contexts, contexts) % (len(table.contexts) + 1)


def commonest(keys: Array, units: Array, fewest: float, most: int) -> Array:
    """Of the keys that so many units have, those that most do; sorted."""
    distinct, codes = np.unique(keys, return_inverse=True)
    pairs = np.unique(units * len(distinct) + codes)
    counts = np.bincount(pairs % max(len(distinct), 1), minlength=len(distinct))
    order = np.argsort(-counts, kind="stable")[:most]
    return np.sort(distinct[order[counts[order] >= fewest]])


def _is_lasting(keys: Array, units: Array) -> Array:
    """Not if it is one of many keys that each pass within a tenth of the data.

    Those name traces or sessions, of which later data has others.
    """
    distinct, codes = np.unique(keys, return_inverse=True)
    firsts, lasts = np.full(len(distinct), units.max()), np.zeros(len(distinct), int)
    np.minimum.at(firsts, codes, units)
    np.maximum.at(lasts, codes, units)
    is_brief = lasts - firsts < np.ptp(units) / 10
    shared = commonest(keys, units, FEWEST, len(keys))
    is_few = is_brief[np.searchsorted(distinct, shared)].sum() <= FEW_VALUES
    return np.asarray(~is_brief[codes] | is_few)


def _groups(known: Array, contexts: Array) -> Iterator[Array]:
    """The cells of each known context, and then all."""
    places = positions_in(known, contexts)
    ends = np.bincount(places + 1, minlength=len(known) + 1).cumsum()
    yield from np.split(np.argsort(places, kind="stable"), ends[:-1])[1:]
    yield np.arange(0, len(contexts), len(contexts) // 100_000 + 1)


def _log_shares(counts: Array) -> Array:
    counts = counts + _SMOOTHING
    return np.asarray(np.log(counts / counts.sum()), np.float32)


def _classes(values: Array, edges: Array) -> Array:
    classes = BELOW + (edges <= values[:, None]).sum(1)
    classes[np.isnan(values)] = NOT_A_NUMBER
    return np.where(values == NO_AMOUNT, ABSENT, classes)


def _bins(values: Array, units: Array) -> tuple[Array, Array, Array, float]:
    order = np.argsort(values, kind="stable")
    order = order[np.isfinite(values[order])]
    # The values of a few examples are not stored, so none is typical.
    is_known = len(np.unique(units[order])) >= FEWEST
    ordered = blurred(values[order], units[order]) if is_known else np.zeros(1)
    low, centre, high = np.quantile(ordered, [0.1, 0.5, 0.9], method="nearest")
    spread = max((high - low) / 2.563 or ordered.std() or abs(centre) or 1, 1e-150)
    edges = _edges(ordered, centre, spread)
    places = np.searchsorted(ordered, edges)
    middles = ordered[((places[:-1] + places[1:]) // 2).clip(max=len(ordered) - 1)]
    middles = np.where(np.diff(places), middles, (edges[:-1] + edges[1:]) / 2)
    typical = np.hstack([NO_AMOUNT, np.nan, ordered[0], middles, ordered[-1]])
    typical[BELOW:] *= 1 if is_known else np.nan
    counts = np.bincount(_classes(values, edges), minlength=WIDTH)
    return _log_shares(counts), edges, typical, float(spread)


def _edges(ordered: Array, centre: float, spread: float) -> Array:
    """Halfway between equal shares and equal widths, so tails and gaps hold little."""
    distinct, counts = np.unique(ordered, return_counts=True)
    above = np.nextafter(distinct, np.inf)
    if 2 * len(distinct) <= _BINS:
        # Each value has a bin, and so does each gap between them.
        edges = np.stack([distinct, above], axis=1).ravel()
        return np.pad(edges, (0, _BINS + 1 - len(edges)), mode="edge")
    scores = np.arcsinh((distinct - centre) / spread)
    ranks = counts.cumsum() - counts / 2
    places = sum((each - each[0]) / (np.ptp(each) or 1) for each in (scores, ranks))
    bins = _BINS if len(ordered) >= 1000 else _BINS // 2 if len(ordered) >= 100 else 6
    inner = np.interp(np.linspace(0, 2, bins + 1)[1:-1], places, scores)
    inner = (centre + spread * np.sinh(inner)).clip(distinct[0], distinct[-1])
    return np.pad(np.hstack([distinct[0], inner, above[-1]]), (0, _BINS - bins), "edge")
