"""Lowering Protobuf descriptors to the tree."""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FeatureSet, FieldDescriptorProto

from ...runtime.schema import scalars
from ...runtime.schema.scalars import Scalar
from ..diagnostics import CompileError, Diagnostic, Position, error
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
    reachable,
)
from .descriptor_data import descriptor_data
from .imports import is_library
from .protoc import Descriptors, may_extend, read_descriptors

_WRAPPED = (
    "Double",
    "Float",
    "Int64",
    "UInt64",
    "Int32",
    "UInt32",
    "Bool",
    "String",
    "Bytes",
)
_WELL_KNOWN = {
    "google.protobuf.Timestamp": scalars.TIMESTAMP,
    "google.protobuf.Duration": scalars.DURATION,
} | {
    f"google.protobuf.{name}Value": scalars.wrapper(getattr(scalars, name.upper()))
    for name in _WRAPPED
}


def lower(descriptors: Descriptors) -> Schemas:
    return _Lowering(descriptors).schemas()


def read_protobuf(paths: Sequence[Path], include: Sequence[Path]) -> Schemas:
    return lower(read_descriptors(paths, include))


def read_protobuf_apart(
    path: Path, others: Sequence[Path], include: Sequence[Path]
) -> Schemas:
    """One file, with the extensions of the other named ones that do not clash."""

    def read(paths: Sequence[Path]) -> Schemas:
        return lower(read_descriptors(paths, include, others))

    schemas, together = read([path]), [path]
    for other in filter(may_extend, others):
        with contextlib.suppress(CompileError):
            schemas = read([*together, other])
            together.append(other)
    return replace(schemas, files=[f for f in schemas.files if f.path == path])


@dataclass(frozen=True)
class _Declaration:
    """A descriptor as it was written, with its comments."""

    name: Name
    raw: Any
    file: Any
    position: Position
    doc: str


class _Lowering:
    def __init__(self, descriptors: Descriptors) -> None:
        self.descriptors = descriptors
        # The pool resolves edition features, which the raw descriptors leave open.
        pool: Any = descriptor_pool.DescriptorPool()
        self.pool = pool
        self.declared: dict[str, _Declaration] = {}
        self.products: dict[str, Product] = {}
        self.leaves: dict[str, Leaf] = {}
        self.warnings: list[str] = []
        self._added: set[str] = set()
        for name in sorted(descriptors.files):
            self._add_file(name)

        named = {name for names in descriptors.named.values() for name in names}
        for name, product in self.products.items():
            message = self.pool.FindMessageTypeByName(name)
            extensions = [
                each
                for each in self.pool.FindAllExtensions(message)
                if each.file.name in named
            ]
            if extensions and message.GetOptions().message_set_wire_format:
                self.warnings.append(f"{name} is a MessageSet; its items are not read")
                extensions = []
            fields = [*message.fields, *sorted(extensions, key=lambda f: f.number)]
            product.fields = [self._field(each) for each in fields]

    def schemas(self) -> Schemas:
        files = [self._schema_file(*each) for each in self.descriptors.named.items()]
        records = [each for each in self.products.values() if each.form is Form.RECORD]
        return Schemas("protobuf", files, records, self._as_data, self.warnings)

    def _add_file(self, name: str) -> None:
        if name in self._added:
            return
        self._added.add(name)
        file, path = self.descriptors.files[name], self.descriptors.paths[name]
        for needed in file.dependency:
            self._add_file(needed)
        try:
            self.pool.Add(file)
        except TypeError as problem:
            refusal = Diagnostic(Position(path), self._refusal(file, problem))
            raise CompileError(refusal, *self.descriptors.unfound) from None

        locations = {tuple(each.path): each for each in file.source_code_info.location}
        for full, raw, place in _declarations(file, Name(file.package, ()), ()):
            position, doc = Position(path), ""
            if location := locations.get(place):
                position = Position(path, location.span[0] + 1, location.span[1] + 1)
                doc = _comment(location.leading_comments, location.trailing_comments)
            # protoc lets stray bytes through, and they arrive here undecoded.
            for option in ("default_value", "json_name"):
                if isinstance(getattr(raw, option, ""), bytes):
                    message = "a string is not valid Unicode; save the file as UTF-8"
                    raise error(position, message)
            self.declared[str(full)] = _Declaration(full, raw, file, position, doc)
            if raw.DESCRIPTOR.name == "DescriptorProto":
                form = Form.ENTRY if raw.options.map_entry else Form.RECORD
                reserved = [range(each.start, each.end) for each in raw.reserved_range]
                product = Product(full, position, doc, form, reserved=reserved)
                self.products[str(full)] = product

    def _refusal(self, file: Any, problem: TypeError) -> str:
        for name, _, _ in _declarations(file, Name(file.package, ()), ()):
            if other := self.declared.get(str(name)):
                return (
                    f"'{name}' is also defined in {other.position.file}; "
                    "one package cannot hold both"
                )
        return str(problem)

    def _schema_file(self, path: Path, names: list[str]) -> SchemaFile:
        files = [self.descriptors.files[name] for name in names]
        # A descriptor set also holds the library files that the user's ones import.
        imported = {name for file in files for name in file.dependency}
        files = [
            file
            for file in files
            if file.name not in imported or not is_library(file.name)
        ]
        products = [
            self.products[f"{file.package}.{message.name}".lstrip(".")]
            for file in files
            for message in file.message_type
        ]
        methods = [m for file in files for each in file.service for m in each.method]
        rpc = {name for each in methods for name in (each.input_type, each.output_type)}
        return SchemaFile(path, products, frozenset(self.products[n[1:]] for n in rpc))

    def _as_data(self, root: Name) -> object:
        fields = [
            f for each in reachable([self.products[str(root)]]) for f in each.fields
        ]
        extensions = {each.name[1:-1] for each in fields if each.name.startswith("[")}
        return descriptor_data(self.descriptors.files, self.pool, str(root), extensions)

    def _field(self, field: Any) -> Field:
        declared = self.declared[field.full_name]
        item = self._item(field, declared)
        node: Node = item
        if isinstance(item, Reference) and item.product.is_entry:
            node = Map(item)
        elif field.is_repeated:
            node = Bag(item)
        oneof = None if declared.raw.proto3_optional else field.containing_oneof
        # A map entry's key and value have defaults, and are never absent.
        in_entry = field.containing_type.GetOptions().map_entry
        return Field(
            f"[{field.full_name}]" if field.is_extension else field.name,
            node,
            declared.position,
            _declaration(field, declared),
            declared.doc,
            optional=field.has_presence and not in_entry,
            choice=Choice(oneof.name, is_union=False) if oneof else None,
            number=field.number,
            group=field.type == field.TYPE_GROUP,
        )

    def _item(self, field: Any, declared: _Declaration) -> Leaf | Reference:
        if field.message_type:
            name = field.message_type.full_name
            if name in _WELL_KNOWN:
                return Leaf(_WELL_KNOWN[name])
            return Reference(self.products[name])
        if field.enum_type:
            return self._enum(field.enum_type)
        scalar: Scalar = getattr(scalars, _type_name(field).upper())
        if scalar is scalars.STRING and not _checks_utf8(declared):
            scalar = scalars.UNCHECKED_STRING
        return Leaf(scalar)

    def _enum(self, enum: Any) -> Leaf:
        name = enum.full_name
        if name not in self.leaves:
            declared = self.declared[name]
            symbols = {each.name: each.number for each in enum.values}
            scalar = scalars.enumeration(name, symbols, closed=enum.is_closed)
            source = Enum(declared.name, declared.position, declared.doc)
            self.leaves[name] = Leaf(scalar, source)
        return self.leaves[name]


