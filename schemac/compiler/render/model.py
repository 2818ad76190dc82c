"""What `model.py` says about a package's encoders, network and heads."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ...runtime.tools.display.text import printable
from ..package import Package
from ..passes.kinds import kind_of
from ..passes.targets import Target
from ..tree import Field, Keyed, Product, Role
from .descriptions import describe
from .text import literal

# The runtime's module for each name, other than a leaf's.
_MODULES = {
    "BaseModel": "model",
    "Config": "schema.config",
    "Encoder": "nn.product",
    "Inferred": "nn.inferred",
    "Keyed": "nn.keyed",
    "MultiLabel": "nn.multilabel",
    "Ordered": "nn.ordered",
    **dict.fromkeys(["Bag", "Child"], "nn.bags"),
    **dict.fromkeys(["Binary", "MultiClass", "Regression"], "nn.heads"),
    **dict.fromkeys(["Inputs", "Rows"], "nn.inputs"),
}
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
    # The keys that leave their bags unread.
    hidden: list[str]


@dataclass(frozen=True)
class StageView:
    encoders: list[EncoderView]
    # In a cycle, the variables that are read before they are set: from the level below.
    carried: list[str]


def model_context(package: Package) -> dict[str, Any]:
    builder = _Builder(package)
    encoded, stages = package.encoded, []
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
    heads = [builder.head(each) for each in package.targets]
    return {
        "stages": stages,
        "encoders": [encoder for stage in stages for encoder in stage.encoders],
        "root_variable": package.names.variables[package.root],
        "heads": heads,
        "imports": {m: sorted(names) for m, names in sorted(builder.imports.items())},
    }


class _Builder:
    def __init__(self, package: Package) -> None:
        self.package = package
        self.names = package.names
        self.imports: dict[str, set[str]] = defaultdict(set)
        for name in ("BaseModel", "Config", "Encoder", "Inputs", "Rows"):
            self.use(name)

    def use(self, name: str, module: str | None = None) -> str:
        self.imports[module or _MODULES[name]].add(name)
        return name

    def encoder(self, product: Product) -> EncoderView:
        fields, hidden = [], []
        for field in product.fields:
            fields.append(self._field(field))
            for path, keyed in sorted(field.keys.items()):
                if field.is_encoded or keyed.role is Role.INPUT:
                    fields.append(self._keyed(keyed))
                if field.is_encoded and keyed.role is not Role.INPUT:
                    hidden.append(path)
        return EncoderView(
            self.names.classes[product],
            self.names.variables[product],
            describe(product, self.package, brief=True),
            fields,
            list(dict.fromkeys(each.child for each in fields if each.child)),
            hidden,
        )

    def head(self, target: Target) -> str:
        arguments = ["config", literal(target.name)]
        if target.test:
            arguments.append(f"test={literal(str(target.test))}")
        if target.task == "Inferred" and target.subject.kind:
            arguments.append("as_classes=True")
        return f"{self.use(target.task)}({', '.join(arguments)})"

    def _keyed(self, keyed: Keyed) -> FieldView:
        attribute, path = self.names.attributes[keyed], printable(keyed.path)
        if keyed.role is not Role.INPUT:
            return FieldView(attribute, f"{path} ({_LEFT_OUT[keyed.role]})", None, None)
        module = f"{self.use('Keyed')}({literal(keyed.path)}, {self._scalars(keyed)})"
        return FieldView(attribute, f"{path} (on its own)", module, None)

    def _field(self, field: Field) -> FieldView:
        attribute = self.names.attributes[field]
        declaration = printable(field.declaration)
        if choice := field.choice:
            declaration += " (union)" if choice.is_union else f" (oneof {choice.name})"
        if not field.is_encoded:
            declaration += f" ({_LEFT_OUT[field.role]})"
            return FieldView(attribute, declaration, None, None)
        if field.holds_example and field.repeated:
            declaration += " (one in each example)"
        child = self.names.variables[field.child] if field.child else None
        return FieldView(attribute, declaration, self._module(field), child)

    def _module(self, field: Field) -> str:
        if not field.child:
            return self._scalars(field)
        is_one = field.holds_example or not field.repeated
        return f"{self.use('Child' if is_one else _bag(field))}(config)"

    def _scalars(self, field: Field | Keyed) -> str:
        kind, argument = kind_of(field), ""
        if kind.argument:
            argument = f", {kind.leaf.keyword}={kind.argument!r}"
        elif field.kind and kind.leaf.infers:
            argument = ", infer=False"
        layer = self.use(kind.leaf.layer, f"leaves.{kind.leaf.folder}")
        leaf = f"{layer}(config{argument})"
        if field.repeated and not kind.leaf.reads_list:
            return f"{self.use(_bag(field))}(config, {leaf})"
        return leaf


def _bag(field: Field | Keyed) -> str:
    return "Ordered" if field.ordered else "Bag"
