"""JSON whose strings, lists and objects know where they were written.

Comments and trailing commas are accepted, as schemas in the wild have them.
"""

import json
import re
from typing import Any, NoReturn

from ..diagnostics import Position, error, position_in

_GAP = re.compile(r"(?:\s|//[^\n]*|/\*.*?\*/)*", re.DOTALL)
_DECODER = json.JSONDecoder(strict=False)
_HINTS = {
    "'": "; JSON strings take double quotes",
    "\u201c": "; JSON strings take straight quotes",
    "\u201d": "; JSON strings take straight quotes",
    "/": "; the comment is not closed",
}


class _Located:
    # A file, its text and an offset, where working out every line would be slow.
    source: Position | tuple[str, str, int]


class _String(str, _Located):
    pass


class _List(list[Any], _Located):
    pass


class _Object(dict[str, Any], _Located):
    pass


_KINDS: dict[type, Any] = {str: _String, list: _List, dict: _Object}


def position_of(value: Any) -> Position | None:
    if not isinstance(value, _Located):
        return None
    source = value.source
    return source if isinstance(source, Position) else position_in(*source)


def known_position(value: Any) -> Position:
    position = position_of(value)
    assert position is not None
    return position


def located(value: Any, position: Position) -> Any:
    """A copy of a string, list or dict that knows its position; any other as it is."""
    for plain, kind in _KINDS.items():
        if isinstance(value, plain):
            value = kind(value)
            value.source = position
    return value


def parse(file: str, text: str) -> Any:
    parser = _Parser(file, text)
    try:
        value = parser.value()
    except RecursionError:
        parser.fail("the JSON is nested too deeply")
    if parser.peek():
        parser.fail("expected the end of the file; put several schemas in one list")
    return value


class _Parser:
    def __init__(self, file: str, text: str) -> None:
        self.file, self.text, self.offset = file, text, 0

    def fail(self, message: str) -> NoReturn:
        message += _HINTS.get(self.peek(), "")
        raise error(position_in(self.file, self.text, self.offset), message) from None

    def peek(self) -> str:
        gap = _GAP.match(self.text, self.offset)
        self.offset = gap.end() if gap else self.offset
        return self.text[self.offset : self.offset + 1]

    def accept(self, mark: str) -> bool:
        found = self.peek() == mark
        self.offset += found
        return found

    def value(self) -> Any:
        self.peek()
        source = self.file, self.text, self.offset
        value: Any
        if self.accept("{"):
            value = _Object()
            while self._has_more("}", value):
                self._member(value)
        elif self.accept("["):
            value = _List()
            while self._has_more("]", value):
                value.append(self.value())
        else:
            value = self._scalar()
        if isinstance(value, _Located):
            value.source = source
        return value

    def _has_more(self, closing: str, so_far: Any) -> bool:
        if so_far and not self.accept(",") and self.peek() != closing:
            self.fail(f"expected ',' or '{closing}'")
        return not self.accept(closing)

    def _member(self, members: dict[str, Any]) -> None:
        if self.peek() != '"':
            self.fail("expected a name in double quotes")
        key = self.value()
        if not self.accept(":"):
            self.fail("expected ':'")
        value = self.value()
        if members.get(key, value) != value and key != "doc":
            raise error(position_of(key), f'"{key}" appears twice in this object')
        members[key] = value

    def _scalar(self) -> Any:
        try:
            value, self.offset = _DECODER.raw_decode(self.text, self.offset)
        except ValueError as problem:
            if self.peek() == '"':
                reason = getattr(problem, "msg", "").removesuffix(" at")
                self.fail(f"invalid string ({reason})")
            self.fail("expected a value" if self.peek() else "the file ends too soon")
        return _String(value) if isinstance(value, str) else value
