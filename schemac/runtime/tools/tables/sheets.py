"""The header and rows of a CSV file, as spreadsheets save it and people type it."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import chardet

from ...formats.files import Source
from ...formats.options import Limits
from ...formats.text import DAMAGE
from ...schema.errors import DataError, warn
from ...schema.literals import letters

# Left to choose among all code pages, chardet misreads short Western files.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("ascii", "cp1252"),
)
_SEPARATORS = ",;\t|"
# The encoding is told from the first, and the header is looked for in the second.
_HEAD_BYTES, _HEADER_BYTES = 16 << 20, 1 << 20
_UNREADABLE = "the text is not Unicode or Windows-1252; save it as UTF-8"
_MOST_TITLE_ROWS = 50
# Spreadsheets keep leading zeros with ="007" or '007.
_AS_TEXT = re.compile(r"""^="(.*)"$|^'(?=\d+$)""")

Rows = Iterator[tuple[int, list[str]]]


class Sheet:
    """`wanted` has, for each column of interest, the headings that it may have."""

    def __init__(
        self, source: Source, wanted: Iterable[Collection[str]], limits: Limits
    ) -> None:
        head = source.peek(_HEAD_BYTES)
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise DataError("this is a spreadsheet's own format; save it as CSV")
        self._source, self._limits = source, limits
        self._encoding = _encoding_of(head, source.name)
        start = head[:_HEADER_BYTES].decode(self._encoding, "schemac")
        self.separator, self._skipped, header = _find_header(start, wanted)
        self.header = list(map(tidy, header))
        # Spark writes a quote as \", where others double it.
        is_sparks = re.search(rf'\\"[^"\r\n{self.separator}]', start)
        self._escape = "\\" if is_sparks else None
        # Whether spaces line its columns up, and so are no part of a text.
        first_rows = _rows(io.StringIO(start, ""), self.separator, padded=False)
        _, typed = next(itertools.islice(first_rows, self._skipped - 1, None), (0, []))
        self.is_padded = any(each != each.strip() for each in typed)

    def rows(self, padded: bool) -> Rows:
        """Each with its line. The header is left out, also where it is repeated."""
        csv.field_size_limit(max(csv.field_size_limit(), self._limits.record_bytes))
        rows = _rows(self._lines(), self.separator, padded, True, self._escape)
        for line, row in itertools.islice(rows, self._skipped, None):
            # In one column, an empty line is how some write a null.
            if len(row) < 2 and not "".join(row).strip():
                row = [] if self.header[1:] else row or [""]
            if row and (
                tidy(row[0]) != self.header[0] or [*map(tidy, row)] != self.header
            ):
                yield line, row

    def fault(self, row: list[str], least: int) -> str | None:
        """Why a row is unreadable, if it is. It needs at least so many cells."""
        if DAMAGE in "".join(row):
            return _UNREADABLE
        width = len(self.header)
        if len(row) >= least and not any(map(str.strip, row[width:])):
            return None
        reason = f"the row has {len(row)} cells and the header {width}"
        advice = f"; put quotes around values that hold '{self.separator}'"
        return reason + advice if len(row) > width else reason

    def _lines(self) -> Iterator[str]:
        stream = io.TextIOWrapper(self._source, self._encoding, "schemac", newline="")
        while line := stream.readline(self._limits.record_bytes + 1):
            if len(line) > self._limits.record_bytes:
                raise self._limits.exceeded("record_bytes", "the row's size")
            if not line.endswith(("\n", "\r")):
                self._source.check()
            yield line.rstrip("\x1a")
        self._source.check()


def tidy(cell: str) -> str:
    return unmarked(cell.strip().lstrip("\ufeff"))


def unmarked(cell: str) -> str:
    return _AS_TEXT.sub(r"\1", cell) if cell.startswith(("=", "'")) else cell


def _encoding_of(head: bytes, name: str) -> str:
    if len(head) == _HEAD_BYTES:
        # A character that is cut in two would speak against UTF-8.
        head = head.rstrip(bytes(range(0x80, 0x100)))
    found = chardet.detect(head, max_bytes=len(head) + 1, include_encodings=_ENCODINGS)
    encoding = found["encoding"] or "utf-8"
    if head.isascii() and encoding == "ascii":
        return "utf-8"
    if not head.isascii() and not encoding.lower().startswith("utf"):
        # No Western word has so many accents in a row.
        if re.search(rb"[\xc0-\xff]{4}", head):
            raise DataError(_UNREADABLE)
        warn(f"{name}: the text is not UTF-8; reading it as {encoding}")
    return encoding


def _rows(
    lines: Iterable[str],
    separator: str,
    padded: bool = True,
    strict: bool = False,
    escape: str | None = None,
) -> Rows:
    reader = csv.reader(
        lines,
        delimiter=separator,
        skipinitialspace=padded,
        strict=strict,
        escapechar=escape,
    )
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            reason = f"a quote is not closed, or is misplaced ({error})"
            raise DataError(reason, line=line) from None


def _find_header(
    text: str, wanted: Iterable[Collection[str]]
) -> tuple[str, int, Sequence[str]]:
    """The separator, the rows up to the data, and the row with most wanted headings."""
    # Sniffers, which do not know the headings, take decimal commas for separators.
    headings = [set(map(letters, names)) for names in wanted]
    options = [
        (separator, count, row)
        for separator in _SEPARATORS
        for count, (_, row) in enumerate(
            itertools.islice(_rows(io.StringIO(text, ""), separator), _MOST_TITLE_ROWS),
            1,
        )
        if any(map(tidy, row))
    ]
    if not options:
        raise DataError("the table is empty")

    def rank(option: tuple[str, int, list[str]]) -> tuple[int, bool, int]:
        cells = [tidy(each) for each in option[2] if tidy(each)]
        # A nested field's heading starts with its holder's name.
        names = {letters(n) for each in cells for n in (each, each.partition(".")[0])}
        found = sum(not names.isdisjoint(each) for each in headings)
        return found, len(set(cells)) > 1, -option[1]

    best = max(options, key=rank)
    (found, _, _), width = rank(best), sum(map(bool, best[2]))
    above = [each for each in options if each[0] == best[0] and each[1] < best[1]]
    # With no header, a value may happen to be a heading. Titles are narrower.
    is_chance = (
        above and found < 2 and all(sum(map(bool, e[2])) == width > 1 for e in above)
    )
    return above[0] if is_chance else best
