"""The records in JSON Lines, in a JSON array, or in JSON values one after another."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from ..schema.errors import DataError
from .files import Source
from .options import ReadOptions

BLANK = " \t\r\n\ufeff\x1a"
_GAP = re.compile(f"[{BLANK},]*")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x19\x1b-\x1f]")
# Stands for bytes that do not decode. Sound text never holds a lone surrogate.
DAMAGE = "\udcff"
codecs.register_error("schemac", lambda error: (DAMAGE, getattr(error, "end", 0)))
NOT_TEXT = "the text is not valid in its encoding; save the file as UTF-8"
# Each with its line. A DataError stands in for one that cannot be read.
Records = Iterator[tuple[int | None, Any]]


def _encoding_of(data: bytes) -> str:
    # A log that was truncated while it was open starts with zeros, in any encoding.
    return json.detect_encoding(re.sub(rb"\A\0{4,}", b"", data))


def decode_text(data: bytes) -> str:
    return data.decode(_encoding_of(data), "schemac")


def opening_text(source: Source) -> str | None:
    """The first characters that are not blank; None if the source is not text."""
    text = decode_text(head := source.peek(4096)).lstrip(BLANK)
    # Zeros make any bytes look like UTF-16, but a record's text starts in ASCII.
    is_binary = _CONTROL.search(text) or (0 in head and not text[:2].isascii())
    return None if is_binary else text


def is_json(text: str | bytes) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def holds_json_lines(source: Source) -> bool:
    """Whether enough of the first lines are records to take the others for damage."""
    lines = _first_lines(source)
    records = [line for line in lines if line.startswith('{"') and is_json(line)]
    return bool(records) and 3 * (len(records) + lines.count("null")) >= len(lines)


def _first_lines(source: Source) -> list[str]:
    text = decode_text(source.peek(1 << 20)).lstrip(BLANK)
    return [
        line.rstrip(BLANK) for line in re.split(r"[\r\n]\s*(?=\S)", text, maxsplit=16)
    ][:16]


def json_records(
    source: Source, options: ReadOptions, brackets: str = "{}", parse_float: Any = None
) -> Records:
    """`brackets` are those around one record."""
    first, *others = lines = _first_lines(source)
    whole = [line == "null" or line[:1] + line[-1:] == brackets for line in lines]
    is_lines = whole[0] and first.count(brackets[0]) == first.count(brackets[1])
    is_lines |= 2 * sum(whole[1:]) >= len(whole)
    is_lines |= not first.startswith(brackets[0]) and holds_json_lines(source)
    is_array = brackets != "[]" and re.match(r"\[\s*([{\[\]]|null|$)", first)

    decoder = codecs.getincrementaldecoder(_encoding_of(source.peek(4096)))("schemac")
    newlines = io.IncrementalNewlineDecoder(decoder, translate=True)
    parse = json.JSONDecoder(parse_float=parse_float).raw_decode

    def read(held: int) -> str:
        """More text, to follow a value of which so much is held; empty at the end."""
        if held > options.limits.record_bytes:
            what = "the JSON value is broken, or its size"
            raise _Stranded(options.limits.exceeded("record_bytes", what).reason, held)
        data = source.read(max(held, 1 << 20))
        return newlines.decode(data, not data) or (read(held) if data else "")

    try:
        if is_array or not (others and is_lines):
            yield from _values("", 1, read, parse, brackets)
            source.check()
            return
        text, more, number = "", "any", 0
        while more:
            *found, text = (text + (more := read(len(text)))).split("\n")
            if not more:
                source.check()
            for line in found if more else [text]:
                try:
                    yield from list(
                        _values(line, number := number + 1, None, parse, brackets)
                    )
                except DataError as error:
                    yield number, DataError(error.reason)
    except _Stranded as error:
        yield error.line, source.give_up(error, options, error.held)
    except DataError as error:
        yield error.line, error


class _Stranded(DataError):
    """An error that other records may follow. `held` is what was read of them."""

    def __init__(
        self, reason: str = "", held: int = 0, line: int | None = None
    ) -> None:
        super().__init__(reason, line=line)
        self.held = held


def _values(text: str, line: int, read: Any, parse: Any, brackets: str) -> Records:
    """The values in `text` and in what `read` adds, holding few at a time."""
    position, in_array, ended = 0, False, read is None
    while True:
        start = gap.end() if (gap := _GAP.match(text, position)) else position
        line, position = line + text.count("\n", position, start), start
        if text.startswith("[]"[in_array], start) and brackets != "[]":
            position, in_array = start + 1, not in_array
            continue
        try:
            value, end = parse(text, start) if start < len(text) else (None, 0)
        except (ValueError, RecursionError) as error:
            if ended:
                raise _broken(error, text, start, line, brackets[0]) from None
            end = 0
        # A number at the end of a piece may go on in the next.
        if end and (ended or end + 2 < len(text) or not isinstance(value, int | float)):
            yield line, DataError(NOT_TEXT) if DAMAGE in text[start:end] else value
            line, position = line + text.count("\n", start, end), end
        elif ended:
            break
        elif not (ended := not (more := read(len(text) - start))):
            text, position = text[start:] + more, 0
    if in_array:
        raise DataError("the JSON array is not closed", line=line)


def _broken(
    error: Exception, text: str, start: int, line: int, opener: str
) -> DataError:
    if not isinstance(error, json.JSONDecodeError):
        is_deep = isinstance(error, RecursionError)
        reason = (
            "the JSON is nested too deeply" if is_deep else f"invalid JSON: {error}"
        )
        return _Stranded(reason, len(text) - start, line)
    line += text.count("\n", start, error.pos)
    reason = f"invalid JSON at column {error.colno}: {error.msg}"
    reason = NOT_TEXT if text.startswith(DAMAGE, error.pos) else reason
    if error.msg.startswith("Unterminated string") or text.find(opener, error.pos) < 0:
        return DataError(reason, line=line)
    return _Stranded(reason, len(text) - start, line)
