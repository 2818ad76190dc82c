"""The examples that `load` and `stream` return."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch

from ..imports import has_tools, need
from ..schema.errors import DataError, counted
from ..schema.tables import Schema, Table
from .arrays import Array
from .examples import Examples
from .records import to_records

T = TypeVar("T", bound=Table)
CPU = torch.device("cpu")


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
        device: torch.device = CPU,
    ) -> None:
        self.examples, self.skipped, self.device = examples, tuple(skipped), device

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(
        self, index: int | slice | Sequence[int] | Array | torch.Tensor
    ) -> Self:
        """The examples at a position, a slice, a list of positions or a mask."""
        if isinstance(index, slice):
            index = np.arange(*index.indices(len(self)))
        rows = np.atleast_1d(index.cpu() if torch.is_tensor(index) else index)
        if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "biu"):
            raise TypeError(
                "index a batch with an integer, a slice, integers or a mask"
            )
        if rows.dtype == bool:
            rows = np.arange(len(self))[rows]
        if rows.size and not -len(self) <= int(rows.min()) <= rows.max() < len(self):
            raise IndexError(f"index out of range for {counted(len(self), 'record')}")
        return type(self)(self.examples.take(rows.astype(np.int64)), (), self.device)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        noun = "example" if self.schema.item or self.schema.grouping else "record"
        title = f"Batch of {counted(len(self), f'{self.schema.root.name} {noun}')}"
        return (
            need("tools.display.outlines").of_batch(self, title)
            if has_tools()
            else title
        )

    def to(self, device: str | torch.device) -> Self:
        """The same examples, with a model's features of them to be kept on `device`."""
        return type(self)(self.examples, self.skipped, torch.device(device))

    def table(self, table: type[T]) -> T:
        """The columns of one type: `data.table(loader.Order).total.values`."""
        if not (forest := self.examples.forest).is_tidy:
            self.examples = replace(self.examples, forest=(forest := forest.take()))
        return table(forest.columns, int(forest.sizes[self.schema.types[table].index]))

    def to_records(self) -> list[Any]:
        """The examples as plain Python values, under the schema's own names."""
        return to_records(self.examples.forest)
