"""Running a kernel over a chunk of framed records."""

from __future__ import annotations

import functools
import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from ..arrays import Array, offsets_of
from ..errors import DataError
from ..forest import Forest
from ..kernels import wire
from .dealer import Dealer, Lot, Measured
from .options import Limits, over_limit
from .tape import Layout, Memory
from .tombstone import Tombstone

T = TypeVar("T")
# Large enough to hide Python's overhead, small enough for the tape to stay in cache.
CHUNK_BYTES = 1 << 20

_REASONS = {
    wire.TRUNCATED: "the record ends in the middle of a value",
    wire.BAD_VARINT: "a number runs on for more than ten bytes",
    wire.BAD_TAG: "invalid field tag",
    wire.BAD_GROUP: "a group ends that was not open",
    wire.BAD_LENGTH: "negative length",
    wire.BAD_UTF8: "the string is not valid UTF-8",
    wire.BAD_INDEX: "no such enum symbol or union branch",
    wire.BAD_VALUE: "the value is out of range for its type",
    wire.LEFTOVER: "bytes are left over after the record",
}
_LIMITS = (wire.TOO_DEEP, wire.TOO_MANY, wire.TOO_MANY_EMPTY)


class OverLimit(DataError):
    """A record that a kernel gave up on, though it may be sound."""


class Fault(NamedTuple):
    """Adjacent records that cannot be read; `index` counts within a chunk."""

    error: DataError
    records: int = 1
    index_in_chunk: int = 0


class Converted(NamedTuple):
    """Records that came as columns, and so needed no kernel."""

    forest: Forest
    # Which of the records are in the forest.
    is_good: Array
    faults: list[Fault]

    @property
    def records(self) -> int:
        return len(self.is_good)


class Segment(NamedTuple):
    """One record's bytes, or an Avro block of several."""

    data: bytes
    decoder: Decoder
    records: int = 1
    # Where it starts in its source, if it was there in this form.
    offset: int | None = None
    # Whether it was decompressed, so that only its start has an offset in the file.
    packed: bool = False
    line: int | None = None


class Chunk(NamedTuple):
    """Segments that one decoder reads in one call."""

    data: bytes | memoryview
    decoder: Decoder
    starts: Array
    ends: Array
    # The offsets of each segment's records.
    firsts: Array
    # Where `data` starts in its source; or else, each segment says where it came from.
    offset: int = 0
    segments: Sequence[Segment] = ()
    # Told which records are bad before they are skipped; raises if they must not be.
    check_skipping: Callable[[Array], None] | None = None

    @property
    def records(self) -> int:
        return int(self.firsts[-1])

    def between(self, first: int, last: int) -> Chunk:
        """Some of the segments."""
        return self._replace(
            starts=self.starts[first:last],
            ends=self.ends[first:last],
            firsts=self.firsts[first : last + 1] - self.firsts[first],
            segments=self.segments[first:last],
        )

    def locate(self, error: DataError, segment: int, position: int) -> None:
        if not self.segments:
            error.offset = self.offset + position
            return
        origin = self.segments[segment]
        error.line, error.offset = origin.line, origin.offset
        within = position - int(self.starts[segment])
        if origin.packed:
            error.reason += f" (at byte {within} of the block, decompressed)"
        elif origin.offset is not None:
            error.offset = origin.offset + within


def pack(segments: Iterable[Segment | Chunk | Fault]) -> Iterator[Chunk | Fault]:
    """Gather segments into chunks. An error that ends them becomes the last fault."""
    held: list[Segment] = []
    size = 0
    for segment in until_error(segments):
        if held and (
            not isinstance(segment, Segment)
            or segment.decoder is not held[0].decoder
            or size >= CHUNK_BYTES
        ):
            yield chunk_of(held)
            held, size = [], 0
        if not isinstance(segment, Segment):
            yield segment
        else:
            held.append(segment)
            size += len(segment.data) + segment.records
    if held:
        yield chunk_of(held)


def until_error(segments: Iterable[T]) -> Iterator[T | Fault]:
    try:
        yield from segments
    except DataError as error:
        if error.source is not None:
            raise
        yield Fault(error)


def chunk_of(segments: Sequence[Segment]) -> Chunk:
    pieces = [each.data for each in segments]
    offsets = np.array([0, *itertools.accumulate(map(len, pieces))])
    firsts = np.array([0, *itertools.accumulate([each.records for each in segments])])
    decoder = segments[0].decoder
    return Chunk(
        b"".join(pieces), decoder, offsets[:-1], offsets[1:], firsts, 0, segments
    )


@dataclass
class Run:
    """What a kernel has found."""

    data: Array
    state: Array
    roots: Array
    # The segment in which bad values spoil only their own record.
    lenient: int = -1
    faults: list[Fault] = field(default_factory=list)
    # The good records, if they were asked for and no fault stands in the way.
    tape: Measured | None = None

    @property
    def is_good(self) -> Array:
        return self.roots >= 0


