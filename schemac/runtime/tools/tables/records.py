"""A CSV file's rows as records. The schema says what each column's text stands for."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...data.columns import One
from ...formats.decoder import Records
from ...formats.documents import respelled
from ...formats.files import Source
from ...formats.notes import Notes
from ...schema.errors import DataError, shown
from ...schema.tables import Field, Schema, Type
from ...schema.times import parse_time
from . import cells
from .sheets import Rows, Sheet, unmarked

# Rows are read together up to this many characters, as one cell can settle the others.
_BATCH_SIZE = 2 << 20
# The heading of a data frame's row numbers.
_INDEX = re.compile(r"(Unnamed: \d+)?")


def records(source: Source, schema: Schema, notes: Notes) -> Records:
    if not source.peek(1):
        return []
    wanted = [[name] for name in _fields(schema.root)]
    sheet = Sheet(source, wanted, notes.options.limits)
    columns = {
        place: _Column(heading, schema.root, sheet)
        for place, heading in enumerate(sheet.header)
        if not _INDEX.fullmatch(heading)
    }
    paths = [each.path for each in columns.values()]
    for path in paths:
        if sum(other[: len(path)] == path for other in paths) > 1:
            raise DataError(f"several columns are called '{'.'.join(path)}'")
    extra = [each.path[0] for each in columns.values() if not each.field]
    lacking = _fields(schema.root).keys() - {path[0] for path in paths}
    notes.check_names(extra, len(columns) - len(extra), lacking)
    return _records(sheet, columns, notes)


def _records(sheet: Sheet, columns: dict[int, "_Column"], notes: Notes) -> Records:
    paths = [each.path for each in columns.values()]
    try:
        for batch in _batches(_without_blank_end(sheet.rows(sheet.is_padded))):
            faults = [sheet.fault(row, len(sheet.header)) for _, row in batch]
            good = [
                each for each, fault in zip(batch, faults, strict=True) if not fault
            ]
            values = [column.values(good, place) for place, column in columns.items()]
            rows = zip(*values, strict=True)
            for (line, _), fault in zip(batch, faults, strict=True):
                yield line, DataError(fault) if fault else _nested(paths, next(rows))
    except DataError as error:
        # It bears on any number of rows, so it is never skipped.
        error.source = notes.source
        raise


def _without_blank_end(rows: Rows) -> Rows:
    """Spreadsheets save the empty rows below a table too."""
    blank = []
    for each in rows:
        blank.append(each)
        if any(map(str.strip, each[1])):
            yield from blank
            blank = []


def _batches(rows: Rows) -> Iterator[list[tuple[int, list[str]]]]:
    batch, size = [], 0
    for each in rows:
        batch.append(each)
        if (size := size + len(each[1]) + sum(map(len, each[1]))) > _BATCH_SIZE:
            yield batch
            batch, size = [], 0
    yield batch


def _nested(paths: Sequence[tuple[str, ...]], values: Sequence[Any]) -> dict[str, Any]:
    """A record whose cells are all empty is null."""
    record: dict[str, Any] = {}
    for path, value in zip(paths, values, strict=True):
        holder = record
        if path[1:] and value in (None, ""):
            record.setdefault(path[0], None)
            continue
        for name in path[:-1]:
            holder[name] = holder = holder.get(name) or {}
        holder[path[-1]] = value
    return record


def _fields(type_: Type) -> dict[str, Field]:
    return {n: f for f in type_.fields for n in (*f.aliases, f.union or f.name)}


def _resolve(heading: str, type_: Type) -> tuple[tuple[str, ...], Field | None]:
    """The names on the way to a heading's field, such as `address.city`."""
    fields, (first, _, rest) = _fields(type_), heading.partition(".")
    for name, inner in ((heading, ""), (first, rest)):
        (own,) = respelled({name: None}, fields)
        if (field := fields.get(own)) and not inner:
            return (field.union or field.name,), field
        if field and field.child and field.column is One and not field.union:
            path, found = _resolve(inner, field.child)
            return (field.name, *path), found
    return (heading,), None


class _Column:
    def __init__(self, heading: str, root: Type, sheet: Sheet) -> None:
        self.path, self.field = _resolve(heading, root)
        self._sheet = sheet
        # Whether days come first, or commas mark decimals, once some cell has shown it.
        self._habit: bool | None = None

    def values(self, rows: Sequence[tuple[int, list[str]]], place: int) -> list[Any]:
        texts = [row[place] for _, row in rows]
        distinct = list(dict.fromkeys(texts))
        try:
            values = dict(zip(distinct, self._read(distinct), strict=True))
        except cells.CellError as error:
            line = rows[texts.index(text := distinct[error.index])][0]
            path = ".".join(self.path)
            raise DataError(f"{shown(text)} {error}", line=line, path=path) from None
        return [values[each] for each in texts]

    def _read(self, texts: list[str]) -> list[Any]:
        """Text that does not fit stays as it is, for the reader to refuse."""
        field, bare = self.field, [unmarked(each.strip()) for each in texts]
        if field is None:
            return bare
        scalar = None if field.repeated or field.union else field.scalar
        if scalar and scalar.meaning in ("text", "bytes"):
            empty = None if field.has_presence else ""
            own = bare if self._sheet.is_padded else map(unmarked, texts)
            return [each or empty for each in own]
        if scalar and scalar.meaning == "enum":
            return [each or None for each in bare]
        if not scalar:
            values = list(map(_literal, bare))
        elif scalar.meaning == "flag":
            values = [cells.flag(e) if cells.is_flag(e) else e for e in bare]
        elif scalar.meaning == "time":
            values = self._times(bare)
        else:
            values = self._numbers(bare, is_float="float" in str(scalar.dtype))
        if scalar and scalar.paired:
            values = [
                _literal(t) if t[:1] == "{" else v
                for t, v in zip(bare, values, strict=True)
            ]
        return [
            None if cells.is_missing(t) else v
            for t, v in zip(bare, values, strict=True)
        ]

    def _times(self, texts: list[str]) -> list[Any]:
        if self._habit is None:
            self._habit = cells.day_order(texts)
        times = [parse_time(each, self._habit) for each in texts]
        # Most stay as they are, as a local time's offset must be seen to be ignored.
        return [
            (
                text
                if time in (None, parse_time(text))
                else str(np.datetime64(time // 1000, "us"))
            )
            for text, time in zip(texts, times, strict=True)
        ]

    def _numbers(self, texts: list[str], is_float: bool) -> list[Any]:
        if self._habit is None:
            self._habit = cells.decimal_mark(texts, self._sheet.separator == ";")
        values: list[Any] = []
        for index, text in enumerate(texts):
            number = cells.number(text, bool(self._habit))
            if is_float and text.lower().lstrip("+-") in ("inf", "infinity"):
                values.append(float(text))
            elif cells.is_rounded(text) and not is_float:
                reason = "was rounded by a spreadsheet; save it with all its digits"
                raise cells.CellError(index, reason)
            else:
                values.append(text if number is None else number)
        return values


def _literal(text: str) -> Any:
    """A list, map or record in one cell: JSON, or Python's notation from pandas."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return parse(text)
    return text
