"""Flags, numbers and times, as people and spreadsheets write them.

A column is read as a whole, as one cell can settle how the others are meant.
"""

import datetime
import math
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import dateutil.parser

from ...schema.literals import parse_number, parse_time

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\u2014", "?"}
_TRUE = {"true", "yes", "y", "t", "1", "wahr", "ja", "vrai", "oui", "verdadero", "sí"}
_FALSE = {"false", "no", "n", "f", "0", "falsch", "nein", "faux", "non", "falso"}
_POINT = re.compile(
    r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?([eE][-+]?\d+)?", re.ASCII
)
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")
_ERROR = re.compile(r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|##+)")
_SWAPPED = str.maketrans(".,", ",.")
_DAY = r"\d\d?(st|nd|rd|th)?"
_MONTH = r"(\d\d?|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
# dateutil guesses at missing parts, short years and zone names, so it gets none.
_TIME = re.compile(
    rf"""((mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s)?
    (?P<date>[1-9]\d{{3}}[-/.\s]+{_MONTH}[-/.\s]+{_DAY}
        | ({_DAY}[-/.\s]+{_MONTH} | {_MONTH}[-/.\s]+{_DAY})[-/.,\s]+[1-9]\d{{3}})
    ([\s,T]+(?P<clock>\d\d?[:.]\d\d([:.]\d\d([.,]\d+)?)?(\s?[ap]m)?))?
    (\s?(z|utc|gmt))?\s?(?P<offset>[-+]\d\d:?\d\d)?""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)


class CellError(Exception):
    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_rounded(cell: str) -> bool:
    """Whether it is a long number as a spreadsheet shows it: 1.23457E+15."""
    return bool(_ROUNDED.fullmatch(cell))


def is_error(cell: str) -> bool:
    return bool(_ERROR.fullmatch(cell))


def loosely(cell: str) -> str:
    """Without what tends to vary when people type one word."""
    text = unicodedata.normalize("NFKC", cell).casefold()
    return " ".join(text.split()).rstrip(".")


def is_flag(cell: str) -> bool:
    return _word(cell) in _TRUE or _word(cell) in _FALSE


def read_flags(cells: Sequence[str]) -> list[bool]:
    for index, cell in enumerate(cells):
        if not is_flag(cell):
            raise CellError(index, "is not true or false")
    return [_word(cell) in _TRUE for cell in cells]


def _word(cell: str) -> str:
    return re.sub(r"(?<=[01])([.,]0+)?(e[-+]?0+)?$", "", cell.lower())


def looks_like_number(cell: str) -> bool:
    return any(_number(_bare(cell), comma) is not None for comma in (False, True))


def read_numbers(cells: Sequence[str], commas_likely: bool) -> list[float]:
    """`commas_likely` is for a file that is set up for decimal commas."""
    bare = [_bare(cell) for cell in cells]
    points = [_number(cell, decimal_comma=False) for cell in bare]
    commas = [_number(cell, decimal_comma=True) for cell in bare]
    for index, pair in enumerate(zip(points, commas, strict=True)):
        if pair == (None, None):
            raise CellError(index, "is not a number")
        if any(math.isinf(each or 0) for each in pair):
            raise CellError(index, "is too large")
    if None in points and None in commas:
        index = max(points.index(None), commas.index(None))
        raise CellError(index, "does not have the decimal mark that earlier rows have")
    if None not in points and None not in commas:
        for index, cell in enumerate(bare):
            if points[index] != commas[index] and (commas_likely or "," in cell):
                raise CellError(
                    index,
                    f"could be {points[index]:g} or {commas[index]:g}; save numbers "
                    "without thousands separators, or with more decimals",
                )
    values = commas if None in points else points
    scales = [0.01 if cell.endswith("%") else 1 for cell in cells]
    return [(value or 0) * scale for value, scale in zip(values, scales, strict=True)]


def _bare(cell: str) -> str:
    """Without currency signs, spaces between digits, or accountants' brackets."""
    text = cell.removesuffix("%").replace("\u2212", "-")
    text = "".join(c for c in text if unicodedata.category(c) != "Sc").strip()
    text = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}(\D|$))", "", text)
    return re.sub(r"^\((.*)\)$", r"-\1", text)


def _number(text: str, decimal_comma: bool) -> float | None:
    text = text.translate(_SWAPPED) if decimal_comma else text
    value = parse_number(text.replace(",", "")) if _POINT.fullmatch(text) else None
    return None if value is None else float(value)


def read_times(cells: Sequence[str]) -> list[int]:
    """Nanoseconds since 1970."""
    by_day = [_time(cell, day_first=True) for cell in cells]
    by_month = [_time(cell, day_first=False) for cell in cells]
    for index, pair in enumerate(zip(by_day, by_month, strict=True)):
        if pair == (None, None):
            raise CellError(
                index, "is not a date with a four-digit year, like 2024-05-31"
            )
    if None in by_day and None in by_month:
        index = max(by_day.index(None), by_month.index(None))
        raise CellError(index, "does not order day and month as earlier rows do")
    if None not in by_day and None not in by_month and by_day != by_month:
        index = next(i for i in range(len(cells)) if by_day[i] != by_month[i])
        raise CellError(index, "could be day or month first; write dates as 2024-05-31")
    return [time or 0 for time in (by_month if None in by_day else by_day)]


def _time(cell: str, day_first: bool) -> int | None:
    # ISO 8601 would read the time 14.30 as a fraction.
    is_dotted = re.search(r"[ T]\d\d\.\d", cell)
    if not is_dotted and (exact := parse_time(cell)) is not None:
        return exact
    match = _TIME.fullmatch(" ".join(cell.split()))
    if not match:
        return None
    try:
        date, clock = _date(match["date"], day_first), _clock(match["clock"] or "0:00")
    except ValueError:
        return None
    return parse_time(f"{date}T{clock}{match['offset'] or ''}") if date else None


# dateutil is slow, and days and times of day repeat far more than whole cells do.
@lru_cache(maxsize=2**14)
def _date(text: str, day_first: bool) -> datetime.date | None:
    parts = re.findall(r"\w+", text)
    year_first = len(parts[0]) == 4 and parts[0].isdigit()
    day_first = not year_first and (day_first or "." in text)
    date = dateutil.parser.parse("/".join(parts), dayfirst=day_first).date()
    # dateutil swaps a day and a month that do not fit the order asked for.
    month = parts[1 if day_first or year_first else 0]
    is_swapped = "".join(parts).isdigit() and int(month) != date.month
    return None if is_swapped else date


@lru_cache(maxsize=2**14)
def _clock(text: str) -> datetime.time:
    return dateutil.parser.parse(re.sub(r"[:.]", ":", text, count=2)).time()
