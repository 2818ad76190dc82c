"""Checking that a Confluent frame holds this package's message, and no other."""

import base64
import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf import descriptor_pb2
from google.protobuf.message import DecodeError

from ...errors import DataError
from .. import confluent
from ..notes import Notes
from ..varints import read_zigzag

Indexes = tuple[int, ...]
_TOKENS = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
    r"|\bmessage\s+(\w+)\s*\{|([{}])",
    re.DOTALL,
)


class Unframer:
    def __init__(self, root: Any, notes: Notes) -> None:
        self._root = root
        self._notes = notes
        self._names: dict[int, dict[Indexes, str]] = {}

    def start_of_message(self, frame: bytes) -> int:
        identifier = confluent.schema_id(frame)
        indexes, start = message_indexes(frame)
        if identifier not in self._names:
            schema = confluent.writer_schema(identifier, self._notes)
            self._names[identifier] = _message_names(schema or self._root.file)
        name = self._names[identifier].get(indexes)
        if name != self._root.name:
            held = name or f"the message at {list(indexes)}"
            raise DataError(
                f"the Confluent frame holds {held}, not {self._root.name}; if schema "
                f"{identifier} orders its messages differently, pass writer_schema",
                offset=confluent.HEADER_SIZE,
            )
        return start


def message_indexes(frame: bytes) -> tuple[Indexes, int]:
    """Which message of its file a Confluent frame holds, and where that starts."""
    count, position = read_zigzag(frame, confluent.HEADER_SIZE)
    if not 0 <= count <= 100:
        raise DataError("invalid Confluent message index", offset=confluent.HEADER_SIZE)
    indexes = []
    for _ in range(count):
        index, position = read_zigzag(frame, position)
        indexes.append(index)
    return tuple(indexes or [0]), position


def _message_names(schema: Any) -> dict[Indexes, str]:
    """The messages of a `.proto` text or a file descriptor, by their indexes."""
    if isinstance(schema, str):
        try:
            # Confluent's serializers register a descriptor in this form.
            schema = base64.b64decode(schema, validate=True)
        except ValueError:
            return dict(_declared_in(schema))
    serialized = getattr(schema, "serialized_pb", schema)
    if isinstance(serialized, bytes):
        with contextlib.suppress(DecodeError):
            schema = descriptor_pb2.FileDescriptorProto.FromString(serialized)
    if not hasattr(schema, "message_type"):
        raise confluent.not_a_schema(schema, "a string or a file descriptor")
    return dict(_described_in(schema.message_type, ()))


def _described_in(
    messages: Sequence[Any], parent: Indexes
) -> Iterator[tuple[Indexes, str]]:
    for index, message in enumerate(messages):
        yield (*parent, index), message.name
        yield from _described_in(message.nested_type, (*parent, index))


def _declared_in(text: str) -> Iterator[tuple[Indexes, str]]:
    # For each open brace, the indexes of its scope and the messages seen in it.
    scopes: list[tuple[Indexes, list[str]]] = [((), [])]
    for name, brace in _TOKENS.findall(text):
        parent, seen = scopes[-1]
        if name:
            yield (*parent, len(seen)), name
            scopes.append(((*parent, len(seen)), []))
            seen.append(name)
        elif brace == "{":
            scopes.append(scopes[-1])
        elif brace == "}" and len(scopes) > 1:
            scopes.pop()
