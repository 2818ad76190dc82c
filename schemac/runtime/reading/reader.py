"""`load` and `stream`: everything about reading that does not depend on the format."""

from __future__ import annotations

import copy
import functools
import io
import itertools
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Generic, TypeVar

import numpy as np

from ..batch import BaseBatch, Skipped
from ..errors import DataError, UsageError, counted, did_you_mean, warn
from ..examples.examples import Examples
from ..examples.stage import ExampleOptions, Stage
from ..threads import in_order
from .decoder import Chunk, Converted, Decoder, Fault, Run, Segment, pack
from .defaults import Defaults
from .files import PARQUET, Source, find_files, open_source, size_of
from .label_files import read_table
from .lots import Numbered, apart, gathered
from .notes import Notes
from .options import Limits, ReadOptions, over_limit
from .shards import WHOLE, Passed, Shard
from .tombstone import Tombstone

B = TypeVar("B", bound=BaseBatch)
Pieces = Iterable[Chunk | Fault]
# One shard's pieces of an input, with the others' counted.
Share = Iterable[Chunk | Converted | Fault | Passed]
Part = Examples | Skipped
_EXAMPLE_OPTIONS = {each.name for each in fields(ExampleOptions)}
BYTES = (bytes, bytearray, memoryview)


class Reader(ABC, Generic[B]):
    # The values of `format`, with the default for writing first.
    formats: ClassVar[Sequence[str]]
    # The suffix of a file in the default format.
    suffix: ClassVar[str]

    def __init__(self, batch: type[B], schema_file: Path) -> None:
        self.batch = batch
        self.schema = batch.schema
        self.schema_file = schema_file

    @property
    @abstractmethod
    def decoder(self) -> Decoder:
        """Reads records that were written with this package's own schema."""

    @functools.cached_property
    def defaults(self) -> Defaults:
        return Defaults(self.decoder)

    @abstractmethod
    def read_file(self, source: Source, notes: Notes) -> Pieces:
        """Frame a file. A DataError that is raised at once is never skipped."""

    @abstractmethod
    def read_records(self, records: Iterator[Any], notes: Notes) -> Pieces:
        """Frame in-memory records."""

    @abstractmethod
    def write(self, records: Iterable[Any], stream: BinaryIO, as_json: bool) -> None:
        """Write plain records in the default format, or as JSON Lines."""

    def load(self, source: Any, **options: Any) -> B:
        """Read records into memory, as examples.

        `source` is a path, URL, folder, glob or binary file, or a list of those; "-" is
        standard input. Or it is an iterable of bytes, dicts or message objects;
        or an Arrow table, batch or stream, or an iterable of those.

        Options:
            format: how the records are framed, when it should not be detected.
            on_error: "skip" leaves bad records out, and lists them in `skipped`.
            limits: a `Limits`, for unusually large or deep records.
            writer_schema: gives the writer's schema for a Confluent schema id.
            allow_unknown_fields: accept fields that the schema lacks, in silence.
            where: tests, such as "total>0", that an example must pass.
            labels: a CSV or Parquet file, with `label`, its COLUMN[:KIND] to learn.
            key: the FIELD[=COLUMN] that identifies an example; the model never sees it.
            cutoff: the table's column of times after which events are dropped; or
                without a table, one such time.
        """
        return self._load(source, *self._options(options))

    def stream(self, source: Any, batch_size: int = 256, **options: Any) -> Iterator[B]:
        """Read examples in order, a batch at a time. The arguments are `load`'s.

        Groups, and a join with labels, need all the records in memory first.
        """
        if batch_size < 1:
            raise UsageError("batch_size must be at least 1")
        reading, stage = self._options(options)
        if not stage.needs_all:
            return self._batches(self._shaped(source, reading, stage), batch_size)
        data = self._load(source, reading, stage)
        return self._batches([*data.skipped, data._examples], batch_size)

    @functools.cached_property
    def _no_options(self) -> tuple[ReadOptions, Stage]:
        """These can be shared, as a stage with no tests has nothing to count."""
        return ReadOptions(), Stage(self.schema, ExampleOptions(), read_table)

    def _options(self, given: Mapping[str, Any]) -> tuple[ReadOptions, Stage]:
        if not given:
            return self._no_options
        names = _EXAMPLE_OPTIONS
        options = ReadOptions(**{k: v for k, v in given.items() if k not in names})
        if options.format not in (None, *self.formats):
            hint = did_you_mean(str(options.format), self.formats)
            hint = hint or f"; the formats are {', '.join(self.formats)}"
            raise UsageError(f"unknown format '{options.format}'{hint}")
        shaping = {k: v for k, v in given.items() if k in names and v is not None}
        return options, Stage(self.schema, ExampleOptions(**shaping), read_table)

    def _load(self, source: Any, options: ReadOptions, stage: Stage) -> B:
        parts = list(self._shaped(source, options, stage, stage.keeps_all))
        examples = Examples.join([p for p in parts if isinstance(p, Examples)])
        skipped = [each for each in parts if isinstance(each, Skipped)]
        del parts
        return self.batch(stage.finish(examples), skipped)

    def _shaped(
        self, source: Any, options: ReadOptions, stage: Stage, gather: bool = False
    ) -> Iterator[Part]:
        """Examples, at least one lot of them, and skipped records before their lots."""
        is_empty = True
        for part in self._parts(source, options, gather):
            is_empty &= isinstance(part, Skipped)
            yield part if isinstance(part, Skipped) else stage.shape(part)
        if is_empty:
            nothing = Examples(self.decoder.empty(), {"record": np.zeros(0, np.int64)})
            yield stage.shape(nothing)
        stage.report()

    def _batches(self, parts: Iterable[Part], size: int) -> Iterator[B]:
        held: list[Examples] = []
        pending: deque[Skipped] = deque()
        count = 0
        for part in parts:
            if isinstance(part, Skipped):
                pending.append(part)
                continue
            start, latest = 0, part
            while start < len(part):
                end = min(len(part), start + size - count % size)
                held.append(part.take(np.arange(start, end)))
                count, start = count + end - start, end
                if count % size == 0:
                    skipped = []
                    while pending and pending[0].index < part.facts["record"][end - 1]:
                        skipped.append(pending.popleft())
                    yield self.batch(Examples.join(held), skipped)
                    held = []
        if held or pending:
            held = held or [latest.take(np.arange(0))]
            yield self.batch(Examples.join(held), pending)

    def _parts(
        self,
        source: Any,
        options: ReadOptions,
        gather: bool = False,
        shard: Shard = WHOLE,
    ) -> Iterator[Part]:
        """The records, each as an example, and those that were skipped.

        With `gather`, they come in as few lots as can be, and not a chunk at a time.
        """
        size, inputs = self._inputs(source, options, shard)
        tapes = self._tapes(inputs, options)
        return gathered(tapes, size) if gather else apart(tapes)

    def _tapes(
        self, inputs: Iterable[tuple[Share, Notes]], options: ReadOptions
    ) -> Iterator[Numbered | Skipped]:
        index = tombstones = 0
        for pieces, notes in inputs:
            first, lost, first_error = index, 0, None
            # Skipping weighs a fault against those before it, so it cannot run ahead.
            each: Any = map if options.on_error == "skip" else in_order
            for run in each(functools.partial(_decode, options), pieces):
                if isinstance(run, Passed):
                    index += run.records
                    continue
                if isinstance(run, Fault):
                    tape, found, records = None, [run], run.records
                elif isinstance(run, Converted):
                    tape, found, records = run.forest, run.faults, run.records
                else:
                    tape, found, records = run.tape, run.faults, len(run.roots)
                    if tape:
                        notes.count(run.state)
                for fault in found:
                    start = index + fault.index_in_chunk
                    error = copy.copy(fault.error)
                    error.source, error.record = notes.source, start - first + 1
                    skipped = Skipped(start, fault.records, error)
                    if isinstance(error, Tombstone):
                        tombstones += fault.records
                    elif options.on_error == "raise":
                        raise error
                    else:
                        lost, first_error = lost + fault.records, first_error or error
                    yield skipped
                if tape is not None and len(tape.roots):
                    good = np.arange(index, index + records)
                    yield tape, good[run.is_good] if found else good
                index += records
            notes.report_unknown()
            if first_error:
                count = counted(lost, "bad record")
                detail = str(first_error).removeprefix(f"{notes.source}: ")
                notes.warn(f"skipped {count} of {index - first:,}; the first: {detail}")
        if tombstones:
            warn(f"skipped {counted(tombstones, 'tombstone')} among {index:,} messages")

    def _inputs(
        self, source: Any, options: ReadOptions, shard: Shard
    ) -> tuple[int, Iterable[tuple[Share, Notes]]]:
        """The bytes in the files, as far as they are known, and each input's pieces."""
        if isinstance(source, BYTES):
            source = io.BytesIO(source)
        alone = _is_arrow(source) or _is_file(source) or isinstance(source, Mapping)
        items = iter([source] if alone or hasattr(source, "DESCRIPTOR") else source)
        head = list(itertools.islice(items, 1))
        items = itertools.chain(head, items)
        is_arrow = bool(head) and _is_arrow(head[0])
        if is_arrow or not (head and _is_file(head[0])):
            notes = Notes("input", self.schema.root.name, options, set())
            if not is_arrow:
                pieces = self.read_records(items, notes)
                return 0, [(_share(pieces, shard, options), notes)]
            from .arrow.batches import read_tables

            return 0, [(read_tables(items, self.defaults, notes, shard), notes)]
        # Every name is checked before the first file is read.
        files = [file for item in items for file in _files(item)]
        return sum(map(size_of, files)), self._opened(files, options, shard)

    def _opened(
        self, files: Sequence[Any], options: ReadOptions, shard: Shard
    ) -> Iterator[tuple[Share, Notes]]:
        given: set[str] = set()
        for file in files:
            with open_source(file, options.limits) as opened:
                notes = Notes(opened.name, self.schema.root.name, options, given)
                try:
                    pieces = self._read_share(opened, notes, shard)
                except DataError as error:
                    error.source = opened.name
                    raise
                yield pieces, notes

    def _read_share(self, source: Source, notes: Notes, shard: Shard) -> Share:
        name = notes.options.format
        if name == "parquet" or (not name and source.peek(len(PARQUET)) == PARQUET):
            from .arrow.parquet import read_parquet

            return read_parquet(source, self.defaults, notes, shard)
        return _share(self.read_file(source, notes), shard, notes.options)


