"""Running a kernel over a chunk of framed records."""

from __future__ import annotations

import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.batch import Skipped
from ..data.columns import Array
from ..data.forest import Forest
from ..kernels import wire
from ..schema.errors import DataError
from .arena import CHUNK_BYTES, SPARES, ColumnPlan, Layout, Measured, Workspace
from .files import Records
from .options import Limits

_REASONS = {
    wire.TRUNCATED: "the record ends in the middle of a value",
    wire.BAD_VARINT: "a number runs on for more than ten bytes",
    wire.BAD_TAG: "invalid field tag",
    wire.BAD_GROUP: "a group ends that was not open",
    wire.BAD_UTF8: "the string is not valid UTF-8",
    wire.WRONG_TYPE: "the value has another type than the field",
}
KCAT = "kcat writes a newline after each message unless it is given -D ''"


class Tombstone(DataError):
    """A null in a record's place: Kafka's mark for a deleted key, and no damage."""


class Segment(NamedTuple):
    """One record's bytes, or an Avro block of several."""

    data: bytes
    decoder: Decoder
    records: int = 1
    # Where it starts in its source, if it was there in this form.
    offset: int | None = None
    line: int | None = None


class Chunk(NamedTuple):
    """Segments that one decoder reads in one call."""

    data: bytes | bytearray | memoryview
    decoder: Decoder
    starts: Array
    ends: Array
    # The offsets of each segment's records.
    firsts: Array
    # Where `data` starts in its source; or else, each segment says where it came from.
    offset: int = 0
    segments: Sequence[Segment] = ()
    # Told which records are bad before they are skipped; raises if they must not be.
    check_skipping: Callable[[Sequence[Skipped]], None] | None = None

    @classmethod
    def of(cls, segments: Sequence[Segment]) -> Chunk:
        pieces, decoders, records, *_ = zip(*segments, strict=True)
        offsets = np.array([0, *itertools.accumulate(map(len, pieces))])
        firsts = np.array([0, *itertools.accumulate(records)])
        data = b"".join(pieces)
        return cls(data, decoders[0], offsets[:-1], offsets[1:], firsts, 0, segments)

    def decode(self, limits: Limits, skip: bool = False, keep: bool = True) -> Decoded:
        return self.decoder.run(self, limits, skip, keep)


class Decoded(NamedTuple):
    """Adjacent records of the input: the good ones, and what is wrong with the rest."""

    records: int
    # None if there is nothing to keep.
    good: Measured | Forest | None = None
    faults: Sequence[Skipped] = ()
    # How many fields were known, unknown, and known with another type.
    fields: Sequence[int] = (0, 0, 0)


Pieces = Iterable[Chunk | Decoded]
Framer = Callable[[Any], Segment]


def failed(error: DataError, records: int = 1) -> Decoded:
    return Decoded(records, None, [Skipped(0, records, error)])


def pack(pieces: Iterable[Segment | Chunk | Decoded]) -> Pieces:
    """Gather segments into chunks."""
    held, size = list[Segment](), 0
    for piece in pieces:
        decoder = piece.decoder if isinstance(piece, Segment) else None
        if held and (decoder is not held[0].decoder or size >= CHUNK_BYTES):
            yield Chunk.of(held)
            held, size = [], 0
        if isinstance(piece, Segment):
            held.append(piece)
            size += len(piece.data) + piece.records
        else:
            yield piece
    if held:
        yield Chunk.of(held)


def each_record(records: Records, frame: Framer, limits: Limits) -> Pieces:
    """Frame records so that a bad one costs only itself."""

    def framed(line: int | None, record: Any) -> Segment | Decoded:
        try:
            if isinstance(record, DataError):
                raise record
            if len((segment := frame(record)).data) > limits.record_bytes:
                raise limits.exceeded("record_bytes", "the record's size")
        except RecursionError:
            return failed(DataError("the record is nested too deeply", line=line))
        except DataError as error:
            # One that names its source is never skipped.
            error.line = error.line or line
            if error.source is not None:
                raise
            return failed(error)
        return segment if line is None else segment._replace(line=line)

    return pack(itertools.starmap(framed, records))


class Decoder(ABC):
    def __init__(self, layout: Layout, labels: list[str]) -> None:
        """`labels` has, for each of the kernel's steps, the field that it reads."""
        self.layout, self.plan, self.labels = layout, ColumnPlan(layout), labels

    @abstractmethod
    def scan(
        self, chunk: Chunk, data: Array, work: Workspace, limits: Limits, skip: bool
    ) -> list[Skipped]:
        """Run the kernel up to the first fault, or with `skip`, around them all."""

    def run(self, chunk: Chunk, limits: Limits, skip: bool, keep: bool) -> Decoded:
        data, records = np.frombuffer(chunk.data, np.uint8), int(chunk.firsts[-1])
        try:
            work = SPARES.pop()
        except IndexError:
            work = Workspace()
        regions = self.layout.regions
        while True:
            work.prepare(regions, records, limits.depth)
            faults = self.scan(chunk, data, work, limits, skip)
            keep &= skip or all(isinstance(each.error, Tombstone) for each in faults)
            room = regions[wire.CAPACITY :: wire.REGION_SIZE]
            if not keep or all(map(operator.le, work.counts.tolist(), room.tolist())):
                break
            regions = self.layout.with_room(np.maximum(room, work.counts * 3 // 2))
        if faults and skip and chunk.check_skipping:
            chunk.check_skipping(faults)
        fields = work.state.tolist()[wire.KNOWN : wire.CLASHES + 1]
        if not keep:
            work.give_back()
            return Decoded(records, None, faults, fields)
        roots = work.roots[work.roots >= 0] if faults else work.roots
        return Decoded(records, self.plan.measure(data, work, roots), faults, fields)

    def forest_of(self, chunk: Chunk | None = None) -> Forest | None:
        """The columns of a chunk, unless it has a fault; by default, with no rows."""
        chunk = chunk or Chunk(b"", self, np.arange(0), np.arange(0), np.arange(1))
        good = chunk.decode(Limits()).good
        return good.forest() if isinstance(good, Measured) else None

    def error(self, status: int, step: int, limits: Limits) -> DataError:
        if status == wire.TOO_DEEP:
            return limits.exceeded("depth", "the depth of nesting")
        if status == wire.TOO_MANY:
            return limits.exceeded("items", "the number of items")
        return DataError(_REASONS[status])

    def fault(
        self, status: int, chunk: Chunk, work: Workspace, frames: Any, limits: Limits
    ) -> Skipped:
        """Why the kernel stopped, and where: within the steps that opened `frames`."""
        segment, record, position, _, step = work.state.tolist()[: wire.STEP + 1]
        error = self.error(status, step, limits)
        names = [self.labels[each] for each in (*frames, step) if each >= 0]
        if len(names := list(filter(None, names))) > 24:
            names[12:-12] = [f"({len(names) - 24} more)"]
        error.path, error.offset = ".".join(names), chunk.offset + position
        if chunk.data[position : chunk.ends[segment]] == b"\n":
            error.reason = f"a newline follows the record; {KCAT}"
        if chunk.segments:
            *_, start, error.line = chunk.segments[segment]
            within = position - int(chunk.starts[segment])
            error.offset = None if start is None else start + within
        return Skipped(record, 1, error)
