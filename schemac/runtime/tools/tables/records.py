"""A CSV file's rows as records. The schema says what each column's text stands for."""

import ast
import json
import math
import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...data.columns import One
from ...formats.files import Records, Source
from ...formats.notes import Notes
from ...schema.errors import DataError, shown
from ...schema.literals import respellings
from ...schema.tables import Field, Schema, Type
from ...schema.times import parse_time
from . import cells
from .sheets import Rows, Sheet, unmarked

# Rows are read together up to this many characters, as one cell can settle the others.
_BATCH_SIZE = 2 << 20
# The heading of a data frame's row numbers.
_INDEX = re.compile(r"(Unnamed: \d+)?")
# The end of a value, and any space that is all that parts it from the next.
_ITEM = re.compile(
    r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[\w.}\]])(\s+(?=[^\s,:}\])]))?"""
)
_TOTAL = re.compile(
    r"\s*((grand |sub)?totals?|sum|summe|gesamt(summe)?):?\s*", re.IGNORECASE
)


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
        if paths.count(path) > 1:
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
    """Spreadsheets save the empty rows below a table too, and any row of totals."""
    held: list[tuple[int, list[str]]] = []
    for each in rows:
        if any(map(str.strip, each[1])):
            yield from held
            held = []
        held.append(each)
    for line, row in held[:1]:
        if filled := [each for each in row if each.strip()]:
            is_sums = all(map(cells.looks_like_number, filled[1:])) and filled[1:]
            if _TOTAL.fullmatch(filled[0]) and is_sums:
                raise DataError("the last row seems to be totals; remove it", line=line)
            yield line, row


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
        if value is None or (path[1:] and value == ""):
            record.setdefault(path[0], None)
            continue
        for name in path[:-1]:
            inner = holder.get(name)
            holder[name] = holder = inner if isinstance(inner, dict) else {}
        holder[path[-1]] = value
    return record


def _fields(type_: Type) -> dict[str, Field]:
    return {n: f for f in type_.fields for n in (*f.aliases, f.union or f.name)}


def _resolve(heading: str, type_: Type) -> tuple[tuple[str, ...], Field | None]:
    """The names on the way to a heading's field, such as `address.city`."""
    fields, (first, _, rest) = _fields(type_), heading.partition(".")
    for name, inner in ((heading, ""), (first, rest)):
        own = respellings((name,), tuple(fields)).get(name, name)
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
            return [each or None for each in bare]
        scalar = None if field.repeated or field.union else field.scalar
        if scalar and scalar.meaning in ("text", "bytes"):
            empty = None if field.has_presence else ""
            own = [each.strip() for each in texts] if self._sheet.is_padded else texts
            own = [unmarked(each) if each[:1] == "=" else each for each in own]
            read = _bytes if scalar.meaning == "bytes" else str
            return [read(each) if each else empty for each in own]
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
        missing = dict.fromkeys(filter(cells.is_missing, bare), None)
        # A field that cannot be null would turn NaN into zero.
        if scalar and "float" in str(scalar.dtype) and not field.has_presence:
            return [
                math.nan if t.lower() == "nan" else missing.get(t, v)
                for t, v in zip(bare, values, strict=True)
            ]
        return [missing.get(t, v) for t, v in zip(bare, values, strict=True)]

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
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    # NumPy parts items by spaces, and Python would join such strings into one.
    parted = _ITEM.sub(lambda item: item[0] + ("" if item[1] is None else ","), text)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(parted)
    return text


def _bytes(text: str) -> Any:
    """Python's notation from pandas, or base64."""
    with suppress(ValueError):
        return (
            _literal(text)
            if text[:2] in ("b'", 'b"')
            else b64decode(text, validate=True)
        )
    return text
