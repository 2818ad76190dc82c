"""From exact columns to a network's inputs, by way of the network's own modules."""

import functools
import shlex
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data.batch import CPU
from ..data.columns import Array, Lists
from ..data.conversions import NO_TIME, keys_of
from ..data.forest import Visit
from ..jit import compiled
from ..kernels.arrays import CONTEXT, IS_KEYED, RECORD, inherit
from ..leaves.base import Device, Remark, Scope
from ..schema.errors import LOG
from ..schema.paths import is_pair, key_field
from ..schema.tables import Field, Schema, Type
from .inputs import Groups, Inputs, Rows
from .masking import Masked
from .network import nothing_for


def calibrate(
    masked: Masked, only: Container[Field] | None = None
) -> dict[Field, Remark]:
    """Calibrate the modules whose tables have rows, and return what they noticed."""
    modules = {f: m for f, m in masked.modules.items() if only is None or f in only}
    # All are surveyed before any is calibrated, as times anchor each other.
    remarks = {
        field: modules[field].survey(masked.columns[field], scope.record)
        for field, scope in _scopes(masked).items()
        if field in modules
    }
    for field, scope in _scopes(masked).items():
        if field in modules:
            modules[field].calibrate(masked.columns[field], scope)
    return {field: remark for field, remark in remarks.items() if remark}


def announce(remarks: Mapping[Field, Remark], schema: Schema) -> None:
    # The copies of a type may share a name.
    for name, (text, kind) in {
        schema.path_of(f): r for f, r in remarks.items()
    }.items():
        # At this level, Python shows it even if the program has not set up logging.
        LOG.warning(f"note: '{name}' {text} --as {shlex.quote(f'{name}={kind}')}")


class Prepared:
    """Featurised examples, from which minibatches are drawn."""

    def __init__(self, masked: Masked, device: torch.device = CPU) -> None:
        self.masked, self.device = masked, device
        self.features = {
            field: masked.modules[field].prepare(masked.columns[field], scope)
            for field, scope in _scopes(masked, device).items()
            if field.scalar
        }

    def embed(
        self, networks: Sequence[nn.Module], records: Array | None = None
    ) -> Tensor:
        """The mean of the networks' embeddings: (records, dim)."""
        nothing = nothing_for(networks[0])
        inputs = self.select(records, nothing.device, nothing)
        embeddings: list[Tensor] = [network(inputs) for network in networks]
        return torch.stack(embeddings).mean(0) if networks[1:] else embeddings[0]

    def select(self, records: Array | None, device: Device, nothing: Any) -> Inputs:
        """The inputs for some records, or for all."""
        masked, visits, parts = self.masked, dict[Type, list[Visit]](), {}
        for visit in (
            masked.visits
            if records is None
            else masked.forest.walk(records, masked.modules)
        ):
            visits.setdefault(visit.type, []).append(visit)
        for type_, own in visits.items():
            rows = [visit.rows for visit in own]
            leaves = {
                field.attribute: self.features[field].select_each(rows, device)
                for field in masked.by_type[type_]
                if field.scalar
            }
            for index, visit in enumerate(own):
                fields = {name: each[index] for name, each in leaves.items()}
                for field, (links, start, _) in visit.branches.items():
                    items = slice(start, start + len(links.rows))
                    fields[field.attribute] = Groups.of(
                        links.offsets, links.present, items, device
                    )
                parts[type_, visit.level] = Rows(len(visit.rows), fields)
        return Inputs(masked.forest.schema, parts, nothing)


def _scopes(masked: Masked, device: torch.device = CPU) -> dict[Field, Scope]:
    """The scope of each encoded field whose table has any rows.

    A time that came with a later schema neither anchors nor precedes the earlier ones.
    """
    ages, scopes = masked.state.generations, {}
    latest = np.full((1 + max(ages.values(), default=0), len(masked.forest)), NO_TIME)
    for type_, origin in _ancestry(masked).items():
        record, context, siblings = origin[RECORD], origin[CONTEXT], []
        for field, module in masked.by_type[type_].items():
            age = ages.get(type_.stored_name(field), 0) if ages else 0
            anchors = latest[age] if masked.anchors is None else masked.anchors
            times = module.instants(column := masked.columns[field])
            scopes[field] = Scope(record, context, anchors, device, times)
            if times is not None:
                is_list = isinstance(column, Lists)
                siblings += [(field, age, times)] * (not is_list)
                for row in latest[age:]:
                    np.maximum.at(
                        row, record.repeat(column.lengths) if is_list else record, times
                    )
        for field, age, _ in siblings if siblings[1:] else ():
            others = [times for f, a, times in siblings if f is not field and a <= age]
            scopes[field] = scopes[field]._replace(siblings=others)
    return scopes


def _ancestry(masked: Masked) -> dict[Type, Array]:
    """For each type that has rows, their examples and contexts: (3, rows)."""
    forest, labels = masked.forest, masked.state.pair_keys
    types = [visit.type for visit in masked.visits]
    origins = {
        t: np.zeros((3, forest.sizes[t.index]), np.int64) for t in dict.fromkeys(types)
    }
    origins[forest.root][RECORD, forest.roots] = np.arange(len(forest))
    for type_, _, rows, branches in masked.visits:
        own, key = origins[type_], _pair_key(type_)
        if (table := type_.table.__name__) in labels:
            key = next((f for f in type_.fields if f.label == labels[table]), None)
        if key in masked.modules:
            column = forest.columns[key.index].take(rows)
            # An absent enum holds its first symbol, which a new schema may change.
            own[CONTEXT, rows] = keys_of(column, key.scalar) * column.mask()
            own[IS_KEYED, rows] = True
        for field, (links, _, _) in branches.items():
            if field.child and len(links.rows):
                context = (
                    0 if type_.is_boxed else int(masked.modules[field].stats.context)
                )
                compiled(inherit)(
                    own,
                    rows,
                    (links.offsets, links.rows),
                    context,
                    origins[field.child],
                )
    return origins


@functools.cache
def _pair_key(type_: Type) -> Any:
    """The field whose values are the contexts of the type's rows, if there is one."""
    return key_field(type_) if is_pair(type_) else None
