"""Parquet files, a batch at a time."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from ....formats.decoder import Decoded, Pieces, failed
from ....formats.dicts import partitions
from ....formats.files import Source
from ....formats.notes import Notes
from ....formats.options import Limits
from ....formats.reader import Reader
from ....schema.errors import DataError
from ...extras import optional
from ...train.shards import Shard
from ..lakes import refuse_by_name
from .batches import converted, joined
from .cells import pa
from .documents import holds_documents
from .limits import BATCH_BYTES, VALUE_BYTES, Budget
from .matching import columns_of, is_filler, match_columns

pq = optional("pyarrow.parquet", "reading Parquet")

# For each column of a local file. Without it, a whole row group is held.
_BUFFER_BYTES = 64 << 10
_FIRST_ROWS = 256
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"


def read_parquet(source: Source, reader: Reader[Any], notes: Notes) -> Pieces:
    root, options = reader.schema.root, notes.options
    with _seekable(source) as whole:
        file = _File(whole, source.name, options.limits)
        places = match_columns(root, file.names)
        stored = {name.partition(".")[0] for name in file.names} | places.keys()
        holders = {each.name for each in root.fields if each.child}
        wanted = {file.names[index] for index in places.values()}
        wanted |= {name for name in file.names if name.partition(".")[0] in holders}
        # A document's reader has a place for other keys, or counts them itself.
        wanted |= {*file.names} if holds_documents(reader) else set()
        file.select(wanted or file.names)
        in_path = partitions(source.name, root).items()
        file.constants = {name: each for name, each in in_path if name not in stored}
        first, last = (options.shard or Shard()).span(file.rows)
        extra = [n for n in file.names if n not in wanted and not is_filler(n)]
        try:
            notes.check_names(extra, len(wanted), columns_of(root).keys() - stored)
        except DataError as error:
            error.source = source.name
            raise
        for name in extra if first < last else ():
            notes.unknown_name(name, columns_of(root), last - first)
        pieces = joined(file.pieces(first, last))
        yield from converted(pieces, reader, notes, file.spark_schema)


def structs_in(source: Source, limits: Limits) -> Iterator[Any]:
    """All the columns, in batches, with any faults among them."""
    with _seekable(source) as whole:
        file = _File(whole, source.name, limits)
        file.select(file.names)
        for piece in file.pieces(0, file.rows):
            if isinstance(piece, pa.Array) or piece.faults:
                yield piece


@contextmanager
def _seekable(source: Source) -> Iterator[Any]:
    """All of an unconsumed source, for reading in any order: a path, or a file."""
    stream = source.stream
    if source.is_plain_file:
        yield source.name
    elif getattr(stream, "seekable", bool)() and stream.tell() == len(source.held):
        yield stream
    else:
        with tempfile.TemporaryFile() as copy:
            copy.writelines(iter(source.read, b""))
            if source.failure:
                source.failure.source = source.name
            source.check()
            yield copy


class _File:
    def __init__(self, whole: Any, name: str, limits: Limits) -> None:
        refuse_by_name(name)
        self._name, self._batch_rows = name, _FIRST_ROWS
        # Columns that every row has, and the file does not.
        self.constants: dict[str, Any] = {}
        # pyarrow's threads are kept away from Python's files, which may be remote.
        is_local = isinstance(whole, str)
        self._use_threads = is_local and torch.get_num_threads() > 1
        try:
            stream = pa.OSFile(whole) if is_local else whole
            self._budget = Budget(limits, name, stream.seek(0, os.SEEK_END))
            self._metadata = metadata = pq.read_metadata(stream)
            self._groups = [*map(metadata.row_group, range(metadata.num_row_groups))]
            columns = range(metadata.num_columns)
            # For each column that holds values, its chunk in each row group.
            self._leaves = [[e.column(i) for e in self._groups] for i in columns]
            self._file = pq.ParquetFile(
                stream,
                metadata=metadata,
                read_dictionary=[
                    i for i, e in enumerate(self._leaves) if _is_shared(e)
                ],
                buffer_size=_BUFFER_BYTES if is_local else 0,
                pre_buffer=False,
                # In nanoseconds, years before 1677 and after 2262 would wrap around.
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
            )
            self.names: list[str] = self._file.schema_arrow.names
        except (pa.ArrowException, OSError, ValueError) as error:
            failure = self._failure(error, "the Parquet file is damaged or cut short")
            failure.source = name
            raise failure from None
        # pandas stores an index of evenly spaced numbers only as its start and step.
        indexes = (self._file.schema_arrow.pandas_metadata or {}).get(
            "index_columns", ()
        )
        ranges = [e for e in indexes if isinstance(e, dict) and e["name"] is not None]
        self._ranges = {e["name"]: e for e in ranges if e["name"] not in self.names}
        self.names += self._ranges
        self.spark_schema = (metadata.metadata or {}).get(_SPARK_SCHEMA, b"")
        self.rows: int = metadata.num_rows
        if sum(group.num_rows for group in self._groups) != self.rows:
            reason = "the Parquet file is damaged (its counts of rows disagree)"
            raise DataError(reason, name)

    def select(self, names: Collection[str]) -> None:
        """Read only these columns. What the footer shows to be too much is refused."""
        stored = [name for name in self.names if name not in self._ranges]
        self._columns = [name for name in dict.fromkeys(stored) if name in names]
        self._columns = self._columns or stored[:1]
        self._ranges = {n: each for n, each in self._ranges.items() if n in names}
        size = 0
        for index, chunks in enumerate(self._leaves):
            leaf = self._metadata.schema.column(index)
            if any(f"{leaf.path}.".startswith(f"{name}.") for name in self._columns):
                width = max(leaf.length, VALUE_BYTES)
                size += sum(
                    e.num_values * width + e.total_uncompressed_size for e in chunks
                )
        self._budget.check(size)

    def pieces(self, first: int, last: int) -> Iterator[Any]:
        """One stretch of rows, for which only the groups in it are read."""
        yield Decoded(first)
        start = 0
        for index, group in enumerate(self._groups):
            own = range(max(first - start, 0), min(last - start, group.num_rows))
            if own:
                yield from self._rows(index, start, own)
            start += group.num_rows
        yield Decoded(self.rows - last)

    def _rows(self, index: int, start: int, own: range) -> Iterator[Any]:
        group = self._groups[index]
        most = max(group.num_rows * BATCH_BYTES // max(group.total_byte_size, 1), 1)
        rows = min(self._batch_rows, most)
        position, damage = 0, f"row group {index + 1} is damaged"
        try:
            for batch in self._file.iter_batches(
                rows, [index], self._columns, self._use_threads
            ):
                # The footer has only encoded sizes, which may be far smaller.
                fitting = len(batch) * BATCH_BYTES // max(batch.nbytes, len(batch), 1)
                self._batch_rows = max(min(fitting, 16 * self._batch_rows), 1)
                self._file.reader.set_batch_size(min(self._batch_rows, most))
                for name, value in self.constants.items():
                    batch = batch.append_column(name, pa.repeat(value, len(batch)))
                for name, each in self._ranges.items():
                    steps = np.arange(len(batch)) + start + position
                    numbers = pa.array(each["start"] + each["step"] * steps)
                    batch = batch.append_column(name, numbers)
                kept = slice(max(own.start - position, 0), own.stop - position)
                if position + len(batch) > own.start:
                    yield from self._budget.within(batch.to_struct_array()[kept])
                position += len(batch)
                if position >= own.stop:
                    return
            failure = DataError(f"{damage} (it has too few rows)")
        except (pa.ArrowException, OSError) as error:
            failure = self._failure(error, damage)
        yield failed(failure, own.stop - max(position, own.start))

    def _failure(self, error: Exception, damage: str) -> DataError:
        """Damage is returned, as it may be skipped. A failure to read is raised."""
        if isinstance(error, MemoryError):
            raise error
        if isinstance(error, OSError) and error.errno is not None:
            reason = f"the file is unreadable ({error.strerror})"
            raise DataError(reason, self._name) from None
        return DataError(f"{damage} ({' '.join(str(error).split())})")


def _is_shared(chunks: list[Any]) -> bool:
    """Whether strings are to be left in their dictionary, until their size is known.

    Each batch then has a copy of it, so one that has outgrown a batch is not kept.
    """
    return any(each.has_dictionary_page for each in chunks) and all(
        each.physical_type == "BYTE_ARRAY"
        and each.total_uncompressed_size <= 8 * BATCH_BYTES
        and not any(name.startswith("DELTA") for name in each.encodings)
        for each in chunks
    )
