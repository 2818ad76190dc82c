"""Prepared columns: featurised once, and then drawn from for every minibatch.

Indices are worked out on the host, so a minibatch never waits for an accelerator.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, lengths_of, owners_of, take_ranges


class PreparedColumn(Protocol):
    def select(self, rows: Array, device: torch.device) -> Any:
        """What the field's module takes for these rows."""

    def to(self, device: torch.device) -> Self: ...


def on(device: torch.device, array: Array) -> Tensor:
    return torch.from_numpy(array).to(device)


@dataclass(frozen=True)
class Dense:
    """Features or an index for each row."""

    values: Tensor

    def select(self, rows: Array, device: torch.device) -> Tensor:
        return self.values.index_select(0, on(self.values.device, rows)).to(device)

    def to(self, device: torch.device) -> Self:
        return replace(self, values=self.values.to(device))


class Tokens(NamedTuple):
    tokens: Tensor  # (tokens,)
    offsets: Tensor  # (distinct texts + 1,)
    text_of_row: Tensor  # (rows,)


@dataclass(frozen=True)
class Texts:
    """The tokens of each distinct text, and which text each row has."""

    codes: Array
    offsets: Array
    tokens: Dense

    def select(self, rows: Array, device: torch.device) -> Tokens:
        texts, text_of_row = np.unique(self.codes[rows], return_inverse=True)
        offsets, picks = take_ranges(self.offsets, texts)
        tokens = self.tokens.select(picks, device)
        return Tokens(tokens, on(device, offsets), on(device, text_of_row))

    def to(self, device: torch.device) -> Self:
        return replace(self, tokens=self.tokens.to(device))


class Groups(NamedTuple):
    """Which items each row holds. A row's items are adjacent."""

    offsets: Tensor  # (rows + 1,)
    owners: Tensor  # (items,)
    sizes: Tensor  # (rows, 3): the log of the count, whether empty, whether absent
    # Where the items are in their type's embeddings; or for scalars, their features.
    items: Any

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
class ScalarLists:
    offsets: Array
    present: Array | None
    items: PreparedColumn

    def select(self, rows: Array, device: torch.device) -> Groups:
        offsets, picks = take_ranges(self.offsets, rows)
        present = None if self.present is None else self.present[rows]
        return Groups.of(offsets, present, self.items.select(picks, device), device)

    def to(self, device: torch.device) -> Self:
        return replace(self, items=self.items.to(device))
