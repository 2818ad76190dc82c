"""What a client asks, whatever the protocol, and why it may be refused."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from ...formats.files import Source
from ...formats.numbers import EXACT_JSON
from ...formats.options import ReadOptions
from ...formats.reader import Reader
from ...formats.text import JsonFile, decode_text
from ...schema.errors import DataError, shown

_PLAIN_JSON, _OPTIONS = json.JSONDecoder(), ReadOptions()


class Refusal(Exception):
    """It goes to the client alone, as it may quote a record."""

    def __init__(
        self, message: str, status: int = HTTPStatus.BAD_REQUEST, **details: Any
    ) -> None:
        super().__init__(message)
        self.status, self.details = status, details


@dataclass
class Request:
    # Each is parsed JSON or wire bytes.
    records: list[Any]
    joins: Mapping[str, list[Any]] = field(default_factory=dict)
    cutoff: object = None
    format: str | None = None
    # Whether its one record's bytes may turn out to be a file of several.
    may_be_file: bool = False


def is_related(reader: Reader[Any]) -> bool:
    """Whether an example is made of several rows."""
    return bool(reader.schema.grouping or reader.schema.joins)


def json_records(body: bytes, reader: Reader[Any]) -> list[Any]:
    """One value, an array or JSON Lines, parsed as the reader parses a file."""
    own = reader.readers[""]
    is_array = getattr(getattr(own, "type", None), "kind", "") == "array"
    # Protobuf has no use for a number's own digits, which take time to keep.
    decoder = _PLAIN_JSON if reader.suffix == ".pb" and own is reader else EXACT_JSON
    file = JsonFile(Source("", None), _OPTIONS, "[]" if is_array else "{}", decoder)
    try:
        values = [value for _, value in file.values(None, decode_text(body))]
        for each in (each for each in values if isinstance(each, DataError)):
            raise each
    except DataError as error:
        raise Refusal(str(error)) from None
    return values


def from_json(body: bytes, reader: Reader[Any]) -> Request:
    """Rows that belong together may come in an object, with their joins and cutoff."""
    values = json_records(body, reader)
    first = values[0] if len(values) == 1 and is_related(reader) else None
    if not (isinstance(first, dict) and "records" in first):
        return Request(values)
    if extra := first.keys() - {"records", "joins", "cutoff"}:
        if any(each.name == "records" for each in reader.schema.root.fields):
            return Request(values)
        keys = "'records', 'joins' and 'cutoff'"
        raise Refusal(f"the request has {shown(min(extra))}; its keys are {keys}")
    if not isinstance(joins := first.get("joins") or {}, dict):
        raise Refusal("'joins' is an object, with the rows of each joined table")
    joins = {name: _listed(rows) for name, rows in joins.items()}
    return Request(_listed(first["records"]), joins, first.get("cutoff"))


def _listed(rows: Any) -> list[Any]:
    return rows if isinstance(rows, list) else [rows]
