"""Times: cycles and differences, never the date itself, which would not recur."""

from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from ...data.columns import Array, Column
from ...data.conversions import FARTHEST, NO_TIME, instants
from ...jit import compiled
from ...kernels import numbers
from ...schema.config import Config
from ..base import Dense, FieldEncoder, Scope, Term
from ..scale import Scale


class Clock(NamedTuple):
    """The scales of a time's age in its example, and of its gap to a sibling."""

    recency: Scale = Scale()
    elapsed: Scale = Scale()

    @classmethod
    def fit(cls, scope: Scope, bins: int) -> Self:
        return cls(*(Scale.fit(*gap, scope.context, bins) for gap in _gaps(scope)))

    @property
    def width(self) -> int:
        return numbers.CYCLE_FEATURES + self.recency.width + self.elapsed.width

    def features(self, scope: Scope) -> Array:
        recency, elapsed = _gaps(scope)
        cycles = np.zeros((len(scope.times), numbers.CYCLE_FEATURES), np.float32)
        compiled(numbers.cycles)(scope.times, recency[1], cycles)
        ages = self.recency.features(*recency, scope.context)
        gaps = self.elapsed.features(*elapsed, scope.context)
        return np.concatenate([cycles, ages, gaps], axis=1)


def _gaps(scope: Scope) -> list[tuple[Array, Array]]:
    """Seconds to the example's anchor and from the sibling before, and where known."""
    times, before = scope.times, np.full(len(scope.times), NO_TIME)
    for sibling in scope.siblings:
        np.maximum(before, np.where(sibling <= times, sibling, NO_TIME), out=before)
    # They are subtracted as integers, and halved, as five centuries would overflow.
    halves = times >> 1
    return [
        (((scope.latest[scope.record] >> 1) - halves) * 2e-9, times != NO_TIME),
        ((halves - (before >> 1)) * 2e-9, before != NO_TIME),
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
        return Dense(self.stats.features(scope), scope.device)

    def forward(self, features: Tensor) -> Term:
        return Term(features, self.weight)
