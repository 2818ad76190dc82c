"""Message objects from dicts, whether these hold Python values or ProtoJSON."""

import functools
import importlib
import math
import re
from base64 import b64decode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from ...imports import need
from ...schema.errors import DataError, did_you_mean, shown
from ...schema.scalars import NANOSECONDS
from ...schema.tables import Field
from ...schema.times import Count, parse_time
from ..dicts import as_map, plain, respelled
from ..notes import Notes

# The files of the types for which ProtoJSON has a notation of their own.
_NOTATIONS = "any", "duration", "field_mask", "struct", "timestamp", "wrappers"
SPECIAL = {f"google/protobuf/{name}.proto" for name in _NOTATIONS}
_TIMESTAMP, _FILLER = "google.protobuf.Timestamp", "formats.protobuf.well_known"
_NULLS = "google.protobuf.Value", "google.protobuf.NullValue"
_NUMBER = re.compile(r"-?(\d+\.?\d*([eE][-+]?\d+)?|Infinity)|NaN", re.ASCII)
# From here on, a number rounds to infinity in single precision.
_FLOAT_LIMIT = 2.0**128 - 2.0**103
# How protobuf turns down a value.
_REFUSALS = TypeError, ValueError, AttributeError, OverflowError, json_format.ParseError


def message_class(schema_file: Path, name: str, labels: Iterable[Field] = ()) -> Any:
    """Built from a package's descriptors. The `labels` are given presence."""
    files, pool = descriptor_pb2.FileDescriptorSet(), descriptor_pool.DescriptorPool()
    json_format.Parse(schema_file.read_bytes(), files, max_recursion_depth=1000)
    imported = {name for file in files.file for name in file.dependency}
    # The compiler leaves out the files that come with the library.
    for path in imported - {file.name for file in files.file}:
        module = importlib.import_module(f"google.protobuf.{Path(path).stem}_pb2")
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    wanted = {(each.owner, each.number) for each in labels}
    for file in files.file:
        messages = [(file.package, each) for each in file.message_type]
        for scope, message in messages:
            owner = f"{scope}.{message.name}".lstrip(".")
            messages += [(owner, each) for each in message.nested_type]
            for field in (e for e in message.field if (owner, e.number) in wanted):
                if file.syntax == "editions":
                    features = field.options.features
                    features.field_presence = features.EXPLICIT
                else:
                    field.proto3_optional = True
                    field.oneof_index = len(message.oneof_decl)
                    message.oneof_decl.add(name=f"_label_{field.number}")
        pool.Add(file)
    return GetMessageClass(pool.FindMessageTypeByName(name))


def spells_defaults(descriptor: Any, record: Any) -> bool:
    """Whether it gives a zero that ProtoJSON would leave out."""
    for name, value in record.items() if isinstance(record, dict) else ():
        if field := _fields(descriptor).get(name):
            if child := field.message_type:
                items = value if isinstance(value, list) else [value]
                if any(spells_defaults(child, each) for each in items):
                    return True
            elif not field.has_presence and isinstance(value, str | int | float):
                first = field.enum_type.values[0].name if field.enum_type else 0
                if value in (field.default_value, first):
                    return True
    return False


def serialize(message: Message, expected: str) -> bytes:
    if message.DESCRIPTOR.full_name != expected:
        raise DataError(f"expected {expected}, got {message.DESCRIPTOR.full_name}")
    return message.SerializePartialToString()


def build(message: Any, record: Any, notes: Notes, in_path: Mapping[str, Any]) -> Any:
    """`in_path` has values for the fields that the record lacks."""
    names, own = _fields(message.DESCRIPTOR), message.DESCRIPTOR
    if isinstance(record, Mapping) and record and own.file.name not in SPECIAL:
        record = respelled(record, names)
        if not names.keys() & record:
            notes.check_names(list(record), 0, own.fields_by_name)
        stored = {names[name].name for name in names.keys() & record} if in_path else ()
        record = {n: v for n, v in in_path.items() if n not in stored} | dict(record)
    try:
        _fill(message, record, notes)
    except _REFUSALS as error:
        raise error if isinstance(error, DataError) else DataError(str(error)) from None
    return message


@functools.cache
def _fields(descriptor: Any) -> dict[str, Any]:
    extensions = descriptor.file.pool.FindAllExtensions(descriptor)
    fields = {each.json_name: each for each in descriptor.fields}
    fields |= {each.name: each for each in descriptor.fields}
    return fields | {f"[{each.full_name}]": each for each in extensions}


def _fill(message: Any, value: Any, notes: Notes) -> None:
    message.SetInParent()
    is_time = (descriptor := message.DESCRIPTOR).full_name == _TIMESTAMP
    is_known = descriptor.file.package in ("google.protobuf", "google.type")
    if isinstance(value, Message):
        message.MergeFromString(serialize(value, descriptor.full_name))
    elif is_time and (not isinstance(value, Mapping) or "@type" in value):
        message.FromNanoseconds(_time(value))
    elif is_time or not (is_known and need(_FILLER).fill(message, value, notes)):
        fields = _fields(descriptor)
        value = respelled(_expect(value, Mapping, f"a {descriptor.name}"), fields)
        for name, item in value.items():
            try:
                if name in fields:
                    _set(message, fields[name], item, notes)
                else:
                    notes.unknown_name(name, descriptor.fields_by_name)
            except _REFUSALS as error:
                inner = error if isinstance(error, DataError) else DataError(str(error))
                inner.path = f"{name}.{inner.path}" if inner.path else name
                raise inner from None
        for name in notes.omitted(descriptor.full_name):
            field = fields[name]
            if value.keys().isdisjoint([name, field.json_name]):
                setattr(message, name, field.default_value)


