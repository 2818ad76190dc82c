"""Tables of labels, from CSV, Parquet, table formats and data frames."""

import importlib
import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ...data.records import json_value
from ...formats.files import PARQUET, Source, open_source
from ...formats.finding import find_files
from ...formats.options import Limits
from ...leaves.noticing import epoch_unit
from ...schema.errors import DataError, UsageError, did_you_mean, shown
from ...schema.literals import letters
from ...schema.scalars import NANOSECONDS
from ...schema.times import parse_time
from ..connect.lakes import Table
from ..extras import optional
from .sheets import Sheet, tidy

# The name of the key's column among the others.
KEY = ""
_SAMPLE, _CHUNK = 100, 50_000
Wanted = Mapping[str, Sequence[str]]
# From a header to the places of the wanted columns.
Locate = Callable[[Sequence[str]], dict[str, int]]


class Chunk(NamedTuple):
    """Some rows of the wanted columns, as text."""

    source: str
    columns: Mapping[str, Sequence[str]]
    # Each row's line in the file.
    lines: Sequence[int]
    # The headings of other columns that hold times, and so may be meant as cutoffs.
    dated: Sequence[str]
    decimal_commas_likely: bool = False


def read_table(
    labels: Any, wanted: Wanted, limits: Limits, optional: Sequence[str] = ()
) -> Generator[Chunk, None, None]:
    """At least one chunk. An `optional` column that is not there has empty cells.

    `wanted` gives the headings that each column may have, likeliest first.
    """
    if hasattr(labels, "__arrow_c_stream__"):
        files = [labels]
    elif isinstance(labels, str | os.PathLike):
        files = find_files(labels)
    else:
        raise UsageError(
            f"labels is a file's name or a data frame, not {shown(labels)}"
        )
    locate, count = partial(_locate, wanted=wanted, optional=optional), 1
    for file in files:
        for chunk in _read_file(file, wanted, locate, limits):
            blank = dict.fromkeys(wanted, [""] * len(chunk.lines))
            chunk = chunk._replace(columns={**blank, **chunk.columns})
            if files[1:]:
                lines = range(count, count := count + len(chunk.lines))
                chunk = chunk._replace(source=str(labels), lines=lines)
            yield chunk


def _read_file(
    file: Any, wanted: Wanted, locate: Locate, limits: Limits
) -> Iterator[Chunk]:
    name = str(file) if isinstance(file, str) else "labels"
    try:
        if not isinstance(file, str) or isinstance(file, Table):
            tables = file.batches() if isinstance(file, Table) else [file]
            structs = _arrow("batches").structs_in(tables)
            yield from _read_arrow(name, structs, locate, limits)
            return
        with open_source(file, limits) as source:
            if source.peek(len(PARQUET)) != PARQUET:
                yield from _read_csv(
                    source, Sheet(source, wanted.values(), limits), locate
                )
            else:
                structs = _arrow("parquet").structs_in(source, limits)
                yield from _read_arrow(name, structs, locate, None)
    except DataError as error:
        error.source = name
        raise


def _arrow(module: str) -> Any:
    """They import pyarrow, which CSV does not need."""
    return importlib.import_module(f"..connect.arrow.{module}", __package__)


def _read_csv(source: Source, sheet: Sheet, locate: Locate) -> Iterator[Chunk]:
    places, rows = locate(sheet.header), _filled_rows(sheet)

    def cells(lot: Sequence[tuple[int, list[str]]], place: int) -> list[str]:
        return [tidy(row[place]) if place < len(row) else "" for _, row in lot]

    lot = list(islice(rows, _CHUNK))
    others = {
        heading: cells(lot[:_SAMPLE], place)
        for place, heading in enumerate(sheet.header)
        if place not in places.values()
    }
    head = Chunk(source.name, {}, [], _dated(others), sheet.separator == ";")
    yield head
    while lot:
        columns = {name: cells(lot, place) for name, place in places.items()}
        yield head._replace(columns=columns, lines=[line for line, _ in lot])
        lot = list(islice(rows, _CHUNK))


def _filled_rows(sheet: Sheet) -> Iterator[tuple[int, list[str]]]:
    for line, row in sheet.rows(padded=True):
        if fault := sheet.fault(row, least=0):
            raise DataError(fault, line=line)
        if any(map(str.strip, row)):
            yield line, row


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
    header: Sequence[str], wanted: Wanted, optional: Sequence[str]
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
        if column not in (*places, *optional):
            listed = f"; the columns are {', '.join(map(shown, header[:20]))}"
            hint = did_you_mean(names[-1], header) or listed
            if column == KEY:
                hint += " (--key FIELD=COLUMN names the key's column)"
            raise DataError(f"no column '{names[-1]}'{hint}")
    return places


def _read_arrow(
    name: str, structs: Iterable[Any], locate: Locate, limits: Limits | None
) -> Iterator[Chunk]:
    """With no `limits`, the structs have been held to them already."""
    budget = _arrow("limits").Budget(limits, name) if limits else None
    count, dated = 1, None
    for batch in structs:
        for part in budget.within(batch) if budget else [batch]:
            for fault in getattr(part, "faults", ()):
                raise fault.error
            places = locate(header := [each.name for each in part.type])
            for start in range(0, len(part), _CHUNK):
                lot = part[start : start + _CHUNK]
                columns = {
                    n: _as_cells(lot.field(p), header[p]) for n, p in places.items()
                }
                if dated is None:
                    others = {}
                    for place in {*range(len(header))} - {*places.values()}:
                        with suppress(DataError):
                            head = lot.field(place)[:_SAMPLE]
                            others[header[place]] = _as_cells(head, header[place])
                    dated = _dated(others)
                yield Chunk(
                    name, columns, range(count, count := count + len(lot)), dated
                )
    if dated is None:
        yield Chunk(name, {}, [], [])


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
