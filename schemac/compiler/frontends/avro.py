"""Lowering Avro schemas to the tree."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ...runtime.formats.avro.header import MAGIC, read_header
from ...runtime.formats.files import PARQUET
from ...runtime.schema.avro import AvroType, Parser, SchemaError, dump, parse
from ...runtime.schema.avro_scalars import NULL
from ...runtime.schema.errors import DataError
from ..diagnostics import CompileError, Position, error
from ..tree import (
    Bag,
    Choice,
    Enum,
    Field,
    Form,
    Leaf,
    Map,
    Name,
    Node,
    Product,
    Reference,
    SchemaFile,
    Schemas,
)
from ..words import camel_case
from . import located_json, parquet
from .avro_idl import read_idl, read_json
from .located_json import known_position, position_of
from .sources import read_bytes


def read_avro(paths: Sequence[Path], include: Sequence[Path]) -> Schemas:
    return _read(paths, _Library([_nearby(paths, include)], include))


def read_avro_apart(
    path: Path, others: Sequence[Path], include: Sequence[Path]
) -> Schemas:
    """One file, which takes from the other named ones only the names that it lacks."""
    beside = [each for each in others if each.parent.samefile(path.parent)]
    groups = [beside, _nearby([path], include), others, _nearby(others, [])]
    return _read([path], _Library(groups, include))


def _nearby(paths: Sequence[Path], include: Sequence[Path]) -> Iterator[Path]:
    """The schemas in the `-I` folders and beside the named files."""
    for folder in include:
        yield from sorted(folder.rglob("*.avsc"))
    for path in paths:
        yield from sorted(path.parent.glob("*.avsc"))


def _read(paths: Sequence[Path], library: "_Library") -> Schemas:
    documents = {path: _documents(path, library.include) for path in paths}
    for path, schemas in documents.items():
        with _located(path):
            library.parser.add(schemas)
    lowering, files = _Lowering(), []
    for path, schemas in documents.items():
        with _located(path):
            top = library.parser.read(schemas[0])
        files.append(SchemaFile(path, lowering.roots(top, path)))
    lowering.finish(library.parser.named)
    products = list(lowering.types)
    types = {product.name: type_ for product, type_ in lowering.types.items()}
    return Schemas("avro", files, products, lambda root: dump(types[root]))


@contextlib.contextmanager
def _located(path: Path) -> Iterator[None]:
    try:
        yield
    except SchemaError as problem:
        position = position_of(problem.near) or Position(str(path))
        raise error(position, str(problem)) from None


def _is_data(path: Path) -> bool:
    return read_bytes(path, len(MAGIC)) == MAGIC


def _outermost(top: AvroType) -> list[AvroType]:
    """A union's branches, but for null and those that only serve another."""

    def within(type_: AvroType) -> list[AvroType]:
        found = [type_]
        for each in found:
            inner = dict.fromkeys([*each.parts, *(field.type for field in each.fields)])
            found += [part for part in inner if part not in found]
        return found[1:]

    parts = {part for branch in top.branches for part in within(branch)}
    return [each for each in top.branches if each.kind != "null" and each not in parts]


def _documents(path: Path, include: Sequence[Path]) -> list[Any]:
    """The JSON of a schema file or of a data file's schema, then what that imports."""
    if path.suffix.lower() == ".avdl":
        return read_idl(path, include)
    if read_bytes(path, len(PARQUET)) == PARQUET:
        return [parquet.to_avro(path)]
    if not _is_data(path):
        return [read_json(path)]
    try:
        header = read_header(lambda size: read_bytes(path, size))
    except DataError as problem:
        raise error(Position(str(path)), problem.reason) from None
    return [located_json.parse(str(path), header.schema.decode(errors="replace"))]


class _Library:
    """Looks for undefined names. The first group of files that has one wins."""

    def __init__(
        self, groups: Sequence[Iterable[Path]], include: Sequence[Path]
    ) -> None:
        self.parser, self.include = Parser(self._find), include
        self._groups = groups
        self._definitions: dict[str, list[Any]] | None = None

    def _find(self, name: str) -> None:
        if self._definitions is None:
            self._definitions = {}
            for group in self._groups:
                self._definitions = self._index(group) | self._definitions
        # Adding every definition shows up two that disagree.
        for schema in self._definitions.pop(name, []):
            self.parser.add(schema, name.rpartition(".")[0])

    def _index(self, files: Iterable[Path]) -> dict[str, list[Any]]:
        own: dict[str, list[Any]] = {}
        nested: dict[str, list[Any]] = {}
        for file in dict.fromkeys(files):
            scratch = Parser()
            try:
                documents = _documents(file, self.include)
                scratch.add(documents)
            except (CompileError, SchemaError):
                # A broken neighbour matters only if a name is then not found.
                if str(file) not in self.parser.unreadable:
                    self.parser.unreadable.append(str(file))
                continue
            for name, type_ in scratch.named.items():
                is_own = type_.source is documents[0]
                (own if is_own else nested).setdefault(name, []).append(type_.source)
        # A file that is about a type outranks the copies that other files embed.
        return nested | own


