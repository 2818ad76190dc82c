"""The ways that a binary file holds many Protobuf records."""

import functools
import itertools
import re
from collections.abc import Iterator

import numpy as np

from ...errors import DataError
from ...jit import compiled
from ...kernels import frames
from ..decoder import CHUNK_BYTES, Chunk, Decoder, Fault
from ..files import Source
from ..notes import Notes
from ..options import Limits, over_limit
from ..varints import read_varint
from .lengths import LengthCheck
from .trials import chunk_at, split

_TFRECORD_HEADER, _TFRECORD_TRAILER = 12, 4
_TFRECORD_LENGTH = re.compile(rb"(?=(?!\0{3})...\0{5})", re.DOTALL)
_LONG_RUN_OF_ZEROS = 16
_NO_TAGS = [bytes([each]) for each in range(8)]


def framed(
    source: Source, decoder: Decoder, notes: Notes, tfrecord: bool
) -> Iterator[Chunk | Fault]:
    """The records of a length-delimited file or a TFRecord file."""
    limits = notes.options.limits
    size, records, empty = CHUNK_BYTES, 0, 0
    # A TFRecord's length has a checksum; any other may be what is damaged.
    lengths = None if tfrecord else LengthCheck(decoder, notes)
    try:
        while view := source.view(size):
            spans, consumed = split(view, tfrecord, limits, CHUNK_BYTES // 16)
            if len(spans):
                chunk = chunk_at(view[:consumed], decoder, spans, source.position)
                if lengths:
                    check = functools.partial(
                        lengths.check, view, chunk.offset, chunk.ends
                    )
                    chunk = chunk._replace(check_skipping=check)
                yield chunk
                source.skip(consumed)
                size, records = CHUNK_BYTES, records + len(spans)
                filled = np.flatnonzero(spans[:, 1] - spans[:, 0])
                empty = len(spans) + (-1 - int(filled[-1]) if len(filled) else empty)
                continue
            data = bytes(view)
            needed = _frame_size(source, data, tfrecord, limits)
            if needed > size:
                size = needed
            elif needed > len(data):
                source.check()
                raise _Cut(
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
        if isinstance(error, _Cut):
            is_last = not (lengths and lengths.hides_records(data, 0, [len(data)]))
            error.reason += "" if is_last else ", whose length seems to be damaged"
        else:
            is_last = source.failed_with(error) or len(data) < _TFRECORD_HEADER
        if not is_last and notes.options.on_error == "skip":
            raise source.give_up(error, notes.options) from None
        yield Fault(error)
    else:
        padded = empty >= (_LONG_RUN_OF_ZEROS if records > empty else 4)
        has_fields = decoder.layout.schema.root.fields
        if padded and has_fields and not (tfrecord or notes.options.format):
            notes.warn(
                f"the file ends in {empty:,} zero bytes, each read as an empty record; "
                "if they are records and not padding, give --format delimited"
            )


class _Cut(DataError):
    """A length that points past the end of the file."""


def _frame_size(source: Source, data: bytes, tfrecord: bool, limits: Limits) -> int:
    """The size that the first frame claims, with its header and trailer."""
    if len(data) < _TFRECORD_HEADER:
        source.check()
    if not tfrecord:
        length, framing = read_varint(data, 0)
    elif len(data) < _TFRECORD_HEADER:
        raise DataError("the file ends in a record's header")
    elif not is_tfrecord(data):
        raise DataError("the checksum of the record's length is wrong")
    else:
        length = int.from_bytes(data[:8], "little")
        framing = _TFRECORD_HEADER + _TFRECORD_TRAILER
    if length > limits.record_bytes:
        what = f"the record's size, {length:,} bytes,"
        raise DataError(over_limit(limits, "record_bytes", what))
    return length + framing


def is_tfrecord(head: bytes) -> bool:
    return _has_checksum(head, 0, 8)


def is_damaged_tfrecord(head: bytes) -> bool:
    """Whether the first record's data, or a later header, has TFRecord's checksum."""
    length = int.from_bytes(head[:8], "little")
    if length and _has_checksum(head, _TFRECORD_HEADER, _TFRECORD_HEADER + length):
        return True
    later = itertools.islice(_TFRECORD_LENGTH.finditer(head), 64)
    return any(_has_checksum(head, each.start(), each.start() + 8) for each in later)


def _has_checksum(data: bytes, start: int, end: int) -> bool:
    if len(data) < end + 4:
        return False
    checksum = compiled(frames.masked_crc)(np.frombuffer(data, np.uint8), start, end)
    return bool(checksum == int.from_bytes(data[end : end + 4], "little"))


def has_fixed_prefixes(head: bytes, whole: bool, explained: bool) -> bool:
    """Whether lengths of four bytes frame the data, as they do in gRPC and Hadoop.

    Their leading zeros would pass for empty records in a length-delimited file. If
    another format has `explained` the data, a frame that is cut is no evidence.
    """
    for prefix in (4, 5):
        position = filled = 0
        while position < len(head) and filled < 16:
            start = position + prefix
            length = int.from_bytes(head[position:start], "big")
            # No message starts with a byte below 8, as no field has the number 0.
            if length >= 1 << 24 or (length and head[start : start + 1] in _NO_TAGS):
                break
            position = start + length
            filled += bool(length) and position <= len(head)
        else:
            if filled > 1 or (filled and whole and position == len(head)):
                return True
            if position > len(head) and head.startswith(b"\0\0") and not explained:
                return True
    return False
