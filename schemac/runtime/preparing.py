"""From exact columns to a network's inputs, by way of the network's own modules."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .arrays import Array
from .columns import Lists
from .features.categories import keys_of
from .features.scope import NO_TIME, Scope
from .jit import compiled
from .kernels import indices, numbers
from .nn.bags import Holder
from .nn.field import Remark
from .nn.inputs import Inputs, Rows
from .nn.prepared import Device, Groups, PreparedColumn, ScalarLists
from .nn.product import Encoder
from .schema import Field, Type
from .visible import Visible
from .walk import Visit


def calibrate(
    visible: Visible, only: Container[Field] | None = None
) -> dict[Field, Remark]:
    """Calibrate the modules whose tables have rows, and return what they noticed."""
    only = visible.modules if only is None else only
    origins = ancestry(visible)
    remarks = {
        field: remark
        for type_, origin in origins.items()
        for field, module in visible.by_type[type_].items()
        if field in only
        and (remark := module.survey(visible.columns[field], origin[indices.RECORD]))
    }
    for field, scope in _scopes(visible, origins).items():
        if field in only:
            visible.modules[field].calibrate(visible.columns[field], scope)
    return remarks


def prepare(visible: Visible) -> Prepared:
    columns = {
        field: visible.modules[field].prepare(visible.columns[field], scope)
        for field, scope in _scopes(visible, ancestry(visible)).items()
        if field.scalar
    }
    return Prepared(visible, columns)


@dataclass(frozen=True)
class Prepared:
    """Featurised examples, from which minibatches are drawn."""

    visible: Visible
    columns: Mapping[Field, PreparedColumn]
    # Whether the features are tensors on a device, and no longer arrays.
    is_moved: bool = False

    def __len__(self) -> int:
        return len(self.visible.forest)

    @property
    def size(self) -> int:
        """The rows of all the tables, and the items of all the lists of scalars."""
        lists = [c for c in self.columns.values() if type(c) is ScalarLists]
        items = sum(int(each.offsets[-1]) for each in lists)
        return items + sum(len(visit.rows) for visit in self.visible.visits)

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
        return replace(self, columns=columns, is_moved=True)

    def embed(self, networks: Sequence[nn.Module], records: Array | None) -> Tensor:
        """The mean of the networks' embeddings: (records, dim)."""
        nothing = nothing_for(networks[0])
        inputs = self.select(records, nothing.device, nothing)
        embeddings: list[Tensor] = [network(inputs) for network in networks]
        return torch.stack(embeddings).mean(0) if networks[1:] else embeddings[0]

    def select(self, records: Array | None, device: Device, nothing: Any) -> Inputs:
        """The inputs for some records, or for all."""
        visible = self.visible
        walked = visible.visits
        if records is not None:
            walked = list(visible.forest.walk(records, visible.modules))
        visits: dict[Type, list[Visit]] = {}
        for visit in walked:
            visits.setdefault(visit.type, []).append(visit)
        parts = {}
        for type_, own in visits.items():
            rows = [visit.rows for visit in own]
            leaves = {
                field.attribute: self.columns[field].select_each(rows, device)
                for field in visible.by_type[type_]
                if field.scalar
            }
            for index, visit in enumerate(own):
                fields = {name: each[index] for name, each in leaves.items()}
                for field, branch in visit.branches.items():
                    links = branch.links
                    items = slice(branch.start, branch.start + len(links.rows))
                    groups = Groups.of(links.offsets, links.present, items, device)
                    fields[field.attribute] = groups
                parts[type_, visit.level] = Rows(len(visit.rows), fields)
        return Inputs.of(visible.forest.schema, parts, nothing)


def nothing_for(network: nn.Module) -> Tensor:
    """The embeddings of no rows, in the network's width, precision and device."""
    bias = next(e for e in network.children() if isinstance(e, Encoder)).combine.bias
    return bias.new_zeros(0, len(bias))


def _scopes(visible: Visible, origins: Mapping[Type, Array]) -> dict[Field, Scope]:
    """The scope of each encoded field whose table has any rows.

    A time that came with a later schema neither anchors nor precedes the earlier ones.
    """
    generations = sorted({0, *visible.settled.generations.values()})
    latest = {each: np.full(len(visible.forest), NO_TIME) for each in generations}
    scopes: dict[Field, Scope] = {}
    for type_, origin in origins.items():
        record, context = origin[indices.RECORD], origin[indices.CONTEXT]
        siblings: list[tuple[Field, int, Array]] = []
        for field, module in visible.by_type[type_].items():
            column, generation = visible.columns[field], visible.generation(
                type_, field
            )
            anchors = latest[generation] if visible.anchors is None else visible.anchors
            times = module.instants(column)
            scopes[field] = Scope(record, context, anchors, times)
            if times is None:
                continue
            owners = record
            if isinstance(column, Lists):
                owners = record.repeat(column.lengths)
            else:
                siblings.append((field, generation, times))
            for each in generations[generations.index(generation) :]:
                compiled(numbers.raise_latest)(latest[each], owners, times)
        for field, generation, _ in siblings if siblings[1:] else ():
            others = [t for f, g, t in siblings if f is not field and g <= generation]
            scopes[field] = scopes[field]._replace(siblings=others)
    return scopes


def ancestry(visible: Visible) -> dict[Type, Array]:
    """For each type that has rows, their examples and contexts: (3, rows)."""
    forest, modules = visible.forest, visible.modules
    sizes = forest.sizes.tolist()
    origins = {forest.root: np.zeros((3, sizes[forest.root.index]), np.int64)}
    origins[forest.root][indices.RECORD, forest.roots] = np.arange(len(forest))
    for visit in visible.visits:
        type_, rows, own = visit.type, visit.rows, origins[visit.type]
        key = visible.pair_key(type_)
        if key and key.scalar and key in modules:
            column = forest.columns[key.index].take(rows)
            # An absent enum holds its first symbol, which a new schema may change.
            own[indices.CONTEXT, rows] = keys_of(column, key.scalar) * column.mask()
            own[indices.IS_KEYED, rows] = True
        for field, branch in visit.branches.items():
            child, links = field.child, branch.links
            if not (child and len(links.rows)):
                continue
            if child not in origins:
                origins[child] = np.zeros((3, sizes[child.index]), np.int64)
            context = int(modules[field].stats.context), type_.is_boxed
            compiled(indices.inherit)(
                own, rows, links.offsets, links.rows, *context, origins[child]
            )
    return origins
