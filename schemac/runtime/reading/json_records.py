"""The records in JSON Lines, in a JSON array, or in JSON values one after another."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import DataError
from .files import Source
from .options import Limits, ReadOptions, over_limit
from .text import BLANK, DAMAGE, TextSource, head_text, not_text

_SPACE = re.compile(f"[{BLANK}]*")
_SPACE_OR_COMMA = re.compile(f"[{BLANK},]*")
_ARRAY_START = re.compile(r"\[\s*([{\[\]]|null|$)")
_LINE = re.compile(r"[^\r\n]+")
_TRIAL_BYTES, _TRIAL_LINES = 1 << 20, 16
Records = Iterator[tuple[int | None, Any]]


def json_records(
    source: Source,
    options: ReadOptions,
    root_is_list: bool = False,
    parse_float: Callable[[str], Any] | None = None,
) -> Records:
    """Each record with its line. A DataError stands in for one that cannot be read."""
    as_lines = _is_json_lines(source, root_is_list)
    text, decoder = TextSource(source), json.JSONDecoder(parse_float=parse_float)
    parser = _Parser(decoder, text.encoding, options.limits, root_is_list)
    try:
        if as_lines:
            for number, line in enumerate(_lines(text, options.limits), 1):
                yield from parser.line(line, number)
        else:
            yield from parser.values(text.read(), 1, text.read)
            source.check()
    except _Stranded as error:
        yield error.line, source.give_up(error, options, error.held)
    except DataError as error:
        if error.source is not None:
            raise
        yield error.line, error


def holds_json_lines(source: Source) -> bool:
    """Whether enough of the first lines are records to take the others for damage."""
    lines = _first_lines(source)
    records = [line for line in lines if line.startswith('{"') and is_json(line)]
    return bool(records) and 3 * (len(records) + lines.count("null")) >= len(lines)


def is_json(text: str | bytes) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _first_lines(source: Source) -> list[str]:
    lines: list[str] = []
    for match in _LINE.finditer(head_text(source, _TRIAL_BYTES).lstrip(BLANK)):
        lines += filter(None, [match[0].rstrip(BLANK)])
        if len(lines) == _TRIAL_LINES:
            break
    return lines


def _is_json_lines(source: Source, root_is_list: bool) -> bool:
    """Whether the first line, or else most of the first few, looks like a record."""
    lines = _first_lines(source)
    if not lines or (_ARRAY_START.match(lines[0]) and not root_is_list):
        return False
    if len(lines) == 1:
        return False
    start, end = "[]" if root_is_list else "{}"
    whole = [line == "null" or (line[0], line[-1]) == (start, end) for line in lines]
    is_balanced = lines[0].count(start) == lines[0].count(end)
    if (whole[0] and is_balanced) or 2 * sum(whole[1:]) >= len(whole):
        return True
    return not lines[0].startswith(start) and holds_json_lines(source)


def _lines(text: TextSource, limits: Limits) -> Iterator[str]:
    pieces: list[str] = []
    while data := text.read():
        *whole, rest = data.split("\n")
        if whole:
            whole[0] = "".join([*pieces, whole[0]])
            pieces = []
        yield from whole
        pieces.append(rest)
        if (size := sum(map(len, pieces))) > limits.record_bytes:
            reason = over_limit(limits, "record_bytes", "the line's size")
            raise _Stranded(reason, None, size)
    text.source.check()
    yield "".join(pieces)


class _Stranded(DataError):
    """An error that other records may follow. `held` is what was read of them."""

    def __init__(self, reason: str, line: int | None = None, held: int = 0) -> None:
        super().__init__(reason, line=line)
        self.held = held


class _Parser:
    def __init__(
        self, decoder: json.JSONDecoder, encoding: str, limits: Limits, is_list: bool
    ) -> None:
        self._decoder = decoder
        self._encoding = encoding
        self._limits = limits
        self._root_is_list = is_list

    def line(self, text: str, number: int) -> list[tuple[int | None, Any]]:
        try:
            return list(self.values(text, number, lambda _: ""))
        except DataError as error:
            return [(number, DataError(error.reason, line=number))]

    def values(self, text: str, line: int, read: Callable[[int], str]) -> Records:
        """The values in `text` and in what `read` adds, holding few at a time."""
        position, gap, in_array, ended = 0, _SPACE, False, False
        while True:
            match = gap.match(text, position)
            start = match.end() if match else position
            line += text.count("\n", position, start)
            position = start
            bracket = "]" if in_array else "["
            if text.startswith(bracket, start) and not self._root_is_list:
                position, gap, in_array = start + 1, _SPACE_OR_COMMA, not in_array
                continue
            if ended and start == len(text):
                break
            try:
                value, end = self._decoder.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                if ended:
                    raise self._broken(error, text, start, line) from None
            else:
                # A number at the end of a piece may go on in the next.
                if ended or not isinstance(value, int | float) or end + 2 < len(text):
                    if text.find(DAMAGE, start, end) >= 0:
                        value = not_text(self._encoding, line)
                    yield line, value
                    line += text.count("\n", start, end)
                    position, gap = end, _SPACE_OR_COMMA
                    continue
            held = len(text) - start
            if held > self._limits.record_bytes:
                what = "the JSON value is broken, or its size"
                reason = over_limit(self._limits, "record_bytes", what)
                raise _Stranded(reason, line, held)
            if more := read(max(held, 1 << 20)):
                text, position = text[start:] + more, 0
            ended = not more
        if in_array:
            raise DataError("the JSON array is not closed", line=line)

    def _broken(self, error: Exception, text: str, start: int, line: int) -> DataError:
        held = len(text) - start
        if isinstance(error, RecursionError):
            return _Stranded("the JSON is nested too deeply", line, held)
        if not isinstance(error, json.JSONDecodeError):
            return _Stranded(f"invalid JSON: {error}", line, held)
        line += text.count("\n", start, error.pos)
        reason = f"invalid JSON at column {error.colno}: {error.msg}"
        if text.startswith(DAMAGE, error.pos):
            reason = not_text(self._encoding, line).reason
        is_cut = error.msg.startswith("Unterminated string")
        if is_cut or text.find("[" if self._root_is_list else "{", error.pos) < 0:
            return DataError(reason, line=line)
        return _Stranded(reason, line, held)
