"""Describing a model, and naming its tensors after its schema.

The compiler's `diff/describing.py` must give the same description, from its own tree.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import nn

from ..columns import Map
from ..nn.bags import Child, Holder, Ordered
from ..nn.field import FieldEncoder
from ..nn.heads import Head
from ..nn.keyed import Keyed
from ..nn.numbers import Number, Time, Vector
from ..nn.tokens import Text
from ..paths import spell
from ..schema import Field, Schema
from ..visible import encoders_of, modules_by_type
from .description import DescribedField, DescribedTarget, DescribedType, Description


class Parts(NamedTuple):
    """The pieces of a model that a checkpoint knows of."""

    model: nn.Module
    schema: Schema
    networks: Sequence[nn.Module]
    heads: Sequence[Head]
    # The tasks that the package was compiled with, by target.
    tasks: Mapping[str, str]


def describe(parts: Parts) -> Description:
    schema, network = parts.schema, parts.networks[0]
    modules, encoders = modules_by_type(network, schema), encoders_of(network, schema)
    types = {
        each: DescribedType(
            each.table.__name__,
            each.name,
            "entry" if each.is_entry else "boxed" if each.is_boxed else "record",
        )
        for each in schema.types.values()
    }
    for type_, described in types.items():
        own = modules.get(type_, {})
        for field in type_.fields:
            described.fields.append(_field(field, own.get(field)))
            described.fields[-1].child = types[field.child] if field.child else None
        keys: dict[str, str | None] = {
            each.path: _reading(each)
            for each in own.values()
            if isinstance(each, Keyed)
        }
        keys |= dict.fromkeys(encoders[type_]._hidden if type_ in encoders else ())
        described.keys = [DescribedField(path, keys[path]) for path in sorted(keys)]

    targets = {}
    for head in parts.heads:
        path, test = head.target.field, head.target.test
        if path is not None:
            rest = None if test is None else str(test).removeprefix(path)
            targets[head.name] = DescribedTarget(parts.tasks[head.name], path, rest)
    grouping = schema.grouping
    examples = {
        "--each": spell(schema.item.steps) if schema.item else None,
        "--group-by": grouping.key if grouping else None,
        "--time": grouping.time if grouping else None,
    }
    return Description(
        {each.table: each for each in types.values()},
        types[schema.root].table,
        grouping.table.__name__ if grouping else None,
        targets,
        {flag: text for flag, text in examples.items() if text},
    )


def _field(field: Field, module: FieldEncoder | None) -> DescribedField:
    return DescribedField(
        field.name,
        None if module is None else _reading(module),
        "map" if field.column is Map else "list" if field.repeated else "one",
        field.scalar,
        optional=field.optional,
        number=field.number,
        oneof=field.oneof,
        union=field.union,
        aliases=field.aliases,
        type_aliases=field.type_aliases,
    )


def _reading(module: FieldEncoder) -> str:
    name = type(module).__name__.lower()
    if isinstance(module, Keyed):
        return _reading(module.encoder)
    if isinstance(module, Child):
        return "record"
    if isinstance(module, Holder):
        items = _reading(module.item) if module.item else "records"
        return f"{'sequence' if isinstance(module, Ordered) else 'bag'} of {items}"
    if isinstance(module, Time):
        return f"timestamp:{module.unit}" if module.unit else "timestamp"
    if isinstance(module, Vector):
        return f"vector:{module.length}"
    if isinstance(module, Number | Text) and not module.infer:
        return f"plain {name}"
    return name


def owners(parts: Parts) -> dict[nn.Module, tuple[str, str]]:
    """The modules that are stored under the schema's names, each with its group."""
    found: dict[nn.Module, tuple[str, str]] = {
        head: ("target", head.name) for head in parts.heads
    }
    for index, network in enumerate(parts.networks):
        modules = modules_by_type(network, parts.schema)
        for type_, encoder in encoders_of(network, parts.schema).items():
            found[encoder.combine] = f"member{index}/type", type_.table.__name__
            for field, module in modules[type_].items():
                found[module] = f"member{index}/field", type_.place_of(field)
    return found


def stored_names(
    parts: Parts, prefixes: Mapping[nn.Module, str | None]
) -> dict[str, str | None]:
    """The checkpoint's name for each entry of the state dict, if it has one."""
    model = parts.model
    names: dict[str, str | None] = {key: f"other/{key}" for key in model.state_dict()}
    for path, module in model.named_modules():
        if module in prefixes:
            prefix = prefixes[module]
            for key in module.state_dict():
                names[f"{path}.{key}"] = prefix and f"{prefix}/{key}"
    return names
