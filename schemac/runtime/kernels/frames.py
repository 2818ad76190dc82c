"""Finding the records in a Protobuf file."""

import numpy as np

from .decorators import kernel
from .wire import Array, at, read_32, read_64, read_varint


def _crc32c_table() -> Array:
    table = np.arange(256, dtype=np.int64)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * 0x82F63B78
    return table


CRC32C = _crc32c_table()


@kernel
def masked_crc(data: Array, start: int, end: int) -> int:
    """TFRecord's checksum: CRC-32C, rotated and offset."""
    crc = 0xFFFFFFFF
    for position in range(start, end):
        crc = CRC32C[at((crc ^ data[at(position)]) & 0xFF)] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@kernel
def split(data: Array, tfrecord: bool, longest: int, spans: Array) -> tuple[int, int]:
    """Fill `spans` with the start and end of each whole, sound record at the front.

    Returns how many there are, and the position of the first byte after their frames.
    """
    count, position = 0, 0
    while count < len(spans):
        if not tfrecord:
            length, start = read_varint(data, position, len(data))
        elif len(data) - position >= 12 and read_32(data, position + 8) == masked_crc(
            data, position, position + 8
        ):
            length, start = read_64(data, position), position + 12
        else:
            break
        trailer = 4 if tfrecord else 0
        if start < 0 or not 0 <= length <= min(longest, len(data) - start - trailer):
            break
        end = start + length
        if tfrecord and read_32(data, end) != masked_crc(data, start, end):
            break
        spans[count, 0], spans[count, 1] = start, end
        count, position = count + 1, end + trailer
    return count, position