def _declarations(
    scope: Any, name: Name, place: tuple[int, ...]
) -> Iterator[tuple[Name, Any, tuple[int, ...]]]:
    """Each message, enum and field, with its path in the file's source information."""
    for member in ("message_type", "nested_type", "enum_type", "field", "extension"):
        for index, raw in enumerate(getattr(scope, member, ())):
            path = (*place, scope.DESCRIPTOR.fields_by_name[member].number, index)
            yield name.nested(raw.name), raw, path
            if member in ("message_type", "nested_type"):
                yield from _declarations(raw, name.nested(raw.name), path)


def _comment(*comments: str | bytes) -> str:
    texts = [
        c.decode(errors="replace") if isinstance(c, bytes) else c for c in comments
    ]
    # A /** block leaves a star at its start.
    cleaned = [
        inspect.cleandoc("\n" + text.removeprefix("*")).strip() for text in texts
    ]
    return "\n".join(filter(None, cleaned))


def _checks_utf8(declared: _Declaration) -> bool:
    for options in (declared.raw.options, declared.file.options):
        if options.features.HasField("utf8_validation"):
            return bool(options.features.utf8_validation == FeatureSet.VERIFY)
    return declared.file.syntax in ("proto3", "editions")


def _type_name(field: Any) -> str:
    if named := field.message_type or field.enum_type:
        is_well_known = named.full_name.startswith("google.protobuf.")
        return str(named.full_name if is_well_known else named.name)
    return FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()


def _declaration(field: Any, declared: _Declaration) -> str:
    raw, label, type_name = declared.raw, "", _type_name(field)
    is_proto2 = declared.file.syntax in ("", "proto2")
    if field.message_type and field.message_type.GetOptions().map_entry:
        type_name = f"map<{', '.join(map(_type_name, field.message_type.fields))}>"
    elif (
        raw.proto3_optional
        or field.is_repeated
        or (is_proto2 and not field.containing_oneof)
    ):
        label = (
            FieldDescriptorProto.Label.Name(raw.label).removeprefix("LABEL_").lower()
        )
    default = ""
    if raw.HasField("default_value"):
        quote = '"' if field.type in (field.TYPE_STRING, field.TYPE_BYTES) else ""
        default = f" [default = {quote}{raw.default_value}{quote}]"
    return f"{label} {type_name} {field.name} = {field.number}{default};".lstrip()
