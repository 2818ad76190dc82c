"""What `loader.py` says about a package's tables."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ...runtime.schema import avro_scalars, documents, scalars
from ...runtime.schema.scalars import Enumeration, Scalar
from ..package import Package
from ..tree import Bag, Field, Form, Leaf, Map, Product, Role, Source
from .descriptions import describe, example_of
from .text import literal

_CONSTANTS = {
    value: (f"schema.{module.__name__.rpartition('.')[2]}", name)
    for module in (scalars, avro_scalars, documents)
    for name, value in vars(module).items()
    if isinstance(value, Scalar)
}
_BASES = {Form.ENTRY: "Entry", Form.BOXED: "Boxed"}
_READERS = {
    "protobuf": "ProtobufReader",
    "avro": "AvroReader",
    "documents": "DocumentReader",
}
_SUFFIXES = {"protobuf": "json", "avro": "avsc"}
DESCRIPTION = "description.json"
# The files that have no comments, so that the loader vouches for them.
DATA_FILE = re.compile(r"schema(\.\w+)?\.(json|avsc)|description\.json")


@dataclass(frozen=True)
class ColumnView:
    attribute: str
    annotation: str
    call: str
    doc: str


@dataclass(frozen=True)
class TableView:
    name: str
    bases: list[str]
    doc: str
    columns: list[ColumnView]


@dataclass(frozen=True)
class EnumView:
    name: str
    arguments: list[str]
    doc: str


def schema_file(name: str, source: Source) -> str | None:
    """Where a package keeps the schema of its records, or of the join `name`."""
    suffix = _SUFFIXES.get(source.language)
    return suffix and ".".join(filter(None, ["schema", name, suffix]))


def loader_context(package: Package) -> dict[str, Any]:
    builder = _Builder(package)
    tables = [builder.table(each) for each in package.products]
    enums = builder.enums()
    builder.use("data.batch", "BaseBatch")
    classes = package.names.classes
    schema = [
        f"root={classes[package.record]}",
        f"tables=[{', '.join(each.name for each in tables)}]",
    ]
    if package.each:
        schema.append(f"each={literal(package.each)}")
    if grouping := package.grouping:
        arguments = _keywords(key=grouping.key, time=grouping.time, unit=grouping.unit)
        call = ", ".join([classes[grouping.product], *arguments])
        schema.append(f"grouping={builder.use('data.groups', 'Grouping')}({call})")
    if package.time:
        schema += _keywords(time=package.time[0], unit=package.time[1])
    (reader, *sources), *joined = (builder.reader(*e) for e in package.sources.items())
    schema_class = "schema.tables", "Schema"
    if joined:
        schema_class = "data.joins", "JoinedSchema"
        source = builder.use("formats.joined", "Source")
        own, *others = (
            f"{source}({', '.join(e)})" for e in [[reader, *sources], *joined]
        )
        pairs = zip(map(literal, package.joined_sources), others, strict=True)
        sources = [own, f"{{{', '.join(map(': '.join, pairs))}}}"]
        reader = builder.use("formats.joined", "JoinedReader")
    return {
        "schema": f"{builder.use(*schema_class)}({', '.join(schema)})",
        "example": example_of(package) if package.each or grouping else None,
        "tables": tables,
        "enums": enums,
        "reader": reader,
        "sources": sources,
        "has_folder": any("HERE / " in each for each in sources) and bool(joined),
        "imports": {m: _sorted_imports(n) for m, n in sorted(builder.imports.items())},
    }


def _keywords(**texts: str | None) -> list[str]:
    return [f"{name}={literal(text)}" for name, text in texts.items() if text]


def _sorted_imports(names: set[str]) -> list[str]:
    """Constants, then classes, then functions, as isort has them."""
    return sorted(names, key=lambda n: (not n.isupper(), not n[0].isupper(), n.lower()))


class _Builder:
    def __init__(self, package: Package) -> None:
        self.package = package
        self.names = package.names
        self.imports: dict[str, set[str]] = defaultdict(set)

    def use(self, module: str, name: str) -> str:
        self.imports[module].add(name)
        return name

    def reader(self, name: str, source: Source) -> list[str]:
        """Its class, and the arguments that follow the batch."""
        language, file = source.language, schema_file(name, source)
        place = "Path(__file__)" + (f".with_name({literal(file)})" if file else "")
        if file and self.package.joined_sources:
            place = f"HERE / {literal(file)}"
        reader = self.use(f"formats.{language}.reader", _READERS[language])
        return [reader, place, *_keywords(element=source.element)]

    def table(self, product: Product) -> TableView:
        module = "schema.tables" if product.layout == "Table" else "schema.documents"
        bases = [self.use(module, _BASES.get(product.form, product.layout))]
        if product.form is Form.RECORD:
            bases.append(f"name={literal(str(product.name))}")
        given = {"ignored": [*map(str, product.ignored)], "defaults": product.defaults}
        bases += [f"{key}={value!r}" for key, value in given.items() if value]
        columns = [self._column(each, product) for each in product.fields]
        name = self.names.classes[product]
        return TableView(name, bases, describe(product, self.package), columns)

    def enums(self) -> list[EnumView]:
        found = {f.leaf.enum: f.scalar for f in self.package.fields if f.leaf}
        views = []
        for enum, name in self.names.enums.items():
            scalar = found[enum]
            assert isinstance(scalar, Enumeration)
            module = "schema.scalars" if scalar.numbered else "schema.avro_scalars"
            self.use(module, "enumeration")
            symbols = [(str(symbol), number) for symbol, number in scalar.symbols]
            values = dict(symbols) if scalar.numbered else [s for s, _ in symbols]
            arguments = [literal(scalar.name), repr(values)]
            if scalar.closed:
                arguments.append("closed=True")
            views.append(EnumView(name, arguments, enum.doc))
        return views

    def _column(self, field: Field, owner: Product) -> ColumnView:
        attribute, choice = self.names.attributes[field], field.choice
        if join := field.join:
            assert field.child is not None
            column = (
                f"{self.use('data.joins', 'Joined')}[{self.names.classes[field.child]}]"
            )
            name = field.name if attribute != field.name else None
            arguments = _keywords(
                name=name,
                theirs=join.theirs,
                ours=join.ours,
                time=join.time,
                unit=join.unit,
            )
            arguments.append(f"latest={join.latest}")
            call = f"{self.use('data.joins', 'join')}({', '.join(arguments)})"
            return ColumnView(attribute, column, call, "")
        is_oneof = choice is not None and not choice.is_union
        is_implicit = bool(field.number) and not (
            field.optional or choice or field.repeated
        )
        keywords = {
            "number": field.number,
            "name": attribute != field.name and str(field.name),
            "optional": field.optional and not is_oneof and owner.layout == "Table",
            "optional_items": isinstance(field.node, Bag) and field.node.optional_items,
            "oneof" if is_oneof else "union": choice and str(choice.name),
            "group": field.group,
            "is_label": field.role is Role.TARGET and is_implicit,
            "aliases": list(map(str, field.aliases)),
        }
        arguments = [self._scalar(field.leaf)] if field.leaf else []
        arguments += [f"{key}={value!r}" for key, value in keywords.items() if value]
        call = f"{self.use('schema.tables', 'field')}({', '.join(arguments)})"
        return ColumnView(attribute, self._annotation(field), call, field.doc)

    def _annotation(self, field: Field) -> str:
        if field.leaf:
            name = "Numbers" if field.leaf.scalar.dtype else "Strings"
            column = self.use("data.columns", name)
            if not field.repeated:
                return column
            return f"{self.use('data.columns', 'Lists')}[{column}]"
        assert field.child is not None
        link = "Many" if field.repeated else "One"
        if isinstance(field.node, Map):
            link = "Map"
        return f"{self.use('data.columns', link)}[{self.names.classes[field.child]}]"

    def _scalar(self, leaf: Leaf) -> str:
        scalar = leaf.scalar
        if leaf.enum:
            return self.names.enums[leaf.enum]
        if scalar in _CONSTANTS:
            return self.use(*_CONSTANTS[scalar])
        if scalar.wrapped:
            inner = self.use("schema.scalars", scalar.name.upper())
            return f"{self.use('schema.scalars', 'wrapper')}({inner})"
        if scalar.precision:
            decimal = self.use("schema.avro_scalars", "decimal")
            return f"{decimal}({scalar.precision}, {scalar.scale})"
        return f"{self.use('schema.avro_scalars', 'fixed')}({scalar.size})"
