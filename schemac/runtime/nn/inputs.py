"""What a network's `forward` is given: a minibatch, as rows of each type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from ..schema import Schema, Table, Type


class Rows:
    """Some rows of one type, with an attribute for each field that is encoded."""

    def __init__(self, size: int, fields: Mapping[str, Any]) -> None:
        self.__dict__.update(fields)
        self._size = size

    def __len__(self) -> int:
        return self._size

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


NO_ROWS = Rows(0, {})


class Inputs:
    """A minibatch. `batch[Order]` is the rows of that type."""

    def __init__(
        self,
        levels: Sequence[Mapping[type[Table], Rows]],
        depths: Mapping[type[Table], int],
        nothing: Tensor,
    ) -> None:
        self._levels = levels
        self._depths = depths
        # The embeddings of no rows, which is what lies below a cycle's last level.
        self.nothing = nothing

    @classmethod
    def of(
        cls, schema: Schema, parts: Mapping[tuple[Type, int], Rows], nothing: Tensor
    ) -> Inputs:
        """From the rows of each type at each level of its cycle."""
        levels: list[dict[type[Table], Rows]] = []
        depths: dict[Type, int] = {}
        for (type_, level), rows in parts.items():
            levels += [{} for _ in range(level + 1 - len(levels))]
            levels[level][type_.table] = rows
            depths[type_] = max(depths.get(type_, 0), level + 1)
        by_table: dict[type[Table], int] = {}
        for stage in schema.stages if levels[1:] else ():
            deepest = max(depths.get(type_, 1) for type_ in stage)
            by_table |= {type_.table: deepest for type_ in stage}
        return cls(levels, by_table, nothing)

    def __getitem__(self, table: type[Table]) -> Rows:
        return self._levels[0].get(table, NO_ROWS)

    def levels(self, table: type[Table]) -> list[Inputs]:
        """The levels of the cycle that `table` is in, deepest first; at least one."""
        levels = self._levels[: self._depths.get(table, 1)]
        return [Inputs([level], {}, self.nothing) for level in reversed(levels)]
