"""The keyword arguments of `fit`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...schema.errors import UsageError
from .resuming import StateFile


class Progress(NamedTuple):
    # From 1.
    epoch: int
    loss: float
    valid_loss: float | None
    # With the weights that were just validated.
    model: Any


@dataclass(frozen=True)
class FitOptions:
    # Those that are not given follow the size of the data.
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    # The FIELD by which the latest examples are held out, and not a random tenth.
    split_by_time: str | None = None
    # FIELDs to read although they look misleading.
    use: Sequence[str] = ()
    # Whether to add boosted trees and a linear model, where they help.
    blend: bool = True
    # How much each example counts: a FIELD, or a number for each.
    weight: Any = None
    # What decides a class: "balanced" or a dict of weights; or else a threshold.
    class_weight: str | Mapping[Any, float] | None = None
    threshold: str | float | None = None
    # The share of the labels that a number's intervals are to hold.
    interval: float | None = None
    # Called after each epoch. One that returns True ends the training.
    callbacks: Sequence[Callable[[Progress], object]] = ()
    progress: bool = True
    state_file: StateFile | None = None

    def __post_init__(self) -> None:
        if isinstance(self.use, str):
            object.__setattr__(self, "use", [self.use])
        if not (
            isinstance(self.callbacks, Sequence) and all(map(callable, self.callbacks))
        ):
            raise UsageError("callbacks must be a list of functions")
        for name in ("epochs", "batch_size", "learning_rate"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise UsageError(f"{name} must be above zero")
