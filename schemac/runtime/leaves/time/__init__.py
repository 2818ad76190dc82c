"""Times: cycles and differences, and seldom the date itself, which would not recur."""

from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from ...data.columns import Array, Column, Strings
from ...data.conversions import FARTHEST, NO_TIME, instants
from ...jit import compiled
from ...kernels import numbers
from ...schema.config import Config
from ...schema.errors import warn
from ..base import Dense, FieldEncoder, Scope, Term
from ..scale import Scale

_YEAR = 365 * numbers.DAY
# Only the season has to recur. Hours and weekdays do in all but the smallest data.
_PERIODS = np.zeros(numbers.CYCLE_FEATURES)
_PERIODS[[2, 5]] = _YEAR


class Clock(NamedTuple):
    """The scales of a time's age in its example, and of its gap to a sibling."""

    recency: Scale = Scale()
    elapsed: Scale = Scale()
    # That of the time itself, if its size may matter, as a date of birth's does.
    size: Scale = Scale()
    # For each cycle's features, 1 if they are read.
    cycles: Array = np.ones(numbers.CYCLE_FEATURES, np.float32)

    @classmethod
    def fit(cls, scope: Scope, bins: int, has_size: bool = False) -> Self:
        recency, elapsed, size = (Scale.fit(*e, scope, bins) for e in _gaps(scope))
        is_single = np.array_equal(scope.record, np.arange(len(scope.latest)))
        has_size |= is_single and _span(scope.times) > 5 * _YEAR
        # A cycle that the examples have not been through twice only tells the date.
        cycles = (_span(scope.latest) >= 2 * _PERIODS).astype(np.float32)
        return cls(recency, elapsed, size if has_size else Scale(), cycles)

    @property
    def scales(self) -> list[Scale]:
        size = [self.size] if self.size.edges.shape[1] > 1 else []
        return [self.recency, self.elapsed, *size]

    @property
    def width(self) -> int:
        return numbers.CYCLE_FEATURES + sum(each.width for each in self.scales)

    def features(self, scope: Scope) -> Array:
        gaps = _gaps(scope)
        cycles = np.zeros((len(scope.times), numbers.CYCLE_FEATURES), np.float32)
        compiled(numbers.cycles)(scope.times, gaps[0][1], cycles)
        pairs = zip(self.scales, gaps, strict=False)
        scaled = [scale.features(*gap, scope.context) for scale, gap in pairs]
        return np.concatenate([cycles * self.cycles, *scaled], axis=1)

    def measures(self, scope: Scope) -> dict[str, Array]:
        age, gap, time = (np.where(known, e, np.nan) for e, known in _gaps(scope))
        days = time / 86_400
        found = {"age": age, "gap": gap, "hour": days % 1, "weekday": days // 1 % 7}
        found |= {"season": days % 365.2425} if self.cycles.all() else {}
        return found | ({"time": time} if self.scales[2:] else {})


def _span(times: Array) -> float:
    known = times[times != NO_TIME]
    return float(np.ptp(np.quantile(known / 1.0, [0.01, 0.99]))) if len(known) else 0.0


def _gaps(scope: Scope) -> list[tuple[Array, Array]]:
    """Seconds to the anchor, from the sibling before and from 1970; and where known."""
    times, before = scope.times, np.full(len(scope.times), NO_TIME)
    for sibling in scope.siblings:
        np.maximum(before, np.where(sibling <= times, sibling, NO_TIME), out=before)
    # They are subtracted as integers, and halved, as five centuries would overflow.
    halves = times >> 1
    return [
        (((scope.latest[scope.record] >> 1) - halves) * 2e-9, times != NO_TIME),
        ((halves - (before >> 1)) * 2e-9, before != NO_TIME),
        (times * 1e-9, times != NO_TIME),
    ]


def without_placeholders(times: Array) -> Array:
    """The years 1 and 9999 mean no time. As anchors, they would make ages dates."""
    return np.where(np.abs(times) > FARTHEST - numbers.DAY, NO_TIME, times)


class Time(FieldEncoder):
    """Hour, weekday and season; age within the example; time since a sibling."""

    stats: Clock
    reads = "times"

    def __init__(self, config: Config, unit: str | None = None) -> None:
        super().__init__(config)
        self.unit = unit
        self.adopt(Clock())

    def adopt(self, stats: Clock) -> None:
        self.stats = stats
        self.set_width(stats.width)

    def instants(self, column: Column) -> Array:
        return without_placeholders(instants(column, self.scalar, self.unit))

    def calibrate(self, column: Column, scope: Scope) -> None:
        self.adopt(Clock.fit(scope, self.config.bins))

    def prepare(self, column: Column, scope: Scope) -> Dense:
        if isinstance(column, Strings):
            lost = (scope.times == NO_TIME) & column.mask()
            if column.lengths[lost].any():
                warn(f"'{self.label}' has strings that are no time; read as absent")
        return Dense(self.stats.features(scope), scope.device)

    def measures(self, column: Column, scope: Scope) -> dict[str, Array]:
        return self.stats.measures(scope)

    def forward(self, features: Tensor) -> Term:
        return Term(features, self.weight)
