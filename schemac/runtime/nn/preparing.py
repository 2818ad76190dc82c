"""From exact columns to a network's inputs, by way of the network's own modules."""

import functools
import shlex
from collections.abc import Container
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data.batch import CPU, Examples
from ..data.columns import Array, Column, Lists
from ..data.conversions import NO_TIME, keys_of
from ..data.forest import Visit
from ..data.selection import hide
from ..imports import need
from ..jit import compiled
from ..kernels.arrays import CONTEXT, IS_KEYED, RECORD, inherit
from ..leaves.base import Device, Remark, Scope, on
from ..schema.errors import LOG
from ..schema.paths import is_pair, key_field
from ..schema.tables import Field, Schema, Type
from .inputs import Groups, Inputs, Rows
from .network import hidden_keys, modules_by_type, nothing_for
from .state import TrainingState

Remarks = dict[Field, Remark]


class Masked:
    """The part of some examples that a network reads, as its own modules decide.

    A field without a module, such as a target, plays no part: not in statistics, not as
    a time anchor, and not through the rows beneath it. Nor does a key that is hidden,
    or a field that is new to the model and not yet calibrated.
    """

    def __init__(
        self, examples: Examples, network: nn.Module, heads: Any, state: TrainingState
    ) -> None:
        forest, schema, self.state = examples.forest, examples.forest.schema, state
        self.by_type = by_type = modules_by_type(network, schema)
        self.modules = {f: m for own in by_type.values() for f, m in own.items()}
        # The time from which each example's recency is measured; None for its latest.
        self.anchors = None
        # Once `Prepared` has found them, the blend need not.
        self.scopes: dict[Field, Scope] = {}
        if state.has_cutoffs:
            self.anchors = need("data.cutoffs").anchors(examples, state.table)
        waiting = []
        if state.waiting:
            names = {f: t.stored_name(f) for t, own in by_type.items() for f in own}
            waiting = [field for field, name in names.items() if name in state.waiting]
            pairs = zip(schema.fields, forest.columns, strict=True)
            blanked = [_absent(c) if field in waiting else c for field, c in pairs]
            forest = replace(forest, columns=blanked, is_tidy=False)
        for path in filter(None, (head.path(schema) for head in heads)):
            if (route := path.named[0]).steps[1:]:
                forest = need("nn.nested").fill_to(forest, route, self.modules)
        unread = map(schema.find, [*state.keys, *state.left_out])
        for path in (*unread, *hidden_keys(network, schema)):
            forest = hide(forest, path)
        keyed = {}
        if any(field.index < 0 for field in self.modules):
            forest, keyed = need("nn.keyed").lift_keys(forest, by_type)
        has_unread = any(f.child and f not in self.modules for f in schema.fields)
        if has_unread or not forest.is_tidy:
            forest = forest.take(follow=self.modules)

        # Each of its rows is in exactly one example.
        self.forest, self.visits = forest, list(forest.walk(follow=self.modules))
        self.columns = {field: forest.columns[field.index] for field in self.modules}
        self.columns |= {f: _absent(c) if f in waiting else c for f, c in keyed.items()}
        if state.inputs:
            self.columns |= need("nn.extras").columns(examples, self)


def _absent(column: Column) -> Column:
    return column.take_or_absent(np.full(len(column), -1))


def calibrate(masked: Masked, only: Container[Field] | None = None) -> Remarks:
    """Calibrate the modules whose tables have rows, and return what they noticed."""
    modules = {f: m for f, m in masked.modules.items() if only is None or f in only}
    remarks = {}
    # All are surveyed before any is calibrated, as times anchor each other.
    for field, scope in scopes_of(masked).items():
        if module := modules.get(field):
            remarks[field] = module.survey(masked.columns[field], scope.record)
    for field, scope in scopes_of(masked).items():
        if module := modules.get(field):
            module.calibrate(masked.columns[field], scope)
    return {field: remark for field, remark in remarks.items() if remark}


def announce(remarks: Remarks, schema: Schema) -> None:
    # The copies of a type may share a name.
    by_name = {schema.path_of(field): remark for field, remark in remarks.items()}
    for name, (text, kind) in by_name.items():
        # At this level, Python shows it even if the program has not set up logging.
        LOG.warning(f"note: '{name}' {text} --as {shlex.quote(f'{name}={kind}')}")


class Prepared:
    """Featurised examples, from which minibatches are drawn."""

    def __init__(self, masked: Masked, device: torch.device = CPU) -> None:
        self.masked, self.device = masked, device
        masked.scopes = scopes_of(masked, device)
        self.features = {
            field: masked.modules[field].prepare(masked.columns[field], scope)
            for field, scope in masked.scopes.items()
            if field.scalar
        }

    def embed(self, networks: list[nn.Module], records: Array | None = None) -> Tensor:
        """The mean of the networks' embeddings: (records, dim)."""
        nothing = nothing_for(networks[0])
        inputs = self.select(records, nothing.device, nothing)
        embeddings: list[Tensor] = [network(inputs) for network in networks]
        return torch.stack(embeddings).mean(0) if networks[1:] else embeddings[0]

    def select(self, records: Array | None, device: Device, nothing: Any) -> Inputs:
        """The inputs for some records, or for all."""
        masked, visits, parts = self.masked, dict[Type, list[Visit]](), {}
        walk = functools.partial(masked.forest.walk, follow=masked.modules)
        for visit in masked.visits if records is None else walk(records):
            visits.setdefault(visit.type, []).append(visit)
        for type_, own in visits.items():
            rows = [visit.rows for visit in own]
            scalars = [field for field in masked.by_type[type_] if field.scalar]
            leaves = {f: self.features[f].select_each(rows, device) for f in scalars}
            for index, visit in enumerate(own):
                fields = {f.attribute: each[index] for f, each in leaves.items()}
                for field, (links, start, _) in visit.branches.items():
                    items: Any = slice(start, start + len(links.rows))
                    if (shared := getattr(links, "places", None)) is not None:
                        items = on(device, start + shared)
                    fields[field.attribute] = Groups.of(links, items, device)
                parts[type_, visit.level] = Rows(len(visit.rows), fields)
        return Inputs(masked.forest.schema, parts, nothing)


def scopes_of(masked: Masked, device: torch.device = CPU) -> dict[Field, Scope]:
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
            if times is None:
                continue
            if isinstance(column, Lists):
                owners = record.repeat(column.lengths)
            else:
                owners = record
                siblings.append((field, age, times))
            for row in latest[age:]:
                np.maximum.at(row, owners, times)
        for field, age, _ in siblings if siblings[1:] else ():
            others = [times for f, a, times in siblings if f is not field and a <= age]
            scopes[field] = scopes[field]._replace(siblings=others)
    return scopes


def _ancestry(masked: Masked) -> dict[Type, Array]:
    """For each type that has rows, their examples and contexts: (3, rows)."""
    forest, labels = masked.forest, masked.state.pair_keys
    sizes = {visit.type: forest.sizes[visit.type.index] for visit in masked.visits}
    origins = {type_: np.zeros((3, size), np.int64) for type_, size in sizes.items()}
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
                context = 0 if type_.is_boxed else masked.modules[field].stats.context
                pair, below = (links.offsets, links.rows), origins[field.child]
                compiled(inherit)(own, rows, pair, int(context), below)
    return origins


@functools.cache
def _pair_key(type_: Type) -> Any:
    """The field whose values are the contexts of the type's rows, if there is one."""
    return key_field(type_) if is_pair(type_) else None
