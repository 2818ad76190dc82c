"""Reading a file's bytes, through any compression."""

import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ..schema.errors import DataError
from ..storage import is_url, remote
from .options import Limits, ReadOptions

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Each with its line. A DataError stands in for one that cannot be read.
Records = Iterable[tuple[int | None, Any]]
STANDARD_INPUT, PARQUET = "-", b"PAR1"
_PIECE, MOST_EXPANSION = 1 << 20, 500
# A record of 31 bytes can begin as gzip does, so its reserved flags count too.
_GZIP, _ZSTD = re.compile(rb"\x1f\x8b\x08[\0-\x1f]"), b"\x28\xb5\x2f\xfd"
_SKIPPABLE = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18(....)", re.DOTALL)
_OTHERS = re.compile(
    rb"(?P<bzip2>BZh\d(1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\0)|(?P<zip>PK\003\004.\0)"
)


class Source(io.RawIOBase):
    """Bytes that can be looked at before they are consumed.

    Compressed data that is cut short ends the bytes early, so that those before the
    cut can be used. Whoever reaches the end calls `check`.
    """

    def __init__(self, name: str, stream: Any, is_plain_file: bool = False) -> None:
        self.name, self.stream, self.is_plain_file = name, stream, is_plain_file
        self.position, self.held, self._ended = 0, memoryview(b""), False
        self.failure: DataError | None = None

    def view(self, size: int) -> memoryview:
        """The next bytes, without a copy."""
        if (held := len(self.held)) < size and not self._ended:
            if self.is_plain_file and held < _PIECE // 8:
                # Cheaper than joining it to the next piece.
                self.stream.seek(-held, os.SEEK_CUR)
                held = 0
            pieces: list[Any] = [self.held] if held else []
            while held < size and not self._ended:
                pieces.append(self._next_piece(self.position + held))
                held, self._ended = held + len(pieces[-1]), not pieces[-1]
            self.held = memoryview(b"".join(pieces))
        return self.held[:size]

    def peek(self, size: int) -> bytes:
        return bytes(self.view(size))

    def skip(self, size: int) -> None:
        self.held, self.position = self.held[size:], self.position + size

    def read(self, size: int = _PIECE) -> bytes:
        self.skip(len(data := self.peek(size)))
        return data

    def readable(self) -> bool:
        return True

    def whole(self, limits: Limits) -> bytes | DataError:
        """The file as one record, or why it is not one."""
        if len(data := self.read(limits.record_bytes + 1)) > limits.record_bytes:
            return limits.exceeded("record_bytes", "the record's size")
        return self.failure or data

    def check(self) -> None:
        if self.failure:
            raise self.failure

    def give_up(self, error: DataError, options: ReadOptions, lost: int) -> DataError:
        """Make an error one that cannot be skipped. `lost` bytes were read already."""
        if options.on_error == "skip":
            lost, error.source = lost + sum(map(len, iter(self.read, b""))), self.name
            error.reason += f"; the {lost:,} bytes from here on cannot be read, and "
            error.reason += "may hold any number of records, so they are not skipped"
        return error

    def _next_piece(self, offset: int) -> bytes:
        try:
            piece: bytes = getattr(self.stream, "read1", self.stream.read)(_PIECE)
        except EOFError as error:
            self.failure = DataError(f"the file is cut short ({error})", offset=offset)
            return b""
        except (OSError, zlib.error, zstd.ZstdError) as error:
            # Never skipped: a checksum fails only after the bad bytes were handed on.
            detail = getattr(error, "strerror", None) or error
            raise DataError(f"the file is unreadable ({detail})", self.name) from None
        if isinstance(piece, str):
            raise DataError("open the file in binary mode", self.name)
        return piece


@dataclass
class _Expanding:
    """Holds a decompressor's output back while it grows like a bomb's."""

    stream: Any
    packed: Source
    limits: Limits
    total: int = 0

    def read(self, size: int) -> bytes:
        pieces = []
        while piece := self.stream.read1(size):
            pieces.append(piece)
            self.total += len(piece)
            if self.total <= MOST_EXPANSION * self.packed.position:
                break
            if self.total > self.limits.decompressed_bytes:
                what = "the decompressed size"
                reason = self.limits.exceeded("decompressed_bytes", what).reason
                raise DataError(reason, self.packed.name)
        return b"".join(pieces)


@contextmanager
def open_source(file: Any, limits: Limits) -> Iterator[Source]:
    if file == STANDARD_INPUT:
        yield _unpacked(Source("standard input", sys.stdin.buffer), limits)
    elif not isinstance(file, str):
        yield _unpacked(Source(str(getattr(file, "name", "input")), file), limits)
    else:
        try:
            stream = remote().open_url(file) if is_url(file) else io.FileIO(file)
        except OSError as error:
            reason = str(error.strerror)
            raise DataError(reason[:1].lower() + reason[1:], file) from None
        with stream:
            yield _unpacked(Source(file, stream, os.path.isfile(file)), limits)


def _unpacked(source: Any, limits: Limits) -> Any:
    start, most = 0, 16 * _PIECE
    while start < most and (frame := _SKIPPABLE.match(source.view(start + 8), start)):
        start += 8 + int.from_bytes(frame[1], "little")
    is_zstd = start < most and source.view(start + 4)[start:] == _ZSTD
    if not (is_zstd or _GZIP.match(source.peek(4))):
        return source
    stream = zstd.open(source) if is_zstd else gzip.GzipFile(fileobj=source)
    return Source(source.name, _Expanding(stream, source, limits))


def refuse_other_compression(source: Source) -> None:
    head, inflater = source.peek(4096), zlib.decompressobj()
    name = other.lastgroup if (other := _OTHERS.match(head)) else None
    # zlib's two-byte header is too weak a sign, so the data must decompress too.
    with suppress(zlib.error):
        if len(inflater.decompress(head)) >= 4000 <= len(head) or inflater.eof:
            name = "zlib"
    if name:
        advice = "decompress it first, as only gzip and zstd are read"
        raise DataError(f"the file is compressed with {name}; {advice}")
