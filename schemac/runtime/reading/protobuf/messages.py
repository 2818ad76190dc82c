"""Message objects from dicts, whether these hold Python values or ProtoJSON."""

import base64
import binascii
import datetime
import json
import math
import re
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    json_format,
    message_factory,
)
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from ...errors import DataError, did_you_mean, shown
from ...records import JSON_TYPES
from ..notes import Notes

_WRAPPERS = "google/protobuf/wrappers.proto"
# With the wrappers, the types for which ProtoJSON has a notation of their own.
_SPECIAL = {
    *JSON_TYPES,
    "google.protobuf.Any",
    "google.protobuf.Duration",
    "google.protobuf.FieldMask",
    "google.protobuf.Timestamp",
}
_NULLS = ("google.protobuf.Value", "google.protobuf.NullValue")
_FLOATS = (FieldDescriptor.CPPTYPE_FLOAT, FieldDescriptor.CPPTYPE_DOUBLE)
_NUMBER = re.compile(r"-?(\d+\.?\d*([eE][-+]?\d+)?|Infinity)|NaN", re.ASCII)
# How protobuf turns down a value.
_REFUSALS = (
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
    json_format.ParseError,
)


class Messages:
    """The root's message class, built from the descriptors that a package carries."""

    def __init__(self, schema_file: Path, root: str) -> None:
        files = descriptor_pb2.FileDescriptorSet()
        json_format.Parse(schema_file.read_bytes(), files, max_recursion_depth=1000)
        self.pool = descriptor_pool.DescriptorPool()
        for file in files.file:
            self.pool.Add(file)
        self.descriptor = self.pool.FindMessageTypeByName(root)
        self.root = message_factory.GetMessageClass(self.descriptor)
        self._fields: dict[str, dict[str, Any]] = {}

    def build(self, record: Any, notes: Notes | None = None) -> Any:
        message = self.root()
        strict = not (notes and notes.options.allow_unknown_fields)
        if (
            strict
            and isinstance(record, Mapping)
            and record
            and not _is_special(message)
        ):
            names = self._fields_of(message)
            if not any(name in names for name in record):
                first = next(iter(record))
                raise DataError(
                    f"none of the record's fields, such as {first!r}, is in "
                    f"{self.descriptor.full_name}{did_you_mean(str(first), names)}"
                )
        try:
            self._fill(message, record, notes)
        except DataError:
            raise
        except _REFUSALS as error:
            raise DataError(str(error)) from None
        return message

    def _fields_of(self, message: Any) -> dict[str, Any]:
        descriptor = message.DESCRIPTOR
        if descriptor.full_name not in self._fields:
            fields = {each.json_name: each for each in descriptor.fields}
            fields |= {each.name: each for each in descriptor.fields}
            for each in self.pool.FindAllExtensions(descriptor):
                fields[f"[{each.full_name}]"] = each
            self._fields[descriptor.full_name] = fields
        return self._fields[descriptor.full_name]

    def _fill(self, message: Any, value: Any, notes: Notes | None) -> None:
        message.SetInParent()
        if isinstance(value, Message):
            message.MergeFromString(serialize(value, message.DESCRIPTOR.full_name))
            return
        if _is_special(message) and self._fill_well_known(message, value, notes):
            return
        if not isinstance(value, Mapping):
            raise TypeError(f"expected a {message.DESCRIPTOR.name}, got {shown(value)}")
        fields = self._fields_of(message)
        for name, item in value.items():
            if name not in fields:
                if notes:
                    notes.unknown_name(name, [each.name for each in fields.values()])
                continue
            try:
                self._set(message, fields[name], item, notes)
            except DataError as error:
                error.path = f"{name}.{error.path}"
                raise
            except _REFUSALS as error:
                raise DataError(str(error), path=name) from None

    def _set(self, message: Any, field: Any, value: Any, notes: Notes | None) -> None:
        child = field.message_type
        if value is None and (field.is_repeated or not _holds_null(field)):
            return
        oneof = field.containing_oneof
        if oneof and (other := message.WhichOneof(oneof.name)):
            raise ValueError(f"'{other}' is already set in the oneof '{oneof.name}'")
        if not field.is_repeated and not child:
            if field.is_extension:
                message.Extensions[field] = _scalar(field, value)
            else:
                setattr(message, field.name, _scalar(field, value))
            return

        held = _held(message, field)
        if not field.is_repeated:
            self._fill(held, value, notes)
        elif child and child.GetOptions().map_entry:
            if not isinstance(value, Mapping):
                raise TypeError(f"expected a map, got {shown(value)}")
            keys, values = child.fields
            for key, item in value.items():
                if keys.type == keys.TYPE_BOOL and isinstance(key, str):
                    key = {"true": True, "false": False}.get(key, key)
                if values.message_type:
                    self._fill(held[_scalar(keys, key)], item, notes)
                else:
                    held[_scalar(keys, key)] = _scalar(values, item)
        elif not _is_list(value):
            raise TypeError(f"expected a list, got {shown(value)}")
        elif child:
            for item in value:
                self._fill(held.add(), item, notes)
        else:
            held.extend([_scalar(field, item) for item in value])

    def _fill_well_known(self, message: Any, value: Any, notes: Notes | None) -> bool:
        """Take a well-known type's own notation, and say whether that was given."""
        descriptor = message.DESCRIPTOR
        if descriptor.full_name in JSON_TYPES:
            json_format.ParseDict(value, message, max_recursion_depth=1000)
        elif isinstance(value, Mapping):
            if "@type" not in value:
                return False
            self._fill_any(message, dict(value), notes)
        elif descriptor.file.name == _WRAPPERS:
            message.value = _scalar(descriptor.fields[0], value)
        elif isinstance(value, datetime.datetime):
            message.FromDatetime(value)
        elif isinstance(value, datetime.timedelta):
            message.FromTimedelta(value)
        else:
            json_format.ParseDict(value, message)
        return True

    def _fill_any(
        self,
        message: Any,
        value: dict[str, Any],
        notes: Notes | None,
        lenient: bool = False,
    ) -> None:
        if not (value["@type"] and isinstance(value["@type"], str)):
            raise TypeError(f"expected a URL as '@type', got {shown(value['@type'])}")
        try:
            json_format.ParseDict(value, message, lenient, self.pool)
        except KeyError as error:
            raise ValueError(f"an Any of {value['@type']} needs {error}") from None
        except json_format.ParseError as error:
            unknown = re.search(r'has no field named "(.*?)"', str(error))
            if unknown and notes and not lenient:
                notes.unknown_name(unknown[1], [])
                self._fill_any(message, value, notes, lenient=True)
                return
            if "Can not find message descriptor" not in str(error):
                raise
            # A type in the payload is not in the schema, so it stays as JSON text.
            message.type_url = value.pop("@type")
            message.value = json.dumps(value, sort_keys=True).encode()


