"""From exact columns to a network's inputs, by way of the network's own modules."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from .arrays import Array
from .columns import Lists
from .features.categories import keys_of
from .features.scope import NO_TIME, Scope
from .nn.bags import Holder
from .nn.field import Remark
from .nn.inputs import Inputs, Rows
from .nn.prepared import Groups, PreparedColumn, ScalarLists
from .nn.product import Encoder
from .schema import Field, Table, Type
from .visible import Visible
from .walk import Visit


def calibrate(
    visible: Visible, only: Container[Field] | None = None
) -> dict[Field, Remark]:
    """Calibrate the modules whose tables have rows, and return what they noticed."""
    only = visible.modules if only is None else only
    records, contexts = _ancestry(visible)
    remarks = {
        field: remark
        for type_, record in records.items()
        for field, module in visible.by_type[type_].items()
        if field in only and (remark := module.survey(visible.columns[field], record))
    }
    for field, scope in _scopes(visible, records, contexts).items():
        if field in only:
            visible.modules[field].calibrate(visible.columns[field], scope)
    return remarks


def prepare(visible: Visible) -> Prepared:
    columns = {
        field: visible.modules[field].prepare(visible.columns[field], scope)
        for field, scope in _scopes(visible, *_ancestry(visible)).items()
        if field.scalar
    }
    return Prepared(visible, columns)


@dataclass(frozen=True)
class Prepared:
    """Featurised examples, from which minibatches are drawn."""

    visible: Visible
    columns: Mapping[Field, PreparedColumn]

    def work(self, records: Array) -> int:
        """What a minibatch costs, in rows. Each call of a layer counts as some."""
        total = 0
        for visit in self.visible.forest.walk(records, self.visible.modules):
            total += len(visit.rows)
            for field, module in self.visible.by_type[visit.type].items():
                total += 400 if isinstance(module, Holder) else 50
                if isinstance(lists := self.columns.get(field), ScalarLists):
                    offsets = lists.offsets
                    total += int((offsets[visit.rows + 1] - offsets[visit.rows]).sum())
        return max(total, 1)

    def to(self, device: torch.device) -> Prepared:
        columns = {field: column.to(device) for field, column in self.columns.items()}
        return replace(self, columns=columns)

    def embed(self, networks: Sequence[nn.Module], records: Array | None) -> Tensor:
        """The mean of the networks' embeddings: (records, dim)."""
        encoder = next(e for e in networks[0].children() if isinstance(e, Encoder))
        bias = encoder.combine.bias
        inputs = self.select(records, bias.new_zeros(0, len(bias)))
        embeddings: list[Tensor] = [network(inputs) for network in networks]
        return torch.stack(embeddings).mean(0) if networks[1:] else embeddings[0]

    def select(self, records: Array | None, nothing: Tensor) -> Inputs:
        """The inputs for some records, on the device of `nothing`."""
        device, forest = nothing.device, self.visible.forest
        visits: dict[Type, list[Visit]] = {}
        for visit in forest.walk(records, self.visible.modules):
            visits.setdefault(visit.type, []).append(visit)
        depths = {type_: own[-1].level + 1 for type_, own in visits.items()}
        levels: list[dict[type[Table], Rows]] = [
            {} for _ in range(max(depths.values()))
        ]
        for type_, own in visits.items():
            rows = [visit.rows for visit in own]
            leaves = {
                field.attribute: self.columns[field].select_each(rows, device)
                for field in self.visible.by_type[type_]
                if field in self.columns
            }
            for index, visit in enumerate(own):
                fields = {name: each[index] for name, each in leaves.items()}
                for field, branch in visit.branches.items():
                    links = branch.links
                    items = slice(branch.start, branch.start + len(links.rows))
                    groups = Groups.of(links.offsets, links.present, items, device)
                    fields[field.attribute] = groups
                levels[visit.level][type_.table] = Rows(len(visit.rows), fields)

        by_table: dict[type[Table], int] = {}
        for stage in forest.schema.stages:
            deepest = max(depths.get(type_, 1) for type_ in stage)
            by_table |= {type_.table: deepest for type_ in stage}
        return Inputs(levels, by_table, nothing)


def _scopes(
    visible: Visible, records: Mapping[Type, Array], contexts: Mapping[Type, Array]
) -> dict[Field, Scope]:
    """The scope of each encoded field whose table has any rows.

    A time that came with a later schema neither anchors nor precedes the earlier ones.
    """
    generations = sorted({0, *visible.settled.generations.values()})
    latest = {each: np.full(len(visible.forest), NO_TIME) for each in generations}
    scopes: dict[Field, Scope] = {}
    for type_, record in records.items():
        own = {f: visible.generation(type_, f) for f in visible.by_type[type_]}
        siblings: dict[Field, Array] = {}
        for field, module in visible.by_type[type_].items():
            column = visible.columns[field]
            times = module.instants(column)
            if times is None:
                continue
            owners = record
            if isinstance(column, Lists):
                owners = record.repeat(column.lengths)
            else:
                siblings[field] = times
            for each in generations[generations.index(own[field]) :]:
                np.maximum.at(latest[each], owners, times)
        for field, generation in own.items():
            anchors = latest[generation] if visible.anchors is None else visible.anchors
            others = [
                times
                for each, times in (siblings.items() if field in siblings else ())
                if each is not field and own[each] <= generation
            ]
            scopes[field] = Scope(record, contexts[type_], anchors, others)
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
        key = visible.pair_key(type_)
        if key and key.scalar and key in modules:
            column = forest.columns[key.index].take(rows)
            # An absent enum holds its first symbol, which a new schema may change.
            keys = keys_of(column, key.scalar) * column.mask()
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
                own = holder.stats.context
                context = np.where(inherits, contexts[type_][parents], own)
            else:
                context = contexts[type_][parents]
            contexts[child][children] = context
    return records, contexts
