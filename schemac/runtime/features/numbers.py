"""Numbers: reading any scalar as one, and scaling it by what calibration saw."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Array
from ..columns import Column, Numbers, Strings
from ..jit import compiled
from ..kernels import numbers as kernel
from ..scalars import CALENDAR_DURATION, Scalar
from .categories import Vocabulary

# A context has its own statistics when there are this many of its values.
_FEWEST_VALUES = 16
_MOST_CONTEXTS = 1024
# Sums and squares of values stay finite below this.
_LARGEST = 1e150
_MOST_SENTINELS = 4
# A sentinel is this many times farther from the other values than those are spread.
_SENTINEL_GAP = 3
# A whole number has a vector of its own if it was seen this often.
_FEWEST_FOR_CODE = 8
_MOST_CODES = 4096
_ALL = np.zeros(0, bool)
_SECONDS_IN = np.array([30 * 86_400, 86_400, 0.001])


def as_floats(column: Column, scalar: Scalar, origin: float = 0.0) -> Array:
    """The values less `origin`, which is taken off before integers are rounded."""
    if isinstance(column, Strings):
        distinct, codes = column.distinct()
        parsed = [_parse(value, scalar) for value in distinct.tolist()]
        return np.array(parsed, np.float64)[codes] - origin
    assert isinstance(column, Numbers)
    values = column.values
    floats: Array
    if scalar.paired:
        floats = (values[:, 0] - origin) + values[:, 1] * 1e-9
    elif origin and values.dtype in (np.int64, np.uint64):
        high, low = divmod(origin, 2.0**32)
        floats = ((values >> 32) - high) * 2.0**32 + ((values & 0xFFFFFFFF) - low)
    elif values.dtype.kind != "f":
        floats = values - np.float64(origin)
    else:
        # Widening a signalling NaN sets the "invalid" flag.
        with np.errstate(invalid="ignore"):
            floats = values.astype(np.float64) - origin
    return floats


def origin_of(column: Column) -> float:
    """Where to measure from, so that large integers keep their last digits."""
    if isinstance(column, Numbers) and column.values.dtype in (np.int64, np.uint64):
        values = column.values[column.mask()]
        if values.size and values.ndim == 1:
            low, high = int(values.min()), int(values.max())
            if high - low < 2**53 <= max(high, -low):
                return float(low)
    return 0.0


def _parse(value: bytes, scalar: Scalar) -> float:
    try:
        if scalar.precision:
            return float(int.from_bytes(value, "big", signed=True) / 10**scalar.scale)
        if scalar == CALENDAR_DURATION:
            return float(np.frombuffer(value, "<u4") @ _SECONDS_IN)
        return float(value)
    except (ValueError, OverflowError):
        return math.nan


def codes_of(values: Array, contexts: Array) -> Array:
    """A key for each value in its context."""
    keys: Array = (values + 0.0).view(np.int64) ^ contexts
    return keys


def fit_codes(values: Array, present: Array, contexts: Array, bins: int) -> Vocabulary:
    """Whole numbers that recur may be codes, whose order means nothing."""
    none = Vocabulary(buckets=np.array(1))
    usable = present & np.isfinite(values)
    is_whole = usable & (values == np.floor(values))
    if not is_whole.any():
        return none
    # Where fractions occur too, the whole values are amounts like any other.
    is_whole &= ~np.isin(contexts, np.unique(contexts[usable & ~is_whole]))
    values, contexts = values[is_whole], contexts[is_whole]
    keys, firsts, counts = np.unique(
        codes_of(values, contexts), return_index=True, return_counts=True
    )
    # Where there are few values, the ramps already tell them all apart.
    _, owners, sizes = np.unique(
        contexts[firsts], return_inverse=True, return_counts=True
    )
    is_code = (counts >= _FEWEST_FOR_CODE) & (sizes[owners] > bins + 1)
    if counts[is_code].sum() <= counts[sizes[owners] > bins + 1].sum() / 2:
        return none
    found = Vocabulary.fit(keys[is_code], counts[is_code], _MOST_CODES, buckets=1)
    return found.counting(found.rows(keys), counts)


@dataclass(frozen=True)
class Scale:
    """Centre, spread and quantiles for each context; the last row serves any other."""

    contexts: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    centres: Array = field(default_factory=lambda: np.zeros(1))
    spreads: Array = field(default_factory=lambda: np.ones(1))
    edges: Array = field(default_factory=lambda: np.zeros((1, 1)))
    # Values such as -999 that stand for something other than an amount.
    sentinels: Array = field(default_factory=lambda: np.zeros((1, 0)))

    @classmethod
    def fit(cls, values: Array, present: Array, contexts: Array, bins: int) -> Scale:
        usable = present & np.isfinite(values)
        values, contexts = values[usable].clip(-_LARGEST, _LARGEST), contexts[usable]
        if not len(values):
            return cls()
        groups, kept = [values], np.zeros(0, np.int64)
        if (contexts != contexts[0]).any():
            order = np.argsort(contexts, kind="stable")
            keys, starts, counts = np.unique(
                contexts[order], return_index=True, return_counts=True
            )
            common = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CONTEXTS])
            common = common[counts[common] >= _FEWEST_VALUES]
            groups[:0] = [values[order[starts[i] :][: counts[i]]] for i in common]
            kept = keys[common]
        else:
            groups, kept = [values, values], contexts[:1].copy()

        amounts, sentinels = zip(*map(_split_off_sentinels, groups), strict=True)
        centres, spreads, edges = zip(
            *(_describe(each, bins) for each in amounts), strict=True
        )
        tables = _padded(edges), _padded(sentinels)
        return cls(kept, np.array(centres), np.array(spreads), *tables)

    @functools.cached_property
    def width(self) -> int:
        return int(kernel.RAMPS + self.edges.shape[1] - 1)

    def features(self, values: Array, present: Array | None, contexts: Array) -> Array:
        out = np.zeros((len(values), self.width), np.float32)
        self.write(values, _ALL if present is None else present, contexts, out, 0)
        return out

    def write(
        self, values: Array, present: Array, contexts: Array, out: Array, start: int
    ) -> None:
        """Put the features in the zeros of `out`, from the column `start` on."""
        known = self.contexts, self.centres, self.spreads, self.edges, self.sentinels
        compiled(kernel.expand)(values, present, contexts, *known, out, start)


def _padded(rows: Sequence[Array]) -> Array:
    table = np.full((len(rows), max(map(len, rows))), np.nan)
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)] = row
    return table


def _split_off_sentinels(values: Array) -> tuple[Array, Array]:
    """The amounts in order, and the outermost values that recur far from them."""
    ordered = np.sort(values)
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > 0)
    distinct, counts = ordered[starts], np.diff(starts, append=len(ordered))
    recurs = counts >= max(3, len(ordered) / 1000)
    is_amount = np.ones(len(distinct), bool)
    if len(distinct) < 2 * _MOST_SENTINELS:
        return ordered, distinct[:0]
    # The other end may have sentinels too, so the spread is that of the inner values.
    inner = distinct[_MOST_SENTINELS // 2 : -_MOST_SENTINELS // 2]
    gap = _SENTINEL_GAP * np.ptp(np.quantile(inner, [0.05, 0.95]))
    for end in (slice(None), slice(None, None, -1)):
        for count in range(_MOST_SENTINELS // 2, 0, -1):
            last, first = distinct[end][count - 1 : count + 1]
            if recurs[end][:count].all() and abs(first - last) > gap:
                is_amount[end][:count] = False
                break
    return ordered[is_amount.repeat(counts)], distinct[~is_amount]


def _describe(ordered: Array, bins: int) -> tuple[float, float, Array]:
    """A centre and spread that outliers do not move, and the edges of the bins."""
    low, centre, high = np.quantile(ordered, [0.1, 0.5, 0.9], method="nearest")
    # For a normal distribution, this is the standard deviation.
    spread = (high - low) / 2.563 or ordered.std() or max(abs(centre), 1.0)
    edges = ordered[np.diff(ordered, prepend=-np.inf) > 0]
    if len(edges) > bins + 1:
        picks = np.linspace(0, len(ordered) - 1, bins + 1).round().astype(int)
        edges = np.unique(ordered[picks])
    return float(centre), max(float(spread), 1e-300), edges
