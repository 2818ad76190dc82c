"""`load` and `stream`: everything about reading that does not depend on the format."""

from __future__ import annotations

import copy
import io
import itertools
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Generic, TypeVar

import numpy as np

from ..batch import BaseBatch, Skipped
from ..errors import DataError, UsageError, counted, did_you_mean
from ..forest import Forest
from .decoder import Chunk, Decoder, Fault, Segment, pack
from .files import Source, find_files, open_source
from .notes import Notes
from .options import Limits, ReadOptions, over_limit

B = TypeVar("B", bound=BaseBatch)
Pieces = Iterable[Chunk | Fault]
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
        """Read records into memory.

        `source` is a path, folder, glob or binary file, or a list of those; "-" is
        standard input. Or it is an iterable of bytes, dicts or message objects.

        Options:
            format: how the records are framed, when it should not be detected.
            on_error: "skip" leaves bad records out, and lists them in `skipped`.
            limits: a `Limits`, for unusually large or deep records.
            writer_schema: gives the writer's schema for a Confluent schema id.
            allow_unknown_fields: accept fields that the schema lacks, in silence.
        """
        forests, skipped = [], []
        for part in self._parts(source, self._options(options)):
            if isinstance(part, Skipped):
                skipped.append(part)
            else:
                forests.append(part)
        return self.batch(Forest.join(forests or [self.decoder.empty()]), skipped)

    def stream(self, source: Any, batch_size: int = 256, **options: Any) -> Iterator[B]:
        """Read records in order, a batch at a time. The arguments are `load`'s."""
        if batch_size < 1:
            raise UsageError("batch_size must be at least 1")
        return self._batches(self._parts(source, self._options(options)), batch_size)

    def _options(self, given: Mapping[str, Any]) -> ReadOptions:
        options = ReadOptions(**given)
        if options.format not in (None, *self.formats):
            hint = did_you_mean(str(options.format), self.formats)
            hint = hint or f"; the formats are {', '.join(self.formats)}"
            raise UsageError(f"unknown format '{options.format}'{hint}")
        return options

    def _batches(self, parts: Iterable[Forest | Skipped], size: int) -> Iterator[B]:
        held: list[Forest] = []
        # Each run of skipped records, after the number of good ones that precede it.
        pending: deque[tuple[int, Skipped]] = deque()
        good = lost = 0
        for part in parts:
            if isinstance(part, Skipped):
                pending.append((part.index - lost, part))
                lost += part.count
                continue
            start = 0
            while start < len(part):
                end = min(len(part), start + size - good % size)
                held.append(part.take(np.arange(start, end)))
                good, start = good + end - start, end
                if good % size == 0:
                    skipped = []
                    while pending and pending[0][0] < good:
                        skipped.append(pending.popleft()[1])
                    yield self.batch(Forest.join(held), skipped)
                    held = []
        if held or pending:
            forest = Forest.join(held or [self.decoder.empty()])
            yield self.batch(forest, [each for _, each in pending])

    def _parts(self, source: Any, options: ReadOptions) -> Iterator[Forest | Skipped]:
        index = 0
        for pieces, notes in self._inputs(source, options):
            first, faults = index, []
            for piece in pieces:
                forest, found, records = _decode(piece, notes)
                for fault in found:
                    start = index + fault.index_in_chunk
                    error = copy.copy(fault.error)
                    error.source, error.record = notes.source, start - first + 1
                    if options.on_error == "raise":
                        raise error
                    faults.append(Skipped(start, fault.records, error))
                    yield faults[-1]
                if forest:
                    yield forest
                index += records
            notes.report_unknown()
            if faults:
                lost = counted(sum(each.count for each in faults), "bad record")
                detail = str(faults[0].error).removeprefix(f"{notes.source}: ")
                notes.warn(f"skipped {lost} of {index - first:,}; the first: {detail}")

    def _inputs(
        self, source: Any, options: ReadOptions
    ) -> Iterator[tuple[Pieces, Notes]]:
        given: set[str] = set()
        root = self.schema.root.name
        if isinstance(source, BYTES):
            source = io.BytesIO(source)
        alone = _is_file(source) or isinstance(source, Mapping)
        items = iter([source] if alone or hasattr(source, "DESCRIPTOR") else source)
        head = list(itertools.islice(items, 1))
        items = itertools.chain(head, items)
        if not (head and _is_file(head[0])):
            notes = Notes("input", root, options, given)
            yield self.read_records(items, notes), notes
            return

        # Every name is checked before the first file is read.
        for file in [file for item in items for file in _files(item)]:
            with open_source(file, options.limits) as opened:
                notes = Notes(opened.name, root, options, given)
                try:
                    pieces = self.read_file(opened, notes)
                except DataError as error:
                    error.source = opened.name
                    raise
                yield pieces, notes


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


def _decode(
    piece: Chunk | Fault, notes: Notes
) -> tuple[Forest | None, Sequence[Fault], int]:
    """A piece's good records, its bad ones, and how many there are in all."""
    if isinstance(piece, Fault):
        return None, [piece], piece.records
    skip = notes.options.on_error == "skip"
    run = piece.decoder.run(piece, notes.options.limits, skip)
    if run.faults and not skip:
        return None, run.faults, len(run.roots)
    if not run.faults:
        notes.count(run)
    return piece.decoder.finish(run), run.faults, len(run.roots)


def _is_file(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) or (
        hasattr(item, "read") and not hasattr(item, "DESCRIPTOR")
    )


def _files(item: Any) -> Sequence[Any]:
    if not _is_file(item):
        raise UsageError("give either files or records, not both in one list")
    return find_files(item) if isinstance(item, str | os.PathLike) else [item]
