"""Varints, and Confluent's Kafka framing: a zero byte, a schema id, then the record."""

from collections.abc import Mapping
from typing import Any

from ..schema.errors import DataError

HEADER_SIZE = 5


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    cut = len(data) < position + 10
    raise DataError("the data ends in a number" if cut else "invalid length or count")


def read_zigzag(data: bytes, position: int) -> tuple[int, int]:
    value, position = read_varint(data, position)
    return (value >> 1) ^ -(value & 1), position


def varint(value: int) -> bytes:
    rest = value >> 7
    return bytes([value & 0x7F | 0x80]) + varint(rest) if rest else bytes([value])


def is_framed(data: bytes) -> bool:
    return len(data) >= HEADER_SIZE and data[0] == 0


def schema_id(data: bytes) -> int:
    if not is_framed(data):
        raise DataError("the record does not start with a Confluent header", offset=0)
    return int.from_bytes(data[1:HEADER_SIZE], "big")


def writer_schema(identifier: int, hook: Any) -> Any:
    """What the user's hook gives for an id."""
    find = getattr(hook, "get_schema", hook)
    try:
        schema = hook[identifier] if isinstance(hook, Mapping) else find(identifier)
    except Exception as error:
        # An unknown id is the record's fault. A registry that is down is not.
        status = getattr(error, "http_status_code", None)
        if not isinstance(error, LookupError) and status != 404:
            raise
        schema = None
    if schema is None:
        raise DataError(f"no writer schema is known for id {identifier}", offset=1)
    # The registry's REST interface answers with the schema's text under this key.
    if isinstance(schema, Mapping) and "type" not in schema:
        schema = schema.get("schema", schema)
    # A registry client returns an object that holds the schema's text, or wraps one.
    schema = getattr(schema, "schema", schema)
    return getattr(schema, "schema_str", schema)
