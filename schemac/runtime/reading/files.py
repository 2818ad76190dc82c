"""Finding input files, and reading their bytes through any compression."""

import fnmatch
import functools
import glob
import gzip
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from .. import remote
from ..errors import DataError, did_you_mean
from .options import Limits, ReadOptions, over_limit

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = [
    "PARQUET",
    "Source",
    "find_files",
    "open_source",
    "refuse_other_compression",
    "size_of",
    "zstd",
]

STANDARD_INPUT = "-"
PARQUET = b"PAR1"
# As in Hadoop and Spark, whose _SUCCESS and .crc files hold no records.
_HIDDEN = (".", "_")
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_PIECE = 1 << 20
_MOST_EXPANSION = 500
_GZIP, _ZSTD = b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd"
_ZSTD_SKIPPABLE = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18(....)", re.DOTALL)
_OTHER_COMPRESSION = {
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
    "zip": rb"PK\x03\x04.\0",
}


def find_files(pattern: str | os.PathLike[str]) -> list[str]:
    """The files that a path, folder or glob stands for, in sorted order."""
    if isinstance(pattern, remote.Listed):
        return [pattern]
    if remote.is_url(pattern):
        return _find_remote(os.fspath(pattern))
    path = os.path.expanduser(pattern)
    if path == STANDARD_INPUT:
        return [path]
    matches = [path]
    if not os.path.exists(path):
        matches = _visible(glob.glob(path, recursive=True), path)
    files = [file for match in sorted(matches) for file in _files_in(match)]
    if files:
        return list(dict.fromkeys(files))
    if matches or glob.has_magic(path):
        raise DataError("no files here" if matches else "no file matches", path)
    neighbours = map(str, Path(path).parent.glob("*"))
    raise DataError(f"no such file{did_you_mean(path, neighbours)}", path)


