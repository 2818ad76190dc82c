"""The part of some examples that a network reads, as its own modules decide.

A field without a module, such as a target, plays no part: not in statistics, not as a
time anchor, and not through the rows beneath it. Nor does a key that is hidden, or a
field that is new to the model and not yet calibrated.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from .arrays import Array, join
from .columns import Column
from .examples.hiding import fill, hide
from .forest import Forest
from .nn.field import FieldEncoder
from .nn.keyed import Keyed
from .nn.product import Encoder
from .paths import Path, is_pair, key_field
from .scalars import Scalar
from .schema import Field, Schema, Type, field
from .settled import Settled
from .walk import Visit

Modules = Mapping[Field, FieldEncoder]


@dataclass(frozen=True)
class Visible:
    # Each of its rows is in exactly one example.
    forest: Forest
    by_type: Mapping[Type, Modules]
    modules: Modules
    columns: Mapping[Field, Column]
    # The time from which each example's recency is measured; None for its latest.
    anchors: Array | None
    settled: Settled

    @functools.cached_property
    def visits(self) -> list[Visit]:
        """The walk of all the examples."""
        return list(self.forest.walk(follow=self.modules))

    def generation(self, type_: Type, field: Field) -> int:
        """How many changes of schema came before the field's first."""
        generations = self.settled.generations
        return generations.get(type_.place_of(field), 0) if generations else 0

    def pair_key(self, type_: Type) -> Field | None:
        """The field whose values are the contexts of the type's rows."""
        if (table := type_.table.__name__) in self.settled.pair_keys:
            label = self.settled.pair_keys[table]
            return next((each for each in type_.fields if each.label == label), None)
        return key_field(type_) if is_pair(type_) else None


def encoders_of(network: nn.Module, schema: Schema) -> dict[Type, Encoder]:
    encoders = [e for e in network._modules.values() if isinstance(e, Encoder)]
    return {schema.types[each._table]: each for each in encoders}


def modules_by_type(network: nn.Module, schema: Schema) -> dict[Type, Modules]:
    found: dict[Type, Modules] = {}
    modules: dict[Field, FieldEncoder]
    for type_, encoder in encoders_of(network, schema).items():
        fields, modules = _by_attribute(type_), {}
        found[type_] = modules
        for attribute, module in encoder._modules.items():
            if type(module) is Keyed:
                own = _keyed_field(type_, attribute, module.path, module.scalar)
                modules[own] = module
            elif attribute in fields and isinstance(module, FieldEncoder):
                modules[fields[attribute]] = module
    return found


def field_modules(network: nn.Module, schema: Schema) -> Modules:
    return _flat(modules_by_type(network, schema))


def visible_part(
    forest: Forest,
    network: nn.Module,
    hidden: Sequence[Path[Field]],
    targets: Sequence[Path[Field]],
    anchors: Array | None,
    settled: Settled,
) -> Visible:
    schema = forest.schema
    by_type = modules_by_type(network, schema)
    modules = _flat(by_type)
    waiting = fields_at(settled.waiting, by_type)
    if waiting:
        blanked = zip(schema.fields, forest.columns, strict=True)
        every = [_absent(column) if f in waiting else column for f, column in blanked]
        forest = replace(forest, columns=every, is_tidy=False)
    # Whether a target's holder is there would tell labelled examples from the others.
    for path in targets:
        forest = fill(forest, [f for f in _holders(path) if f in modules])
    for path in hidden:
        forest = hide(forest, path)
    for type_, encoder in encoders_of(network, schema).items():
        for text in encoder._hidden:
            forest = hide(forest, schema.find(text, type_))

    keyed = [
        (type_, each, module.lift(forest, type_), schema.find(module.path, type_))
        for type_, own in by_type.items()
        for each, module in own.items()
        if type(module) is Keyed
    ]
    for *_, path in keyed:
        forest = hide(forest, path)
    columns = {}
    if keyed:
        visits = list(forest.walk(follow=modules))
        for type_, each, column, _ in keyed:
            rows = join([visit.rows for visit in visits if visit.type is type_])
            columns[each] = (_absent(column) if each in waiting else column).take(rows)

    is_unread = any(each.child and each not in modules for each in schema.fields)
    if is_unread or not forest.is_tidy:
        forest = forest.take(follow=modules)
    columns |= {f: forest.columns[f.index] for f in modules if f not in columns}
    return Visible(forest, by_type, modules, columns, anchors, settled)


def fields_at(
    places: Sequence[str], by_type: Mapping[Type, Modules]
) -> dict[Field, str]:
    """The encoded fields that a checkpoint has these names for."""
    wanted = set(places)
    return {
        each: place
        for type_, own in (by_type.items() if wanted else ())
        for each in own
        if (place := type_.place_of(each)) in wanted
    }


def _absent(column: Column) -> Column:
    return column.take_or_absent(np.full(len(column), -1))


def _flat(by_type: Mapping[Type, Modules]) -> Modules:
    return {each: module for own in by_type.values() for each, module in own.items()}


def _holders(path: Path[Field]) -> list[Field]:
    """The singular fields on the way to a target, up to any key."""
    holders = []
    for step in path.named[0].steps[:-1]:
        if step.key is not None:
            break
        if not step.field.repeated:
            holders.append(step.field)
    return holders


@functools.cache
def _keyed_field(type_: Type, attribute: str, path: str, scalar: Scalar) -> Field:
    """Stands for one key's values, as if they were a field of the type."""
    made: Field = field(scalar, name=path, optional=True)
    made.owner, made.attribute = type_.name, attribute
    return made


@functools.cache
def _by_attribute(type_: Type) -> dict[str, Field]:
    return {each.attribute: each for each in type_.fields}
