"""From an example's measures to its score: the share of training that was less odd."""

from typing import NamedTuple, Self

import numpy as np

from ...data.columns import Array

# Measures that are this near are equal, but for rounding.
_SLACK = 1e-4
# In nats. Where nearly all examples are alike, a trifle must not count for much.
_LEAST_SPREAD = 0.1


class Scoring(NamedTuple):
    # For each measure in training: its median, and from there to its last tenth.
    centres: Array
    spreads: Array
    # The oddness of the training examples, in order.
    known: Array

    @classmethod
    def fit(cls, measures: Array) -> Self:
        centres, highs = np.quantile(measures, [0.5, 0.9], axis=0)
        own = cls(centres, (highs - centres).clip(_LEAST_SPREAD), np.zeros(0))
        return own._replace(known=np.sort(own._oddness(measures)))

    def scores(self, measures: Array) -> Array:
        """Between two training examples, and beyond the ends, the order is kept."""
        known, own = self.known, self._oddness(measures - _SLACK * (1 + abs(measures)))
        counts = np.searchsorted(known, own)
        lows, highs = known[(counts - 1).clip(0)], known[counts.clip(0, len(known) - 1)]
        spans = np.where(
            highs > lows, highs - lows, abs(own - lows) + np.ptp(known) + 1
        )
        steps = counts.clip(1) + (own - lows) / spans
        return np.asarray(steps / (len(known) + 1))

    def _oddness(self, measures: Array) -> Array:
        return np.asarray(((measures - self.centres) / self.spreads).max(1))
