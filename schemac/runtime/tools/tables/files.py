"""Tables of labels, from CSV, Parquet, table formats and data frames."""

import importlib
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.records import json_value
from ...formats.files import PARQUET, Source, open_source
from ...formats.finding import find_files
from ...formats.options import Limits
from ...leaves.number import epoch_unit
from ...schema.errors import DataError, UsageError, did_you_mean, shown
from ...schema.literals import letters
from ...schema.scalars import NANOSECONDS
from ...schema.times import parse_time
from ..connect.lakes import Table
from ..extras import optional
from .sheets import Sheet, tidy
from .table import KEY, LabelTable

_SAMPLE = 100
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
    return replace(parts[0], source=str(labels), columns=columns, lines=lines)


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
            structs = _arrow("parquet").structs_in(source, limits)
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
    head: list[list[str]] = []
    for line, row in sheet.rows(padded=True):
        if fault := sheet.fault(row, least=0):
            raise DataError(fault, line=line)
        if any(map(str.strip, row)):
            lines.append(line)
            head += [row] if len(head) < _SAMPLE else []
            for each, place in places.items():
                columns[each].append(tidy(row[place]) if place < len(row) else "")
    others = {
        heading: [tidy(row[place]) for row in head if place < len(row)]
        for place, heading in enumerate(sheet.header)
        if place not in places.values()
    }
    return LabelTable(
        source.name, columns, lines, sheet.separator == ";", _dated(others)
    )


def _dated(columns: Mapping[str, Sequence[str]]) -> list[str]:
    def holds_times(heading: str, texts: Sequence[str]) -> bool:
        if all(each.isdigit() and len(each) > 8 for each in texts):
            return bool(epoch_unit(np.array(texts, float), heading))
        times = [parse_time(e, True) or parse_time(e, False) for e in texts]
        return 2 * sum(each is not None for each in times) > len(times)

    filled = {name: [each for each in own if each] for name, own in columns.items()}
    return [
        name for name, texts in filled.items() if texts and holds_times(name, texts)
    ]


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
    others: dict[str, list[str]] = {}
    budget = _arrow("limits").Budget(limits, name) if limits else None
    for batch in structs:
        for part in budget.within(batch) if budget else [batch]:
            for fault in getattr(part, "faults", ()):
                raise fault.error
            header = [each.name for each in part.type]
            for each, place in (places := _locate(header, wanted)).items():
                columns[each] += _as_cells(part.field(place), header[place])
            for place in {*range(len(header))} - {*places.values()}:
                with suppress(DataError):
                    head = _as_cells(part.field(place)[:_SAMPLE], header[place])
                    others.setdefault(header[place], head)
    lines = range(1, len(columns[KEY]) + 1)
    return LabelTable(name, columns, lines, dated=_dated(others))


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