class Decoder(ABC):
    layout: Layout
    # For each step of the plan, the field that it reads.
    labels: Sequence[str]
    # Bytes that the plan expects after the input.
    appendix = b""
    # Whether the kernel may find tombstones.
    has_null_roots = False

    @abstractmethod
    def resume(self, chunk: Chunk, run: Run, memory: Memory, limits: Limits) -> int:
        """Run the kernel until the chunk ends or it has to stop, and say why."""

    def open_steps(self, frames: Array) -> Iterable[int]:
        """Of the steps that opened frames, those whose labels form a path."""
        return frames

    def reason(self, status: int, step: int) -> str:
        return _REASONS[status]

    @functools.cached_property
    def dealer(self) -> Dealer:
        return Dealer(self.layout)

    def empty(self) -> Forest:
        none = np.zeros(0, np.int64)
        chunk = Chunk(b"", self, none, none, offsets_of(none))
        tape = self.run(chunk, Limits(), dealer=self.dealer).tape
        assert tape is not None
        return Lot(tape).forest()

    def run(
        self,
        chunk: Chunk,
        limits: Limits,
        skip: bool = False,
        dealer: Dealer | None = None,
    ) -> Run:
        """Decode a chunk up to its first fault, or with `skip`, around them all.

        With a `dealer`, the records are kept on a tape that is measured for it.
        """
        whole = b"".join([chunk.data, self.appendix]) if self.appendix else chunk.data
        data, regions = np.frombuffer(whole, np.uint8), self.layout.regions
        while True:
            memory = Memory.borrow(regions, limits.depth)
            run = self._read(chunk, data, memory, limits, skip)
            dealer = dealer if skip or not run.faults else None
            counts = memory.counts.tolist()
            if not dealer or all(map(operator.le, counts, regions.capacities)):
                break
            regions = self.layout.grown(regions, memory.counts)
            memory.give_back()

        if self.has_null_roots:
            _add_tombstones(run, skip)
        if dealer:
            good = run.roots[run.roots >= 0] if run.faults else run.roots
            run.tape = dealer.measure(data, memory, good)
        else:
            memory.give_back()
        return run

    def _read(
        self, chunk: Chunk, data: Array, memory: Memory, limits: Limits, skip: bool
    ) -> Run:
        state, firsts = np.zeros(wire.STATE_SIZE, np.int64), chunk.firsts
        roots = np.empty(firsts[-1], np.int64)
        roots.fill(-1)
        run = Run(data, state, roots)
        first_errors: dict[int, DataError] = {}
        while (status := self.resume(chunk, run, memory, limits)) != wire.DONE:
            segment = int(state[wire.SEGMENT])
            memory.rewind()
            if not skip:
                error = self._error(status, chunk, state, memory.stack, limits)
                run.faults.append(Fault(error, 1, int(state[wire.RECORD])))
                break
            if segment in first_errors:
                roots[firsts[segment] : firsts[segment + 1]] = -1
                state[wire.SEGMENT] = segment = segment + 1
            else:
                error = self._error(status, chunk, state, memory.stack, limits)
                first_errors[segment] = error
                # A block is read again, to save the records around a bad value.
                run.lenient = segment
            state[wire.RECORD] = firsts[segment]

        for segment, error in first_errors.items():
            first, last = firsts[segment : segment + 2].tolist()
            for start, end in stretches(roots[first:last] == -1):
                run.faults.append(Fault(error, end - start, first + start))
        if first_errors and chunk.check_skipping:
            chunk.check_skipping(roots == -1)
        return run

    def _error(
        self, status: int, chunk: Chunk, state: Array, stack: Array, limits: Limits
    ) -> DataError:
        if status == wire.TOO_DEEP:
            reason = over_limit(limits, "depth", "the depth of nesting")
        elif status == wire.TOO_MANY:
            reason = over_limit(limits, "items", "the number of items")
        elif status == wire.TOO_MANY_EMPTY:
            reason = too_many_empty(limits)
        else:
            reason = self.reason(status, int(state[wire.STEP]))
        steps = [*self.open_steps(stack[: state[wire.DEPTH], 0]), state[wire.STEP]]
        names = [self.labels[step] for step in steps if step >= 0]
        names = [name for name in names if name]
        if len(names) > 24:
            names[12:-12] = [f"({len(names) - 24} more)"]
        kind = OverLimit if status in _LIMITS else DataError
        error = kind(reason, path=".".join(names))
        segment, position = state[[wire.SEGMENT, wire.POSITION]].tolist()
        chunk.locate(error, segment, position)
        return error


def stretches(mask: Array) -> list[list[int]]:
    """The start and end of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    found: list[list[int]] = edges.reshape(-1, 2).tolist()
    return found


def too_many_empty(limits: Limits) -> str:
    return over_limit(limits, "empty_items", "the number of items that take no bytes")


def _add_tombstones(run: Run, skip: bool) -> None:
    is_null = run.roots == wire.NULL_ROOT
    run.roots[is_null] = -1
    if run.faults and not skip:
        is_null[run.faults[0].index_in_chunk :] = False
    for start, end in stretches(is_null):
        run.faults.append(Fault(Tombstone(), end - start, start))
    run.faults.sort(key=lambda fault: fault.index_in_chunk)
