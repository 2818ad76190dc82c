"""Confluent's Kafka framing: a zero byte, a schema id, then the record."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from ..errors import DataError, UsageError, shown
from .notes import Notes
from .options import Registry

HEADER_SIZE = 5


def is_framed(data: bytes) -> bool:
    return len(data) >= HEADER_SIZE and data[0] == 0


def schema_id(data: bytes) -> int:
    if not is_framed(data):
        raise DataError("the record does not start with a Confluent header", offset=0)
    return int.from_bytes(data[1:HEADER_SIZE], "big")


def writer_schema(identifier: int, notes: Notes) -> Any:
    """What the user's hook gives for an id; None without a hook."""
    hook = notes.options.writer_schema
    if hook is None:
        return None
    try:
        if isinstance(hook, Mapping):
            schema = hook[identifier]
        elif isinstance(hook, Registry):
            schema = hook.get_schema(identifier)
        else:
            schema = hook(identifier)
    except Exception as error:
        # An unknown id is the record's fault. A registry that is down is not.
        is_unknown = getattr(error, "http_status_code", None) == HTTPStatus.NOT_FOUND
        if not (is_unknown or isinstance(error, LookupError)):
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


def not_a_schema(given: Any, wanted: str) -> UsageError:
    return UsageError(
        f"writer_schema must give a schema as {wanted}, not {shown(given)}"
    )