def _files_in(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    names = sorted(os.listdir(path))
    _refuse_versioned(names, path)
    for name in names:
        if not name.startswith(_HIDDEN):
            yield from _files_in(os.path.join(path, name))


def _find_remote(url: str) -> list[str]:
    try:
        listed = remote.list_files(url)
    except OSError as error:
        raise DataError(str(error.strerror), url) from None
    is_glob = glob.has_magic(url)
    if not is_glob:
        inside = (each[len(url) :].split("/") for each in listed)
        _refuse_versioned({name for names in inside for name in names}, url)
    if files := _visible(listed, url):
        return files
    raise DataError("no file matches" if is_glob else "no files here", url)


def _visible(paths: Iterable[str], pattern: str) -> list[str]:
    """Those with no hidden name on their way, but for one that the pattern spells."""
    spelled = [each for each in _names_in(pattern) if each.startswith(_HIDDEN)]
    return [
        path
        for path in paths
        if all(
            any(name == each or fnmatch.fnmatchcase(name, each) for each in spelled)
            for name in _names_in(path)
            if name.startswith(_HIDDEN)
        )
    ]


def _names_in(path: str) -> list[str]:
    return path.replace(os.sep, "/").split("/")


def _refuse_versioned(names: Iterable[str], folder: str) -> None:
    for name in _TABLE_LOGS.keys() & names:
        raise DataError(
            f"this holds a {_TABLE_LOGS[name]} table, whose files may have deleted and "
            "outdated rows; read it with its own library, and load the Arrow batches",
            folder,
        )


def size_of(file: str | IO[bytes]) -> int:
    """A guess at a file's size; 0 where there is none."""
    try:
        if not isinstance(file, str):
            return 0
        return remote.size_of(file) if remote.is_url(file) else os.path.getsize(file)
    except OSError:
        return 0


class Source:
    """Bytes that can be looked at before they are consumed.

    Compressed data that is cut short ends the bytes early, so that those before the
    cut can be used. Whoever reaches the end calls `check`.
    """

    def __init__(self, name: str, stream: Any, can_reread: bool = False) -> None:
        self.name = name
        self._can_reread = can_reread
        self.position = 0
        self._stream = stream
        self._buffer = b""
        self._start = 0
        self._ended = False
        self._failure: DataError | None = None

    def peek(self, size: int) -> bytes:
        self._fill(size)
        return self._buffer[self._start : self._start + size]

    def view(self, size: int) -> memoryview:
        """`peek`, without a copy."""
        self._fill(size)
        return self.held()[:size]

    def held(self) -> memoryview:
        """The bytes that have been read ahead."""
        return memoryview(self._buffer)[self._start :]

    def skip(self, size: int) -> None:
        self._start += size
        self.position += size

    def read(self, size: int = _PIECE) -> bytes:
        data = self.peek(size)
        self.skip(len(data))
        return data

    def read_all(self, limits: Limits) -> bytes:
        """The rest of the bytes, which are one record."""
        data = self.read(limits.record_bytes + 1)
        if len(data) > limits.record_bytes:
            raise DataError(over_limit(limits, "record_bytes", "the record's size"))
        self.check()
        return data

    @contextmanager
    def seekable(self) -> Iterator[str | IO[bytes]]:
        """All of an unconsumed source, for reading in any order: a path, or a file."""
        stream = self._stream
        if self._can_reread:
            yield self.name
        elif _can_seek(stream) and stream.tell() == len(self._buffer):
            yield stream
        else:
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(self, copy)
                if self._failure:
                    self._failure.source = self.name
                self.check()
                yield copy

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def failed_with(self, error: DataError) -> bool:
        return error is self._failure

    def give_up(
        self, error: DataError, options: ReadOptions, held: int = 0
    ) -> DataError:
        """Make an error one that cannot be skipped, as reading cannot resume after it.

        `held` is how much of what is lost has been consumed already.
        """
        if options.on_error == "skip":
            while piece := self.read():
                held += len(piece)
            error.source = self.name
            error.reason += (
                f"; the {held:,} bytes from here on cannot be read, and may hold any "
                "number of records, so they are not skipped"
            )
        return error

    def _fill(self, size: int) -> None:
        held = len(self._buffer) - self._start
        if held < size and not self._ended:
            if self._can_reread and 0 < held < _PIECE // 8:
                # Cheaper than joining it to the next piece.
                self._stream.seek(-held, os.SEEK_CUR)
                held = 0
            pieces: list[bytes | memoryview] = [self.held()] if held > 0 else []
            while held < size and not self._ended:
                pieces.append(self._next_piece(self.position + held))
                held += len(pieces[-1])
                self._ended = not pieces[-1]
            self._buffer, self._start = b"".join(pieces), 0

    def _next_piece(self, offset: int) -> bytes:
        try:
            read = getattr(self._stream, "read1", self._stream.read)
            piece: bytes = read(_PIECE)
        except EOFError as error:
            self._failure = DataError(f"the file is cut short ({error})", offset=offset)
            return b""
        except (OSError, zlib.error, zstd.ZstdError) as error:
            # Never skipped: a checksum fails only after the bad bytes were handed on.
            detail = getattr(error, "strerror", None) or error
            raise DataError(f"the file is unreadable ({detail})", self.name) from None
        if isinstance(piece, str):
            raise DataError("open the file in binary mode", self.name)
        return piece


def _can_seek(stream: Any) -> bool:
    return hasattr(stream, "seekable") and bool(stream.seekable())


class _Expanding:
    """Decompresses, and holds the output back while it grows like a bomb's."""

    def __init__(self, packed: Source, limits: Limits) -> None:
        gzipped = packed.peek(3) == _GZIP
        stream: Any = packed
        self._stream = gzip.GzipFile(fileobj=stream) if gzipped else zstd.open(stream)
        self._packed = packed
        self._limits = limits
        self._total = 0

    def read(self, size: int) -> bytes:
        pieces = []
        while piece := self._stream.read1(size):
            pieces.append(piece)
            self._total += len(piece)
            if self._total <= _MOST_EXPANSION * self._packed.position:
                break
            if self._total > self._limits.decompressed_bytes:
                what = "the decompressed size"
                reason = over_limit(self._limits, "decompressed_bytes", what)
                raise DataError(reason, self._packed.name)
        return b"".join(pieces)


@contextmanager
def open_source(file: str | IO[bytes], limits: Limits) -> Iterator[Source]:
    if file == STANDARD_INPUT:
        yield _unpack(Source("standard input", sys.stdin.buffer), limits)
    elif not isinstance(file, str):
        yield _unpack(Source(str(getattr(file, "name", "input")), file), limits)
    else:
        is_url = remote.is_url(file)
        opener: Any = remote.open_url if is_url else functools.partial(open, mode="rb")
        try:
            stream = opener(file)
        except OSError as error:
            reason = str(error.strerror)
            raise DataError(reason if is_url else reason.lower(), file) from None
        with stream:
            can_reread = not is_url and os.path.isfile(file)
            yield _unpack(Source(file, stream, can_reread), limits)


def _unpack(source: Source, limits: Limits) -> Source:
    head = source.peek(12)
    # A record of 31 bytes can begin as gzip does, so its reserved flags count too.
    gzipped = head.startswith(_GZIP) and len(head) > 3 and head[3] < 0x20
    if gzipped or _is_zstd(source):
        return Source(source.name, _Expanding(source, limits))
    return source


def _is_zstd(source: Source) -> bool:
    position = 0
    for _ in range(16):
        head = source.peek(position + 8)[position:]
        skippable = _ZSTD_SKIPPABLE.match(head)
        if not skippable:
            return head.startswith(_ZSTD)
        position += 8 + int.from_bytes(skippable[1], "little")
        if position > 16 * _PIECE:
            break
    return False


def refuse_other_compression(source: Source) -> None:
    head = source.peek(4096)
    names = [
        name for name, magic in _OTHER_COMPRESSION.items() if re.match(magic, head)
    ]
    if names or _is_zlib(head):
        raise DataError(
            f"the file is compressed with {names[0] if names else 'zlib'}; decompress "
            "it first, as only gzip and zstd are read"
        )


def _is_zlib(head: bytes) -> bool:
    """Its two-byte header is too weak a sign, so the data must decompress too."""
    decompressor = zlib.decompressobj()
    try:
        data = decompressor.decompress(head)
    except zlib.error:
        return False
    return decompressor.eof or (len(data) >= 4000 and len(head) >= 4096)
