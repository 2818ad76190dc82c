"""Finding the records in a Protobuf file, and the blocks in an Avro file."""

import numpy as np

from .decorators import kernel
from .wire import Array, at, read_32, read_64, read_varint, signed, unzigzag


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
    count, position = 0, signed(0)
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


@kernel
def split_blocks(data: Array, sync: Array, longest: int, blocks: Array) -> int:
    """Find the whole, sound blocks at the front of an uncompressed Avro container.

    The rows of `blocks` take their starts, their ends and their counts of records,
    which must each take a byte or more. Returns how many blocks there are.
    """
    position = signed(0)
    for block in range(blocks.shape[1]):
        count, middle = read_varint(data, position, len(data))
        if middle < 0:
            return block
        size, start = read_varint(data, middle, len(data))
        # A number of ten bytes may have lost its top bits.
        if start < 0 or start - position > 10:
            return block
        count, size = unzigzag(count), unzigzag(size)
        if not 0 < count <= size <= min(longest, len(data) - start - len(sync)):
            return block
        position = start + size
        blocks[0, block], blocks[1, block], blocks[2, block] = start, position, count
        for byte in sync:
            if data[at(position)] != byte:
                return block
            position += 1
    return len(blocks[0])


@kernel
def looks_like_fields(data: Array, position: int, end: int) -> bool:
    """Whether the first few fields at the top of a message are well formed."""
    for _ in range(32):
        if position >= end:
            return position == end
        tag, position = read_varint(data, position, end)
        kind = tag & 7
        if position < 0 or tag < 8 or kind > 5:
            return False
        if kind in (0, 2):
            value, position = read_varint(data, position, end)
            if position < 0 or (kind == 2 and not 0 <= value <= end - position):
                return False
            position += value if kind == 2 else 0
        elif kind in (1, 5):
            position += 8 if kind == 1 else 4
    return True


@kernel
def find_row(data: Array, first: int, stop: int, tags: Array, row: int) -> int:
    """The first position before `stop` at which delimited records seem to start.

    There must be `row` of them, or they must reach the end of the data. `tags` marks
    the bytes that one can start with. Returns -1 if there is no such position.
    """
    for start in range(first, stop):
        position = start
        for count in range(1, row + 1):
            length, body = read_varint(data, position, len(data))
            if body < 0 or not 0 < length <= len(data) - body:
                break
            position = body + length
            if not tags[data[at(body)]] or not looks_like_fields(data, body, position):
                break
            if count == row or position == len(data):
                return start
    return -1
