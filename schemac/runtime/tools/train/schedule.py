"""How long, how fast and with how many networks to train, by the size of the data."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from ...data.columns import Array

LEARNING_RATE = 5e-3
_FEWEST_STEPS = 800
_PATIENCE = 150
_MOST_MEMBERS = 5
# Between them, the members go through at most this many examples in an epoch, and
# this much work in all. The work is in rows, and takes a core about 45 seconds.
_EXAMPLES, _WORK = 30_000, 30_000_000


@dataclass(frozen=True)
class Schedule:
    epochs: int
    # Minibatches in an epoch.
    steps: int
    learning_rate: float
    # Whether there are so few examples that codes could be learned by heart.
    is_small: bool

    @classmethod
    def choose(
        cls, size: int, epochs: int | None, batch_size: int | None, rate: float | None
    ) -> Schedule:
        batch_size = batch_size or (32 if size < 1000 else 64 if size < 5000 else 128)
        steps = math.ceil(size / batch_size)
        epochs = epochs or max(
            math.ceil(_FEWEST_STEPS / steps), min(10, math.ceil(20_000 / steps))
        )
        return cls(epochs, steps, rate or LEARNING_RATE, size < 1000)

    @property
    def patience(self) -> int:
        """Epochs with a clearly worse validation loss before training stops."""
        return max(3, math.ceil(_PATIENCE / self.steps))

    @property
    def longest_plateau(self) -> int:
        """Epochs without a new low before it stops in any case."""
        return max(10, math.ceil(_FEWEST_STEPS / self.steps))

    def rate_at(self, step: int) -> float:
        """A linear warm-up, then half a cosine."""
        total = self.epochs * self.steps
        warm = max(total // 20, min(total // 4, 20), 1)
        if step < warm:
            return self.learning_rate * (step + 1) / warm
        # An epoch that is streamed may have a few steps more than were planned.
        angle = math.pi * (min(step, total - 1) - warm) / max(total - warm, 1)
        return self.learning_rate * (1 + math.cos(angle)) / 2


def members_for(examples: Array, work: Callable[[Array], int]) -> int:
    """Averaging networks helps most on small data, which is where it is cheap."""
    plan = Schedule.choose(len(examples), None, None, None)
    each = work(examples[:: plan.steps]) * plan.steps * plan.epochs
    return max(1, min(_MOST_MEMBERS, _EXAMPLES // len(examples), _WORK // each))
