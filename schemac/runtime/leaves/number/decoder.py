"""A number is predicted as an amount, and also as a code or a time if it is one."""

from typing import Any

import numpy as np

from ...data.conversions import as_floats
from ..base import Scope
from ..decoder import NO_AMOUNT, Aspect
from ..time import decoder as time


class Decoder(time.Decoder):
    def aspects(self, column: Any, scope: Scope) -> list[str]:
        if scope.times is not None:
            return super().aspects(column, scope)
        return ["present"] if self.leaf.stats.is_muted else ["value"]

    def present(self, column: Any, scope: Scope) -> Aspect:
        if scope.times is not None:
            return super().present(column, scope)
        return Aspect(column.mask() * 1.0, np.arange(len(column)))

    def value(self, column: Any, scope: Scope) -> Aspect:
        values = as_floats(column, self.leaf.scalar, self.origin()).clip(-1e150, 1e150)
        return Aspect(
            np.where(column.mask(), values, NO_AMOUNT), np.arange(len(values))
        )

    def origin(self) -> float:
        return float(self.leaf.stats.origin)
