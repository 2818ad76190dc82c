"""The ways that a binary file holds Protobuf records, and telling them apart."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...errors import DataError
from ...jit import compiled
from ...kernels import frames, wire
from .. import confluent
from ..decoder import CHUNK_BYTES, Chunk, Decoder, Fault, Segment, chunk_of
from ..files import Source
from ..options import Limits, over_limit
from ..varints import read_varint, read_zigzag

_TFRECORD_HEADER, _TFRECORD_TRAILER = 12, 4
_TRIAL_RECORDS = 256


def framed(
    source: Source, decoder: Decoder, limits: Limits, tfrecord: bool
) -> Iterator[Chunk | Fault]:
    """The records of a length-delimited file or a TFRecord file."""
    size = CHUNK_BYTES
    try:
        while data := source.peek(size):
            spans, consumed = _split(data, tfrecord, limits, CHUNK_BYTES // 16)
            if len(spans):
                yield _chunk(data[:consumed], decoder, spans, source.position)
                source.skip(consumed)
                size = CHUNK_BYTES
                continue
            needed = _frame_size(source, data, tfrecord, limits)
            if needed > size:
                size = needed
            elif needed > len(data):
                source.check()
                raise DataError(
                    f"the file ends {len(data):,} bytes into a record of {needed:,}"
                )
            else:
                reason = "the record's checksum is wrong"
                yield Fault(DataError(reason, offset=source.position))
                source.skip(needed)
        source.check()
    except DataError as error:
        if error.source is not None:
            raise
        error.offset = source.position
        yield Fault(error)


def is_tfrecord(head: bytes) -> bool:
    if len(head) < _TFRECORD_HEADER:
        return False
    checksum = compiled(frames.masked_crc)(np.frombuffer(head, np.uint8), 0, 8)
    return bool(checksum == int.from_bytes(head[8:12], "little"))


def _split(data: bytes, tfrecord: bool, limits: Limits, most: int) -> tuple[Array, int]:
    spans = np.empty((min(len(data), most), 2), np.int64)
    array = np.frombuffer(data, np.uint8)
    count, end = compiled(frames.split)(array, tfrecord, limits.record_bytes, spans)
    return spans[:count], end


def _chunk(data: bytes, decoder: Decoder, spans: Array, offset: int = 0) -> Chunk:
    starts, ends = spans[:, 0].copy(), spans[:, 1].copy()
    return Chunk(data, decoder, starts, ends, np.ones(len(spans), np.int64), offset)


def _frame_size(source: Source, data: bytes, tfrecord: bool, limits: Limits) -> int:
    """The size that the first frame claims, with its header and trailer."""
    lost = "; nothing after it can be read"
    if len(data) < _TFRECORD_HEADER:
        source.check()
    if not tfrecord:
        length, framing = read_varint(data, 0)
    elif len(data) < _TFRECORD_HEADER:
        raise DataError("the file ends in a record's header")
    elif not is_tfrecord(data):
        raise DataError(f"the checksum of the record's length is wrong{lost}")
    else:
        length = int.from_bytes(data[:8], "little")
        framing = _TFRECORD_HEADER + _TFRECORD_TRAILER
    if length > limits.record_bytes:
        what = f"the record's size, {length:,} bytes,"
        raise DataError(over_limit(limits, "record_bytes", what) + lost)
    return length + framing


class Trial(NamedTuple):
    """How a file reads in one format."""

    format: str
    parses: bool
    known: int
    unknown: int

    @property
    def clean(self) -> bool:
        return self.parses and not self.unknown

    @property
    def rank(self) -> tuple[bool, int, bool]:
        return self.clean, self.known - self.unknown, self.parses


def binary_trials(source: Source, decoder: Decoder, limits: Limits) -> list[Trial]:
    """Read the start of a file in each binary format. The likeliest comes first."""
    head = source.peek(CHUNK_BYTES)
    if len(head) == CHUNK_BYTES:
        trial = _try_delimited(head, decoder, limits, whole=False)
        if trial.parses and trial.known > max(trial.unknown, _TRIAL_RECORDS):
            return [trial]
        head = source.peek(limits.record_bytes + 1)
    whole = len(head) <= limits.record_bytes
    if not whole:
        head = source.peek(limits.record_bytes + CHUNK_BYTES)
    ends_here = len(head) < limits.record_bytes + CHUNK_BYTES
    trials = [_try_delimited(head, decoder, limits, ends_here)]
    if whole:
        trials.append(_try("single", chunk_of([Segment(head, decoder)]), limits))
    if whole and confluent.is_framed(head):
        try:
            start = message_indexes(head)[1]
        except DataError:
            pass
        else:
            chunk = chunk_of([Segment(head[start:], decoder)])
            trial = _try("confluent", chunk, limits)
            # Empty records are runs of zeros too, so only fields are evidence.
            trials += [trial] * bool(trial.known)
    return sorted(trials, key=lambda trial: trial.rank, reverse=True)


def _try_delimited(head: bytes, decoder: Decoder, limits: Limits, whole: bool) -> Trial:
    spans, consumed = _split(head, False, limits, _TRIAL_RECORDS)
    trial = _try("delimited", _chunk(head[:consumed], decoder, spans), limits)
    cut = whole and len(spans) < _TRIAL_RECORDS and consumed < len(head)
    return trial._replace(parses=trial.parses and bool(len(spans)) and not cut)


def _try(name: str, chunk: Chunk, limits: Limits) -> Trial:
    run = chunk.decoder.run(chunk, limits, skip=len(chunk.starts) > 1)
    known, unknown = run.state[[wire.KNOWN, wire.UNKNOWN]].tolist()
    return Trial(name, not run.faults, known, unknown)


def has_fixed_prefixes(head: bytes) -> bool:
    """Whether lengths of four bytes frame the data, as they do in gRPC and Hadoop.

    Their leading zeros would pass for empty records in a length-delimited file.
    """
    for prefix in (4, 5):
        position, lengths = 0, list[int]()
        while position + prefix <= len(head) and len(lengths) < 16:
            lengths.append(int.from_bytes(head[position : position + prefix], "big"))
            position += prefix + lengths[-1]
        fits = position == len(head) or (len(lengths) == 16 and position < len(head))
        if fits and len(lengths) > 1 and all(lengths):
            return True
    return False


def message_indexes(frame: bytes) -> tuple[tuple[int, ...], int]:
    """Which message of its file a Confluent frame holds, and where that starts."""
    count, position = read_zigzag(frame, confluent.HEADER_SIZE)
    if not 0 <= count <= 100:
        raise DataError("invalid Confluent message index", offset=confluent.HEADER_SIZE)
    indexes = []
    for _ in range(count):
        index, position = read_zigzag(frame, position)
        indexes.append(index)
    return tuple(indexes or [0]), position
