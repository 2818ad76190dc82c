"""Tables of labels, from Parquet files and from CSV as spreadsheets save it."""

import csv
import io
import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import chardet

from ...data.records import json_value
from ...formats.files import PARQUET, open_source
from ...formats.options import Limits
from ...schema.errors import DataError, did_you_mean, shown, warn
from ...schema.scalars import NANOSECONDS
from ..extras import optional
from .table import KEY, LabelTable

# Left to choose among all code pages, chardet misreads short Western files.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("ascii", "cp1252"),
)
_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 50
# Spreadsheets keep leading zeros with ="007" or '007.
_AS_TEXT = re.compile(r"""^="(.*)"$|^'(?=\d+$)""")


def read_table(
    path: str | os.PathLike[str], wanted: Mapping[str, Sequence[str]]
) -> LabelTable:
    """`wanted` gives the headings that each column may have, likeliest first."""
    with open_source(os.fspath(path), Limits()) as source:
        data = b"".join(iter(source.read, b""))
        try:
            source.check()
            if data.startswith(PARQUET):
                return _read_parquet(source.name, data, wanted)
            if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise DataError("this is a spreadsheet's own format; save it as CSV")
            return _read_csv(source.name, _decode(data, source.name), wanted)
        except DataError as error:
            error.source = source.name
            raise


def _decode(data: bytes, name: str) -> str:
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    encoding = found["encoding"] or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        reason = "the text is not Unicode or Windows-1252; save it as UTF-8"
        raise DataError(reason) from None
    if not text.isascii() and not encoding.lower().startswith("utf"):
        warn(f"{name}: the text is not UTF-8; reading it as {encoding}")
    return text.rstrip("\x1a")


def _read_csv(name: str, text: str, wanted: Mapping[str, Sequence[str]]) -> LabelTable:
    separator, skipped, header = _find_header(text, wanted)
    places = _locate(header, wanted)
    columns: dict[str, list[str]] = {each: [] for each in wanted}
    lines = []
    rows = _rows(text, separator, strict=True)
    for line, row in itertools.islice(rows, skipped, None):
        if any(row[len(header) :]):
            raise DataError(
                f"the row has {len(row)} cells and the header {len(header)}; "
                f"put quotes around values that hold '{separator}'",
                line=line,
            )
        if any(row) and row != header:
            lines.append(line)
            for each, place in places.items():
                columns[each].append(row[place] if place < len(row) else "")
    return LabelTable(name, columns, lines, decimal_commas_likely=separator == ";")


def _rows(text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    stream = io.StringIO(text, newline="")
    reader = csv.reader(
        stream, delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for row in reader:
            yield line, [_unmarked(cell.strip()) for cell in row]
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            reason = f"a quote is not closed, or is misplaced ({error})"
            raise DataError(reason, line=line) from None


def _unmarked(cell: str) -> str:
    return _AS_TEXT.sub(r"\1", cell) if cell.startswith(("=", "'")) else cell


def _find_header(
    text: str, wanted: Mapping[str, Sequence[str]]
) -> tuple[str, int, list[str]]:
    """The separator, the rows up to the data, and the row with most wanted headings."""
    # Sniffers, which do not know the headings, take decimal commas for separators.
    headings = [{_plain(each) for each in names} for names in wanted.values()]
    options = [
        (separator, count, row)
        for separator in _SEPARATORS
        for count, (_, row) in enumerate(
            itertools.islice(_rows(text, separator, strict=False), _MOST_TITLE_ROWS), 1
        )
        if any(row)
    ]
    if not options:
        raise DataError("the table is empty")

    def rank(option: tuple[str, int, list[str]]) -> tuple[int, bool, int]:
        cells = {_plain(each) for each in option[2] if each}
        return (
            sum(bool(names & cells) for names in headings),
            len(cells) > 1,
            -option[1],
        )

    return max(options, key=rank)


def _locate(
    header: Sequence[str], wanted: Mapping[str, Sequence[str]]
) -> dict[str, int]:
    places = {}
    for column, names in wanted.items():
        spellings = [(name, same) for name in names for same in (str, _plain)]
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


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold()) or heading


def _read_parquet(
    name: str, data: bytes, wanted: Mapping[str, Sequence[str]]
) -> LabelTable:
    arrow = optional("pyarrow", "reading Parquet")
    parquet = optional("pyarrow.parquet", "reading Parquet")
    try:
        file = parquet.ParquetFile(arrow.BufferReader(data))
        header = file.schema_arrow.names
        headings = {each: header[i] for each, i in _locate(header, wanted).items()}
        table = file.read(list(set(headings.values())))
    except (arrow.ArrowException, OSError) as error:
        raise DataError(f"the Parquet file is damaged ({error})") from None

    columns = {}
    for each, heading in headings.items():
        column = table[heading]
        if arrow.types.is_nested(column.type):
            raise DataError(
                f"column '{heading}' holds {column.type}, not single values"
            )
        if arrow.types.is_timestamp(column.type):
            # Python's times stop at microseconds.
            column = column.cast(arrow.timestamp("us"), safe=False)
        elif arrow.types.is_duration(column.type):
            seconds = NANOSECONDS["s"] // NANOSECONDS[column.type.unit]
            counts = column.cast(arrow.int64()).to_pylist()
            column = arrow.array([n and n / seconds for n in counts], arrow.float64())
        try:
            columns[each] = list(map(_as_cell, column.to_pylist()))
        except (ValueError, OverflowError):
            reason = f"column '{heading}' has a {column.type} that is out of range"
            raise DataError(f"{reason}, or too precise") from None
    return LabelTable(name, columns, range(1, len(table) + 1))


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
