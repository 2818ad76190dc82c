"""Arrow data in memory, and batches of any size brought to one that suits."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from ....formats.decoder import Pieces
from ....formats.notes import Notes
from ....formats.reader import Reader
from ....schema.errors import DataError, UsageError
from .cells import Findings, pa
from .converting import convert
from .defaults import defaults_of
from .documents import holds_documents, rows_of
from .limits import BATCH_BYTES, Budget

_SMALL_BYTES = BATCH_BYTES // 16


def read_tables(tables: Iterable[Any], reader: Reader[Any], notes: Notes) -> Pieces:
    budget = Budget(notes.options.limits, notes.source)
    parts = itertools.chain.from_iterable(
        map(budget.within, joined(structs_in(tables)))
    )
    if shard := notes.options.shard:
        parts = itertools.chain.from_iterable(map(shard.rows, parts))
    try:
        yield from converted(parts, reader, notes)
    except pa.ArrowException as error:
        raise DataError(f"the table is unreadable ({error})", notes.source) from None


def structs_in(tables: Iterable[Any]) -> Iterator[Any]:
    return itertools.chain.from_iterable(map(_structs_in, tables))


def _structs_in(table: Any) -> Iterator[Any]:
    if type(table).__module__.startswith("pandas") and hasattr(table, "columns"):
        table = _from_pandas(table)
    if isinstance(table, pa.Array | pa.ChunkedArray):
        if not pa.types.is_struct(table.type):
            raise UsageError(
                f"an Arrow array of records holds structs, not {table.type}; for "
                "serialized records, pass its to_pylist()"
            )
        batches = getattr(table, "chunks", [table])
    elif hasattr(table, "__arrow_c_stream__"):
        try:
            stream = pa.RecordBatchReader.from_stream(table)
        except pa.ArrowInvalid:
            kind = type(table).__name__
            raise UsageError(f"expected a table with columns, got a {kind}") from None
        batches = map(pa.RecordBatch.to_struct_array, stream)
    elif hasattr(table, "__arrow_c_array__"):
        batches = _structs_in(pa.array(table))
    else:
        raise UsageError(
            "give either Arrow tables or other input, not both in one list"
        )
    for batch in batches:
        size = max(len(batch) * BATCH_BYTES // max(_bytes_in(batch), 1), 1)
        size = min(size, BATCH_BYTES // 8)
        yield from (batch[start : start + size] for start in range(0, len(batch), size))


def _from_pandas(frame: Any) -> Any:
    """An index with a name is a column. One without only numbers the rows."""
    try:
        is_named = any(name not in (None, *frame.columns) for name in frame.index.names)
        return pa.Table.from_pandas(frame, preserve_index=is_named)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        reason = "; ".join(map(str, error.args))[:300]
        advice = "give the column one type, or pass frame.to_dict('records')"
        raise DataError(
            f"the frame is no table ({reason}); {advice}", "input"
        ) from None


def _bytes_in(batch: Any) -> int:
    try:
        size: int = batch.nbytes
    except pa.ArrowException:
        # Some layouts cannot say how much of their buffers a slice uses.
        size = batch.get_total_buffer_size()
    return max(size, len(batch))


def joined(pieces: Iterable[Any]) -> Iterator[Any]:
    """Join small arrays of one type. What is no array keeps its place among them."""
    held: list[Any] = []
    size = 0
    for piece in pieces:
        own = _bytes_in(piece) if isinstance(piece, pa.Array) else BATCH_BYTES
        is_small = own < _SMALL_BYTES
        if held and not (
            is_small and size < _SMALL_BYTES and piece.type == held[0].type
        ):
            yield from _concatenated(held)
            held, size = [], 0
        if is_small:
            held.append(piece)
            size += own
        else:
            yield piece
    yield from _concatenated(held)


def _concatenated(arrays: list[Any]) -> list[Any]:
    try:
        return [pa.concat_arrays(arrays)] if arrays[1:] else arrays
    except pa.ArrowException:
        # Such as dictionaries that are too many together for their indices' type.
        return arrays


def converted(
    pieces: Iterable[Any],
    reader: Reader[Any],
    notes: Notes,
    spark_schema: bytes = b"",
) -> Pieces:
    """Convert the struct arrays among all of a source's pieces."""
    position = 0
    for piece in pieces:
        if isinstance(piece, pa.Array) and holds_documents(reader):
            yield from reader.read_records(rows_of(piece, reader.schema.root), notes)
            continue
        if isinstance(piece, pa.Array):
            findings = Findings(notes, position, spark_schema)
            try:
                piece = convert(piece, defaults_of(reader), findings)
            except RecursionError:
                raise DataError(
                    "the table is nested too deeply", notes.source
                ) from None
        position += piece.records
        yield piece