class _Lowering:
    def __init__(self) -> None:
        # The types that can be a root.
        self.types: dict[Product, AvroType] = {}
        self._products: dict[AvroType, Product] = {}
        self._enums: dict[AvroType, Leaf] = {}
        self._unfilled: list[AvroType] = []

    def roots(self, top: AvroType, path: Path) -> list[Product]:
        records = [self._record(each) for each in top.branches if each.kind == "record"]
        # A schema file lists types in this way. In a data file, it is a choice.
        is_choice = _is_data(path) and len(_outermost(top)) > 1
        if not is_choice and (records or all(each.name for each in top.branches)):
            return records
        name = Name("", (camel_case(path.stem),))
        boxed = self._holder(name, Form.BOXED, top, Position(str(path)))
        self.types[boxed] = top
        return [boxed]

    def finish(self, named: dict[str, AvroType]) -> None:
        for type_ in named.values():
            if type_.kind == "record":
                self._record(type_)
        while self._unfilled:
            record = self._unfilled.pop()
            product = self._products[record]
            for each in record.fields:
                position = position_of(each.source) or product.position
                doc = _doc(each.source)
                product.fields += self._fields(
                    each.name, each.type, product, position, doc, each.aliases
                )

    def _record(self, type_: AvroType) -> Product:
        if type_ not in self._products:
            product = Product(*_declared(type_))
            self._products[type_], self.types[product] = product, type_
            self._unfilled.append(type_)
        return self._products[type_]

    def _holder(
        self, name: Name, form: Form, value: AvroType, position: Position
    ) -> Product:
        """A product that Avro has no name for: a map's entry, or a boxed value."""
        product = Product(name, position, form=form)
        if form is Form.ENTRY:
            product.fields += self._fields("key", parse("string"), product, position)
        product.fields += self._fields("value", value, product, position)
        return product

    def _fields(
        self,
        name: str,
        type_: AvroType,
        owner: Product,
        position: Position,
        doc: str = "",
        aliases: Sequence[str] = (),
    ) -> list[Field]:
        """One field; or for a union of several types besides null, one for each."""
        branches = [each for each in type_.branches if each.kind != "null"]
        optional = len(branches) < len(type_.branches) or not branches
        make = partial(Field, optional=optional, aliases=aliases, avro_type=type_)
        if len(branches) < 2:
            only = branches[0] if branches else None
            node = self._node(only, owner, name, position) if only else Leaf(NULL)
            return [
                make(name, node, position, f"{name}: {type_}", doc, avro_branch=only)
            ]

        shorts = [each.short_name for each in branches]
        fields = []
        for branch in branches:
            is_clear = shorts.count(branch.short_name) == 1 or not branch.name
            label = branch.short_name if is_clear else branch.name
            node = self._node(branch, owner, name, position)
            field = make(label, node, position, f"{name}: {branch}", doc)
            field.choice, field.avro_branch = Choice(name, is_union=True), branch
            fields.append(field)
            doc = ""
        return fields

    def _node(
        self, type_: AvroType, owner: Product, field: str, position: Position
    ) -> Node:
        if not type_.parts:
            return self._item(type_)
        inner, stem = type_.parts[0], camel_case(field)
        if type_.kind == "map":
            name = owner.name.nested(f"{stem}Entry")
            return Map(Reference(self._holder(name, Form.ENTRY, inner, position)))
        branches = [each for each in inner.branches if each.kind != "null"]
        if inner.kind == "record" or (len(branches) == 1 and branches[0].scalar):
            return Bag(self._item(branches[0]), optional_items=inner.kind == "union")
        name = owner.name.nested(f"{stem}Item")
        return Bag(Reference(self._holder(name, Form.BOXED, inner, position)))

    def _item(self, type_: AvroType) -> Leaf | Reference:
        if type_.scalar is None:
            return Reference(self._record(type_))
        if type_.kind != "enum":
            return Leaf(type_.scalar)
        if type_ not in self._enums:
            self._enums[type_] = Leaf(type_.scalar, Enum(*_declared(type_)))
        return self._enums[type_]


def _declared(type_: AvroType) -> tuple[Name, Position, str]:
    namespace, _, name = type_.name.rpartition(".")
    return Name(namespace, (name,)), known_position(type_.source), _doc(type_.source)


def _doc(source: dict[str, Any]) -> str:
    doc = source.get("doc")
    return doc.strip() if isinstance(doc, str) else ""
