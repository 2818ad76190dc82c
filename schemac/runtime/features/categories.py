"""Categories: a 64-bit key for any scalar, and a vocabulary of such keys."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from ..arrays import Array, positions_in
from ..columns import Column, Numbers, Strings
from ..jit import compiled
from ..kernels import indices
from ..scalars import Enumeration, Scalar

ABSENT = 0
# A vocabulary with no more values than this is a set of categories; none is rare.
FEW_VALUES = 32


def keys_of(column: Column, scalar: Scalar) -> Array:
    """Keys that stay the same when an enum is reordered or a number widened."""
    if isinstance(column, Strings):
        return column.hashes()
    assert isinstance(column, Numbers)
    values = column.values
    keys: Array
    if isinstance(scalar, Enumeration) and not scalar.numbered:
        names = Strings.of([symbol.encode() for symbol, _ in scalar.symbols] or [b""])
        keys = names.hashes()[values]
    elif scalar.paired:
        keys = values[:, 0] * 10**9 + values[:, 1]
    elif values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            wide = np.where(np.isnan(values), np.nan, values.astype(np.float64))
            whole = wide.astype(np.int64)
        keys = np.where(whole == wide, whole, wide.view(np.int64))
    else:
        keys = values.astype(np.int64)
    return keys


def all_symbols(scalar: Scalar) -> Numbers | None:
    """Every value of an enum, as a column."""
    if not isinstance(scalar, Enumeration):
        return None
    return Numbers(np.array(sorted(scalar.names()), np.int32))


@dataclass(frozen=True)
class Vocabulary:
    """Row 0 is for an absent value, then come shared rows, then one for each key."""

    keys: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    # How many rows the other keys are spread over.
    buckets: Array = field(default_factory=lambda: np.array(64))
    # How often calibration met each row; empty before that.
    counts: Array = field(default_factory=lambda: np.zeros(0, np.float32))

    @classmethod
    def fit(cls, keys: Array, counts: Array, most: int, buckets: int) -> Vocabulary:
        """Keep the most frequent of some distinct keys, if they were seen twice."""
        order = np.lexsort((keys, -counts))[:most]
        return cls(np.sort(keys[order[counts[order] > 1]]), np.array(buckets))

    def counting(self, rows: Array, counts: Array) -> Vocabulary:
        totals = np.bincount(rows, counts, len(self)).astype(np.float32)
        # That a value is absent is no rare detail.
        totals[ABSENT] = np.inf
        return replace(self, counts=totals)

    def __len__(self) -> int:
        return 1 + int(self.buckets) + len(self.keys)

    def rows(self, keys: Array) -> Array:
        rows = np.empty(len(keys), np.int64)
        compiled(indices.look_up)(self.keys, int(self.buckets), keys, rows)
        return rows

    def rows_in(self, old: Vocabulary) -> Array:
        """For each row, the row that meant the same in another vocabulary, or -1."""
        shared = np.arange(1 + int(self.buckets))
        if self.buckets != old.buckets:
            shared[1:] = -1
        places = positions_in(old.keys, self.keys)
        return np.append(shared, np.where(places < 0, -1, 1 + old.buckets + places))
