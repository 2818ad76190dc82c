"""Minibatches of one fixed shape, drawn on the device that holds the data.

Each list of rows or items has a capacity above its usual size. The last row of every
table is padding, and holds all the padding of the tables below it, so none reaches an
example. Nothing here reads a value back from the device.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, lengths_of, take_ranges
from ..columns import Links
from ..kernels import indices
from ..nn.inputs import Inputs, Rows
from ..nn.prepared import (
    Bundle,
    Dense,
    Groups,
    PreparedColumn,
    ScalarLists,
    Texts,
    Tokens,
    on,
)
from ..preparing import Prepared, ancestry
from ..schema import Field, Type

# The capacities hold this share of the sampled minibatches' sizes, and then some.
_QUANTILE, _HEADROOM = 0.99, 1.05
# The examples times the lists whose sizes are kept for each.
_MOST_SIZES = 2**27


class Unpaddable(Exception):
    """Data that must go through the network in its own shapes."""


class _Picked(NamedTuple):
    rows: Tensor
    is_real: Tensor


class _Ranges:
    """Some rows' items, up to a capacity."""

    def __init__(self, offsets: Tensor, capacity: int) -> None:
        self.offsets, self.capacity = offsets, capacity

    def take(self, picked: _Picked) -> tuple[Tensor, Tensor, _Picked]:
        """The rows' lengths, each item's owner, and the items."""
        starts = self.offsets[picked.rows]
        lengths = (self.offsets[picked.rows + 1] - starts) * picked.is_real
        ends = lengths.cumsum(0)
        places = torch.arange(self.capacity, device=ends.device)
        owners = torch.searchsorted(ends[:-1], places, right=True)
        is_real = places < ends[-1:]
        items = (places + (starts - ends + lengths)[owners]) * is_real
        return lengths, owners, _Picked(items, is_real)


