"""The rows of CSV and Parquet files, as documents."""

import functools
import importlib
import json
import re
import tempfile
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from ...runtime.formats.files import Records, Source
from ...runtime.formats.options import ReadOptions
from ...runtime.schema.errors import DataError
from ...runtime.schema.literals import respellings
from ...runtime.tools.tables import cells
from ...runtime.tools.tables.sheets import Sheet, unmarked
from .observing import Map, Row
from .shapes import Record
from .texts import Missing, Text

# The headings of a data frame's row numbers.
_INDEX = re.compile(r"(Unnamed: \d+|__index_level_\d+__)?")
# Plain numbers, codes, dates and words, on which `cells.number` would waste time.
_AS_IT_IS = re.compile(r"[-+]?\d*\.?\d+|-?0\d.*|\d{4}-.*|\D*")
_BATCH_ROWS = 256


def csv_rows(source: Source, root: Record, options: ReadOptions) -> Records:
    if not source.peek(1):
        return
    sheet = Sheet(source, [[name] for name in root.fields if name], options.limits)
    paths = {
        place: _path(heading, root)
        for place, heading in enumerate(sheet.header)
        if not _INDEX.fullmatch(heading)
    }
    if len(set(paths.values())) < len(paths):
        twice = next(e for e in paths.values() if [*paths.values()].count(e) > 1)
        raise DataError(f"several columns are called '{'.'.join(twice)}'")
    # A first row of values would be lost, and would stand in the schema as names.
    new = [each for each in sheet.header if each not in root.fields]
    if not options.format and any(re.fullmatch(r"[-\d.,:]*\d", each) for each in new):
        raise DataError(
            "some headings are numbers; does it lack a header? Add one, or if these "
            "are the names, give --format csv"
        )
    for line, row in sheet.rows(sheet.is_padded):
        if fault := sheet.fault(row, len(sheet.header)):
            yield line, DataError(fault)
        elif any(map(str.strip, row)):
            record = Row()
            for place, (*holders, name) in paths.items():
                holder = functools.reduce(_inner, holders, record)
                read = _short_cell if len(row[place]) < 100 else _cell
                holder[name] = read(row[place], sheet.separator != ",")
            yield line, record


def _inner(row: Row, name: str) -> Row:
    row[name] = inner = row[name] if isinstance(row.get(name), Row) else Row()
    return inner


def _path(heading: str, record: Record) -> tuple[str, ...]:
    """As the reader does, match names loosely, and nest `a.b` if the schema does."""
    names = tuple(k for k, e in record.fields.items() if k and e.schema is not None)
    for name, _, rest in ((heading, "", ""), heading.partition(".")):
        name = name if name in names else respellings((name,), names).get(name, "")
        if name and not rest:
            return (name,)
        if name and (inner := record.fields[name].record):
            return name, *_path(rest, inner)
    return (heading,)


def _cell(cell: str, has_decimal_commas: bool) -> Any:
    """A number loses its currency sign and the separators of its thousands."""
    text = unmarked(cell.strip())
    if cells.is_missing(text):
        return Missing(text) if text else None
    if text[0] in "[{":
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    is_flag = cells.is_flag(text)
    if len(text) < 40 and not _AS_IT_IS.fullmatch(text):
        numbers = [cells.number(text, e) for e in {False, has_decimal_commas}]
        # A fraction in either reading makes the column one of numbers.
        found = [str(each) for each in numbers if each is not None]
        text = max(found, key=lambda each: "." in each, default=text)
    value = Text(text)
    value.is_flag = is_flag
    return value


_short_cell = functools.lru_cache(maxsize=4096)(_cell)


def parquet_rows(source: Source) -> Records:
    try:
        pa, pq = map(importlib.import_module, ("pyarrow", "pyarrow.parquet"))
    except ImportError:
        raise DataError("Parquet needs pyarrow. Run: pip install pyarrow") from None
    with tempfile.TemporaryFile() as copy:
        if not source.is_plain_file:
            copy.writelines(iter(source.read, b""))
            source.check()
        try:
            whole = pa.OSFile(source.name) if source.is_plain_file else copy
            file = pq.ParquetFile(whole, buffer_size=1 << 16, pre_buffer=False)
            names = [e for e in file.schema_arrow.names if not _INDEX.fullmatch(e)]
            for batch in file.iter_batches(_BATCH_ROWS, None, names, use_threads=False):
                columns = [_values(each, pa) for each in batch.columns]
                yield from ((None, e) for e in _rows(batch.schema.names, columns))
        except (pa.ArrowException, OSError, ValueError) as error:
            reason = " ".join(str(error).split())
            raise DataError(f"the Parquet file is unreadable ({reason})") from None


def _rows(names: Collection[str], columns: list[list[Any]]) -> list[Row]:
    return [Row(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _values(array: Any, pa: Any) -> list[Any]:
    """A time is any one of its format, as only types are wanted."""
    kind, types, values = array.type, pa.types, list[Any]()
    if types.is_struct(kind):
        values += _rows(
            [e.name for e in kind], [_values(e, pa) for e in array.flatten()]
        )
    elif types.is_map(kind):
        lists = array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        for entries in _values(lists, pa):
            values.append(Map(enumerate([*e.values()][1] for e in entries or ())))
    elif types.is_nested(kind):
        items = iter(_values(array.flatten(), pa))
        sizes = array.value_lengths().to_pylist()
        values += ([next(items) for _ in range(size or 0)] for size in sizes)
    elif types.is_temporal(kind):
        time = "2000-01-01" + "T00:00:00" * types.is_timestamp(kind)
        other = 0 if types.is_duration(kind) else "00:00:00"
        is_dated = types.is_timestamp(kind) or types.is_date(kind)
        values += [time if is_dated else other] * len(array)
    else:
        return list(array.to_pylist())
    present = array.is_valid().to_pylist()
    return [
        e if is_there else None for e, is_there in zip(values, present, strict=True)
    ]
