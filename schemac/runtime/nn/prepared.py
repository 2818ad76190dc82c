"""Prepared columns: featurised once, and then drawn from for every minibatch.

Indices are worked out on the host, so a minibatch never waits for an accelerator.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, join, owners_of, renumber, take_ranges
from ..features.categories import FEW_VALUES
from ..features.text import Tokenized
from ..jit import compiled
from ..kernels import indices

T = TypeVar("T")
# Where a minibatch goes. With None, it has arrays in the place of tensors.
Device = torch.device | None


class PreparedColumn(ABC):
    @abstractmethod
    def select(self, rows: Array, device: Device) -> Any:
        """What the field's module takes for these rows."""

    def select_each(self, levels: Sequence[Array], device: Device) -> list[Any]:
        """The same for each level of a cycle."""
        return [self.select(rows, device) for rows in levels]

    @abstractmethod
    def to(self, device: torch.device) -> Self: ...


def on(device: Device, array: Array) -> Tensor:
    if device is None:
        return cast(Tensor, array)
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.to(device, non_blocking=True)


def has_none(rows: Tensor) -> bool:
    """Whether work on the rows can be skipped. An exported graph must suit any size."""
    return not torch.compiler.is_exporting() and not len(rows)


class Dense(PreparedColumn):
    """Features or an index for each row: an array, until it is moved to a device."""

    def __init__(self, values: Array | Tensor) -> None:
        self.values = values

    def select(self, rows: Array, device: Device) -> Tensor:
        if isinstance(self.values, np.ndarray):
            return on(device, self.values.take(rows, 0))
        return self.values.index_select(0, on(self.values.device, rows)).to(device)

    def whole(self, device: Device) -> Tensor:
        values = self.values
        return (
            on(device, values) if isinstance(values, np.ndarray) else values.to(device)
        )

    def to(self, device: torch.device) -> Self:
        return type(self)(self.whole(device))


class Bundle(PreparedColumn, Generic[T]):
    """Several columns of one field, which `make` puts together."""

    def __init__(self, make: Callable[..., T], *columns: Dense | None) -> None:
        self.make, self.columns = make, columns

    def select(self, rows: Array, device: Device) -> T:
        return self.make(*[c and c.select(rows, device) for c in self.columns])

    def to(self, device: torch.device) -> Self:
        return type(self)(self.make, *(c and c.to(device) for c in self.columns))


class Tokens(NamedTuple):
    """Some of a `Tokenized` column."""

    tokens: Tensor  # (tokens,)
    shares: Tensor  # (tokens,)
    owners: Tensor  # (tokens,): the text that each is in
    wholes: Tensor  # (texts,)
    text_of_row: Tensor  # (rows,)
    # The texts' vectors by the module that made them, for a cycle's levels to share.
    vectors: dict[object, Tensor]

    def split(self, sizes: Sequence[int]) -> list["Tokens"]:
        spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return [self._replace(text_of_row=self.text_of_row[a:b]) for a, b in spans]


@dataclass
class Texts(PreparedColumn):
    """The tokens of each distinct text, and which text each row has."""

    text_of_row: Array
    offsets: Array
    tokens: Dense
    shares: Dense
    wholes: Dense

    @classmethod
    def of(cls, texts: Tokenized) -> Self:
        parts = Dense(texts.tokens), Dense(texts.shares), Dense(texts.wholes)
        return cls(texts.text_of_row, texts.offsets, *parts)

    def select(self, rows: Array, device: Device) -> Tokens:
        codes, count = self.text_of_row.take(rows), len(self.offsets) - 1
        if count <= FEW_VALUES or len(rows) == len(self.text_of_row):
            return self.every(on(device, codes), device)
        texts, codes = renumber(codes, count)
        offsets, picks = take_ranges(self.offsets, texts)
        return Tokens(
            self.tokens.select(picks, device),
            self.shares.select(picks, device),
            on(device, owners_of(offsets)),
            self.wholes.select(texts, device),
            on(device, codes),
            {},
        )

    def every(self, text_of_row: Tensor, device: Device) -> Tokens:
        """With all the texts, whether these rows have them or not."""
        tokens, shares = self.tokens.whole(device), self.shares.whole(device)
        owners, wholes = on(device, owners_of(self.offsets)), self.wholes.whole(device)
        return Tokens(tokens, shares, owners, wholes, text_of_row, {})

    def select_each(self, levels: Sequence[Array], device: Device) -> list[Tokens]:
        # A look-up for each level would cost a gradient of the whole table for each.
        whole = self.select(join(levels), device)
        return whole.split(list(map(len, levels))) if levels[1:] else [whole]

    def to(self, device: torch.device) -> Self:
        parts = (each.to(device) for each in (self.tokens, self.shares, self.wholes))
        return type(self)(self.text_of_row, self.offsets, *parts)


class Groups(NamedTuple):
    """Which items each row holds. A row's items are adjacent."""

    offsets: Tensor  # (rows + 1,)
    owners: Tensor  # (items,)
    sizes: Tensor  # (rows, 3): the log of the count, whether empty, whether absent
    # Where the items are in their type's embeddings, as a slice or, in an exported
    # graph, as indices; or for scalars, their features.
    items: Any

    @property
    def is_empty(self) -> Tensor:
        return self.sizes[:, 1:2]

    @property
    def counts(self) -> Tensor:
        return (self.offsets[1:] - self.offsets[:-1])[:, None]

    @classmethod
    def of(
        cls, offsets: Array, present: Array | None, items: Any, device: Device
    ) -> Self:
        sizes = np.empty((len(offsets) - 1, 3), np.float32)
        compiled(indices.sizes)(offsets, sizes)
        if present is not None:
            sizes[:, 2] = ~present
        owners = owners_of(offsets)
        return cls(on(device, offsets), on(device, owners), on(device, sizes), items)


@dataclass(frozen=True)
class ScalarLists(PreparedColumn):
    offsets: Array
    present: Array | None
    items: PreparedColumn

    def select(self, rows: Array, device: Device) -> Groups:
        offsets, picks = take_ranges(self.offsets, rows)
        present = None if self.present is None else self.present[rows]
        return Groups.of(offsets, present, self.items.select(picks, device), device)

    def to(self, device: torch.device) -> Self:
        return replace(self, items=self.items.to(device))
