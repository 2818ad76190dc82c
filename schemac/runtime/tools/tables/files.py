"""Tables of labels, from CSV, Parquet, table formats and data frames."""

import importlib
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ...data.records import json_value
from ...formats.files import PARQUET, Source, open_source
from ...formats.finding import find_files
from ...formats.options import Limits
from ...schema.errors import DataError, UsageError, did_you_mean, shown
from ...schema.literals import letters
from ...schema.scalars import NANOSECONDS
from ..connect.lakes import Table
from ..extras import optional
from .sheets import Sheet, tidy
from .table import KEY, LabelTable

Wanted = Mapping[str, Sequence[str]]


def read_table(labels: Any, wanted: Wanted, limits: Limits) -> LabelTable:
    """`wanted` gives the headings that each column may have, likeliest first."""
    if hasattr(labels, "__arrow_c_stream__"):
        files = [labels]
    elif isinstance(labels, str | os.PathLike):
        files = find_files(labels)
    else:
        raise UsageError(
            f"labels is a file's name or a data frame, not {shown(labels)}"
        )
    parts = [_read_file(each, wanted, limits) for each in files]
    if not parts[1:]:
        return parts[0]
    columns = {
        name: [c for part in parts for c in part.columns[name]] for name in wanted
    }
    lines = range(1, len(columns[KEY]) + 1)
    return LabelTable(str(labels), columns, lines, parts[0].decimal_commas_likely)


def _read_file(file: Any, wanted: Wanted, limits: Limits) -> LabelTable:
    name = str(file) if isinstance(file, str) else "labels"
    try:
        if not isinstance(file, str) or isinstance(file, Table):
            tables = file.batches() if isinstance(file, Table) else [file]
            return _read_arrow(
                name, _arrow("batches").structs_in(tables), wanted, limits
            )
        with open_source(file, limits) as source:
            if source.peek(len(PARQUET)) != PARQUET:
                return _read_csv(source, wanted, limits)

            def pick(header: list[str]) -> list[str]:
                return [header[each] for each in _locate(header, wanted).values()]

            structs = _arrow("parquet").structs_in(source, limits, pick)
            return _read_arrow(name, structs, wanted, None)
    except DataError as error:
        error.source = name
        raise


def _arrow(module: str) -> Any:
    """They import pyarrow, which CSV does not need."""
    return importlib.import_module(f"..connect.arrow.{module}", __package__)


def _read_csv(source: Source, wanted: Wanted, limits: Limits) -> LabelTable:
    sheet = Sheet(source, wanted.values(), limits)
    places = _locate(sheet.header, wanted)
    columns: dict[str, list[str]] = {each: [] for each in wanted}
    lines = []
    for line, row in sheet.rows(padded=True):
        if fault := sheet.fault(row, least=0):
            raise DataError(fault, line=line)
        if any(map(str.strip, row)):
            lines.append(line)
            for each, place in places.items():
                columns[each].append(tidy(row[place]) if place < len(row) else "")
    return LabelTable(source.name, columns, lines, sheet.separator == ";")


def _locate(
    header: Sequence[str], wanted: Mapping[str, Sequence[str]]
) -> dict[str, int]:
    places = {}
    for column, names in wanted.items():
        spellings = [(name, same) for name in names for same in (str, letters)]
        for name, same in spellings:
            found = [i for i, each in enumerate(header) if same(each) == same(name)]
            if found[1:]:
                raise DataError(f"several columns are called '{name}'")
            if found:
                places[column] = found[0]
                break
        else:
            listed = f"; the columns are {', '.join(map(shown, header[:20]))}"
            hint = did_you_mean(names[-1], header) or listed
            if column == KEY:
                hint += " (--key FIELD=COLUMN names the key's column)"
            raise DataError(f"no column '{names[-1]}'{hint}")
    return places


def _read_arrow(
    name: str, structs: Iterable[Any], wanted: Wanted, limits: Limits | None
) -> LabelTable:
    """With no `limits`, the structs have been held to them already."""
    columns: dict[str, list[str]] = {each: [] for each in wanted}
    budget = _arrow("limits").Budget(limits, name) if limits else None
    for batch in structs:
        for part in budget.within(batch) if budget else [batch]:
            for fault in getattr(part, "faults", ()):
                raise fault.error
            header = [each.name for each in part.type]
            for each, place in _locate(header, wanted).items():
                columns[each] += _as_cells(part.field(place), header[place])
    return LabelTable(name, columns, range(1, len(columns[KEY]) + 1))


def _as_cells(column: Any, heading: str) -> list[str]:
    arrow = optional("pyarrow", "reading Arrow")
    if arrow.types.is_nested(column.type):
        raise DataError(f"column '{heading}' holds {column.type}, not single values")
    if arrow.types.is_timestamp(column.type):
        # Python's times stop at microseconds.
        column = column.cast(arrow.timestamp("us"), safe=False)
    elif arrow.types.is_duration(column.type):
        seconds = NANOSECONDS["s"] // NANOSECONDS[column.type.unit]
        counts = column.cast(arrow.int64()).to_pylist()
        column = arrow.array([n and n / seconds for n in counts], arrow.float64())
    try:
        return list(map(_as_cell, column.to_pylist()))
    except (ValueError, OverflowError):
        reason = f"column '{heading}' has a {column.type} that is out of range"
        raise DataError(f"{reason}, or too precise") from None


def _as_cell(value: object) -> str:
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
        return value.hex()
    # pandas stores whole numbers as floats once one is missing, and that one as NaN.
    if isinstance(value, float) and math.isnan(value):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return str(int(value))
    return "" if value is None else str(json_value(value))
