"""Examples, and the batches of them that `load` and `stream` return."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch

from ..imports import has_tools, need
from ..schema.errors import DataError, counted
from ..schema.tables import Schema, Table
from .columns import Array
from .forest import Forest
from .records import to_records


@dataclass(eq=False)
class Examples:
    forest: Forest
    # Arrays with an entry for each example. All have a "record": their position in
    # the input. `shaping.py` lists those that options add.
    facts: Mapping[str, Array]
    # The field that `--key` named, and the table of labels that was joined on it.
    key: str | None = None
    table: Any = None
    # Whether `--where` was applied.
    filtered: bool = False

    def __len__(self) -> int:
        return len(self.forest)

    def view(self, positions: Array) -> Self:
        """Some examples, over the same columns."""
        facts = {name: values[positions] for name, values in self.facts.items()}
        return replace(self, forest=self.forest.view(positions), facts=facts)

    def take(self, positions: Array) -> Self:
        return replace(self.view(positions), forest=self.forest.take(positions))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        facts = {n: np.concatenate([p.facts[n] for p in parts]) for n in parts[0].facts}
        forest = Forest.join([part.forest for part in parts])
        return replace(parts[0], forest=forest, facts=facts)


@dataclass(frozen=True)
class Skipped:
    """Adjacent tombstones, or bad records that `on_error="skip"` left out."""

    # The position of the first among all the records of the input, from 0.
    index: int
    count: int
    error: DataError


T = TypeVar("T", bound=Table)
Index = int | slice | Sequence[int] | Array | torch.Tensor
Skips = Iterable[Skipped]
CPU = torch.device("cpu")


class BaseBatch:
    """Examples, which by default are records, as exact, unpadded columns."""

    schema: ClassVar[Schema]

    def __init__(
        self, examples: Examples, skipped: Skips = (), device: torch.device = CPU
    ) -> None:
        self.examples, self.skipped, self.device = examples, tuple(skipped), device

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: Index) -> Self:
        """The examples at a position, a slice, a list of positions or a mask."""
        if isinstance(index, slice):
            index = np.arange(*index.indices(len(self)))
        rows = np.atleast_1d(index.cpu() if torch.is_tensor(index) else index)
        if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "biu"):
            raise TypeError("index a batch with an integer, slice, integers or a mask")
        if rows.dtype == bool:
            rows = np.arange(len(self))[rows]
        if rows.size and not -len(self) <= int(rows.min()) <= rows.max() < len(self):
            raise IndexError(f"index out of range for {counted(len(self), 'record')}")
        return type(self)(self.examples.take(rows.astype(np.int64)), (), self.device)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __add__(self, other: Self) -> Any:
        return self.join([self, other])

    @classmethod
    def join(cls, batches: Iterable[Self]) -> Any:
        return need("tools.connect.batches", "joining batches").join(cls, batches)

    def __repr__(self) -> str:
        noun = "example" if self.schema.item or self.schema.grouping else "record"
        title = f"Batch of {counted(len(self), f'{self.schema.root.name} {noun}')}"
        if has_tools():
            title = need("tools.display.outlines").of_batch(self, title)
        return title

    def to(self, device: str | torch.device) -> Self:
        """The same examples, with a model's features of them to be kept on `device`."""
        return type(self)(self.examples, self.skipped, torch.device(device))

    def table(self, table: type[T]) -> T:
        """The columns of one type: `data.table(loader.Order).total.values`."""
        if not self.examples.forest.is_tidy:
            self.examples = self.examples.take(np.arange(len(self)))
        forest = self.examples.forest
        return table(forest.columns, int(forest.sizes[self.schema.types[table].index]))

    def to_records(self) -> list[Any]:
        """The examples as plain Python values, under the schema's own names."""
        return to_records(self.examples.forest)