def serialize(message: Message, expected: str) -> bytes:
    if message.DESCRIPTOR.full_name != expected:
        raise DataError(f"expected {expected}, got {message.DESCRIPTOR.full_name}")
    return message.SerializePartialToString()


def _held(message: Any, field: Any) -> Any:
    if field.is_extension:
        return message.Extensions[field]
    return getattr(message, field.name)


def _is_special(message: Any) -> bool:
    descriptor = message.DESCRIPTOR
    return descriptor.file.name == _WRAPPERS or descriptor.full_name in _SPECIAL


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _holds_null(field: Any) -> bool:
    held = field.message_type or field.enum_type
    return bool(held) and held.full_name in _NULLS


def _scalar(field: Any, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if field.type == field.TYPE_STRING:
        return _expect(value, str | bytes, "a string")
    if field.type == field.TYPE_BYTES:
        if isinstance(value, str):
            return _from_base64(value)
        return bytes(_expect(value, bytes | bytearray | memoryview, "bytes"))
    if field.type == field.TYPE_BOOL:
        return _expect(value, bool, "true or false")
    if field.enum_type and value is None and _holds_null(field):
        return 0
    if field.enum_type and isinstance(value, str) and not re.fullmatch(r"-?\d+", value):
        symbols = field.enum_type.values_by_name
        if value not in symbols:
            hint = did_you_mean(value, symbols)
            raise ValueError(f"{field.enum_type.name} has no value {value!r}{hint}")
        return symbols[value].number

    if isinstance(value, str) and _NUMBER.fullmatch(value):
        text, value = value, int(value) if value.lstrip("-").isdigit() else float(value)
        if abs(value) == math.inf and not text.endswith("Infinity"):
            raise ValueError(f"{shown(text)} is out of range")
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"expected a number, got {shown(value)}")
    if field.cpp_type == field.CPPTYPE_FLOAT:
        try:
            struct.pack("<f", float(value))
        except OverflowError:
            raise ValueError(f"{shown(value)} is out of range for a float") from None
    if field.cpp_type in _FLOATS:
        return float(value)
    if isinstance(value, float) and not value.is_integer():
        raise ValueError(f"expected a whole number, got {value}")
    return int(value)


def _from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
    except (binascii.Error, ValueError):
        raise ValueError(f"expected bytes in base64, got {shown(text)}") from None


def _expect(value: Any, kind: Any, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"expected {wanted}, got {shown(value)}")
    return value
