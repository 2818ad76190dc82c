"""Confluent's framing: a zero and a schema's number, or a one and its GUID."""

import uuid
from collections.abc import Mapping
from typing import Any

from ..schema.errors import DataError, UsageError, shown

HEADER_SIZE, _GUID_HEADER_SIZE = 5, 17
# Says that the frames were written with the package's own schema.
OWN = "own"
_OTHERS = {
    b"\3\0": "AWS Glue's registry, which takes 18 bytes",
    b"\3\5": "AWS Glue's registry, which takes 18 bytes and has zlib compress the rest",
    bytes(HEADER_SIZE + 1): "Apicurio's with ids of eight bytes, which takes nine",
}


class Framed(bytes):
    """A value, after the header that came beside it."""


def value_of(record: Any) -> Any:
    """The bytes of a Kafka client's message. Anything else stays as it is."""
    if not hasattr(record, "headers") or hasattr(record, "DESCRIPTOR"):
        return record
    value, headers = (e() if callable(e) else e for e in (record.value, record.headers))
    header = (headers := dict(headers or ())).get("__value_schema_id")
    for name in ("apicurio.value.globalId", "apicurio.value.contentId"):
        if value is not None and len(number := headers.get(name, b"")) == 8:
            header = b"\0" + number[4:]
    return value if header is None or value is None else Framed(header + value)


def is_framed(data: bytes) -> bool:
    return len(data) >= HEADER_SIZE and data[0] == 0


def refuse_other_registry(data: bytes, source: str) -> None:
    for start, name in _OTHERS.items():
        if data.startswith(start) and any(data[len(start) : 9]):
            reason = f"the record seems to have the header of {name}"
            raise DataError(f"{reason}; take that off, or use its deserializer", source)


def schema_id(data: bytes, source: str) -> tuple[int | str, int]:
    """Also where the header ends."""
    refuse_other_registry(data, source)
    if is_framed(data):
        return int.from_bytes(data[1:HEADER_SIZE], "big"), HEADER_SIZE
    if len(data) >= _GUID_HEADER_SIZE and data[0] == 1:
        return str(uuid.UUID(bytes=data[1:_GUID_HEADER_SIZE])), _GUID_HEADER_SIZE
    reason = "the record does not start with a Confluent header; if its schema's id is "
    raise DataError(f"{reason}in a Kafka header, pass the messages whole", offset=0)


def registered(identifier: int | str, hook: Any) -> Any:
    """What the user's hook gives for an id."""
    method = "get_schema_by_guid" if isinstance(identifier, str) else "get_schema"
    find = getattr(hook, method, hook)
    try:
        answer = hook[identifier] if isinstance(hook, Mapping) else find(identifier)
    except Exception as error:
        # An unknown id is the record's fault. A registry that is down is not.
        status = getattr(error, "http_status_code", None)
        if not isinstance(error, LookupError) and status != 404:
            raise
        answer = None
    if answer is None:
        raise DataError(f"no writer schema is known for id {identifier}", offset=1)
    return answer


def schema_in(answer: Any) -> Any:
    # The registry's REST interface answers with the schema's text under this key.
    if isinstance(answer, Mapping) and "type" not in answer:
        answer = answer.get("schema", answer)
    # A registry client returns an object that holds the schema's text, or wraps one.
    answer = getattr(answer, "schema", answer)
    return getattr(answer, "schema_str", answer)


def not_a_schema(given: Any, wanted: str) -> UsageError:
    message = f"writer_schema must give a schema as {wanted}, not {shown(given)}"
    return UsageError(message)