def each_record(
    records: Iterable[tuple[int | None, Any]],
    frame: Callable[[Any], Segment],
    options: ReadOptions,
) -> Pieces:
    """Frame records, given with their lines, so that a bad one costs only itself."""

    def segments() -> Iterator[Segment | Fault]:
        for line, record in records:
            try:
                if isinstance(record, DataError):
                    raise record
                segment = frame(record)
                if len(segment.data) > options.limits.record_bytes:
                    what = "the record's size"
                    raise DataError(over_limit(options.limits, "record_bytes", what))
            except RecursionError:
                yield Fault(DataError("the record is nested too deeply", line=line))
            except DataError as error:
                if error.source is not None:
                    raise
                error.line = error.line or line
                yield Fault(error)
            else:
                yield segment if line is None else segment._replace(line=line)

    return pack(segments())


def whole_file(source: Source, limits: Limits) -> Iterator[tuple[None, bytes]]:
    yield None, source.read_all(limits)


def _share(pieces: Pieces, shard: Shard, options: ReadOptions) -> Share:
    if shard.of == 1:
        return pieces
    return shard.pieces(pieces, whole=options.on_error == "skip")


def _decode(
    options: ReadOptions, piece: Chunk | Converted | Fault | Passed
) -> Run | Converted | Fault | Passed:
    if not isinstance(piece, Chunk):
        return piece
    decoder, skip = piece.decoder, options.on_error == "skip"
    return decoder.run(piece, options.limits, skip, decoder.dealer)


def _is_arrow(item: Any) -> bool:
    return hasattr(item, "__arrow_c_stream__") or hasattr(item, "__arrow_c_array__")


def _is_file(item: Any) -> bool:
    if isinstance(item, str) or hasattr(item, "__fspath__"):
        return True
    return hasattr(item, "read") and not hasattr(item, "DESCRIPTOR")


def _files(item: Any) -> Sequence[Any]:
    if not _is_file(item):
        raise UsageError("give either files or records, not both in one list")
    return find_files(item) if isinstance(item, str | os.PathLike) else [item]
