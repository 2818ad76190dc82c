"""From exact columns to a network's inputs, by way of the network's own modules."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .arrays import Array
from .columns import Lists
from .features.categories import keys_of
from .features.scope import NO_TIME, Scope
from .nn.bags import Holder
from .nn.inputs import Inputs, Rows
from .nn.prepared import Groups, PreparedColumn
from .paths import is_pair, key_field
from .schema import Field, Table, Type
from .visible import Visible


def calibrate(visible: Visible) -> None:
    for field, scope in _scopes(visible).items():
        visible.modules[field].calibrate(visible.columns[field], scope)


def prepare(visible: Visible) -> Prepared:
    columns = {
        field: visible.modules[field].prepare(visible.columns[field], scope)
        for field, scope in _scopes(visible).items()
    }
    return Prepared(visible, columns)


@dataclass(frozen=True)
class Prepared:
    """Featurised examples, from which minibatches are drawn."""

    visible: Visible
    columns: Mapping[Field, PreparedColumn]

    def to(self, device: torch.device) -> Prepared:
        columns = {field: column.to(device) for field, column in self.columns.items()}
        return replace(self, columns=columns)

    def select(self, records: Array | None, nothing: Tensor) -> Inputs:
        """The inputs for some records, on the device of `nothing`."""
        device, forest = nothing.device, self.visible.forest
        levels: list[dict[type[Table], Rows]] = [{}]
        depths: dict[Type, int] = {}
        for visit in forest.walk(records, self.visible.modules):
            fields: dict[str, Any] = {
                field.attribute: self.columns[field].select(visit.rows, device)
                for field in self.visible.by_type[visit.type]
                if field in self.columns
            }
            for field, branch in visit.branches.items():
                links = branch.links
                items = slice(branch.start, branch.start + len(links.rows))
                groups = Groups.of(links.offsets, links.present, items, device)
                fields[field.attribute] = groups
            if visit.level == len(levels):
                levels.append({})
            levels[visit.level][visit.type.table] = Rows(len(visit.rows), fields)
            depths[visit.type] = visit.level + 1

        by_table: dict[type[Table], int] = {}
        for stage in forest.schema.stages:
            deepest = max(depths.get(type_, 1) for type_ in stage)
            by_table |= {type_.table: deepest for type_ in stage}
        return Inputs(levels, by_table, nothing)


def _scopes(visible: Visible) -> dict[Field, Scope]:
    """The scope of each encoded field of scalars whose table has any rows."""
    records, contexts = _ancestry(visible)
    latest = np.full(len(visible.forest), NO_TIME)
    anchors = latest if visible.anchors is None else visible.anchors
    scopes: dict[Field, Scope] = {}
    for type_, record in records.items():
        leaves = [each for each in visible.by_type[type_] if each.scalar]
        earliest = None
        for field in leaves:
            column = visible.columns[field]
            times = visible.modules[field].instants(column)
            if times is None:
                continue
            if isinstance(column, Lists):
                np.maximum.at(latest, record.repeat(column.lengths), times)
                continue
            np.maximum.at(latest, record, times)
            times = np.where(times == NO_TIME, np.iinfo(np.int64).max, times)
            earliest = times if earliest is None else np.minimum(earliest, times)
        scope = Scope(record, contexts[type_], anchors, earliest)
        scopes |= dict.fromkeys(leaves, scope)
    return scopes


def _ancestry(visible: Visible) -> tuple[dict[Type, Array], dict[Type, Array]]:
    """For each row of each type that has any: its example, and its context."""
    forest, modules = visible.forest, visible.modules
    records: dict[Type, Array] = {}
    contexts: dict[Type, Array] = {}
    keyed: dict[Type, Array] = {}

    def start(type_: Type) -> None:
        if type_ not in records:
            size = forest.sizes[type_.index]
            records[type_], contexts[type_] = np.zeros((2, size), np.int64)
            keyed[type_] = np.zeros(size, bool)

    start(forest.root)
    records[forest.root][forest.roots] = np.arange(len(forest))
    for visit in forest.walk(follow=modules):
        type_, rows = visit.type, visit.rows
        key = key_field(type_) if is_pair(type_) else None
        if key and key.scalar and key in modules:
            keys = keys_of(forest.columns[key.index].take(rows), key.scalar)
            contexts[type_][rows], keyed[type_][rows] = keys, True
        for field, branch in visit.branches.items():
            holder, child, children = modules[field], field.child, branch.links.rows
            assert isinstance(holder, Holder) and child is not None
            if not len(children):
                continue
            start(child)
            parents = rows.repeat(branch.links.lengths)
            records[child][children] = records[type_][parents]
            keyed[child][children] = inherits = keyed[type_][parents]
            if not type_.is_boxed:
                context = np.where(inherits, contexts[type_][parents], holder.stats)
            else:
                context = contexts[type_][parents]
            contexts[child][children] = context
    return records, contexts
