"""The .proto file that a writer registered."""

import re
from base64 import b64decode
from contextlib import suppress
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from ..registry import not_a_schema, registered, schema_in

_TOKENS = re.compile(
    r"""(?s)//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
    r"|\bmessage\s+(\w+)\s*\{|([{}]|\bmap\s*<)"
)


def file_of(identifier: int | str, hook: Any) -> Any:
    """Its messages, if only their names, from any form that a registry gives."""
    schema = schema_in(registered(identifier, hook))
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
            elif brace.startswith("map"):
                scopes[-1].add().options.map_entry = True
            elif brace and scopes[1:]:
                scopes.pop()
        schema = file
    if not hasattr(schema, "message_type"):
        raise not_a_schema(schema, "a string or a file descriptor")
    return schema
