"""Running the JSON kernel, and again once the lines that it left are rewritten."""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ...data.batch import Skipped
from ...data.columns import Array
from ...jit import compiled
from ...kernels import documents as kernel
from ...kernels import wire
from ...kernels.literals import PADDING
from ...schema.errors import DataError
from ...schema.tables import Schema
from ..arena import Layout, Workspace
from ..decoder import Chunk, Decoded, Decoder, Segment
from ..notes import Notes
from ..options import Limits
from .program import Program

# Gives the records in a line as the kernel reads them, and notes what did not fit.
Rewriter = Callable[[bytes, int | None, Notes], Iterable[bytes | DataError]]


class _Scratch(bytearray):
    """The kernel undoes escapes in place, so each attempt starts from a copy."""

    original: Any
    marks: Array


class DocumentDecoder(Decoder):
    """A chunk's `offset` is its first line's number."""

    _notes: Notes
    _rewrite: Rewriter

    def __init__(self, schema: Schema) -> None:
        super().__init__(Layout(schema), [])
        self._program, self._lock = Program(self.layout), threading.Lock()

    def of_source(self, notes: Notes, rewrite: Rewriter) -> Self:
        own = copy.copy(self)
        own._notes, own._rewrite, own._lock = notes, rewrite, threading.Lock()
        return own

    def scan(
        self, chunk: Chunk, data: Array, work: Workspace, limits: Limits, skip: bool
    ) -> list[Skipped]:
        scratch, program = chunk.data, self._program
        assert isinstance(scratch, _Scratch)
        data[:-PADDING] = np.frombuffer(scratch.original, np.uint8)
        marks = scratch.marks = np.empty(len(chunk.starts), np.int64)
        arguments = program.arrays, work.arrays, program.root, limits.items, marks
        compiled(kernel.decode)(data, chunk.starts, *arguments)
        marks[chunk.ends - chunk.starts > limits.record_bytes] = -kernel.IRREGULAR
        # Rows with no room overwrite each other, so only the next attempt can tell.
        room = work.rows[1][wire.CAPACITY :: wire.REGION_SIZE]
        has_room = (work.counts <= room).all()
        return [Skipped(0, 0, DataError())] * bool(has_room and (marks < 0).any())

    def run(self, chunk: Chunk, limits: Limits, skip: bool, keep: bool) -> Decoded:
        decoded, marks = self._attempt(chunk, limits)
        if not marks.any():
            return decoded
        with self._lock:
            self._count_unknown(chunk, marks)
            if not decoded.faults:
                return decoded
            records = list(self._rewritten(chunk, marks, limits))
        while True:
            sound = [i for i, e in enumerate(records) if isinstance(e, Segment)]
            good = None
            if sound:
                decoded, marks = self._attempt(
                    Chunk.of([records[i] for i in sound]), limits
                )
                good = decoded.good
            if good or not sound:
                faults = [
                    Skipped(i, 1, e)
                    for i, e in enumerate(records)
                    if isinstance(e, DataError)
                ]
                return Decoded(len(records), good, faults)
            for index in np.flatnonzero(marks < 0):
                error = self._error(-marks[index], limits)
                error.line, records[sound[index]] = records[sound[index]].line, error

    def _attempt(self, chunk: Chunk, limits: Limits) -> tuple[Decoded, Array]:
        scratch = _Scratch(len(chunk.data) + PADDING)
        scratch.original = chunk.data
        return (
            super().run(chunk._replace(data=scratch), limits, False, True),
            scratch.marks,
        )

    def _error(self, status: int, limits: Limits) -> DataError:
        if status == kernel.IRREGULAR:
            return limits.exceeded("record_bytes", "the record's size")
        return self.error(status, 0, limits)

    def _count_unknown(self, chunk: Chunk, marks: Array) -> None:
        """The kernel only counts them, so one line is read again for their names."""
        if count := int(marks[marks > 0].sum()):
            index, trial = marks.argmax(), replace(self._notes)
            list(
                self._rewrite(
                    bytes(chunk.data[chunk.starts[index] : chunk.ends[index]]),
                    None,
                    trial,
                )
            )
            self._notes.unknown += count

    def _rewritten(self, chunk: Chunk, marks: Array, limits: Limits) -> Iterator[Any]:
        data, line, counted = bytes(chunk.data), chunk.offset, 0
        spans = zip(chunk.starts.tolist(), chunk.ends.tolist(), strict=True)
        for index, (start, end) in enumerate(spans):
            line, counted = line + data.count(b"\n", counted, start), start
            number = chunk.segments[index].line if chunk.segments else line
            records: Iterable[bytes | DataError] = [data[start:end]]
            if marks[index] < 0 and end - start <= limits.record_bytes:
                records = self._rewrite(data[start:end], number, self._notes)
            for each in records:
                yield (
                    each
                    if isinstance(each, DataError)
                    else Segment(each, self, line=number)
                )
