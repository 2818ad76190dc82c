"""Avro's object container files: a header, then blocks between sync markers."""

import bz2
import itertools
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cramjam
import numpy as np

from ...data.columns import offsets_of
from ...jit import compiled
from ...kernels.avro import EMPTY_ITEMS_PER_BYTE, split_blocks
from ...schema.errors import DataError
from ..arena import CHUNK_BYTES
from ..decoder import Chunk, Decoded, Segment, failed
from ..files import Source
from ..notes import Notes
from ..varints import read_zigzag
from .decoder import AvroDecoder, Unpacked, too_many_empty
from .header import MAGIC, SYNC_SIZE, Header, read_header
from .program import empty_cost

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_STREAM_CODECS: dict[str, Callable[[], Any]] = {
    "deflate": lambda: zlib.decompressobj(-zlib.MAX_WBITS),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
    "zstandard": zstd.ZstdDecompressor,
}
CODECS = ("null", "snappy", *_STREAM_CODECS)
_MOST_RECORDS_PER_PACKED_BYTE = 1000
_LONGEST_FRAME_HEADER = 20
_MOST_BLOCKS = 4096
_DAMAGE = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    cramjam.DecompressionError,
)


class _Frame(NamedTuple):
    """What a block's header claims. Positions count from the source's own."""

    records: int
    start: int
    # Where the sync marker ends.
    end: int

    @property
    def size(self) -> int:
        return self.end - SYNC_SIZE - self.start


