"""The records that `load` and `stream` return."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch

from .arrays import Array
from .columns import Column
from .errors import DataError, counted
from .forest import Forest
from .records import to_records
from .schema import Schema, Table

T = TypeVar("T", bound=Table)
Index = int | slice | Sequence[int] | Array | torch.Tensor


@dataclass(frozen=True)
class Skipped:
    """Adjacent records that `on_error="skip"` left out."""

    # The position of the first among all the records of the input, from 0.
    index: int
    count: int
    error: DataError


class BaseBatch:
    """Records as exact, unpadded columns."""

    schema: ClassVar[Schema]

    def __init__(
        self,
        forest: Forest,
        skipped: Sequence[Skipped] = (),
        device: torch.device | None = None,
    ) -> None:
        self._forest = forest
        self.skipped = tuple(skipped)
        self.device = device or torch.device("cpu")

    def __len__(self) -> int:
        return len(self._forest)

    def __getitem__(self, index: Index) -> Self:
        """The records at a position, a slice, a list of positions or a mask."""
        forest = self._forest.take(_positions(index, len(self)))
        return type(self)(forest, device=self.device)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<Batch of {counted(len(self), f'{self.schema.root.name} record')}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # The schema stays with the class, so a DataLoader's workers send only arrays.
        forest = self._forest
        parts = forest.columns, forest.sizes, forest.roots, self.skipped, self.device
        return self._unpickle, parts

    @classmethod
    def _unpickle(
        cls, columns: Sequence[Column], sizes: Array, roots: Array, *rest: Any
    ) -> Self:
        return cls(Forest(cls.schema, columns, sizes, roots), *rest)

    def to(self, device: str | torch.device) -> Self:
        """The same records, with a model's prepared features to be kept on `device`.

        The exact columns stay in host memory, where strings are hashed.
        """
        return type(self)(self._forest, self.skipped, torch.device(device))

    def table(self, table: type[T]) -> T:
        """The columns of one type: `data.table(loader.Order).total.values`."""
        size = self._forest.sizes[self.schema.types[table].index]
        return table(self._forest.columns, int(size))

    def to_records(self) -> list[Any]:
        """The records as plain Python values, under the schema's own names."""
        return to_records(self._forest)


def _positions(index: Index, size: int) -> Array:
    if isinstance(index, slice):
        return np.arange(*index.indices(size))
    array = index.cpu().numpy() if torch.is_tensor(index) else np.asarray(index)
    if array.ndim == 0:
        array = np.array([operator.index(array.item())])
    if array.ndim > 1 or (array.size and array.dtype.kind not in "biu"):
        raise TypeError("index a batch with an integer, a slice, integers or a mask")
    if array.dtype == bool:
        if len(array) != size:
            raise IndexError(f"a mask of {len(array)} does not fit {size} records")
        return np.flatnonzero(array)
    if array.size and not -size <= int(array.min()) <= int(array.max()) < size:
        raise IndexError(f"index out of range for {counted(size, 'record')}")
    return array.astype(np.int64)
