"""Reading the start of a file in each binary format, to see how well that goes."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...errors import DataError
from ...jit import compiled
from ...kernels import frames, wire
from .. import confluent
from ..decoder import CHUNK_BYTES, Chunk, Decoder, OverLimit, Run, Segment, chunk_of
from ..files import Source
from ..options import Limits
from .kafka import message_indexes

_TRIAL_RECORDS = 256


class Trial(NamedTuple):
    format: str
    parses: bool
    # Fields, as in `wire`. Those of a delimited file's bad records are left out.
    known: int
    unknown: int
    clashes: int
    # A delimited file's sound records that are not empty, and its bad ones.
    sound: int = 0
    bad: int = 0
    # The sound records before the first bad one.
    leading: int = 0
    # The share of a single message that comes before its fault.
    reached: float = 0.0

    @property
    def clean(self) -> bool:
        return self.parses and not self.unknown

    @property
    def score(self) -> int:
        """Unknown fields do not count against a format: newer schemas have them."""
        return self.known - self.clashes

    @property
    def convincing(self) -> bool:
        """Whether more delimited records are sound than chance would give."""
        many = self.leading >= 3 or self.sound >= max(3, self.bad)
        return many and 2 * self.score >= self.sound

    @property
    def plausible(self) -> bool:
        """Whether there is reason to see a damaged file in this format."""
        if self.format != "delimited":
            return self.score > 0 and (self.score >= 8 or self.reached >= 0.5)
        some = self.score > 0 and (self.leading > 0 or self.sound >= self.bad)
        return some or self.convincing or self.leading >= 8

    @property
    def outweighs_text(self) -> bool:
        if self.convincing and not self.clashes and self.known >= self.sound > self.bad:
            return True
        return self.parses and self.known > self.unknown

    def outweighs(self, parsed: "Trial") -> bool:
        """Whether this failed trial is likelier than one that parses."""
        if self.format != "delimited" or self.clashes or self.score <= parsed.score:
            return False
        is_cut = not (self.bad or parsed.clean) and (self.sound > 1 or not self.unknown)
        return is_cut or (self.convincing and self.sound > self.bad)


def split(
    data: bytes | memoryview, tfrecord: bool, limits: Limits, most: int
) -> tuple[Array, int]:
    """The spans of the whole records at the front, and where their frames end."""
    spans = np.empty((min(len(data), most), 2), np.int64)
    array = np.frombuffer(data, np.uint8)
    count, end = compiled(frames.split)(array, tfrecord, limits.record_bytes, spans)
    return spans[:count], end


def chunk_at(
    data: bytes | memoryview, decoder: Decoder, spans: Array, offset: int = 0
) -> Chunk:
    starts, ends = spans[:, 0].copy(), spans[:, 1].copy()
    return Chunk(data, decoder, starts, ends, np.arange(len(spans) + 1), offset)


def binary_trials(source: Source, decoder: Decoder, limits: Limits) -> list[Trial]:
    head = source.peek(CHUNK_BYTES)
    if len(head) == CHUNK_BYTES:
        trial = try_delimited(head, decoder, limits, whole=False)
        if trial.parses and trial.convincing and trial.score >= _TRIAL_RECORDS:
            return [trial]
    head = source.peek(limits.record_bytes + CHUNK_BYTES)
    ends_here = len(head) < limits.record_bytes + CHUNK_BYTES
    trials = [try_delimited(head, decoder, limits, ends_here)]
    if len(head) > limits.record_bytes:
        return trials
    trials.append(try_message("single", head, decoder, limits))
    if confluent.is_framed(head):
        try:
            start = message_indexes(head)[1]
        except DataError:
            return trials
        trial = try_message("confluent", head[start:], decoder, limits)
        # Empty records are runs of zeros too, so only fields are evidence.
        if trial.known or (trial.parses and trial.unknown):
            trials.append(trial)
    return trials


def try_delimited(head: bytes, decoder: Decoder, limits: Limits, whole: bool) -> Trial:
    spans, consumed = split(head, False, limits, _TRIAL_RECORDS)
    data = head[:consumed]
    run = decoder.run(chunk_at(data, decoder, spans), limits, skip=True)
    good = run.roots >= 0
    large = [f.index_in_chunk for f in run.faults if isinstance(f.error, OverLimit)]
    if run.faults:
        run = decoder.run(chunk_at(data, decoder, spans[good]), limits, skip=True)
    known, unknown, clashes = _fields(run)
    for index in large:
        alone = try_message("single", data[slice(*spans[index])], decoder, limits)
        good[index] = alone.parses
        known += alone.known * alone.parses
    sound = good & (spans[:, 1] > spans[:, 0])
    cut = whole and len(spans) < _TRIAL_RECORDS and consumed < len(head)
    return Trial(
        "delimited",
        bool(len(spans) and good.all() and not cut),
        known,
        unknown,
        clashes,
        sound=int(sound.sum()),
        bad=int((~good).sum()),
        leading=int((sound & np.logical_and.accumulate(good)).sum()),
    )


def try_message(name: str, data: bytes, decoder: Decoder, limits: Limits) -> Trial:
    run = decoder.run(chunk_of([Segment(data, decoder)]), limits)
    known, unknown, clashes = _fields(run)
    if not run.faults:
        return Trial(name, True, known, unknown, clashes, reached=1.0)
    # Known fields do not get so deep or so many by chance, though unknown groups can.
    if isinstance(run.faults[0].error, OverLimit) and known >= unknown:
        return Trial(name, True, known + 1, unknown, clashes, reached=1.0)
    reached = int(run.state[wire.POSITION]) / len(data)
    return Trial(name, False, known, unknown, clashes, reached=reached)


def _fields(run: Run) -> tuple[int, int, int]:
    state = run.state.tolist()
    return state[wire.KNOWN], state[wire.UNKNOWN], state[wire.CLASHES]
