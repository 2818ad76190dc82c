"""The descriptors that a package carries, to build messages from JSON and dicts."""

import copy
import importlib
from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor_pb2 import (
    FieldOptions,
    FileDescriptorProto,
    FileDescriptorSet,
)

# The options that change how a message is encoded. No others are kept.
_OPTIONS = {"features", "map_entry", "packed", "allow_alias", "message_set_wire_format"}
_DROPPED = {"source_code_info", "service", "public_dependency", "weak_dependency"}
_DROPPED |= {"option_dependency", "reserved_range", "reserved_name", "visibility"}
# These never change, and a package takes them from the protobuf library.
_STANDARD = "any", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers"
_MODULES = {f"google/protobuf/{e}.proto": f"google.protobuf.{e}_pb2" for e in _STANDARD}


def descriptor_data(
    files: Mapping[str, FileDescriptorProto], pool: Any, root: str, extensions: set[str]
) -> object:
    """The files that the root and `extensions` need, each after those that it needs."""
    kept: dict[str, FileDescriptorProto] = {}

    def keep(name: str) -> None:
        if name in kept:
            return
        file = copy.copy(files[name])
        _trim(file, file.package, extensions)
        types = [t for f in fields_in(file) for t in (f.type_name, f.extendee) if t]
        needed = {_file_of(pool, each) for each in types} - {name}
        file.dependency[:] = sorted(needed)
        for other in file.dependency:
            keep(other)
        kept[name] = file

    keep(_file_of(pool, root))
    for extension in sorted(extensions):
        keep(pool.FindExtensionByName(extension).file.name)
    imported = {name for each in kept.values() for name in each.dependency}
    own = [e for e in kept.values() if not (e.name in imported and _is_standard(e))]
    data = FileDescriptorSet(file=own)
    data.DiscardUnknownFields()
    return json_format.MessageToDict(data, preserving_proto_field_name=True)


def _is_standard(file: FileDescriptorProto) -> bool:
    """Whether it is the library's file, and no other under its name."""
    if file.name not in _MODULES:
        return False
    data = importlib.import_module(_MODULES[file.name]).DESCRIPTOR.serialized_pb
    _trim(standard := FileDescriptorProto.FromString(data), file.package, set())
    return standard == file


def _trim(part: Any, scope: str, extensions: set[str]) -> None:
    if hasattr(part, "extension"):
        for each in list(part.extension):
            if f"{scope}.{each.name}".lstrip(".") not in extensions:
                part.extension.remove(each)
    for field, value in part.ListFields():
        if field.name == "options":
            _trim_options(value)
        is_implied = field.name == "json_name" and value == _json_name(part.name)
        is_empty = field.name == "options" and not value.ListFields()
        if field.name in _DROPPED or is_implied or is_empty:
            part.ClearField(field.name)
        elif field.message_type and field.is_repeated:
            for each in value:
                _trim(each, f"{scope}.{getattr(each, 'name', '')}", extensions)


def _trim_options(options: Any) -> None:
    for field, value in options.ListFields():
        if field.is_extension:
            options.ClearExtension(field)
        elif field.name not in _OPTIONS:
            options.ClearField(field.name)
        elif field.name == "features":
            for feature, _ in value.ListFields():
                if feature.is_extension:
                    value.ClearExtension(feature)
                # Whether these are there depends on what described the file.
                elif feature.GetOptions().retention == FieldOptions.RETENTION_SOURCE:
                    value.ClearField(feature.name)
            if not value.ListFields():
                options.ClearField(field.name)


def _json_name(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in others)


def fields_in(scope: Any) -> Iterator[Any]:
    """The fields and extensions of a file or message, at any depth."""
    yield from (*getattr(scope, "field", ()), *scope.extension)
    for member in ("message_type", "nested_type"):
        for message in getattr(scope, member, ()):
            yield from fields_in(message)


def _file_of(pool: Any, name: str) -> str:
    return str(pool.FindFileContainingSymbol(name.lstrip(".")).name)
