"""`load` and `stream`: everything about reading that does not depend on the format."""

import copy
import io
import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Generic, TypeVar

import numpy as np
import torch

from ..data.batch import BaseBatch, Examples, Skipped
from ..data.columns import Array, join
from ..data.forest import Forest
from ..imports import need
from ..schema.errors import DataError, UsageError, counted, did_you_mean, warn
from .arena import CHUNK_BYTES, ColumnBuilder, Measured
from .decoder import Chunk, Decoded, Decoder, Pieces, Tombstone
from .files import PARQUET, Records, Source, open_source
from .finding import find_all, size_of
from .kafka import value_of
from .notes import Notes
from .options import ReadOptions
from .text import is_csv

B = TypeVar("B", bound=BaseBatch)
Inputs = Iterable[tuple[Pieces, Notes]]
Part = Examples | Skipped
BYTES = (bytes, bytearray, memoryview)
_DEFAULTS = ReadOptions()
# Beyond this, the threads mostly wait for the one that reads the input.
_MOST_THREADS = 8


class Reader(ABC, Generic[B]):
    # The values of `format`. The first is written, to files with this suffix.
    formats: ClassVar[Sequence[str]]
    suffix: ClassVar[str]

    def __init__(self, batch: type[B], schema_file: Path) -> None:
        self.batch, self.schema, self.schema_file = batch, batch.schema, schema_file
        self.readers: dict[str, Reader[Any]] = {"": self}  # And each join's, by name.

    @property
    @abstractmethod
    def decoder(self) -> Decoder:
        """Reads records that were written with this package's own schema."""

    @abstractmethod
    def read_file(self, source: Source, notes: Notes) -> Pieces:
        """Frame a file. A DataError that is raised at once is never skipped."""

    @abstractmethod
    def read_records(self, records: Records, notes: Notes) -> Pieces:
        """Frame in-memory records, or those that a text file was parsed to."""

    @abstractmethod
    def write(self, records: Iterable[Any], stream: BinaryIO, as_json: bool) -> None:
        """Write plain records in the default format, or as JSON Lines."""

    def load(self, source: Any, **options: Any) -> B:
        """Read records into memory, as examples. The options are `ReadOptions`.

        `source` is a path, URL, folder, glob or binary file, or a list of those; "-" is
        standard input. Or it is an iterable of bytes, dicts, or Protobuf or Kafka
        messages; or a data frame or Arrow table, or an iterable of those.
        """
        reading, shaper = self.options(options)
        with shaper or nullcontext():
            parts = [*self.parts(source, reading, shaper, not options.get("where"))]
            examples = Examples.join([e for e in parts if isinstance(e, Examples)])
            skipped = [each for each in parts if isinstance(each, Skipped)]
            del parts
            return self.batch(shaper.finish(examples) if shaper else examples, skipped)

    def stream(self, source: Any, batch_size: int = 256, **options: Any) -> Iterator[B]:
        """Read examples in order, a batch at a time. The arguments are `load`'s."""
        if batch_size < 1:
            raise UsageError("batch_size must be at least 1")
        reading, shaper = self.options(options)
        if shaper and shaper.needs_all:
            return self._batches(shaper.in_parts(source), batch_size)
        return self._batches(self.parts(source, reading, shaper), batch_size)

    def options(self, given: Mapping[str, Any]) -> tuple[ReadOptions, Any]:
        """Checked; with a Shaper, unless each record is one example as it is."""
        own = {n: v for n, v in given.items() if hasattr(_DEFAULTS, n)}
        options, schema = ReadOptions(**own) if own else _DEFAULTS, self.schema
        if options.format not in (None, *self.formats):
            hint = did_you_mean(str(options.format), self.formats)
            hint = hint or f"; the formats are {', '.join(self.formats)}"
            raise UsageError(f"unknown format '{options.format}'{hint}")
        rest = {n: v for n, v in given.items() if n not in own and v is not None}
        if not (rest or schema.item or schema.grouping or schema.joins):
            return options, None
        shaping = need("data.shaping", f"'{min(rest)}'" if rest else "this")
        return options, shaping.Shaper(self, options, **rest)

    def parts(
        self, source: Any, options: ReadOptions, shaper: Any = None, merge: bool = False
    ) -> Iterator[Part]:
        """Examples, if only an empty set of them, and skipped records before theirs.

        With `merge`, they come in as few parts as can be, and not a chunk at a time.
        """
        size, inputs = self._inputs(source, options)
        for part in self._merged(_decoded(inputs, options, self.decoder), size, merge):
            yield shaper.shape(part) if shaper and isinstance(part, Examples) else part
        if shaper:
            shaper.report()

    def _batches(self, parts: Iterable[Part], size: int) -> Iterator[B]:
        held, pending, count = list[Examples](), deque[Skipped](), 0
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

    def _merged(self, chunks: Iterable[Any], size: int, merge: bool) -> Iterator[Part]:
        """Build the chunks' columns. `size` is that of the input, or 0 if unknown."""
        builder, positions, seen = None, list[Array](), 0
        for each in chunks:
            if isinstance(each, Skipped):
                yield each
                continue
            chunk, records = each
            if builder and not (isinstance(chunk, Measured) and builder.add(chunk)):
                yield Examples(builder.forest(), {"record": join(positions)})
                builder, positions = None, []
            if isinstance(chunk, Forest) or not merge:
                forest = chunk if isinstance(chunk, Forest) else chunk.forest()
                yield Examples(forest, {"record": records})
            else:
                # A second buffer has room for as much as came before, within bounds.
                left = size - seen if size > seen else seen
                expected = min(seen, left, 16 * CHUNK_BYTES) if seen else size
                builder = builder or ColumnBuilder(chunk, expected)
                positions.append(records)
                seen += len(chunk.data)
        if builder:
            yield Examples(builder.forest(), {"record": join(positions)})

    def _inputs(self, source: Any, options: ReadOptions) -> tuple[int, Inputs]:
        """The bytes in the files, as far as they are known, and each input's pieces."""
        source = io.BytesIO(source) if isinstance(source, BYTES) else source
        alone = _is_arrow(source) or _is_file(source) or isinstance(source, Mapping)
        source = [source] if alone or hasattr(source, "DESCRIPTOR") else source
        if not isinstance(source, Iterable):
            kind = type(source).__name__
            raise UsageError(f"cannot load a {kind}; give a path, rows or Arrow table")
        head = list(itertools.islice(items := iter(source), 1))
        items = itertools.chain(head, items)
        if any(map(_is_file, head)) and not any(map(_is_arrow, head)):
            if not all(map(_is_file, names := list(items))):
                raise UsageError("give either files or records, not both in one list")
            # Every name is checked before the first file is read.
            files = find_all(names)
            return sum(map(size_of, files)), self._opened(files, options)
        notes = Notes("input", self.schema.root.name, options)
        if any(map(_is_arrow, head)):
            arrow = need("tools.connect.arrow.batches", "reading Arrow")
            return 0, [(arrow.read_tables(items, self, notes), notes)]
        records = ((None, value_of(each)) for each in items)
        return 0, [(self.read_records(records, notes), notes)]

    def _opened(self, files: Sequence[Any], options: ReadOptions) -> Inputs:
        root, warnings = self.schema.root.name, set[str]()
        for file in files:
            # A table of Delta Lake or Iceberg.
            if hasattr(file, "pieces"):
                notes = Notes(str(file), root, options, warnings)
                yield file.pieces(self, notes), notes
                continue
            with open_source(file, options.limits) as source:
                notes = Notes(source.name, root, options, warnings)
                try:
                    pieces = self._pieces(source, notes)
                except DataError as error:
                    error.source = source.name
                    raise
                yield pieces, notes

    def _pieces(self, source: Source, notes: Notes) -> Pieces:
        name, shard = notes.options.format, notes.options.shard
        if name == "parquet" or (not name and source.peek(4) == PARQUET):
            parquet = need("tools.connect.arrow.parquet", "reading Parquet")
            pieces: Pieces = parquet.read_parquet(source, self, notes)
            return pieces
        if name == "csv" or (not name and is_csv(source, self.schema.root)):
            csv = need("tools.tables.records", "reading CSV")
            pieces = self.read_records(csv.records(source, self.schema, notes), notes)
        else:
            pieces = self.read_file(source, notes)
        return shard.pieces(pieces, notes.options) if shard else pieces


