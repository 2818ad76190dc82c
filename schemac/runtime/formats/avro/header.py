"""The header of an Avro container file. The compiler reads schemas from it too."""

from collections.abc import Callable
from dataclasses import dataclass

from ...schema.errors import DataError
from ..varints import read_zigzag

MAGIC = b"Obj\x01"
SYNC_SIZE = 16
_MOST_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Header:
    schema: bytes
    codec: str
    sync: bytes
    size: int


def read_header(peek: Callable[[int], bytes]) -> Header:
    """Parse the header, given a function that returns the file's first bytes."""
    size = 1 << 16
    while True:
        data = peek(size)
        if not data.startswith(MAGIC):
            raise DataError("this is not an Avro container file", offset=0)
        try:
            return _parse(data)
        except DataError:
            if len(data) < size or size >= _MOST_BYTES:
                raise DataError(
                    "the header is damaged or cut short", offset=0
                ) from None
            size *= 4


def _parse(data: bytes) -> Header:
    def take(position: int, size: int) -> tuple[bytes, int]:
        if not 0 <= size <= len(data) - position:
            raise DataError("cut short")
        return data[position : position + size], position + size

    def sized(position: int) -> tuple[bytes, int]:
        size, position = read_zigzag(data, position)
        return take(position, size)

    metadata = {}
    count, position = read_zigzag(data, len(MAGIC))
    while count:
        if count < 0:
            position = read_zigzag(data, position)[1]
        if abs(count) > 1 << 16:
            raise DataError("too many entries")
        for _ in range(abs(count)):
            key, position = sized(position)
            metadata[key], position = sized(position)
        count, position = read_zigzag(data, position)
    sync, position = take(position, SYNC_SIZE)
    codec = metadata.get(b"avro.codec", b"null").decode(errors="replace")
    return Header(metadata.get(b"avro.schema", b""), codec, sync, position)
