"""Documents, from files and from memory."""

import functools
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...schema.errors import DataError, counted
from ..arena import CHUNK_BYTES
from ..decoder import Chunk, Pieces, Segment, each_record, failed
from ..dicts import partitions, respelled
from ..files import Records, Source
from ..notes import Notes
from ..numbers import EXACT_JSON
from ..options import ReadOptions
from ..reader import BYTES, B, Inputs, Reader
from ..text import JsonFile
from . import FORMATS
from .conforming import Conformer
from .decoder import DocumentDecoder
from .parsing import detect, documents_in
from .places import others_of, places_in


class DocumentReader(Reader[B]):
    formats = FORMATS
    suffix = ".jsonl"

    def __init__(
        self, batch: type[B], loader: Path, element: str | None = None
    ) -> None:
        """In XML, each such `element` is a record; with none, each file is one."""
        super().__init__(batch, loader)
        self._element = element

    @functools.cached_property
    def decoder(self) -> DocumentDecoder:
        return DocumentDecoder(self.schema)

    def read_file(self, source: Source, notes: Notes) -> Pieces:
        name = notes.options.format or detect(source)
        # Without zeros it is UTF-8, and line feeds may still be missing.
        if name == "json" and not partitions(notes.source, self.schema.root):
            head = source.peek(CHUNK_BYTES)
            is_plain = b"\n" in head.rstrip() and 0 not in head[:4096]
            if is_plain and JsonFile(source, notes.options).is_lines():
                return _lines(
                    source, self.decoder.of_source(notes, self._rewrite), notes
                )
        return self.read_records(
            documents_in(source, name, notes.options, self._element), notes
        )

    def read_records(self, records: Records, notes: Notes) -> Pieces:
        decoder = self.decoder.of_source(notes, self._rewrite)
        conformer = Conformer(self.schema, notes)
        in_path = partitions(notes.source, self.schema.root)

        def frame(record: Any) -> Segment:
            if isinstance(record, BYTES):
                record = self._message(record, notes)
            if in_path and isinstance(record, dict):
                record = type(record)(in_path | record)
            return Segment(conformer.line(record), decoder)

        if not others_of(root := self.schema.root):
            # Rows of a table, or of a program, have its spelling of the names.
            names = places_in(root)
            records = (
                (line, respelled(e, names) if line is None and type(e) is dict else e)
                for line, e in records
            )
        return each_record(records, frame, notes.options.limits)

    def write(self, records: Iterable[Any], stream: BinaryIO, as_json: bool) -> None:
        stream.writelines(f"{json.dumps(each)}\n".encode() for each in records)

    def _inputs(self, source: Any, options: ReadOptions) -> tuple[int, Inputs]:
        size, inputs = super()._inputs(source, options)
        return size, _with_drift_summed(inputs)

    def _message(self, data: Any, notes: Notes) -> Any:
        """One document's bytes, which may follow Confluent's header."""
        data = bytes(data[5:] if data[:2] == b"\0\0" and data[5:6] == b"{" else data)
        source = Source(notes.source, io.BytesIO(data))
        try:
            name = notes.options.format or detect(source)
        except DataError as error:
            raise DataError(error.reason) from None
        first, *others = [
            *documents_in(source, name, notes.options, self._element)
        ] or [(0, None)]
        if others:
            raise DataError(f"the message holds {len(others) + 1} records, not one")
        if isinstance(first[1], DataError):
            raise DataError(first[1].reason)
        return first[1]

    def _rewrite(
        self, data: bytes, line: int | None, notes: Notes
    ) -> Iterator[bytes | DataError]:
        file = JsonFile(Source(notes.source, None), notes.options, decoder=EXACT_JSON)
        try:
            records = list(
                file.values(
                    None, data.decode(errors="schemac").rstrip("\r\n"), line or 1
                )
            )
        except DataError as error:
            records = [(line, error)]
        for _, record in records:
            try:
                if isinstance(record, DataError):
                    raise record
                yield Conformer(self.schema, notes).line(record)
            except RecursionError:
                yield DataError("the record is nested too deeply", line=line)
            except DataError as error:
                error.line = line
                yield error


def _with_drift_summed(inputs: Inputs) -> Inputs:
    """A folder may have a file for each record, so what they lack is reported once."""
    total, others = None, 0
    for pieces, notes in inputs:
        yield pieces, replace(notes, unknown=0)
        if total and (notes.unknown or notes.misfits):
            total.unknown, others = total.unknown + notes.unknown, others + 1
            total.examples = dict([*(total.examples | notes.examples).items()][:3])
            total.misfits += notes.misfits
        elif notes.unknown or notes.misfits:
            total = notes
    if total:
        total.source += f" and {counted(others, 'other file')}" * bool(others)
        total.report(0)
        for name, count in total.misfits.most_common():
            total.warn(
                f"{name}: read {counted(count, 'value')} of another type as absent"
            )


def _lines(source: Source, decoder: DocumentDecoder, notes: Notes) -> Pieces:
    """JSON Lines in UTF-8, which the kernel reads as they are."""
    line, size, limits = 1, CHUNK_BYTES, notes.options.limits
    while data := source.view(size):
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
        if not len(ends) and len(data) == size:
            if size > limits.record_bytes:
                error = limits.exceeded("record_bytes", "the record's size")
                error.line = line
                yield failed(source.give_up(error, notes.options, 0))
                return
            size *= 2
            continue
        if not len(ends):
            if source.failure:
                break
            data, ends = memoryview(bytes(data) + b"\n"), np.array([len(data) + 1])
        source.skip(end := int(ends[-1]))
        starts = np.append(0, ends[:-1])
        # Blank lines are common, and would each cost a second attempt.
        firsts = np.frombuffer(data, np.uint8)[starts]
        kept = np.flatnonzero((ends - starts > 2) | (firsts > ord(" ")))
        if len(kept):
            yield Chunk(
                data[:end],
                decoder,
                starts[kept],
                ends[kept],
                np.arange(len(kept) + 1),
                line,
            )
        line, size = line + len(ends), CHUNK_BYTES
    if source.failure:
        yield failed(source.failure)
