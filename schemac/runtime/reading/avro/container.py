"""Avro's object container files: a header, then blocks between sync markers."""

import bz2
import lzma
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cramjam

from ...errors import DataError
from ..decoder import Fault, Segment
from ..files import Source, zstd
from ..options import Limits, over_limit
from ..varints import read_zigzag
from .header import SYNC_SIZE, Header
from .plan import AvroDecoder

_STREAM_CODECS: dict[str, Callable[[], Any]] = {
    "deflate": lambda: zlib.decompressobj(-zlib.MAX_WBITS),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
    "zstandard": zstd.ZstdDecompressor,
}
CODECS = ("null", "snappy", *_STREAM_CODECS)
_DAMAGE = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    cramjam.DecompressionError,
)


@dataclass(frozen=True)
class Container:
    source: Source
    header: Header
    decoder: AvroDecoder
    limits: Limits

    def blocks(self) -> Iterator[Segment | Fault]:
        while self.source.peek(1):
            offset = self.source.position
            count = 0
            try:
                count, data, start = self._frame()
                yield self._segment(count, data, start)
            except DataError as error:
                if error.source is not None:
                    raise
                error.offset = offset
                if self.source.position == offset:
                    count = self._claimed_count()
                    self._skip_to_next_block()
                yield Fault(error, max(count, 1))
        self.source.check()

    def _frame(self) -> tuple[int, bytes, int]:
        """Consume a block, if its frame is sound: its count, data and data's offset."""
        head = self.source.peek(20)
        count, position = read_zigzag(head, 0)
        size, position = read_zigzag(head, position)
        if count < 0 or size < 0:
            raise DataError("the block's header is damaged")
        if size > self.limits.record_bytes:
            what = f"the block's size, {size:,} bytes,"
            raise DataError(over_limit(self.limits, "record_bytes", what))
        block = self.source.peek(position + size + SYNC_SIZE)
        if len(block) < position + size + SYNC_SIZE:
            self.source.check()
            raise DataError(f"the file ends inside a block of {count:,} records")
        if not block.endswith(self.header.sync):
            raise DataError("the block does not end with the file's sync marker")
        start = self.source.position + position
        self.source.skip(len(block))
        return count, block[position:-SYNC_SIZE], start

    def _segment(self, count: int, data: bytes, start: int) -> Segment | Fault:
        packed = self.header.codec != "null"
        if packed:
            data = self._decompress(data)
        most = self.limits.items if self.decoder.weightless else len(data)
        if count > most or (data and not count):
            reason = f"a block of {len(data):,} bytes cannot hold {count:,} records"
            return Fault(DataError(reason, offset=start))
        return Segment(data, self.decoder, count, start, packed)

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
            raise DataError(over_limit(self.limits, "record_bytes", what))
        return block

    def _claimed_count(self) -> int:
        """The records in a block with a broken frame, if its count is believable."""
        try:
            count = read_zigzag(self.source.peek(10), 0)[0]
        except DataError:
            return 1
        return count if count <= 1 << 20 else 1

    def _skip_to_next_block(self) -> None:
        window = 1 << 16
        while data := self.source.peek(window):
            found = data.find(self.header.sync)
            if found >= 0:
                self.source.skip(found + SYNC_SIZE)
                return
            self.source.skip(len(data) - SYNC_SIZE * (len(data) == window))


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
