"""Confluent's framing: a zero and a schema's number, or a one and its GUID."""

import uuid
from typing import Any

from ..schema.errors import DataError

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
