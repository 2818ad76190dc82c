"""Writing Avro's signed integers, and bytes after their length."""

from .varints import varint


def zigzag(value: int) -> bytes:
    return varint((value << 1) ^ (value >> 63))


def sized(data: bytes) -> bytes:
    return zigzag(len(data)) + data
