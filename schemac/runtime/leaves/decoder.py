"""What pretraining predicts of a leaf. Each folder here has a `decoder.py`."""

import functools
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array
from ..data.conversions import keys_of
from .base import FieldEncoder, Scope

# What stands for an absent value, among amounts and among keys.
NO_AMOUNT, NO_KEY = -np.inf, -(1 << 63)
# Whether to hide what is in these rows, and at these positions within them.
Hides = Callable[[Array, Array], Array]


class Aspect(NamedTuple):
    """Something to predict about a column's values."""

    # Floats are amounts, and integers are keys, which have no order.
    values: Array
    # The row that each is about, and its position if that row is a vector.
    rows: Array
    positions: Array | int = 0

    @classmethod
    def where_known(cls, amounts: Array) -> "Aspect":
        rows = np.flatnonzero(~np.isnan(amounts))
        return cls(amounts[rows].astype(np.float64), rows)


class LeafDecoder:
    """Each of its aspects is a method, which takes a column and its scope."""

    def __init__(self, leaf: Any) -> None:
        self.leaf = leaf

    def aspects(self, column: Any, scope: Scope) -> list[str]:
        """Those that suit this training data."""
        return ["value"]

    def value(self, column: Any, scope: Scope) -> Aspect:
        keys = np.where(column.mask(), keys_of(column, self.leaf.scalar), NO_KEY)
        return Aspect(keys, np.arange(len(column)))

    def present(self, column: Any, scope: Scope) -> Aspect:
        return Aspect(column.mask().astype(np.float64), np.arange(len(column)))

    def hide(self, column: Any, hides: Hides) -> Any:
        rows = np.arange(len(column))
        return column.take_or_absent(np.where(hides(rows, rows * 0), -1, rows))

    def divide(self, column: Any, hides: Hides) -> tuple[Any, Array]:
        """Without some parts of its long values; and which rows have such values."""
        return column, np.zeros(len(column), bool)

    def origin(self) -> float:
        """What its amounts are measured from."""
        return 0.0


def decoder_of(leaf: FieldEncoder) -> LeafDecoder:
    """The `Decoder` in the folder of the leaf's kind."""
    known = _decoders()
    kinds = (each.__module__ for each in type(leaf).__mro__)
    return next((known[each] for each in kinds if each in known), LeafDecoder)(leaf)


@functools.cache
def _decoders() -> dict[str, type[LeafDecoder]]:
    names = []
    for file in Path(__file__).parent.glob("*/decoder.py"):
        names.append(name := f"{__package__}.{file.parent.name}")
        # A generated folder has only the encoder, so the rest is found here.
        import_module(name).__path__.append(str(file.parent))
    return {name: import_module(f"{name}.decoder").Decoder for name in names}
