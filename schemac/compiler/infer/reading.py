"""The documents in files of any format, as a package's reader will see them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any
from urllib.parse import unquote
from xml.parsers import expat

from ...runtime.formats.dicts import NULL_PARTITION, PARTITION, unwrapped
from ...runtime.formats.documents.parsing import detect, documents_in
from ...runtime.formats.files import PARQUET, Records, Source, open_source
from ...runtime.formats.options import ReadOptions
from ...runtime.formats.text import BLANK, decode_text, is_csv
from ...runtime.schema.errors import DataError, shown
from ...runtime.schema.tables import Field
from .shapes import Record
from .tables import csv_rows, parquet_rows
from .texts import Text

_HEAD_BYTES = 1 << 20
_KCAT_KEYS = {"topic", "partition", "offset", "tstype", "ts", "broker", "headers"}
_KCAT_KEYS |= {"key", "payload", "key_schema_id", "value_schema_id"}


class Documents:
    def __init__(self, root: Record, options: ReadOptions, element: str | None) -> None:
        self._root, self._options, self._element = root, options, element
        self._type: Any = SimpleNamespace(
            fields=[Field(name=name) for name in root.fields if name]
        )
        # The names of the XML elements that were records.
        self.elements: set[str] = set()
        self.skipped, self.first_skipped = 0, ""

    def read(self, files: Sequence[Any]) -> Iterator[dict[str, Any]]:
        for file in files:
            if hasattr(file, "pieces"):
                reason = (
                    "save some of this table's rows as Parquet, and infer from those"
                )
                raise DataError(reason, str(file))
            with open_source(file, self._options.limits) as source:
                try:
                    yield from self._documents(source, is_alone=len(files) == 1)
                except DataError as error:
                    error.source = source.name
                    raise

    def _documents(self, source: Source, is_alone: bool) -> Iterator[dict[str, Any]]:
        folders = {
            unquote(name): None if text == NULL_PARTITION else Text(unquote(text))
            for name, text in PARTITION.findall(source.name)
        }
        for line, value in self._records(source, is_alone):
            try:
                value = unwrapped(value, self._type) if _is_envelope(value) else value
            except DataError as error:
                value = error
            if isinstance(value, dict):
                value.update({k: v for k, v in folders.items() if k not in value})
                yield value
            elif value is not None:
                self._lose(value, line, source)

    def _lose(self, value: Any, line: int | None, source: Source) -> None:
        if not isinstance(value, DataError):
            value = DataError(f"a record must be an object, not {shown(value)}")
        value.source, value.line = source.name, value.line or line
        if self._options.on_error != "skip":
            raise value
        self.skipped += 1
        self.first_skipped = self.first_skipped or str(value)

    def _records(self, source: Source, is_alone: bool) -> Records:
        format = self._options.format
        if format == "parquet" or (not format and source.peek(4) == PARQUET):
            return parquet_rows(source)
        if format == "csv" or (not format and is_csv(source, self._type)):
            return csv_rows(source, self._root, self._options)
        format = format or detect(source)
        if format == "xml":
            self.elements |= {self._element or _root_element(source, is_alone)} - {""}
        return documents_in(source, format, self._options, self._element)


def _is_envelope(value: Any) -> bool:
    """With no schema to go by, it must be just as Kafka Connect or kcat writes it."""
    if type(value) is not dict:
        return False
    if value.keys() == {"schema", "payload"}:
        schema = value["schema"]
        return schema is None or (
            isinstance(schema, dict) and schema.get("type") == "struct"
        )
    return value.keys() <= _KCAT_KEYS


def _root_element(source: Source, is_alone: bool) -> str:
    """From the file's start, which also shows if it is a list of records."""
    head = source.peek(_HEAD_BYTES if is_alone else _HEAD_BYTES // 16)
    path, counts = list[str](), Counter[tuple[int, str]]()

    def start(name: str, _: Any) -> None:
        counts[len(path), name.rpartition(":")[2]] += 1
        path.append(name)

    parser = expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: path.pop()
    # With this handler, entities are not expanded.
    parser.DefaultHandler = lambda _: None
    with suppress(expat.ExpatError):
        parser.Parse(decode_text(head).lstrip(BLANK).encode(errors="replace"))
    root = next((name for _, name in counts), "")
    repeated = [(depth, -n, name) for (depth, name), n in counts.items() if n > 1]
    if is_alone and repeated and (min(repeated)[0] == 1 or len(head) == _HEAD_BYTES):
        name = min(repeated)[2]
        raise DataError(
            f"<{root}> holds many <{name}>; give --record {name} if each is a record, "
            f"or --record {root} if the whole file is one"
        )
    return root
