"""Numbers: reading any scalar as one, and scaling it by what calibration saw."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Array, positions_in
from ..columns import Column, Numbers, Strings
from ..jit import compiled
from ..kernels import numbers as kernel
from ..scalars import CALENDAR_DURATION, Scalar

# A context has its own statistics when there are this many of its values.
_FEWEST_VALUES = 16
_MOST_CONTEXTS = 1024
# Sums and squares of values stay finite below this.
_LARGEST = 1e150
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


@dataclass(frozen=True)
class Scale:
    """Centre, spread and quantiles for each context; the last row serves any other."""

    contexts: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    centres: Array = field(default_factory=lambda: np.zeros(1))
    spreads: Array = field(default_factory=lambda: np.ones(1))
    edges: Array = field(default_factory=lambda: np.zeros((1, 1)))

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

        centres, spreads, edges = zip(
            *(_describe(g, bins) for g in groups), strict=True
        )
        most = max(map(len, edges))
        padded = [np.pad(each, (0, most - len(each)), "edge") for each in edges]
        return cls(kept, np.array(centres), np.array(spreads), np.array(padded))

    @property
    def width(self) -> int:
        return int(kernel.RAMPS + self.edges.shape[1] - 1)

    def features(self, values: Array, present: Array, contexts: Array) -> Array:
        out = np.zeros((len(values), self.width), np.float32)
        scales = positions_in(self.contexts, contexts)
        compiled(kernel.expand)(
            values, present, scales, self.centres, self.spreads, self.edges, out
        )
        return out


def _describe(values: Array, bins: int) -> tuple[float, float, Array]:
    """A centre and spread that outliers do not move, and the edges of the bins."""
    ordered = np.sort(values)
    low, centre, high = np.quantile(ordered, [0.1, 0.5, 0.9], method="nearest")
    # For a normal distribution, this is the standard deviation.
    spread = (high - low) / 2.563 or ordered.std() or max(abs(centre), 1.0)
    edges = ordered[np.diff(ordered, prepend=-np.inf) > 0]
    if len(edges) > bins + 1:
        picks = np.linspace(0, len(ordered) - 1, bins + 1).round().astype(int)
        edges = np.unique(ordered[picks])
    return float(centre), max(float(spread), 1e-300), edges
