"""Text files as people save them, and the JSON records in them."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from ..errors import DataError
from .encodings import encoding_of
from .files import Source
from .options import Limits, over_limit

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x19\x1b-\x1f]")
_BLANK = " \t\r\n\ufeff\x1a"
_SPACE = re.compile(f"[{_BLANK}]*")
_SPACE_OR_COMMA = re.compile(f"[{_BLANK},]*")


def opening_text(source: Source) -> str | None:
    """The first characters that are not blank; None if the source is not text."""
    head = source.peek(4096)
    text = head.decode(encoding_of(head), "replace")
    return None if _CONTROL.search(text) else text.lstrip(_BLANK)


def decode_text(data: bytes, encoding: str | None = None, line: int = 1) -> str:
    encoding = encoding or encoding_of(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line += data[: error.start].count(b"\n")
        name = encoding.removesuffix("-sig").upper()
        reason = f"the text is not valid {name}; save the file as UTF-8"
        raise DataError(reason, line=line) from None


def json_records(
    source: Source, limits: Limits, root_is_list: bool = False
) -> Iterator[tuple[int, Any]]:
    """Each record with its line, from JSON Lines, an array, or values in a row.

    A line that cannot be read gives a DataError in place of its record.
    """
    if _is_json_lines(source):
        for number, line in enumerate(_lines(source, limits), 1):
            try:
                text = decode_text(line, "utf-8", number)
                records = list(_values(text, number, root_is_list))
            except DataError as error:
                records = [(number, error)]
            yield from records
    else:
        yield from _values(decode_text(source.read_all(limits)), 1, root_is_list)


def _is_json_lines(source: Source) -> bool:
    """Whether the first line, or else most of the first few, looks like an object."""
    head = source.peek(1 << 20)
    if not encoding_of(head).startswith("utf-8"):
        return False
    lines = head.removeprefix(codecs.BOM_UTF8).lstrip().split(b"\n", 16)[:16]
    whole = [line[:1] + line.rstrip()[-1:] == b"{}" for line in lines if line.strip()]
    if not whole or lines[0].startswith(b"["):
        return False
    is_balanced = lines[0].count(b"{") == lines[0].count(b"}")
    return (whole[0] and is_balanced) or 2 * sum(whole[1:]) >= len(whole)


def _lines(source: Source, limits: Limits) -> Iterator[bytes]:
    pieces: list[bytes] = []
    while data := source.read():
        *whole, rest = data.split(b"\n")
        if whole:
            whole[0] = b"".join([*pieces, whole[0]])
            pieces = []
        yield from whole
        pieces.append(rest)
        if sum(map(len, pieces)) > limits.record_bytes:
            raise DataError(over_limit(limits, "record_bytes", "the line's size"))
    source.check()
    yield b"".join(pieces)


def _values(
    text: str, first_line: int, root_is_list: bool
) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder()
    position, counted, line, in_array = 0, 0, first_line, False
    while True:
        gap = (_SPACE_OR_COMMA if position else _SPACE).match(text, position)
        position = gap.end() if gap else position
        line += text.count("\n", counted, position)
        counted = position
        if position == len(text):
            if in_array:
                raise DataError("the JSON array is not closed", line=line)
            return
        if text[position] == ("]" if in_array else "[") and not root_is_list:
            position, in_array = position + 1, not in_array
            continue
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            reason = f"invalid JSON at column {error.colno}: {error.msg}"
            raise DataError(reason, line=first_line + error.lineno - 1) from None
        except RecursionError:
            raise DataError("the JSON is nested too deeply", line=line) from None
        except ValueError as error:
            raise DataError(f"invalid JSON: {error}", line=line) from None
        yield line, value
