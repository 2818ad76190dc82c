"""The keyword arguments of `fit`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...schema.errors import UsageError
from .resuming import StateFile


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
    progress: bool = True
    state_file: StateFile | None = None

    def __post_init__(self) -> None:
        if isinstance(self.use, str):
            object.__setattr__(self, "use", [self.use])
        for name in ("epochs", "batch_size", "learning_rate"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise UsageError(f"{name} must be above zero")
