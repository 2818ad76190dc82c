"""The records in JSON Lines, in a JSON array, or in JSON values one after another."""

import codecs
import io
import json
import re
from dataclasses import dataclass, field
from typing import TextIO

from ..schema.errors import DataError
from ..schema.literals import letters
from ..schema.tables import Type
from .files import Records, Source
from .options import ReadOptions

BLANK = " \t\r\n\ufeff\x1a"
_GAP = re.compile(f"[{BLANK},]*")
_ARRAY = re.compile(r"\[\s*([{\[\]]|null|$)")
_PIECE = 1 << 20
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x19\x1b-\x1f]")
# Stands for bytes that do not decode. Sound text never holds a lone surrogate.
DAMAGE = "\udcff"
codecs.register_error("schemac", lambda error: (DAMAGE, getattr(error, "end", 0)))
NOT_TEXT = "the text is not valid in its encoding; save the file as UTF-8"


def _encoding_of(data: bytes) -> str:
    # A log that was truncated while it was open starts with zeros, in any encoding.
    return json.detect_encoding(re.sub(rb"\A\0{4,}", b"", data))


def decode_text(data: bytes) -> str:
    return data.decode(_encoding_of(data), "schemac")


def open_text(source: Source) -> TextIO:
    return io.TextIOWrapper(source, _encoding_of(source.peek(4096)), "schemac")


def opening_text(source: Source) -> str | None:
    """The first characters that are not blank; None if the source is not text."""
    text = decode_text(head := source.peek(4096)).lstrip(BLANK)
    # Zeros make any bytes look like UTF-16, but a record's text starts in ASCII.
    is_binary = _CONTROL.search(text) or (0 in head and not text[:2].isascii())
    return None if is_binary else text


def is_csv(source: Source, root: Type) -> bool:
    """Whether its first line names the root's fields, or is text in a file named so."""
    head = source.peek(4096).replace(b"\0", b"").decode("ascii", "ignore")
    line = re.split(r"[\r\n]", head.lstrip(BLANK), maxsplit=1)[0]
    if line.startswith(("{", "[")) or _CONTROL.search(head):
        return False
    if re.search(r"\.[ct]sv(\.\w+)?($|::|\?)", source.name.lower()):
        return True
    names = {letters(each.union or each.name) for each in root.fields}
    known = [letters(e.partition(".")[0]) in names for e in re.split("[,;\t|]", line)]
    return 2 * sum(known) > len(known) > 1 and not re.search("[:{<#]", line)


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
    text = decode_text(source.peek(_PIECE)).lstrip(BLANK)
    lines = re.split(r"[\r\n]\s*(?=\S)", text, maxsplit=16)
    return [line.rstrip(BLANK) for line in lines[:16]]


@dataclass
class JsonFile:
    source: Source
    options: ReadOptions
    # Those around one record.
    brackets: str = "{}"
    decoder: json.JSONDecoder = field(default_factory=json.JSONDecoder)

    def records(self) -> Records:
        stream = open_text(self.source)
        try:
            yield from self._lines(stream) if self.is_lines() else self.values(stream)
            self.source.check()
        except DataError as error:
            yield error.line, error

    def is_lines(self) -> bool:
        first, *others = lines = _first_lines(self.source)
        if not others or (self.brackets != "[]" and _ARRAY.match(first)):
            return False
        whole = [e == "null" or e[:1] + e[-1:] == self.brackets for e in lines]
        opener, closer = self.brackets[0], self.brackets[1]
        is_first = whole[0] and first.count(opener) == first.count(closer)
        follows_junk = not first.startswith(opener) and holds_json_lines(self.source)
        return is_first or follows_junk or 2 * sum(whole[1:]) >= len(whole)

    def _lines(self, stream: TextIO) -> Records:
        most = self.options.limits.record_bytes + _PIECE
        for number, line in enumerate(iter(lambda: stream.readline(most), ""), 1):
            if not line.endswith("\n"):
                self._check_size(len(line))
                self.source.check()
            try:
                yield from list(self.values(None, line.rstrip("\n"), number))
            except DataError as error:
                yield number, error

    def values(self, stream: TextIO | None, text: str = "", line: int = 1) -> Records:
        """The values in one line, or those in a stream, of which few are held."""
        position, in_array, ended = 0, False, stream is None
        while True:
            start = gap.end() if (gap := _GAP.match(text, position)) else position
            line, position = line + text.count("\n", position, start), start
            bracket = "]" if in_array else "["
            if text.startswith(bracket, start) and self.brackets != "[]":
                position, in_array = start + 1, not in_array
                continue
            if ended and start == len(text):
                break
            try:
                value, end = self.decoder.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                if ended:
                    raise self._broken(error, text, start, line, stream) from None
                end = 0
            # A number at the end of a piece may go on in the next.
            if end and (ended or end + 2 < len(text) or not text[end - 1].isdigit()):
                yield line, DataError(NOT_TEXT) if DAMAGE in text[start:end] else value
                line, position = line + text.count("\n", start, end), end
            elif stream:
                self._check_size(held := len(text) - start)
                if more := stream.read(max(held, _PIECE)):
                    text, position = text[start:] + more, 0
                ended = not more
        if in_array:
            raise DataError("the JSON array is not closed", line=line)

    def _check_size(self, held: int) -> None:
        if held > self.options.limits.record_bytes:
            what = "the JSON value is broken, or its size"
            error = self.options.limits.exceeded("record_bytes", what)
            raise self.source.give_up(error, self.options, held)

    def _broken(
        self, cause: Exception, text: str, start: int, line: int, stream: TextIO | None
    ) -> DataError:
        """In a stream, it cannot be skipped if other records may follow."""
        error, is_last = DataError(f"invalid JSON: {cause}", line=line), False
        if isinstance(cause, RecursionError):
            error.reason = "the JSON is nested too deeply"
        elif isinstance(cause, json.JSONDecodeError):
            reason = f"invalid JSON at column {cause.colno}: {cause.msg}"
            error.reason = NOT_TEXT if text.startswith(DAMAGE, cause.pos) else reason
            error.line = line + text.count("\n", start, cause.pos)
            is_cut = cause.msg.startswith("Unterminated string")
            is_last = is_cut or text.find(self.brackets[0], cause.pos) < 0
        if is_last or stream is None:
            return error
        return self.source.give_up(error, self.options, len(text) - start)
