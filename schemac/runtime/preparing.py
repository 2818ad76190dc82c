"""From exact columns to a network's inputs, by way of the network's own modules.

A field without a module, such as a target, plays no part: not in statistics, not as a
time anchor, and not through the rows beneath it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .arrays import Array
from .columns import Lists
from .features.categories import keys_of
from .features.scope import NO_TIME, Scope
from .forest import Forest
from .nn.bags import Holder
from .nn.inputs import Inputs, Rows
from .nn.leaves import FieldEncoder
from .nn.prepared import Groups, PreparedColumn
from .nn.product import Encoder
from .schema import Field, Schema, Table, Type

Modules = Mapping[Field, FieldEncoder]


def encoders_of(network: nn.Module, schema: Schema) -> dict[Type, Encoder]:
    encoders = [each for each in network.children() if isinstance(each, Encoder)]
    return {schema.types[each._table]: each for each in encoders}


def field_modules(network: nn.Module, schema: Schema) -> dict[Field, FieldEncoder]:
    return {
        field: module
        for type_, encoder in encoders_of(network, schema).items()
        for field in type_.fields
        if isinstance(module := encoder._modules.get(field.attribute), FieldEncoder)
    }


def calibrate(forest: Forest, modules: Modules) -> None:
    forest = _encoded_part(forest, modules)
    for field, scope in _scopes(forest, modules).items():
        modules[field].calibrate(forest.columns[field.index], scope)


def prepare(forest: Forest, modules: Modules) -> Prepared:
    forest = _encoded_part(forest, modules)
    columns = {
        field: modules[field].prepare(forest.columns[field.index], scope)
        for field, scope in _scopes(forest, modules).items()
    }
    return Prepared(forest, modules, columns)


@dataclass(frozen=True)
class Prepared:
    """Featurised records, from which minibatches are drawn."""

    forest: Forest
    modules: Modules
    columns: Mapping[Field, PreparedColumn]

    def to(self, device: torch.device) -> Prepared:
        columns = {field: column.to(device) for field, column in self.columns.items()}
        return replace(self, columns=columns)

    def select(self, records: Array | None, nothing: Tensor) -> Inputs:
        """The inputs for some records, on the device of `nothing`."""
        device = nothing.device
        levels: list[dict[type[Table], Rows]] = [{}]
        depths: dict[Type, int] = {}
        for visit in self.forest.walk(records, self.modules):
            fields: dict[str, Any] = {
                field.attribute: self.columns[field].select(visit.rows, device)
                for field in visit.type.fields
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
        for stage in self.forest.schema.stages:
            deepest = max(depths.get(type_, 1) for type_ in stage)
            by_table |= {type_.table: deepest for type_ in stage}
        return Inputs(levels, by_table, nothing)


def _encoded_part(forest: Forest, modules: Modules) -> Forest:
    unread = any(each.child and each not in modules for each in forest.schema.fields)
    return forest.take(follow=modules) if unread else forest


def _scopes(forest: Forest, modules: Modules) -> dict[Field, Scope]:
    """The scope of each encoded field of scalars whose table has any rows."""
    records, contexts = _ancestry(forest, modules)
    latest = np.full(len(forest), NO_TIME)
    scopes: dict[Field, Scope] = {}
    for type_, record in records.items():
        leaves = [each for each in type_.fields if each.scalar and each in modules]
        earliest = None
        for field in leaves:
            column = forest.columns[field.index]
            times = modules[field].instants(column)
            if times is None:
                continue
            if isinstance(column, Lists):
                np.maximum.at(latest, record.repeat(column.lengths), times)
                continue
            np.maximum.at(latest, record, times)
            times = np.where(times == NO_TIME, np.iinfo(np.int64).max, times)
            earliest = times if earliest is None else np.minimum(earliest, times)
        scope = Scope(record, contexts[type_], latest, earliest)
        scopes |= dict.fromkeys(leaves, scope)
    return scopes


def _ancestry(
    forest: Forest, modules: Modules
) -> tuple[dict[Type, Array], dict[Type, Array]]:
    """For each row of each type that has any: its record, and its context."""
    records: dict[Type, Array] = {}
    contexts: dict[Type, Array] = {}
    keyed: dict[Type, Array] = {}

    def start(type_: Type) -> None:
        if type_ not in records:
            size = forest.sizes[type_.index]
            records[type_], contexts[type_] = np.zeros((2, size), np.int64)
            keyed[type_] = np.zeros(size, bool)

    start(forest.schema.root)
    records[forest.schema.root][forest.roots] = np.arange(len(forest))
    for visit in forest.walk(follow=modules):
        type_, rows = visit.type, visit.rows
        key = type_.fields[0] if type_.is_entry else None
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
