"""The examples that `load` and `stream` return."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch

from .arrays import Array
from .drawing import draw
from .errors import DataError, counted
from .examples.examples import Examples
from .forest import Forest
from .outlines import batch_outline
from .records import to_records
from .schema import Schema, Table

T = TypeVar("T", bound=Table)
Index = int | slice | Sequence[int] | Array | torch.Tensor
_CPU = torch.device("cpu")
_MOST_LINES = 30


@dataclass(frozen=True)
class Skipped:
    """Adjacent tombstones, or bad records that `on_error="skip"` left out."""

    # The position of the first among all the records of the input, from 0.
    index: int
    count: int
    error: DataError


class BaseBatch:
    """Examples, which by default are records, as exact, unpadded columns."""

    schema: ClassVar[Schema]

    def __init__(
        self,
        examples: Examples,
        skipped: Iterable[Skipped] = (),
        device: torch.device | None = None,
    ) -> None:
        self._examples = examples
        self.skipped = tuple(skipped)
        self.device = device or _CPU

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: Index) -> Self:
        """The examples at a position, a slice, a list of positions or a mask."""
        examples = self._examples.take(_positions(index, len(self)))
        return type(self)(examples, device=self.device)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        noun = "example" if self.schema.item or self.schema.grouping else "record"
        title = f"Batch of {counted(len(self), f'{self.schema.root.name} {noun}')}"
        return draw(batch_outline(self._examples.forest, title), most=_MOST_LINES)

    def __reduce__(self) -> tuple[Any, ...]:
        # The schema stays with the class, so a DataLoader's workers send only arrays.
        examples = vars(self._examples).copy()
        forest = vars(examples.pop("forest")).copy()
        del forest["schema"]
        return self._unpickle, (forest, examples, self.skipped, self.device)

    @classmethod
    def _unpickle(
        cls, forest: dict[str, Any], examples: dict[str, Any], *rest: Any
    ) -> Self:
        return cls(Examples(Forest(cls.schema, **forest), **examples), *rest)

    def to(self, device: str | torch.device) -> Self:
        """The same examples, with a model's prepared features to be kept on `device`.

        The exact columns stay in host memory, where strings are hashed.
        """
        return type(self)(self._examples, self.skipped, torch.device(device))

    def table(self, table: type[T]) -> T:
        """The columns of one type: `data.table(loader.Order).total.values`."""
        forest = self._examples.forest
        if not forest.is_tidy:
            self._examples = replace(self._examples, forest=(forest := forest.take()))
        return table(forest.columns, int(forest.sizes[self.schema.types[table].index]))

    def to_records(self) -> list[Any]:
        """The examples as plain Python values, under the schema's own names."""
        return to_records(self._examples.forest)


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