class Padded:
    """Draws the minibatches that fit the capacities, which `samples` of them decide."""

    def __init__(
        self, prepared: Prepared, samples: Sequence[Array], nothing: Tensor
    ) -> None:
        self.size = max(map(len, samples)) + 1
        self._prepared, self._nothing = prepared.to(nothing.device), nothing
        self._samples, self._moved = samples, dict[int, tuple[Array, Tensor]]()
        self._sizes: list[Array] = []
        self._capacities: list[int] = []
        self._ranges: dict[tuple[Field, int, bool], _Ranges] = {}
        self._every: dict[Field, Tokens] = {}
        self._survey()
        self._table = np.column_stack([np.zeros(len(prepared), np.int32), *self._sizes])
        self._limits = np.array([1, *self._capacities])
        self._sizes.clear()

    def fits(self, records: Array) -> bool:
        is_within = (self._table[records].sum(0) < self._limits).all()
        return len(records) < self.size and bool(is_within)

    def pad(self, records: Array) -> Tensor:
        """What `select` takes, on the host: the records, and -1 for the padding."""
        padded = np.full(self.size, -1)
        padded[: len(records)] = records
        return torch.from_numpy(padded)

    def select(self, records: Tensor) -> Inputs:
        visible, parts = self._prepared.visible, {}
        roots = _Picked(self._on(visible.forest.roots)[records], records >= 0)
        waiting: dict[Type, list[_Picked]] = {visible.forest.root: [roots]}
        for visit in visible.visits:
            picked = _Picked(
                *map(torch.cat, zip(*waiting.pop(visit.type), strict=True))
            )
            fields: dict[str, Any] = {}
            for field in visible.by_type[visit.type]:
                if not field.child:
                    column = self._prepared.columns[field]
                    fields[field.attribute] = self._leaf(
                        field, visit.level, column, picked
                    )
                    continue
                links = visible.columns[field]
                assert isinstance(links, Links)
                ranges = self._ranges[field, visit.level, False]
                lengths, owners, items = ranges.take(picked)
                start = sum(len(each.rows) for each in waiting.get(field.child, ()))
                held = slice(start, start + ranges.capacity)
                groups = self._groups(lengths, owners, links.present, picked, held)
                fields[field.attribute] = groups
                if ranges.capacity:
                    children = items._replace(rows=self._on(links.rows)[items.rows])
                    waiting.setdefault(field.child, []).append(children)
            parts[visit.type, visit.level] = Rows(len(picked.rows), fields)
        return Inputs.of(visible.forest.schema, parts, self._nothing)

    def _leaf(
        self, field: Field, level: int, column: PreparedColumn, picked: _Picked
    ) -> Any:
        if isinstance(column, Dense):
            return column.whole(self._nothing.device).index_select(0, picked.rows)
        if isinstance(column, Bundle):
            parts = (c and self._leaf(field, level, c, picked) for c in column.columns)
            return column.make(*parts)
        if isinstance(column, ScalarLists):
            lengths, owners, items = self._ranges[field, level, False].take(picked)
            held = self._leaf(field, level, column.items, items)
            return self._groups(lengths, owners, column.present, picked, held)
        assert isinstance(column, Texts)
        texts = picked._replace(rows=self._on(column.text_of_row)[picked.rows])
        if (field, level, True) not in self._ranges:
            return self._every[field]._replace(text_of_row=texts.rows, vectors={})
        _, owners, items = self._ranges[field, level, True].take(texts)
        tokens, shares = (
            self._leaf(field, level, each, items)
            for each in (column.tokens, column.shares)
        )
        wholes = self._leaf(field, level, column.wholes, texts)
        order = torch.arange(len(wholes), device=wholes.device)
        return Tokens(tokens, shares, owners, wholes, order, {})

    def _groups(
        self,
        lengths: Tensor,
        owners: Tensor,
        present: Array | None,
        picked: _Picked,
        items: Any,
    ) -> Groups:
        is_absent = torch.zeros_like(picked.is_real)
        if present is not None:
            is_absent = ~self._on(present)[picked.rows]
        sizes = torch.stack([lengths.float().log1p(), lengths == 0, is_absent], 1)
        ends = lengths[:-1].cumsum(0)
        offsets = torch.cat([ends.new_zeros(1), ends, ends.new_full((1,), len(owners))])
        return Groups(offsets, owners, sizes, items)

    def _on(self, array: Array) -> Tensor:
        """An array's copy on the device, which is made by the first `select`."""
        if id(array) not in self._moved:
            self._moved[id(array)] = array, on(self._nothing.device, array)
        return self._moved[id(array)][1]

    def _survey(self) -> None:
        visible = self._prepared.visible
        origins = ancestry(visible)
        for visit in visible.visits:
            rows, level = visit.rows, visit.level
            records = origins[visit.type][indices.RECORD, rows]
            for field, branch in visit.branches.items():
                links = visible.columns[field]
                assert isinstance(links, Links)
                self._add(
                    (field, level, False), links.offsets, records, branch.links.lengths
                )
            for field in visible.by_type[visit.type]:
                if not field.child:
                    self._survey_leaf(
                        field, level, self._prepared.columns[field], rows, records
                    )

    def _survey_leaf(
        self,
        field: Field,
        level: int,
        column: PreparedColumn,
        rows: Array,
        records: Array,
    ) -> None:
        if isinstance(column, ScalarLists):
            offsets, items = take_ranges(column.offsets, rows)
            lengths = lengths_of(offsets)
            self._add((field, level, False), column.offsets, records, lengths)
            self._survey_leaf(
                field, level, column.items, items, records.repeat(lengths)
            )
        elif isinstance(column, Texts):
            lengths = lengths_of(column.offsets)[column.text_of_row[rows]]
            # All the distinct texts together may be shorter than one minibatch's.
            if lengths.sum() * self.size / len(self._prepared) < column.offsets[-1]:
                self._add((field, level, True), column.offsets, records, lengths)
            elif field not in self._every:
                self._every[field] = column.every(self._nothing, self._nothing.device)
        elif not isinstance(column, Dense | Bundle):
            raise Unpaddable

    def _add(
        self,
        key: tuple[Field, int, bool],
        offsets: Array,
        records: Array,
        lengths: Array,
    ) -> None:
        count, capacity = len(self._prepared), 0
        if lengths.any():
            if len(self._sizes) * count > _MOST_SIZES:
                raise Unpaddable
            sizes = np.bincount(records, lengths, count).astype(np.int32)
            totals = [sizes[each].sum() for each in self._samples]
            capacity = int(np.quantile(totals, _QUANTILE) * _HEADROOM) + 8
            self._sizes.append(sizes)
            self._capacities.append(capacity)
        self._ranges[key] = _Ranges(self._on(offsets), capacity)
