"""Rows as JSON Lines, CSV or Parquet."""

import csv
import functools
import io
import itertools
import json
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

from ...data.batch import BaseBatch
from ...schema.errors import UsageError
from ..connect.row_types import RowTypes
from ..extras import optional
from ..serve.rows import Flat, RowMaker
from .output import finishing, has_suffix

# The flag asks for a column of errors, where the columns are fixed.
Writer = Callable[[RowMaker, Iterable[BaseBatch], bool, BinaryIO], None]
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = tuple("=+-@\t\r\n\uff1d\uff0b\uff0d\uff20")
_ROWS_AT_ONCE = 2048
# In Arrow's form. Parquet's writer keeps a little for each group, so they are large.
_ROW_GROUP_BYTES = 16 * 2**20


def writer_for(path: str) -> Writer:
    if not has_suffix(path, ".parquet"):
        return _write_csv if has_suffix(path, ".csv") else _write_json_lines
    if path.lower().endswith(".gz"):
        raise UsageError(f"{path}: Parquet is compressed already; leave out .gz")
    arrow = optional("pyarrow", "writing Parquet")
    parquet = optional("pyarrow.parquet", "writing Parquet")
    return functools.partial(_write_parquet, arrow, parquet)


def _write_json_lines(
    maker: RowMaker, batches: Iterable[BaseBatch], with_errors: bool, stream: BinaryIO
) -> None:
    rows = maker.rows(batches, as_json=True)
    lines = (json.dumps(row, ensure_ascii=False) for row in rows)
    stream.writelines(f"{line}\n".encode() for line in lines)


def _write_csv(
    maker: RowMaker, batches: Iterable[BaseBatch], with_errors: bool, stream: BinaryIO
) -> None:
    flat = Flat.of(maker, with_errors)
    as_text = functools.partial(io.TextIOWrapper, encoding="utf-8", newline="")
    with finishing(stream, as_text) as text:
        writer = csv.writer(text)
        writer.writerow(map(_cell, flat.headings))
        rows = maker.rows(batches, as_json=True)
        writer.writerows(map(_cell, flat.cells(row)) for row in rows)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        risky = value.lstrip(" ").startswith(_FORMULA_STARTS)
        return f"'{value}" if risky else value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _write_parquet(
    arrow: Any,
    parquet: Any,
    maker: RowMaker,
    batches: Iterable[BaseBatch],
    with_errors: bool,
    stream: BinaryIO,
) -> None:
    types = RowTypes(arrow, maker, with_errors)
    schema, rows = types.schema, maker.rows(batches, as_json=False)

    def next_group() -> list[Any]:
        parts, size = [], 0
        while size < _ROW_GROUP_BYTES:
            if not (some := list(itertools.islice(rows, _ROWS_AT_ONCE))):
                break
            arrays = [
                types.array(n, [row.get(n) for row in some]) for n in schema.names
            ]
            parts.append(arrow.record_batch(arrays, schema=schema))
            size += parts[-1].nbytes
        return parts

    with finishing(stream, lambda sink: parquet.ParquetWriter(sink, schema)) as writer:
        while group := next_group():
            writer.write_table(arrow.Table.from_batches(group))
            del group
