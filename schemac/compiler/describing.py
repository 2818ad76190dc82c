"""A package in the terms of its checkpoints: its description.json."""

from dataclasses import dataclass

from ..runtime.schema.description import (
    DescribedField,
    DescribedTarget,
    DescribedType,
    Description,
)
from .package import Package
from .passes.kinds import kind_of
from .tree import Field, Form, Keyed, Map, Product, Role


@dataclass(frozen=True)
class Described:
    description: Description
    # Where each part came from, for what a checkpoint has no use for.
    products: dict[DescribedType, Product]
    fields: dict[DescribedField, Field]


def describe(package: Package) -> Described:
    tables = package.names.classes
    types = {
        each: DescribedType(
            tables[each],
            str(each.name) if each.form is Form.RECORD else tables[each],
            each.form.value,
        )
        for each in package.products
    }
    encoded = package.encoded
    fields = {}
    for product, type_ in types.items():
        for field in product.fields:
            described = _field(field, product in encoded and field.is_encoded)
            described.child = types[field.child] if field.child else None
            type_.fields.append(described)
            fields[described] = field
        if product in encoded:
            type_.keys = _keys(product)

    targets = {}
    for target in package.targets:
        test = target.test
        rest = None if test is None else str(test).removeprefix(test.field)
        path = test.field if test else target.name
        targets[target.name] = DescribedTarget(target.task, path, rest)
    grouping = package.grouping
    examples = {
        "--each": package.each,
        "--group-by": grouping.key if grouping else None,
        "--time": grouping.time if grouping else package.time and package.time[0],
    }
    description = Description(
        {each.table: each for each in types.values()},
        tables[package.record],
        tables[grouping.product] if grouping else None,
        targets,
        {flag: text for flag, text in examples.items() if text},
    )
    return Described(description, {t: p for p, t in types.items()}, fields)


def _field(field: Field, is_read: bool) -> DescribedField:
    choice = field.choice
    return DescribedField(
        field.scalar,
        name=field.name,
        reading=_reading(field) if is_read else None,
        shape=(
            "map"
            if isinstance(field.node, Map)
            else "list" if field.repeated else "one"
        ),
        optional=field.optional or choice is not None,
        number=field.number,
        oneof=choice.name if choice and not choice.is_union else None,
        union=choice.name if choice and choice.is_union else None,
        aliases=tuple(field.aliases),
        type_aliases=tuple(field.type_aliases),
    )


def _keys(product: Product) -> list[DescribedField]:
    readings = {
        path: _reading(each) if each.role is Role.INPUT else None
        for field in product.fields
        for path, each in field.keys.items()
        if field.is_encoded or each.role is Role.INPUT
    }
    return [
        DescribedField(name=path, reading=readings[path]) for path in sorted(readings)
    ]


def _reading(field: Field | Keyed) -> str:
    bag = "sequence" if field.ordered else "bag"
    if isinstance(field, Field) and field.join:
        rows = "timed rows" if field.join.time else "rows"
        return f"{bag} of the latest {field.join.latest} {rows}"
    if isinstance(field, Field) and field.child:
        is_one = field.holds_example or not field.repeated
        return "record" if is_one else f"{bag} of records"
    kind = kind_of(field)
    is_plain = field.kind and kind.leaf.infers
    leaf = f"plain {kind}" if is_plain else str(kind)
    return f"{bag} of {leaf}" if field.repeated and not kind.leaf.reads_list else leaf
