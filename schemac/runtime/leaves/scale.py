"""Scaling numbers by what calibration saw."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ..data.columns import Array
from ..jit import compiled
from ..kernels import numbers
from .base import Scope
from .noticing import blurred, is_shared

# A context has its own statistics when there are this many of its values.
_FEWEST_VALUES, _MOST_CONTEXTS = 16, 1024
# Sums and squares of values stay finite below this.
LARGEST = 1e150
# A sentinel is this many times farther from the other values than those are spread.
_SENTINEL_GAP = 3
_ALL = np.zeros(0, bool)


class Scale(NamedTuple):
    """Centre, spread and quantiles for each context; the last row serves any other."""

    contexts: Array = np.zeros(0, np.int64)
    centres: Array = np.zeros(1)
    spreads: Array = np.ones(1)
    edges: Array = np.zeros((1, 1))
    # Values such as -999 that stand for something other than an amount.
    sentinels: Array = np.zeros((1, 0))

    @classmethod
    def fit(cls, values: Array, present: Array, scope: Scope, bins: int) -> Self:
        usable = np.flatnonzero(present & np.isfinite(values))
        if not len(usable):
            return cls()
        values = values.clip(-LARGEST, LARGEST)
        order = usable[np.argsort(values[usable])]
        contexts = scope.context[order]
        groups, keys = [order], contexts[:1].copy()
        if (contexts != contexts[0]).any():
            shared = np.flatnonzero(is_shared(contexts, scope.record[order]))
            keys, counts = np.unique(contexts[shared], return_counts=True)
            by_context = shared[np.argsort(contexts[shared], kind="stable")]
            groups = np.split(order[by_context], counts.cumsum())
            common = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CONTEXTS])
            common = common[counts[common] >= _FEWEST_VALUES]
            groups, keys = [groups[index] for index in common], keys[common]
        rows = [_describe(values[e], scope.record[e], bins) for e in (*groups, order)]
        centres, spreads, *ragged = zip(*rows, strict=True)
        return cls(keys, np.array(centres), np.array(spreads), *map(_padded, ragged))

    @property
    def width(self) -> int:
        width: int = numbers.RAMPS + self.edges.shape[1] - 1
        return width

    def features(self, values: Array, present: Array | None, contexts: Array) -> Array:
        out = np.zeros((len(values), self.width), np.float32)
        present = _ALL if present is None else present
        compiled(numbers.expand)(values, present, contexts, tuple(self), out)
        return out


def _padded(rows: Sequence[Array]) -> Array:
    widest = max(map(len, rows))
    return np.array([np.append(row, [np.nan] * (widest - len(row))) for row in rows])


def _describe(
    ordered: Array, records: Array, bins: int
) -> tuple[float, float, Array, Array]:
    """A centre and spread that outliers do not move, the bins' edges, the sentinels."""
    distinct, firsts, counts = np.unique(ordered, return_index=True, return_counts=True)
    is_frequent = counts >= max(3, len(ordered) / 1000)
    recurs = is_shared(ordered, records)[firsts] & is_frequent
    is_amount = ~_are_sentinels(distinct, recurs)
    amounts = is_amount.repeat(counts)
    edges = np.unique(ordered := blurred(ordered[amounts], records[amounts]))
    low, centre, high = np.quantile(ordered, [0.1, 0.5, 0.9], method="nearest")
    # For a normal distribution, this is the standard deviation.
    spread = (high - low) / 2.563 or ordered.std() or max(abs(centre), 1.0)
    if len(edges) > bins + 1:
        picks = np.linspace(0, len(ordered) - 1, bins + 1).round().astype(int)
        edges = np.unique(ordered[picks])
    return float(centre), max(float(spread), 1e-300), edges, distinct[~is_amount]


def _are_sentinels(distinct: Array, recurs: Array) -> Array:
    """Up to two values at either end, if they recur far from the others."""
    found = np.zeros(len(distinct), bool)
    if len(distinct) >= 8:
        gap = _SENTINEL_GAP * np.ptp(np.quantile(distinct[2:-2], [0.05, 0.95]))
        for end in (slice(None), slice(None, None, -1)):
            for count in (1, 2):
                last, first = distinct[end][count - 1 : count + 1]
                if recurs[end][:count].all() and abs(first - last) > gap:
                    found[end][:count] = True
    return found
