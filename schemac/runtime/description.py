"""What a checkpoint records of its model, and how its tensors are named."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import nn

from .nn.field import FieldEncoder
from .nn.heads import Head
from .paths import spell
from .schema import Field, Schema
from .visible import encoders_of, modules_by_type


def describe(
    network: nn.Module, heads: Sequence[Head], schema: Schema
) -> dict[str, Any]:
    modules = modules_by_type(network, schema)
    types = {
        type_.table.__name__: {
            "name": type_.name,
            "fields": {
                field.label: _describe_field(field, module)
                for field, module in modules[type_].items()
            },
            "hidden": sorted(encoder._hidden),
        }
        for type_, encoder in encoders_of(network, schema).items()
    }
    grouping = schema.grouping
    return {
        "root": schema.root.table.__name__,
        "types": types,
        "targets": {head.name: head.describe() for head in heads},
        "examples": {
            "--each": schema.item and spell(schema.item.steps),
            "--group-by": grouping and grouping.key,
            "--time": grouping and grouping.time,
        },
    }


def _describe_field(field: Field, module: FieldEncoder) -> dict[str, Any]:
    held = field.child.table.__name__ if field.child else None
    layers = [each for each in module.modules() if isinstance(each, FieldEncoder)]
    return {
        "number": field.number,
        "type": field.scalar.name if field.scalar else held,
        "encoder": [each.describe() for each in layers],
    }


def differences(stored: dict[str, Any], current: dict[str, Any]) -> Iterator[str]:
    """How two descriptions differ, in words."""
    if stored["root"] != current["root"]:
        yield f"its root is {stored['root']}, not {current['root']}"
    if stored["targets"] != current["targets"]:
        old, new = (", ".join(each["targets"]) or "none" for each in (stored, current))
        yield f"its targets are {old}, not {new}" if old != new else "a task changed"
    for flag, value in current["examples"].items():
        if stored["examples"][flag] != value:
            yield f"its {flag} is {stored['examples'][flag] or 'not set'}"
    old_keys, new_keys = (
        {f"{name}.{key}" for name, t in each["types"].items() for key in t["hidden"]}
        for each in (stored, current)
    )
    for key in sorted(old_keys ^ new_keys):
        yield f"{key} is {'now' if key in new_keys else 'no longer'} left out"
    old_fields, new_fields = (
        {
            f"{name}.{label}": field
            for name, type_ in each["types"].items()
            for label, field in type_["fields"].items()
        }
        for each in (stored, current)
    )
    for name in sorted(old_fields.keys() | new_fields.keys()):
        if name not in new_fields:
            yield f"{name} is gone"
        elif name not in old_fields:
            yield f"{name} is new"
        elif old_fields[name] != new_fields[name]:
            yield f"{name} has changed"


def stored_names(
    model: nn.Module,
    networks: Sequence[nn.Module],
    heads: Sequence[Head],
    schema: Schema,
) -> dict[str, str]:
    """The checkpoint's name for each entry of the state dict.

    Names follow the schema, not the generated code, so the code is free to change.
    """
    owners: dict[nn.Module, str] = {head: f"target/{head.name}" for head in heads}
    for index, network in enumerate(networks):
        modules = modules_by_type(network, schema)
        for type_, encoder in encoders_of(network, schema).items():
            table = type_.table.__name__
            owners[encoder.combine] = f"member{index}/type/{table}"
            for field, module in modules[type_].items():
                owners[module] = f"member{index}/field/{table}/{field.label}"
    names = {key: f"other/{key}" for key in model.state_dict()}
    for prefix, module in model.named_modules():
        if module in owners:
            for key in module.state_dict():
                names[f"{prefix}.{key}"] = f"{owners[module]}/{key}"
    return names
