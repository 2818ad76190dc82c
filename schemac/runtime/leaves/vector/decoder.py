"""Each position of a vector is predicted as an amount of its own."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...data.columns import owners_of
from ..base import Scope
from ..decoder import Aspect, Hides, LeafDecoder


class Decoder(LeafDecoder):
    def aspects(self, column: Any, scope: Scope) -> list[str]:
        return ["value"]

    def value(self, column: Any, scope: Scope) -> Aspect:
        matrix, filled = self.leaf.raw(column)
        rows, positions = np.indices(matrix.shape).reshape(2, -1)
        values = matrix.clip(-1e150, 1e150).ravel()
        return Aspect(values, np.flatnonzero(filled)[rows], positions)

    def hide(self, column: Any, hides: Hides) -> Any:
        rows, items = owners_of(column.offsets), np.arange(len(column.items))
        is_hidden = hides(rows, items - column.offsets[rows])
        kept = column.items.take_or_absent(np.where(is_hidden, -1, items))
        return replace(column, items=kept)
