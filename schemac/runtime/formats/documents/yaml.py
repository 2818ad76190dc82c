"""YAML 1.2's values, from a parser's events. No tag constructs anything."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TextIO

import yaml

from ...schema.errors import DataError, shown
from ..files import Records, Source
from ..numbers import Real
from ..options import Limits, ReadOptions
from ..text import DAMAGE, NOT_TEXT, open_text
from .values import Integer

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_START, _END = re.compile(r"---(\s|$)"), re.compile(r"\.\.\.(\s|$)")
_WORDS = {
    spell(word): value
    for word, value in {"null": None, "true": True, "false": False}.items()
    for spell in (str.lower, str.title, str.upper)
} | {"": None, "~": None}
_NUMBER = re.compile(
    r"""(?P<decimal>[-+]?\d{1,300})|(?P<octal>0o[0-7]{1,300})|(?P<hex>0x[\da-fA-F]{1,200})
    |(?P<real>[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?)
    |(?P<special>[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))""",
    re.VERBOSE | re.ASCII,
)
_BASES = {"decimal": 10, "octal": 8, "hex": 16}
_STANDARD = "tag:yaml.org,2002:"
_RESOLVED = {_STANDARD + name for name in ("null", "bool", "int", "float")}
_UNMARKED = {None, "!", *_RESOLVED} | {
    _STANDARD + name
    for name in ("str", "seq", "map", "set", "omap", "pairs", "binary", "timestamp")
}
# Aliases take memory but no bytes, so each byte pays for only a few values.
_REPEATS_PER_BYTE = 16
_PIECE = 1 << 16
_MERGE = object()


def yaml_records(source: Source, options: ReadOptions) -> Records:
    """Each document; or for one that is a list, its items."""
    text = _Splitter(open_text(source), options.limits)
    builder = Builder(options.limits, lambda: text.total)
    while text.next_document():
        builder.first_line, builder.in_list = text.line, False
        try:
            for line, value in builder.values(text, split_lists=True):
                # The last record of a file that is cut short may lack its end.
                if text.at_end and not builder.in_list:
                    source.check()
                yield line, value
                text.held = 0
        except DataError as error:
            if text.at_end and source.failure:
                break
            if builder.in_list:
                source.give_up(error, options, 0)
            yield error.line, error
    if source.failure:
        yield None, source.failure


class _Splitter:
    """Gives the parser one document at a time, so that a broken one costs no other."""

    def __init__(self, stream: TextIO, limits: Limits) -> None:
        self._stream, self._limits = stream, limits
        self._next, self._previous, self._is_over = self._read_line(), "", True
        # The next line's number, the characters so far, and those of this record.
        self.line, self.total, self.held = 1, 0, 0

    @property
    def at_end(self) -> bool:
        return not self._next

    def next_document(self) -> bool:
        while not self._is_over:
            self._take()
        self._is_over, self.held = False, 0
        return not self.at_end

    def read(self, size: int) -> str:
        lines, start = [], self.total
        while not self._is_over and self.total - start < size:
            lines.append(self._take())
            if DAMAGE in lines[-1]:
                raise DataError(NOT_TEXT, line=self.line - 1)
        self.held += self.total - start
        if self.held > self._limits.record_bytes:
            raise self._limits.exceeded("record_bytes", "the record's size")
        return "".join(lines)

    def _read_line(self) -> str:
        return self._stream.readline(_PIECE)

    def _take(self) -> str:
        line, self._next = self._next, self._read_line()
        line, is_whole = line.lstrip("\ufeff").rstrip("\x1a"), line.endswith("\n")
        self.line, self.total = self.line + is_whole, self.total + len(line)
        if line.lstrip()[:1] not in ("", "#"):
            self._previous = line
        # A directive belongs to the document that follows it.
        is_marked = is_whole and _START.match(self._next.lstrip("\ufeff"))
        ends = _END.match(line) or (is_marked and self._previous[:1] != "%")
        self._is_over = self.at_end or bool(ends)
        return line


@dataclass
class _Open:
    """A list or mapping whose end is yet to come."""

    value: Any
    event: Any
    size: int = 1
    key: Any = None


class Builder:
    def __init__(
        self,
        limits: Limits,
        characters: Callable[[], int],
        locate: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        """`characters` counts the input so far. `locate` gets each value's mark."""
        self._limits, self._characters, self._locate = limits, characters, locate
        self.first_line, self.in_list, self._repeats = 1, False, 0

    def values(self, text: Any, split_lists: bool = False) -> Iterator[tuple[int, Any]]:
        """Each with its line. Empty documents give none."""
        events, repeats = yaml.parse(text, _PARSER), self._repeats
        try:
            for event in events:
                if isinstance(event, yaml.DocumentStartEvent):
                    yield from self._document(events, split_lists)
        except yaml.YAMLError as problem:
            mark = getattr(problem, "problem_mark", None)
            reason = getattr(problem, "problem", None) or str(problem).split("\n")[0]
            raise self._error(f"invalid YAML: {reason}", mark) from None
        except DataError:
            self._repeats = repeats
            raise

    def _document(self, events: Any, split_lists: bool) -> Iterator[tuple[int, Any]]:
        self._anchors: dict[str, tuple[Any, int]] = {}
        event = next(events)
        if split_lists and isinstance(event, yaml.SequenceStartEvent):
            self.in_list = True
            while not isinstance(event := next(events), yaml.SequenceEndEvent):
                yield self._line(event.start_mark), self._node(event, events)
            self.in_list = False
        elif getattr(event, "value", None) != "":
            value = self._node(event, events)
            # What follows the value may still show that the document is broken.
            next(events)
            following = next(events)
            yield self._line(event.start_mark), value
            if isinstance(following, yaml.DocumentStartEvent):
                yield from self._document(events, split_lists)

    def _node(self, event: Any, events: Any) -> Any:
        stack: list[_Open] = []
        while True:
            if isinstance(event, yaml.CollectionStartEvent):
                is_list = isinstance(event, yaml.SequenceStartEvent)
                stack.append(_Open([] if is_list else {}, event))
                if len(stack) > self._limits.depth:
                    raise self._limits.exceeded("depth", "the depth of nesting")
            else:
                value, size, event = self._finished(event, stack)
                if not stack:
                    return value
                self._add(stack[-1], value, event)
                stack[-1].size += size
            event = next(events)

    def _finished(self, event: Any, stack: list[_Open]) -> tuple[Any, int, Any]:
        """The value that an event ends, its size with all aliases, and its start."""
        if isinstance(event, yaml.AliasEvent):
            return *self._repeated(event), event
        if isinstance(event, yaml.ScalarEvent):
            value, size = _scalar(event), 1 + len(event.value) // 8
        else:
            done = stack.pop()
            value, size, event = done.value, done.size, done.event
            if isinstance(value, dict) and _MERGE in value:
                value = self._merged(value, event)
        if event.tag not in _UNMARKED:
            value = {event.tag: value}
        if self._locate:
            value = self._locate(value, event.start_mark)
        if event.anchor:
            self._anchors[event.anchor] = value, size
        return value, size, event

    def _repeated(self, event: Any) -> tuple[Any, int]:
        if event.anchor not in self._anchors:
            reason = f"the alias *{event.anchor} is undefined, or within its own value"
            raise self._error(reason, event.start_mark)
        self._repeats += self._anchors[event.anchor][1]
        paid = _REPEATS_PER_BYTE * self._characters()
        if self._repeats - paid > self._limits.empty_items:
            what = "the number of values that aliases repeat"
            error = self._limits.exceeded("empty_items", what)
            error.line = self._line(event.start_mark)
            raise error
        return self._anchors[event.anchor]

    def _add(self, holder: _Open, value: Any, event: Any) -> None:
        if isinstance(holder.value, list):
            holder.value.append(value)
        elif holder.key is not None:
            holder.value[holder.key], holder.key = value, None
        elif isinstance(value, dict | list):
            raise self._error("a key is a list or a mapping", event.start_mark)
        else:
            # A key is its text, as in JSON.
            key = value if isinstance(value, str) else getattr(event, "value", value)
            holder.key = _MERGE if key == "<<" and _is_plain(event) else key
            if holder.key in holder.value:
                reason = f"the key {shown(key)} appears twice"
                raise self._error(reason, event.start_mark)

    def _merged(self, mapping: dict[Any, Any], event: Any) -> dict[Any, Any]:
        others = mapping.pop(_MERGE)
        for other in others if isinstance(others, list) else [others]:
            if not isinstance(other, dict):
                raise self._error("<< takes only mappings", event.start_mark)
            mapping = other | mapping
        return mapping

    def _line(self, mark: Any) -> int:
        return self.first_line + (int(mark.line) if mark else 0)

    def _error(self, reason: str, mark: Any) -> DataError:
        return DataError(reason, line=self._line(mark))


def _is_plain(event: Any) -> bool:
    return isinstance(event, yaml.ScalarEvent) and not event.style


def _scalar(event: Any) -> Any:
    """By the core schema, in which `no` is a word and 010 is ten."""
    text = event.value
    if event.tag not in _RESOLVED and (event.tag or event.style):
        return text
    if not (number := _NUMBER.fullmatch(text)):
        return _WORDS.get(text, text)
    if base := _BASES.get(str(number.lastgroup)):
        return Integer(text, base)
    is_special = number.lastgroup == "special"
    return Real(text, float(text.replace(".", "") if is_special else text))
