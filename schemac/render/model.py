"""What `model.py` says about a package's encoders, network and heads."""

from dataclasses import dataclass
from typing import Any

from ..package import Package
from ..passes.kinds import kind_of
from ..tree import Field, Product, Role, reachable
from .descriptions import describe
from .text import literal, visible

_LEAVES = {
    "number": "Number",
    "category": "Category",
    "text": "Text",
    "timestamp": "Time",
    "vector": "Vector",
}
_ARGUMENTS = {"timestamp": "unit", "vector": "length"}
_LEFT_OUT = {
    Role.TARGET: "a target",
    Role.EXCLUDED: "excluded",
    Role.INPUT: "always null",
}


@dataclass(frozen=True)
class FieldView:
    attribute: str
    declaration: str
    # None for a field that is not encoded.
    module: str | None
    # The variable that holds the embeddings of the type that it holds.
    child: str | None


@dataclass(frozen=True)
class EncoderView:
    table: str
    variable: str
    doc: str
    fields: list[FieldView]
    children: list[str]


@dataclass(frozen=True)
class StageView:
    encoders: list[EncoderView]
    # In a cycle, the variables that are read before they are set: from the level below.
    carried: list[str]


def model_context(package: Package) -> dict[str, Any]:
    builder = _Builder(package)
    encoded = set(reachable([package.root], lambda field: field.is_encoded))
    stages = []
    for stage in package.stages:
        encoders = [builder.encoder(each) for each in stage if each in encoded]
        order = [each.variable for each in encoders]
        carried = [
            variable
            for index, variable in enumerate(order)
            if any(variable in each.children for each in encoders[: index + 1])
        ]
        if encoders:
            stages.append(StageView(encoders, carried))
    heads = [
        f"{builder.use(t.task)}(config, {literal(t.name)})" for t in package.targets
    ]
    return {
        "stages": stages,
        "encoders": [encoder for stage in stages for encoder in stage.encoders],
        "root_variable": package.names.variables[package.root],
        "heads": heads,
        "targets": [target.name for target in package.targets],
        "layers": sorted(builder.layers),
    }


class _Builder:
    def __init__(self, package: Package) -> None:
        self.package = package
        self.names = package.names
        self.layers = {"Config", "Encoder", "Inputs", "Rows"}

    def use(self, layer: str) -> str:
        self.layers.add(layer)
        return layer

    def encoder(self, product: Product) -> EncoderView:
        fields = [self._field(each) for each in product.fields]
        return EncoderView(
            self.names.classes[product],
            self.names.variables[product],
            describe(product, self.package, brief=True),
            fields,
            list(dict.fromkeys(each.child for each in fields if each.child)),
        )

    def _field(self, field: Field) -> FieldView:
        attribute, declaration = self.names.attributes[field], visible(
            field.declaration
        )
        if field.choice:
            declaration += (
                " (union)" if field.choice.is_union else f" (oneof {field.choice.name})"
            )
        if not field.is_encoded:
            return FieldView(
                attribute, f"{declaration} ({_LEFT_OUT[field.role]})", None, None
            )
        child = self.names.variables[field.child] if field.child else None
        return FieldView(attribute, declaration, self._module(field), child)

    def _module(self, field: Field) -> str:
        bag = "Ordered" if field.ordered else "Bag"
        if field.child:
            return f"{self.use(bag if field.repeated else 'Child')}(config)"
        kind = kind_of(field)
        argument = (
            f", {_ARGUMENTS[kind.name]}={kind.argument!r}" if kind.argument else ""
        )
        leaf = f"{self.use(_LEAVES[kind.name])}(config{argument})"
        if field.repeated and kind.name != "vector":
            return f"{self.use(bag)}(config, {leaf})"
        return leaf
