"""Checking that a Confluent frame holds this package's message, and no other."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from ...schema.errors import DataError, UsageError, shown
from ..framing import HEADER_SIZE, read_zigzag, schema_id, writer_schema

Indexes = tuple[int, ...]
Names = dict[Indexes, str]
_TOKENS = re.compile(
    r"""(?s)//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
    r"|\bmessage\s+(\w+)\s*\{|([{}])"
)


def message_start(frame: bytes, root: Any, hook: Any, files: dict[int, Names]) -> int:
    """`files` keeps what each schema id was found to hold."""
    identifier, (indexes, start) = schema_id(frame), message_indexes(frame)
    if identifier not in files:
        schema = root.file if hook is None else writer_schema(identifier, hook)
        files[identifier] = dict(_names(_messages(schema), ()))
    name = files[identifier].get(indexes) or f"the message at {list(indexes)}"
    if name != root.name:
        reason = f"the Confluent frame holds {name}, not {root.name}; if schema "
        reason += f"{identifier} orders its messages differently, pass writer_schema"
        raise DataError(reason, offset=HEADER_SIZE)
    return start


def message_indexes(frame: bytes) -> tuple[Indexes, int]:
    """Which message of its file a Confluent frame holds, and where that starts."""
    (count, position), indexes = read_zigzag(frame, HEADER_SIZE), []
    if not 0 <= count <= 100:
        raise DataError("invalid Confluent message index", offset=HEADER_SIZE)
    for _ in range(count):
        index, position = read_zigzag(frame, position)
        indexes.append(index)
    return tuple(indexes or [0]), position


def _messages(schema: Any) -> Any:
    """A file's messages, if only their names, from any form that a registry gives."""
    with suppress(ValueError, DecodeError):
        # Confluent's serializers register a descriptor in base 64.
        data = b64decode(schema, validate=True) if isinstance(schema, str) else schema
        if isinstance(data := getattr(data, "serialized_pb", data), bytes):
            schema = FileDescriptorProto.FromString(data)
    if isinstance(schema, str):
        # For each open brace, the list that a message within it belongs to.
        scopes = [(file := FileDescriptorProto()).message_type]
        for name, brace in _TOKENS.findall(schema):
            if name:
                scopes.append(scopes[-1].add(name=name).nested_type)
            elif brace == "{":
                scopes.append(scopes[-1])
            elif brace and scopes[1:]:
                scopes.pop()
        schema = file
    if not hasattr(schema, "message_type"):
        wanted = "writer_schema must give a schema as a string or a file descriptor"
        raise UsageError(f"{wanted}, not {shown(schema)}")
    return schema.message_type


def _names(messages: Any, parent: Indexes) -> Iterator[tuple[Indexes, str]]:
    for index, message in enumerate(messages):
        yield (*parent, index), message.name
        yield from _names(message.nested_type, (*parent, index))
