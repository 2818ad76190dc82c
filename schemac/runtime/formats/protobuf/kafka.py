"""Checking that a Confluent frame holds this package's message, and no other."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from ...schema.errors import DataError
from ..framing import HEADER_SIZE, not_a_schema, read_zigzag, schema_id, writer_schema

Indexes = tuple[int, ...]
_TOKENS = re.compile(
    r"""(?s)//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
    r"|\bmessage\s+(\w+)\s*\{|([{}])"
)


def unframer(root: Any, hook: Any) -> Callable[[bytes], int]:
    """What finds the start of the message in a frame."""
    files: dict[int, dict[Indexes, str]] = {}

    def start_of_message(frame: bytes) -> int:
        identifier, (indexes, start) = schema_id(frame), message_indexes(frame)
        if identifier not in files:
            schema = root.file if hook is None else writer_schema(identifier, hook)
            files[identifier] = dict(_names(_descriptor(schema), ()))
        if (name := files[identifier].get(indexes)) != root.name:
            raise DataError(
                f"the Confluent frame holds {name or f'the message at {list(indexes)}'}, not {root.name}; "
                f"if schema {identifier} orders its messages differently, pass writer_schema",
                offset=HEADER_SIZE,
            )
        return start

    return start_of_message


def message_indexes(frame: bytes) -> tuple[Indexes, int]:
    """Which message of its file a Confluent frame holds, and where that starts."""
    (count, position), indexes = read_zigzag(frame, HEADER_SIZE), []
    if not 0 <= count <= 100:
        raise DataError("invalid Confluent message index", offset=HEADER_SIZE)
    for _ in range(count):
        index, position = read_zigzag(frame, position)
        indexes.append(index)
    return tuple(indexes or [0]), position


def _descriptor(schema: Any) -> Any:
    """A file with at least its messages' names, from any form that a registry gives."""
    with suppress(ValueError, DecodeError):
        # Confluent's serializers register a descriptor in base 64.
        data = (
            base64.b64decode(schema, validate=True)
            if isinstance(schema, str)
            else schema
        )
        if isinstance(data := getattr(data, "serialized_pb", data), bytes):
            schema = FileDescriptorProto.FromString(data)
    if isinstance(schema, str):
        # For each open brace, the list that a message within it belongs to.
        scopes = [(file := FileDescriptorProto()).message_type]
        for name, brace in _TOKENS.findall(schema):
            if name or brace == "{":
                scopes.append(
                    scopes[-1].add(name=name).nested_type if name else scopes[-1]
                )
            elif brace and scopes[1:]:
                scopes.pop()
        schema = file
    if not hasattr(schema, "message_type"):
        raise not_a_schema(schema, "a string or a file descriptor")
    return schema.message_type


def _names(messages: Any, parent: Indexes) -> Iterator[tuple[Indexes, str]]:
    for index, message in enumerate(messages):
        yield (*parent, index), message.name
        yield from _names(message.nested_type, (*parent, index))
