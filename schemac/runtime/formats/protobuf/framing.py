"""The ways that a binary file holds many Protobuf records."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...data.batch import Skipped
from ...jit import compiled
from ...kernels import protobuf
from ...schema.errors import DataError
from ..arena import CHUNK_BYTES
from ..decoder import Chunk, Decoder, Pieces, failed
from ..files import Source
from ..notes import Notes
from ..options import Limits
from ..varints import read_varint, varint

_TFRECORD_HEADER, _TFRECORD_TRAILER = 12, 4
# So many sound records in a row are no accident. The search for them is bounded.
_ROW, _MOST_ROWS, _MOST_SEARCHED = 4, 64, 4 * CHUNK_BYTES


def is_summed(data: bytes, start: int) -> bool:
    """Whether a length starts there, with TFRecord's checksum after it."""
    array = np.frombuffer(data, np.uint8)
    return bool(compiled(protobuf.is_summed)(array, start, start + 8))


class Frames(NamedTuple):
    """Reads a length-delimited file, or a TFRecord file."""

    decoder: Decoder
    limits: Limits
    tfrecord: bool = False

    def split(self, data: memoryview, most: int) -> Chunk:
        """The whole, sound frames at the front."""
        starts, ends = np.empty((2, min(len(data), most)), np.int64)
        array, longest = np.frombuffer(data, np.uint8), self.limits.record_bytes
        count = compiled(protobuf.split)(array, self.tfrecord, longest, starts, ends)
        size = ends[count - 1] + _TFRECORD_TRAILER * self.tfrecord if count else 0
        firsts = np.arange(count + 1)
        return Chunk(data[:size], self.decoder, starts[:count], ends[:count], firsts)

    def read(self, source: Source, notes: Notes) -> Pieces:
        options, size, records, empty = notes.options, CHUNK_BYTES, 0, 0
        while view := source.view(size):
            chunk = self.split(view, CHUNK_BYTES // 16)._replace(offset=source.position)
            if count := len(chunk.starts):
                # A TFRecord's length has a checksum; any other may be what is damaged.
                check = functools.partial(self._check_lengths, view, chunk, source.name)
                yield chunk if self.tfrecord else chunk._replace(check_skipping=check)
                source.skip(len(chunk.data))
                filled = np.flatnonzero(chunk.ends - chunk.starts)
                empty = count + (-1 - int(filled[-1]) if len(filled) else empty)
                size, records = CHUNK_BYTES, records + count
                continue
            try:
                needed = self._first_size(bytes(view[:_TFRECORD_HEADER]))
            except DataError as unframed:
                error, is_last = unframed, len(view) < _TFRECORD_HEADER
            else:
                if needed > size:
                    size = needed
                    continue
                if needed <= len(view):
                    reason = "the record's checksum is wrong"
                    yield failed(DataError(reason, offset=source.position))
                    source.skip(needed)
                    continue
                left = len(view)
                is_last = self.tfrecord or not self._hides_records(view, [left])
                reason = f"the file ends {left:,} bytes into a record of {needed:,}"
                reason += "" if is_last else ", whose length seems to be damaged"
                error = DataError(reason)
            error = source.failure if is_last and source.failure else error
            error.offset = source.position
            if not is_last and options.on_error == "skip":
                raise source.give_up(error, options, 0)
            yield failed(error)
            return
        if source.failure:
            yield failed(source.failure)
        is_guess = not (self.tfrecord or options.format)
        has_fields = self.decoder.layout.schema.root.fields
        if is_guess and has_fields and empty >= (16 if records > empty else 4):
            reason = f"the file ends in {empty:,} zero bytes; if they are empty "
            reason += "records, and no padding or damage, give --format delimited"
            raise DataError(reason, source.name)

    def _first_size(self, head: bytes) -> int:
        """The size that the first frame claims, with its header and trailer."""
        if not self.tfrecord:
            length, framing = read_varint(head, 0)
        elif len(head) < _TFRECORD_HEADER:
            raise DataError("the file ends in a record's header")
        elif not is_summed(head, 0):
            raise DataError("the checksum of the record's length is wrong")
        else:
            length = int.from_bytes(head[:8], "little")
            framing = _TFRECORD_HEADER + _TFRECORD_TRAILER
        if length > self.limits.record_bytes:
            what = f"the record's size, {length:,} bytes,"
            raise self.limits.exceeded("record_bytes", what)
        return length + framing

    def _check_lengths(
        self, view: memoryview, chunk: Chunk, source: str, faults: Sequence[Skipped]
    ) -> None:
        """After a wrong length, the count of bad frames says nothing of the loss."""
        edges, bad = [0, *chunk.ends.tolist()], np.array([f.index for f in faults])
        runs = np.split(bad, np.flatnonzero(np.diff(bad) > 1) + 1)
        for run in sorted(runs, key=lambda run: edges[run[0]] - edges[run[-1] + 1])[:8]:
            start, *ends = edges[run[0] : run[-1] + 2]
            if self._hides_records(view[start:], [end - start for end in ends]):
                reason = "a record's length seems to be damaged; the bytes from here "
                reason += "on may hold any number of records, so they are not skipped"
                raise DataError(reason, source, offset=chunk.offset + start)

    def _hides_records(self, data: memoryview, ends: list[int]) -> bool:
        """Whether a row of sound records starts out of step with frames that end so."""
        size = min(len(data), _MOST_SEARCHED)
        array = np.append(np.frombuffer(data[:size], np.uint8), [0, 0, 0])
        # Where a frame would end if one started at each byte, with a tag of the root's.
        sizes = 1 + (array[:-3] >= 0x80) * (1 + (array[1:-2] >= 0x80))
        digits = array & 0x7F
        lengths = sum(digits[i : size + i] * (sizes > i) << 7 * i for i in range(3))
        starts, fields = np.arange(size) + sizes, self.decoder.layout.schema.root.fields
        tags = [varint(f.number << 3 | kind)[0] for f in fields for kind in range(6)]
        is_sound = np.isin(array[starts], tags) & (lengths > 0)
        # Each leads to the next. The data's end leads to itself; so does a dead end.
        nexts = np.where(is_sound, starts + lengths, size + 1).clip(max=size + 1)
        nexts, lasts = np.append(nexts, [size, size + 1]), np.arange(size)[: ends[-1]]
        for _ in range(_ROW):
            lasts = nexts[lasts]
        for first in np.flatnonzero(lasts[1:] <= size)[:_MOST_ROWS] + 1:
            # A record's last field can look like a record, followed by the real ones.
            if ends[np.searchsorted(ends, first)] not in (first, nexts[first]):
                row = self.split(data[first:], _ROW).decode(self.limits, keep=False)
                known, _, clashes = row.fields
                if not (row.faults or clashes) and known >= row.records > 0:
                    return True
        return False
