"""The keyword arguments of `fit`."""

import math
from dataclasses import dataclass

from ..errors import UsageError
from .resuming import StateFile


@dataclass(frozen=True)
class FitOptions:
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    seed: int
    split_by_time: str | None
    progress: bool
    state_file: StateFile | None = None

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "learning_rate"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise UsageError(f"{name} must be above zero")
