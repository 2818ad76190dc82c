"""Checking that a Confluent frame holds this package's message, and no other."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto

from ...imports import need
from ...schema.errors import DataError
from .. import kafka
from ..notes import Notes
from ..varints import read_zigzag

Indexes = tuple[int, ...]
# By the format that counts so.
Names = dict[str, dict[Indexes, str]]
# Python's serializer, like most, counts the type that protoc makes for each map.
_WAYS = {"confluent-python": True, "confluent-java": False}


def message_start(
    frame: bytes, root: Any, notes: Notes, files: dict[Any, Names]
) -> int:
    """`files` keeps what each schema id was found to hold."""
    identifier, header = kafka.schema_id(frame, notes.source)
    (indexes, start), hook = message_indexes(frame, header), notes.options.writer_schema
    if identifier not in files:
        if hook in (None, kafka.OWN):
            file = FileDescriptorProto.FromString(root.file.serialized_pb)
        else:
            file = need("formats.protobuf.registry").file_of(identifier, hook)
        messages = file.message_type
        files[identifier] = {w: dict(_names(messages, e)) for w, e in _WAYS.items()}
    given, ways = notes.options.format, files[identifier]
    ways = {given: ways[given]} if given in ways else ways
    names = {way: each[indexes] for way, each in ways.items() if indexes in each}
    own = root.full_name.removeprefix(f"{root.file.package}.")
    if own not in names.values():
        name = " or ".join({*names.values()}) or f"the message at {list(indexes)}"
        reason = f"the Confluent frame holds {name}, not {own}; if schema "
        reason += f"{identifier} orders its messages differently, pass writer_schema"
        raise DataError(reason, offset=header)
    if len({*names.values()}) > 1:
        choice = " and ".join(f"{n} with --format {way}" for way, n in names.items())
        reason = "Confluent's serializer for Java numbers nested messages without the "
        reason += f"maps beside them, and Python's with them; the frame holds {choice}"
        raise DataError(reason, notes.source)
    return start


def message_indexes(frame: bytes, start: int) -> tuple[Indexes, int]:
    """Which message of its file a Confluent frame holds, and where that starts."""
    (count, position), indexes = read_zigzag(frame, start), []
    if not 0 <= count <= 100:
        raise DataError("invalid Confluent message index", offset=start)
    for _ in range(count):
        index, position = read_zigzag(frame, position)
        indexes.append(index)
    return tuple(indexes or [0]), position


def _names(messages: Any, counts_entries: bool) -> Iterator[tuple[Indexes, str]]:
    counted = [e for e in messages if counts_entries or not e.options.map_entry]
    for index, message in enumerate(counted):
        if not message.options.map_entry:
            yield (index,), message.name
        for indexes, name in _names(message.nested_type, counts_entries):
            yield (index, *indexes), f"{message.name}.{name}"
