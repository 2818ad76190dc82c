"""Text files as people save them."""

import codecs
import re

from ..errors import DataError
from .encodings import encoding_of
from .files import Source

BLANK = " \t\r\n\ufeff\x1a"
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x19\x1b-\x1f]")


def head_text(source: Source, size: int) -> str:
    head = source.peek(size)
    return head.decode(encoding_of(head), "replace")


def opening_text(source: Source) -> str | None:
    """The first characters that are not blank; None if the source is not text."""
    text = head_text(source, 4096)
    return None if _CONTROL.search(text) else text.lstrip(BLANK)


def decode_text(data: bytes) -> str:
    encoding = encoding_of(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise not_text(encoding, 1 + data[: error.start].count(b"\n")) from None


def not_text(encoding: str, line: int) -> DataError:
    name = encoding.removesuffix("-sig").upper()
    return DataError(f"the text is not valid {name}; save the file as UTF-8", line=line)


def _mark_damage(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return DAMAGE, error.end


# Stands for bytes that do not decode. Sound text never holds a lone surrogate.
DAMAGE = "\udcff"
codecs.register_error("schemac-mark", _mark_damage)


class TextSource:
    """A source's text, a piece at a time, in which every line ends in a line feed."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.encoding = encoding_of(source.peek(16))
        self._decoder = codecs.getincrementaldecoder(self.encoding)("schemac-mark")
        self._held = ""

    def read(self, size: int = 1 << 20) -> str:
        """The text in about `size` bytes; empty only at the end."""
        while True:
            data = self.source.read(size)
            text = self._held + self._decoder.decode(data, final=not data)
            # A carriage return may have its line feed in the next piece.
            self._held = "\r" if data and text.endswith("\r") else ""
            text = text.removesuffix(self._held)
            if text or not data:
                return text.replace("\r\n", "\n").replace("\r", "\n")