class Container:
    """A container file, or several that were joined end to end."""

    def __init__(
        self,
        source: Source,
        decoder_for: Callable[[bytes], AvroDecoder],
        notes: Notes,
    ) -> None:
        self.source = source
        self.notes = notes
        self.options, self.limits = notes.options, notes.options.limits
        self._decoder_for = decoder_for
        self._empty_records = 0
        self._open()

    def _open(self) -> None:
        try:
            self.header: Header = read_header(self.source.peek)
            if (codec := self.header.codec) not in CODECS:
                known = ", ".join(CODECS)
                raise DataError(f"unknown codec {codec!r}; the codecs are {known}")
            self.decoder = self._decoder_for(self.header.schema)
        except DataError as error:
            error.source = self.source.name
            error.offset = self.source.position or error.offset
            raise
        self.source.skip(self.header.size)
        self._first_block = self.source.position

    def blocks(self) -> Iterator[Segment | Chunk | Decoded]:
        while head := self.source.peek(len(MAGIC)):
            # No block starts like this, as its count would be negative.
            if head == MAGIC:
                self._open()
                continue
            offset, frame = self.source.position, None
            try:
                frame = self._frame(0)
                block = self._peek(frame)
                if chunk := self._sound_blocks():
                    self.source.skip(len(chunk.data))
                    yield chunk
                else:
                    self.source.skip(frame.end)
                    yield self._segment(frame.records, block, offset + frame.start)
            except DataError as error:
                if error.source is not None:
                    raise
                error.offset = offset
                resumed = self.source.position == offset and self._resume(frame, error)
                skipped = self.source.position - offset
                lost = self._lost(frame, skipped)
                is_exact = frame and (lost, skipped) == (frame.records, frame.end)
                if resumed and not is_exact:
                    self._warn_of_guess(lost, offset)
                yield failed(error, lost)
                if error is self.source.failure:
                    return
        self.source.check()

    def _frame(self, position: int) -> _Frame:
        head = self.source.peek(position + _LONGEST_FRAME_HEADER)[position:]
        count, start = read_zigzag(head, 0)
        size, start = read_zigzag(head, start)
        if count < 0 or size < 0:
            raise DataError("the block's header is damaged")
        return _Frame(count, position + start, position + start + size + SYNC_SIZE)

    def _is_oversize(self, frame: _Frame) -> bool:
        return frame.size > self.limits.record_bytes

    def _sound_blocks(self) -> Chunk | None:
        """The blocks that were read ahead, as far as they can be decoded in place."""
        if self.header.codec != "null" or self.decoder.weightless:
            return None
        data = self.source.held[: 2 * CHUNK_BYTES]
        blocks = np.empty((3, _MOST_BLOCKS), np.int64)
        count = compiled(split_blocks)(
            np.frombuffer(data, np.uint8),
            np.frombuffer(self.header.sync, np.uint8),
            self.limits.record_bytes,
            blocks,
        )
        if not count:
            return None
        starts, ends, records = blocks[:, :count].copy()
        data, firsts = data[: ends[-1] + SYNC_SIZE], offsets_of(records)
        return Chunk(data, self.decoder, starts, ends, firsts, self.source.position)

    def _peek(self, frame: _Frame) -> bytes:
        """A block's content, if its frame is sound."""
        if self._is_oversize(frame):
            what = f"the block's size, {frame.size:,} bytes,"
            raise self.limits.exceeded("record_bytes", what)
        block = self.source.peek(frame.end)
        if len(block) < frame.end:
            self.source.check()
            raise DataError(
                f"the file ends inside a block of {frame.records:,} records"
            )
        if not block.endswith(self.header.sync):
            raise DataError("the block does not end with the file's sync marker")
        return block[frame.start : -SYNC_SIZE]

    def _segment(self, count: int, data: bytes, start: int) -> Segment | Decoded:
        packed = self.header.codec != "null"
        if packed:
            data = self._decompress(data)
        if (count > len(data) and not self.decoder.weightless) or (data and not count):
            reason = f"a block of {len(data):,} bytes cannot hold {count:,} records"
            self._warn_of_guess(1, start)
            return failed(DataError(reason, offset=start))
        if self.decoder.weightless:
            paid = EMPTY_ITEMS_PER_BYTE * self.source.position
            cost = count * empty_cost(self.decoder.layout.schema.root)
            if self._empty_records + cost - paid > self.limits.empty_items:
                return failed(
                    DataError(too_many_empty(self.limits).reason, offset=start)
                )
            self._empty_records += cost
        return (Unpacked if packed else Segment)(data, self.decoder, count, start)

    def _decompress(self, data: bytes) -> bytes:
        codec, most = self.header.codec, self.limits.record_bytes
        try:
            if codec != "snappy":
                block = _expand(data, _STREAM_CODECS[codec], most, codec != "deflate")
            elif cramjam.snappy.decompress_raw_len(data[:-4]) > most:
                block = None
            else:
                block = bytes(cramjam.snappy.decompress_raw(data[:-4]))
                if zlib.crc32(block) != int.from_bytes(data[-4:], "big"):
                    raise DataError("the block's checksum is wrong")
        except _DAMAGE as error:
            raise DataError(f"the {codec} block is damaged ({error})") from None
        if block is None:
            what = "the block's decompressed size"
            raise self.limits.exceeded("record_bytes", what)
        return block

    def _lost(self, frame: _Frame | None, skipped: int) -> int:
        """The records in a broken block, if the bytes skipped bear out its count."""
        if frame is None:
            return 1
        most = skipped
        if self.header.codec != "null" and skipped // 2 <= frame.end <= 2 * skipped:
            most *= _MOST_RECORDS_PER_PACKED_BYTE
        return frame.records if 0 < frame.records <= most else 1

    def _warn_of_guess(self, count: int, offset: int) -> None:
        if self.options.on_error == "skip":
            self.notes.warn(
                f"the records skipped at byte {offset} cannot be counted, and are "
                f"taken to be {count:,}; later positions may not match the writer's"
            )

    def _resume(self, frame: _Frame | None, error: DataError) -> bool:
        """Move past a broken frame, and say whether a sync marker ended it.

        With no marker left, only a file that was cut inside this block can be skipped.
        """
        offset = self.source.position
        frame = None if frame and self._is_oversize(frame) else frame
        if frame and offset == self._first_block:
            self._check_header_marker(frame)
        if frame and self._only_marker_is_damaged(frame):
            self.source.skip(frame.end)
            return True
        window, joined = 1 << 16, False
        while data := self.source.peek(window):
            found = data.find(self.header.sync)
            joined |= b"avro.schema" in (data[:found] if found >= 0 else data)
            if found >= 0 and not joined:
                self.source.skip(found + SYNC_SIZE)
                return True
            self.source.skip(len(data) - SYNC_SIZE * (len(data) == window))
        skipped = self.source.position - offset
        is_cut = skipped <= (frame.end if frame else _LONGEST_FRAME_HEADER)
        if joined:
            error.reason += ", and another container starts within it"
        if (joined or not is_cut) and self.options.on_error == "skip":
            raise self.source.give_up(error, self.options, skipped)
        return False

    def _markers(self, frame: _Frame) -> Iterator[bytes]:
        """The markers of a block and the next few, if their sizes are right.

        The end of the container counts as a sound marker.
        """
        for _ in range(8):
            if self._is_oversize(frame):
                return
            tail = self.source.peek(frame.end + len(MAGIC))[frame.end - SYNC_SIZE :]
            if len(tail) < SYNC_SIZE or not frame.records:
                return
            yield tail[:SYNC_SIZE]
            if tail[SYNC_SIZE:] in (b"", MAGIC):
                yield self.header.sync
                return
            try:
                frame = self._frame(frame.end)
            except DataError:
                return

    def _only_marker_is_damaged(self, frame: _Frame) -> bool:
        if self.header.sync in self.source.peek(frame.end):
            return False
        return self.header.sync in self._markers(frame)

    def _check_header_marker(self, first: _Frame) -> None:
        markers = list(itertools.islice(self._markers(first), 2))
        if len(markers) == 2 and markers[0] == markers[1]:
            reason = "the sync marker in the header is damaged"
            error = DataError(reason, self.source.name, offset=self.source.position)
            raise self.source.give_up(error, self.options, 0)


def _expand(
    data: bytes, new_decompressor: Callable[[], Any], most: int, chained: bool
) -> bytes | None:
    """Decompress up to `most` bytes; None if there are more."""
    pieces = []
    while True:
        decompressor = new_decompressor()
        pieces.append(decompressor.decompress(data, most + 1))
        most -= len(pieces[-1])
        if most < 0:
            return None
        if not decompressor.eof:
            raise EOFError("it is cut short")
        # Some writers leave part of a zlib checksum after a deflate stream.
        data = decompressor.unused_data
        if not (data and chained):
            return b"".join(pieces)
