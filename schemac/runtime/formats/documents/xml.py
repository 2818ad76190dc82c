"""The records in an XML file. It reads no other file, and expands little."""

import codecs
import io
import re
from typing import Any, NoReturn, TextIO
from xml.parsers import expat

from ...schema.errors import DataError
from ..files import Records, Source
from ..options import Limits, ReadOptions
from ..text import BLANK, DAMAGE, NOT_TEXT, open_text
from .values import ATTRIBUTE, TEXT, Element

_DECLARED = re.compile(
    rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!(?i:utf|ucs))([\w.-]+)"""
)
_INSTANCE = "http://www.w3.org/2001/XMLSchema-instance "
_TAG, _ENTITY = re.compile(r"""<[^<>!?]+=\s*["'][^<]*"""), re.compile(r"&(\w[\w.-]*);")
_BUILT_IN = frozenset(["amp", "lt", "gt", "quot", "apos"])
_LONGEST_ENTITY = 256
_PIECE = 1 << 16


def xml_records(source: Source, options: ReadOptions, element: str | None) -> Records:
    """The outermost elements of this name; with none, the root element."""
    stream, builder = _open(source), _Builder(element, options.limits)
    # Blank lines before the declaration are against the rules, but common.
    blank, text = 0, stream.read(_PIECE)
    while text and not text.lstrip(BLANK):
        blank, text = blank + text.count("\n"), stream.read(_PIECE)
    builder.skipped_lines = blank + text.count("\n", 0, text.find("<"))
    text = text.lstrip(BLANK)
    try:
        while text:
            builder.feed(text.rstrip("\x1a"))
            # A record that is the whole file is sound only if the file's end is.
            if builder.has_wrapper:
                yield from builder.take()
            text = stream.read(max(_PIECE, builder.held // 4))
        source.check()
        builder.finish()
    except DataError as error:
        error.line = error.line or builder.line
        if builder.has_wrapper:
            yield from builder.take()
            if text:
                source.give_up(error, options, len(text))
        yield error.line, error
    else:
        yield from builder.take()


def _open(source: Source) -> TextIO:
    """Editors save a file in another Unicode form and leave its declaration."""
    if not (declared := _DECLARED.match(source.peek(4096))):
        return open_text(source)
    try:
        return io.TextIOWrapper(
            source, codecs.lookup(declared[1].decode()).name, "schemac"
        )
    except LookupError:
        reason = f"unknown encoding '{declared[1].decode()}'"
        raise DataError(reason, source.name) from None


class _Builder:
    def __init__(self, element: str | None, limits: Limits) -> None:
        self._element, self._limits, self.skipped_lines = element, limits, 0
        self._root: str | None = None
        self._done: list[tuple[int, Any]] = []
        # The open elements of a record, each with its pieces of text.
        self._stack: list[tuple[Element, list[str]]] = []
        # The input since the last element that was outside a record.
        self.held, self._start_line, self._has_content = 0, 0, False
        self._parser = parser = expat.ParserCreate("utf-8", " ")
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = self._declare
        parser.SkippedEntityHandler = _refuse_entity
        parser.NotStandaloneHandler = self._note_other_file
        self._entities, self._has_other_file, self._tail = {*_BUILT_IN}, False, ""

    @property
    def line(self) -> int:
        return self._parser.CurrentLineNumber + self.skipped_lines

    @property
    def has_wrapper(self) -> bool:
        """Whether the root element only holds the records."""
        return bool(self._element) and self._root != self._element

    def feed(self, text: str, is_last: bool = False) -> None:
        sound, damage, _ = text.partition(DAMAGE)
        self.held += len(text)
        try:
            self._parser.Parse(sound, is_last)
        except expat.ExpatError as error:
            reason = expat.ErrorString(error.code)
            reason = "the file ends too soon" if is_last else reason
            raise DataError(
                f"invalid XML at column {error.offset + 1}: {reason}"
            ) from None
        if self._has_other_file:
            # In an attribute, expat would drop such an entity without a word.
            tags = _TAG.findall(sound := self._tail + sound)
            self._tail = sound[max(sound.rfind("<"), 0) :]
            for name in {*_ENTITY.findall("".join(tags))} - self._entities:
                _refuse_entity(name)
        if damage:
            raise DataError(NOT_TEXT)
        if self.held > self._limits.record_bytes + _PIECE:
            raise self._limits.exceeded("record_bytes", "the record's size")

    def finish(self) -> None:
        if self.held or self._root:
            self.feed("", is_last=True)
        # Only a root with nothing in it can stand for no records.
        if self._has_content and not self._start_line:
            raise DataError(f"there is no <{self._element}> in this <{self._root}>")

    def take(self) -> list[tuple[int, Any]]:
        done, self._done = self._done, []
        return done

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if not self._stack:
            name, self.held = name.rpartition(" ")[2], 0
            self._has_content |= bool(self._root or attributes)
            self._root = self._root or name
            if self._element and name != self._element:
                return
            self._start_line = self.line
        elif len(self._stack) >= self._limits.depth:
            raise self._limits.exceeded("depth", "the depth of nesting")
        element = Element()
        for key, value in attributes.items():
            if key.startswith(_INSTANCE):
                key = "xsi:" + key.removeprefix(_INSTANCE)
                if key not in ("xsi:type", "xsi:nil"):
                    continue
            if (own := ATTRIBUTE + key.rpartition(" ")[2]) in element:
                own = f"{ATTRIBUTE}{key}"
            element[own] = value
        self._stack.append((element, []))

    def _text(self, text: str) -> None:
        if self._stack:
            self._stack[-1][1].append(text)
        elif not text.isspace():
            self._has_content = True

    def _end(self, name: str) -> None:
        if not self._stack:
            return
        element, pieces = self._stack.pop()
        is_nil = element.pop("@xsi:nil", None) in ("true", "1")
        value: Any = element
        if not element and self._stack:
            value = None if is_nil else "".join(pieces)
        elif pieces and (text := "".join(pieces)).strip():
            has_children = any(not key.startswith(ATTRIBUTE) for key in element)
            element[TEXT] = " ".join(text.split()) if has_children else text
        if not self._stack:
            self._done.append((self._start_line, value))
            return
        (parent, pieces), name = self._stack[-1], name.rpartition(" ")[2]
        # Words on either side of a child stay apart.
        pieces.append(" ")
        if name not in parent:
            parent[name] = value
        elif isinstance(siblings := parent[name], list):
            siblings.append(value)
        else:
            parent[name] = [siblings, value]

    def _declare(self, name: str, _: bool, value: str | None, *rest: Any) -> None:
        if value is None:
            _refuse_entity(name)
        if len(value) > _LONGEST_ENTITY or {*_ENTITY.findall(value)} - _BUILT_IN:
            reason = f"holds other entities, or over {_LONGEST_ENTITY} characters"
            raise DataError(f"the entity &{name}; {reason}, so it is not expanded")
        self._entities.add(name)

    def _note_other_file(self) -> int:
        self._has_other_file = True
        return 1


def _refuse_entity(name: str, *rest: Any) -> NoReturn:
    raise DataError(f"the entity &{name}; is in another file, which is never read")