def _decoded(inputs: Inputs, options: ReadOptions, decoder: Decoder) -> Iterator[Any]:
    """Skipped records, and each chunk's good ones with their positions in the input."""
    index, tombstones, is_empty = 0, 0, True
    for pieces, notes in inputs:
        first = index
        for records, good, faults, fields in _decode_ahead(iter(pieces), options):
            positions = np.arange(index, index + (0 if good is None else records))
            for fault in faults:
                start, error = index + fault.index, copy.copy(fault.error)
                positions[fault.index : fault.index + fault.count] = -1
                error.record = start - first + 1
                if isinstance(error, Tombstone):
                    tombstones += fault.count
                else:
                    notes.lose(fault.count, error)
                error.source = notes.source
                yield Skipped(start, fault.count, error)
            if good is not None:
                notes.count(records, *fields)
            if good is not None and len(good.roots):
                yield good, positions[positions >= 0] if faults else positions
                is_empty = False
            index += records
        notes.report(index - first)
    if tombstones:
        warn(f"skipped {counted(tombstones, 'tombstone')} among {index:,} messages")
    if is_empty:
        yield decoder.forest_of(), np.arange(0)


def _decode_ahead(pieces: Iterator[Any], options: ReadOptions) -> Iterator[Decoded]:
    """Decode on as many threads as torch may use. Results and errors stay in order."""
    skip = options.on_error == "skip"
    # Skipping weighs a fault against those before it, so it cannot run ahead.
    threads = 1 if skip else min(torch.get_num_threads(), _MOST_THREADS)

    def decode(piece: Chunk | Decoded) -> Decoded:
        return piece.decode(options.limits, skip) if isinstance(piece, Chunk) else piece

    yield from map(decode, itertools.islice(pieces, 1) if threads > 1 else pieces)
    # Only a second piece starts a thread.
    if second := list(itertools.islice(pieces, 1)):
        pending: deque[Future[Decoded]] = deque()
        with ThreadPoolExecutor(threads - 1) as pool:
            try:
                for piece in itertools.chain(second, pieces):
                    # This thread decodes too, once the others have work waiting.
                    if sum(not each.done() for each in pending) < 2 * (threads - 1):
                        pending.append(pool.submit(decode, piece))
                    else:
                        (own := Future[Decoded]()).set_result(decode(piece))
                        pending.append(own)
                    while pending and (pending[0].done() or len(pending) > 3 * threads):
                        yield pending.popleft().result()
            except Exception:
                yield from (each.result() for each in pending)
                raise
            yield from (each.result() for each in pending)


def _is_arrow(item: Any) -> bool:
    return hasattr(item, "__arrow_c_stream__") or hasattr(item, "__arrow_c_array__")


def _is_file(item: Any) -> bool:
    is_open = hasattr(item, "read") and not hasattr(item, "DESCRIPTOR")
    return is_open or isinstance(item, str) or hasattr(item, "__fspath__")
