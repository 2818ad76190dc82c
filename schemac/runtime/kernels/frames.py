"""Finding the records in a length-delimited file or a TFRecord file."""

import numpy as np

from .base import Array, at, kernel, read_32, read_64, signed
from .wire import read_varint

CRC32C = np.arange(256, dtype=np.int64)
for _ in range(8):
    CRC32C = (CRC32C >> 1) ^ (CRC32C & 1) * 0x82F63B78


@kernel
def is_summed(data: Array, start: int, end: int) -> bool:
    """Whether TFRecord's checksum follows the bytes: CRC-32C, rotated and offset."""
    if end + 4 > len(data):
        return False
    crc = 0xFFFFFFFF
    for position in range(start, end):
        crc = CRC32C[at((crc ^ data[at(position)]) & 0xFF)] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return read_32(data, end) == ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@kernel
def split(data: Array, tfrecord: bool, longest: int, starts: Array, ends: Array) -> int:
    """Find the whole, sound records at the front, and return how many there are."""
    position, trailer = signed(0), 4 * tfrecord
    for count in range(len(starts)):
        if not tfrecord:
            length, start = read_varint(data, position, len(data))
        elif is_summed(data, position, position + 8):
            length, start = read_64(data, position), position + 12
        else:
            return count
        if start < 0 or not 0 <= length <= min(longest, len(data) - start - trailer):
            return count
        if tfrecord and not is_summed(data, start, start + length):
            return count
        starts[count], ends[count], position = (
            start,
            start + length,
            start + length + trailer,
        )
    return len(starts)
