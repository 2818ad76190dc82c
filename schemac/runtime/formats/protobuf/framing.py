"""The ways that a binary file holds many Protobuf records."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from ...data.batch import Skipped
from ...jit import compiled
from ...kernels import protobuf
from ...schema.errors import DataError
from ..decoder import CHUNK_BYTES, Chunk, Decoded, Decoder, failed
from ..files import Source
from ..framing import read_varint, varint
from ..notes import Notes
from ..options import Limits

_TFRECORD_HEADER, _TFRECORD_TRAILER = 12, 4
# So many sound records in a row are no accident. The search for them is bounded.
_ROW, _MOST_ROWS, _MOST_SEARCHED = 4, 64, 4 * CHUNK_BYTES


def split(
    data: bytes | memoryview,
    decoder: Decoder,
    limits: Limits,
    most: int,
    tfrecord: bool = False,
) -> Chunk:
    """The whole, sound frames at the front."""
    starts, ends = np.empty((2, min(len(data), most)), np.int64)
    count = compiled(protobuf.split)(
        np.frombuffer(data, np.uint8), tfrecord, limits.record_bytes, starts, ends
    )
    size = ends[count - 1] + _TFRECORD_TRAILER * tfrecord if count else 0
    return Chunk(
        data[:size], decoder, starts[:count], ends[:count], np.arange(count + 1)
    )


def is_summed(data: bytes, start: int, size: int = 8) -> bool:
    """Whether TFRecord's checksum follows some bytes, by default those of a length."""
    array = np.frombuffer(data, np.uint8)
    return bool(
        compiled(protobuf.is_summed)(array, start, min(start + size, len(data)))
    )


def framed(
    source: Source, decoder: Decoder, notes: Notes, tfrecord: bool
) -> Iterator[Chunk | Decoded]:
    """The records of a length-delimited file or a TFRecord file."""
    options, size, records, empty = notes.options, CHUNK_BYTES, 0, 0
    while view := source.view(size):
        chunk = split(view, decoder, options.limits, CHUNK_BYTES // 16, tfrecord)
        if count := len(chunk.starts):
            # A TFRecord's length has a checksum; any other may be what is damaged.
            check = functools.partial(
                _check_lengths, view, chunk, source.position, notes
            )
            yield chunk._replace(
                offset=source.position, check_skipping=None if tfrecord else check
            )
            source.skip(len(chunk.data))
            filled = np.flatnonzero(chunk.ends - chunk.starts)
            empty = count + (-1 - int(filled[-1]) if len(filled) else empty)
            size, records = CHUNK_BYTES, records + count
            continue
        try:
            needed = _frame_size(data := bytes(view), tfrecord, options.limits)
        except DataError as unframed:
            error, is_last = unframed, len(data) < _TFRECORD_HEADER
        else:
            if needed > size:
                size = needed
                continue
            if needed <= len(data):
                yield failed(
                    DataError("the record's checksum is wrong", offset=source.position)
                )
                source.skip(needed)
                continue
            error = DataError(
                f"the file ends {len(data):,} bytes into a record of {needed:,}"
            )
            is_last = tfrecord or not _hides_records(
                data, 0, [len(data)], decoder, options.limits
            )
            error.reason += "" if is_last else ", whose length seems to be damaged"
        error = source.failure if is_last and source.failure else error
        error.offset = source.position
        if not is_last and options.on_error == "skip":
            raise source.give_up(error, options)
        yield failed(error)
        return
    if source.failure:
        yield failed(source.failure)
    is_padded = (
        empty >= (16 if records > empty else 4) and decoder.layout.schema.root.fields
    )
    if is_padded and not (tfrecord or options.format):
        notes.warn(
            f"the file ends in {empty:,} zero bytes, each read as an empty record; "
            "if they are records and not padding, give --format delimited"
        )


def _frame_size(data: bytes, tfrecord: bool, limits: Limits) -> int:
    """The size that the first frame claims, with its header and trailer."""
    length, framing = (
        int.from_bytes(data[:8], "little"),
        _TFRECORD_HEADER + _TFRECORD_TRAILER,
    )
    if not tfrecord:
        length, framing = read_varint(data, 0)
    elif len(data) < _TFRECORD_HEADER:
        raise DataError("the file ends in a record's header")
    elif not is_summed(data, 0):
        raise DataError("the checksum of the record's length is wrong")
    if length > limits.record_bytes:
        raise limits.exceeded("record_bytes", f"the record's size, {length:,} bytes,")
    return length + framing


def _check_lengths(
    view: memoryview, chunk: Chunk, offset: int, notes: Notes, faults: Sequence[Skipped]
) -> None:
    """After a wrong length, the number of bad frames says nothing of what was lost."""
    edges = [0, *chunk.ends.tolist()]
    bad = np.array([each.index for each in faults])
    runs = np.split(bad, np.flatnonzero(np.diff(bad) > 1) + 1)
    for run in sorted(runs, key=lambda run: edges[run[0]] - edges[run[-1] + 1])[:8]:
        start, *ends = edges[run[0] : run[-1] + 2]
        if _hides_records(view, start, ends, chunk.decoder, notes.options.limits):
            raise DataError(
                "a record's length seems to be damaged; the bytes from here on may "
                "hold any number of records, so they are not skipped",
                notes.source,
                offset=offset + start,
            )


def _hides_records(
    data: bytes | memoryview,
    start: int,
    ends: list[int],
    decoder: Decoder,
    limits: Limits,
) -> bool:
    """Whether a row of sound records starts out of step, within frames that end so."""
    array = np.append(
        np.frombuffer(data, np.uint8)[start:][:_MOST_SEARCHED], np.zeros(4, int)
    )
    # Where a frame would end if one started at each byte, with a tag of the root's.
    places = np.arange(size := len(array) - 4)
    sizes = 1 + (array[:-4] >= 0x80) * (1 + (array[1:-3] >= 0x80))
    lengths = sum((array[i : size + i] & 0x7F) * (sizes > i) << 7 * i for i in range(3))
    tags = [
        varint(f.number << 3 | kind)[0]
        for f in decoder.layout.schema.root.fields
        for kind in range(6)
    ]
    is_sound = np.isin(array[places + sizes], tags) & (lengths > 0)
    # Each leads to the next. The data's end leads to itself, and so does a dead end.
    nexts = np.append(
        np.where(is_sound, places + sizes + lengths, size + 1), [size, size + 1]
    ).clip(max=size + 1)
    lasts = functools.reduce(
        lambda at, _: nexts[at], range(_ROW), places[: ends[-1] - start]
    )
    for first in np.flatnonzero(lasts[1:] <= size)[:_MOST_ROWS] + 1:
        # A record's last field can look like a record, followed by the real ones.
        if ends[np.searchsorted(ends, start + first)] - start not in (
            first,
            nexts[first],
        ):
            row = decoder.run(
                split(data[start + first :], decoder, limits, _ROW), limits, keep=False
            )
            if (
                not row.faults
                and not row.fields[2]
                and row.fields[0] >= row.records > 0
            ):
                return True
    return False
