"""Prepared columns: featurised once, and then drawn from for every minibatch.

Indices are worked out on the host, so a minibatch never waits for an accelerator.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, join, lengths_of, owners_of, renumber, take_ranges

T = TypeVar("T")


class PreparedColumn(ABC):
    @abstractmethod
    def select(self, rows: Array, device: torch.device) -> Any:
        """What the field's module takes for these rows."""

    def select_each(self, levels: Sequence[Array], device: torch.device) -> list[Any]:
        """The same for each level of a cycle."""
        return [self.select(rows, device) for rows in levels]

    @abstractmethod
    def to(self, device: torch.device) -> Self: ...


def on(device: torch.device, array: Array) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.to(device, non_blocking=True)


@dataclass(frozen=True)
class Dense(PreparedColumn):
    """Features or an index for each row."""

    values: Tensor

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls(torch.from_numpy(values))

    def select(self, rows: Array, device: torch.device) -> Tensor:
        if self.values.is_cpu:
            return on(device, self.values.numpy().take(rows, 0))
        return self.values.index_select(0, on(self.values.device, rows)).to(device)

    def to(self, device: torch.device) -> Self:
        return replace(self, values=self.values.to(device))


class Bundle(PreparedColumn, Generic[T]):
    """Several columns of one field, which `make` puts together."""

    def __init__(self, make: Callable[..., T], *columns: Dense | None) -> None:
        self.make, self.columns = make, columns

    def select(self, rows: Array, device: torch.device) -> T:
        return self.make(*(c and c.select(rows, device) for c in self.columns))

    def to(self, device: torch.device) -> Self:
        return type(self)(self.make, *(c and c.to(device) for c in self.columns))


class Tokens(NamedTuple):
    tokens: Tensor  # (tokens,)
    offsets: Tensor  # (distinct texts + 1,)
    shares: Tensor  # (tokens,): one over the square root of the text's length
    text_of_row: Tensor  # (rows,)
    # For each text, its token as a whole value if it is short, and otherwise 0.
    wholes: Tensor
    # The texts' vectors by the module that made them, for a cycle's levels to share.
    vectors: dict[object, Tensor]


@dataclass(frozen=True)
class Texts(PreparedColumn):
    """The tokens of each distinct text, and which text each row has."""

    codes: Array
    offsets: Array
    tokens: Dense
    wholes: Dense

    def select(self, rows: Array, device: torch.device) -> Tokens:
        texts, text_of_row = renumber(self.codes[rows], len(self.offsets) - 1)
        offsets, picks = take_ranges(self.offsets, texts)
        tokens = self.tokens.select(picks, device)
        lengths = lengths_of(offsets)
        shares = (lengths.astype(np.float32) ** -0.5).repeat(lengths)
        arrays = (on(device, each) for each in (offsets, shares, text_of_row))
        return Tokens._make((tokens, *arrays, self.wholes.select(texts, device), {}))

    def select_each(
        self, levels: Sequence[Array], device: torch.device
    ) -> list[Tokens]:
        # A look-up for each level would cost a gradient of the whole table for each.
        whole = self.select(join(levels), device)
        if len(levels) == 1:
            return [whole]
        parts = torch.split(whole.text_of_row, [len(rows) for rows in levels])
        return [whole._replace(text_of_row=part) for part in parts]

    def to(self, device: torch.device) -> Self:
        return replace(
            self, tokens=self.tokens.to(device), wholes=self.wholes.to(device)
        )


class Groups(NamedTuple):
    """Which items each row holds. A row's items are adjacent."""

    offsets: Tensor  # (rows + 1,)
    owners: Tensor  # (items,)
    sizes: Tensor  # (rows, 3): the log of the count, whether empty, whether absent
    # Where the items are in their type's embeddings; or for scalars, their features.
    items: Any

    @property
    def is_empty(self) -> Tensor:
        return self.sizes[:, 1:2]

    @classmethod
    def of(
        cls, offsets: Array, present: Array | None, items: Any, device: torch.device
    ) -> Self:
        lengths = lengths_of(offsets)
        sizes = np.zeros((len(lengths), 3), np.float32)
        sizes[:, 0], sizes[:, 1] = np.log1p(lengths), lengths == 0
        if present is not None:
            sizes[:, 2] = ~present
        owners = owners_of(offsets)
        return cls(on(device, offsets), on(device, owners), on(device, sizes), items)


@dataclass(frozen=True)
class ScalarLists(PreparedColumn):
    offsets: Array
    present: Array | None
    items: PreparedColumn

    def select(self, rows: Array, device: torch.device) -> Groups:
        offsets, picks = take_ranges(self.offsets, rows)
        present = None if self.present is None else self.present[rows]
        return Groups.of(offsets, present, self.items.select(picks, device), device)

    def to(self, device: torch.device) -> Self:
        return replace(self, items=self.items.to(device))
