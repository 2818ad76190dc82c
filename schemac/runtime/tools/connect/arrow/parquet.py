"""Parquet files, a batch at a time."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import torch

from ....formats.decoder import Decoded, failed
from ....formats.files import Source
from ....formats.notes import Notes
from ....formats.reader import Reader
from ....schema.errors import DataError, shown
from ....schema.scalars import Enumeration, Scalar
from ....schema.tables import Type
from ...extras import optional
from ...train.shards import Shard
from .batches import BATCH_BYTES, converted, joined
from .cells import pa
from .defaults import defaults_of
from .matching import columns_of, match_columns

pq = optional("pyarrow.parquet", "reading Parquet")

# For each column of a local file. Without it, a whole row group is held.
_BUFFER_BYTES = 64 << 10
_FIRST_ROWS = 256
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_PARTITION = re.compile(r"([^/\\=]+)=([^/\\]*)(?=[/\\])")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(
    source: Source, reader: Reader[Any], notes: Notes, shard: Shard | None
) -> Iterator[Decoded]:
    with _seekable(source) as whole:
        file = _File(whole, reader.schema.root, notes)
        pieces = joined(file.pieces(shard or Shard()))
        yield from converted(
            pieces, defaults_of(reader), notes, file.has_spark_intervals
        )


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
    def __init__(self, whole: Any, root: Type, notes: Notes) -> None:
        self._notes, self._known = notes, list(columns_of(root))
        self._batch_rows = _FIRST_ROWS
        # pyarrow's threads are kept away from Python's files, which may be remote.
        is_local = isinstance(whole, str)
        self._use_threads = is_local and torch.get_num_threads() > 1
        try:
            self._file = pq.ParquetFile(
                pa.OSFile(whole) if is_local else whole,
                buffer_size=_BUFFER_BYTES if is_local else 0,
                pre_buffer=False,
                # In nanoseconds, years before 1677 and after 2262 would wrap around.
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
            )
            names = self._file.schema_arrow.names
        except (pa.ArrowException, OSError, ValueError) as error:
            failure = self._failure(error, "the Parquet file is damaged or cut short")
            failure.source = notes.source
            raise failure from None
        spark_schema = (self._file.metadata.metadata or {}).get(_SPARK_SCHEMA, b"")
        self.has_spark_intervals = b'"interval ' in spark_schema

        places = match_columns(root, names)
        # With none in common, they are all read, and refused as another type's.
        wanted = {names[index] for index in places.values()} or set(names)
        self._unknown = [name for name in names if name not in wanted]
        self._columns = (
            [n for n in dict.fromkeys(names) if n in wanted] if self._unknown else None
        )
        self._partitions = _partitions(notes.source, root, set(places))

    def pieces(self, shard: Shard) -> Iterator[Any]:
        """A shard has one stretch of rows, and reads only the groups in it."""
        metadata = self._file.metadata
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        total = sum(group.num_rows for group in groups)
        if total != metadata.num_rows:
            reason = "the Parquet file is damaged (its counts of rows disagree)"
            raise DataError(reason, self._notes.source)
        first, last = shard.span(total)
        for name in self._unknown if first < last else ():
            self._notes.unknown_name(name, self._known, last - first)
        yield Decoded(first)
        start = 0
        for index, group in enumerate(groups):
            own = range(max(first - start, 0), min(last - start, group.num_rows))
            if own:
                yield from self._rows(index, group, own)
            start += group.num_rows
        yield Decoded(total - last)

    def _rows(self, index: int, group: Any, own: range) -> Iterator[Any]:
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
                for name, value in self._partitions.items():
                    batch = batch.append_column(name, pa.repeat(value, len(batch)))
                kept = slice(max(own.start - position, 0), own.stop - position)
                if position + len(batch) > own.start:
                    yield batch.to_struct_array()[kept]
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
            raise DataError(reason, self._notes.source) from None
        return DataError(f"{damage} ({' '.join(str(error).split())})")


def _partitions(path: str, root: Type, stored: set[str]) -> dict[str, Any]:
    """Hive and Spark move the fields they partition by into `NAME=VALUE` folders."""
    folders = {unquote(k): unquote(v) for k, v in _PARTITION.findall(path)}
    names, values = list(folders), {}
    for name, index in match_columns(root, names).items():
        text, scalar = folders[names[index]], columns_of(root)[name][0].scalar
        if name in stored:
            continue
        try:
            values[name] = _parsed(text, scalar)
        except pa.ArrowException:
            reason = f"the folder's value {shown(text)} does not fit the field"
            raise DataError(reason, path, path=name) from None
    return values


def _parsed(text: str, scalar: Scalar | None) -> Any:
    if text == _NULL_PARTITION:
        return pa.scalar(None)
    value = pa.scalar(text)
    if scalar is None or not (scalar.dtype or scalar.precision):
        return value
    is_whole = re.fullmatch(r"-?\d+", text)
    if isinstance(scalar, Enumeration) and not is_whole:
        return value
    if scalar.precision:
        return value.cast(pa.decimal256(scalar.precision, scalar.scale))
    if scalar.meaning == "time" and not is_whole:
        has_zone = re.search(r":.*(Z|[-+][\d:]+)$", text)
        unit = "ns" if re.search(r"\.\d{7}", text) else "us"
        return value.cast(pa.timestamp(unit, "UTC" if has_zone else None))
    return value.cast(pa.type_for_alias(scalar.dtype))
