"""Flags, numbers and times, as people and spreadsheets write them.

A column is read as a whole, as one cell can settle how the others are meant.
"""

import math
import re
import unicodedata
from collections.abc import Sequence

from ..syntax import parse_number, parse_time

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\u2014", "?"}
_TRUE = {"true", "yes", "y", "t", "1", "wahr", "ja", "vrai", "oui", "verdadero", "sí"}
_FALSE = {"false", "no", "n", "f", "0", "falsch", "nein", "faux", "non", "falso"}
_POINT = re.compile(
    r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?([eE][-+]?\d+)?", re.ASCII
)
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")
_ERROR = re.compile(r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|##+)")
_SWAPPED = str.maketrans(".,", ",.")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_PART = r"(\w+?)(?:(?<=\d)(?:st|nd|rd|th))?"
_CLOCK = r"(?:[ ,T]+(\d{1,2})[:.](\d\d)(?:[:.](\d\d(?:[.,]\d+)?))? ?([ap]m)?)?"
_ZONE = r"(?: ?(?:z|utc|gmt))? ?([-+]\d\d:?\d\d)?"
_DATE = re.compile(
    rf"{_WEEKDAY}{_PART}([-/., ]) ?{_PART}[-/., ] ?(\d+){_CLOCK}{_ZONE}",
    re.IGNORECASE | re.ASCII,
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
    if (time := parse_time(cell)) is not None:
        return time
    match = _DATE.fullmatch(" ".join(cell.split()))
    if not match:
        return None
    first, separator, second, third, hour, minute, seconds, half, zone = match.groups()
    if len(first) == 4 and first.isdigit():
        year, month, day = first, second, third
    elif first.isalpha() or (second.isdigit() and not day_first and separator != "."):
        year, month, day = third, first, second
    else:
        year, month, day = third, second, first
    if len(month) > 2:
        named = [name.startswith(month.lower()) for name in _MONTHS]
        month = str(named.index(True) + 1) if True in named else ""
    hours = int(hour or 0)
    if half:
        hours = hours % 12 + 12 * (half.lower() == "pm")
    clock = f"{hours:02}:{minute or '00'}:{seconds or '00'}{zone or ''}"
    return parse_time(f"{year}-{month:0>2}-{day:0>2}T{clock}")