def _set(message: Any, field: Any, value: Any, notes: Notes) -> None:
    child, oneof = field.message_type, field.containing_oneof
    if (value := plain(value, _takes_nan(field))) is None:
        name = getattr(child or field.enum_type, "full_name", "")
        if field.is_repeated or name not in _NULLS:
            return
    if _is_new_symbol(field, value, notes):
        return
    if oneof and (other := message.WhichOneof(oneof.name)):
        raise ValueError(f"'{other}' is already set in the oneof '{oneof.name}'")
    if not (field.is_repeated or child):
        if field.is_extension:
            message.Extensions[field] = scalar(field, value)
        else:
            setattr(message, field.name, scalar(field, value))
        return

    is_own = not field.is_extension
    held = getattr(message, field.name) if is_own else message.Extensions[field]
    if not field.is_repeated:
        _fill(held, value, notes)
    elif child and child.GetOptions().map_entry:
        keys, values = child.fields
        for key, item in _expect(as_map(value), Mapping, "a map").items():
            if keys.type == keys.TYPE_BOOL:
                key = {"true": True, "false": False}.get(key, key)
            if values.message_type:
                _fill(held[scalar(keys, key)], item, notes)
            elif not _is_new_symbol(values, item, notes):
                held[scalar(keys, key)] = scalar(values, item)
    elif isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise TypeError(f"expected a list, got {shown(value)}")
    elif child:
        for item in value:
            _fill(held.add(), item, notes)
    else:
        kept = (item for item in value if not _is_new_symbol(field, item, notes))
        held.extend([scalar(field, item) for item in kept])


def _time(value: Any) -> int:
    if isinstance(value, Count):
        return value * NANOSECONDS[value.unit]
    if isinstance(value, int | float):
        reason = f"the number {value} does not say its unit; write the time as text, "
        raise TypeError(reason + "as pandas does when given date_format='iso'")
    if (time := parse_time(str(value))) is None:
        raise ValueError(f"expected a time like 2024-05-31T12:00Z, got {shown(value)}")
    return time


def _is_new_symbol(field: Any, value: Any, notes: Notes) -> bool:
    """Whether it is an enum's name that may be left out, as protobuf does."""
    enum: Any = notes.options.allow_unknown_fields and field.enum_type
    is_name = enum and isinstance(value, str) and not _NUMBER.fullmatch(value)
    return bool(is_name and value not in enum.values_by_name)


@functools.cache
def _takes_nan(field: Any) -> bool:
    kind = field.message_type.name if field.message_type else field.cpp_type
    floats = field.CPPTYPE_FLOAT, field.CPPTYPE_DOUBLE, "FloatValue", "DoubleValue"
    return kind in floats and not field.is_repeated


def scalar(field: Any, value: Any) -> Any:
    value = plain(value)
    if field.type == field.TYPE_STRING:
        return _expect(value, str | bytes, "a string")
    if field.type == field.TYPE_BOOL:
        return _expect(value, bool, "true or false")
    if field.type == field.TYPE_BYTES:
        if isinstance(value, str):
            with suppress(ValueError):
                value = b64decode(value + "=" * (-len(value) % 4), b"-_", validate=True)
        return bytes(_expect(value, bytes | bytearray | memoryview, "bytes in base64"))
    if (enum := field.enum_type) and value is None and enum.full_name in _NULLS:
        return 0
    if enum and isinstance(value, str) and not re.fullmatch(r"-?\d+(\.0)?", value):
        if value not in (symbols := enum.values_by_name):
            hint = did_you_mean(value, symbols)
            raise ValueError(f"{enum.name} has no value {value!r}{hint}")
        return symbols[value].number

    number = value = str(value) if isinstance(value, Decimal) else value
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        # pandas writes whole numbers with ".0" once one of them is missing.
        whole = value.removesuffix(".0")
        number = int(whole) if whole.lstrip("-0").isdigit() else float(value)
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise TypeError(f"expected a number, got {shown(value)}")
    if field.cpp_type not in (field.CPPTYPE_FLOAT, field.CPPTYPE_DOUBLE):
        if isinstance(number, float) and not number.is_integer():
            raise ValueError(f"expected a whole number, got {value}")
        return int(number)
    limit = _FLOAT_LIMIT if field.cpp_type == field.CPPTYPE_FLOAT else math.inf
    if abs(number) >= limit and "inf" not in str(value).lower():
        raise ValueError(f"{shown(value)} is out of range for a float")
    return float(number)


def _expect(value: Any, kind: Any, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"expected {wanted}, got {shown(value)}")
    return value
