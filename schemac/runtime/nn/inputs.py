"""What a network's `forward` is given: a minibatch, as rows of each type."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..data.columns import Array, Lists, Ragged, take_ranges
from ..leaves.base import Device, Features, on
from ..schema.tables import Schema, Table, Type


class Rows:
    """Some rows of one type, with an attribute for each field that is encoded."""

    def __init__(self, size: int, fields: Mapping[str, Any]) -> None:
        vars(self).update(fields, _size=size)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


NO_ROWS = Rows(0, {})


@dataclass
class Inputs:
    """A minibatch. `batch[Order]` is the rows of that type."""

    schema: Schema
    # The rows of each type, at each level of its cycle.
    parts: Mapping[tuple[Type, int], Rows]
    # The embeddings of no rows, which is what lies below a cycle's last level.
    nothing: Tensor
    level: int = 0

    def __getitem__(self, table: type[Table]) -> Rows:
        return self.parts.get((self.schema.types[table], self.level), NO_ROWS)

    def levels(self, table: type[Table]) -> list[Self]:
        """The levels of the cycle that `table` is in, deepest first; at least one."""
        cycle = next(s for s in self.schema.stages if self.schema.types[table] in s)
        last = max((level for type_, level in self.parts if type_ in cycle), default=0)
        return [replace(self, level=level) for level in range(last, -1, -1)]


class Groups(NamedTuple):
    """Which items each row holds. A row's items are adjacent."""

    offsets: Tensor  # (rows + 1,)
    owners: Tensor  # (items,)
    sizes: Tensor  # (rows, 3): the log of the count, whether empty, whether absent
    # Where the items are in their type's embeddings, as a slice or as indices; or for
    # scalars, their features.
    items: Any

    @classmethod
    def of(cls, links: Ragged, items: Any, device: Device) -> Self:
        offsets, lengths, present = links.offsets, links.lengths, links.present
        sizes = np.empty((len(lengths), 3), np.float32)
        sizes[:, 0], sizes[:, 1] = np.log1p(links.counts), lengths == 0
        sizes[:, 2] = 0 if present is None else ~present
        owners = np.arange(len(lengths)).repeat(lengths)
        return cls(on(device, offsets), on(device, owners), on(device, sizes), items)


@dataclass
class ListFeatures(Features):
    lists: Lists[Any]
    items: Features

    def select(self, rows: Array, device: Device) -> Groups:
        offsets, picks = take_ranges(self.lists.offsets, rows)
        lists = Ragged(offsets, present=self.lists.present_at(rows))
        return Groups.of(lists, self.items.select(picks, device), device)


def has_none(rows: Tensor) -> bool:
    """Whether work on the rows can be skipped. An exported graph must suit any size."""
    return not torch.compiler.is_exporting() and not len(rows)
