"""Flags, numbers and times, as people and spreadsheets write them.

A column is read as a whole, as one cell can settle how the others are meant.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from ...schema.literals import parse_number
from ...schema.times import parse_time

_MISSING = {"", "-", "\u2014", "?", "\\n"}
_MISSING |= {"na", "n/a", "#n/a", "nan", "nat", "none", "null"}
_TRUE = {"true", "yes", "y", "t", "1", "wahr", "ja", "vrai", "oui", "verdadero", "sí"}
_FALSE = {"false", "no", "n", "f", "0", "falsch", "nein", "faux", "non", "falso"}
_POINT = re.compile(
    r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?([eE][-+]?\d+)?", re.ASCII
)
_PLAIN = re.compile(r"[-\d.]*")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")
_ERROR = re.compile(r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|##+)")
_SWAPPED = str.maketrans(".,", ",.")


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


def value_of(cell: str) -> object:
    """What stays the same when another table spells a class in its own way."""
    if (value := number(cell, decimal_comma=False)) is not None and not re.match(
        r"0\d", cell
    ):
        return value
    return loosely(cell)


def is_flag(cell: str) -> bool:
    return _word(cell) in _TRUE or _word(cell) in _FALSE


def flag(cell: str) -> bool:
    return _word(cell) in _TRUE


def read_flags(cells: Sequence[str]) -> list[bool]:
    _require(list(map(is_flag, cells)), "is not true or false")
    return list(map(flag, cells))


def _require(passed: Sequence[bool], reason: str) -> None:
    if not all(passed):
        raise CellError(passed.index(False), reason)


def _word(cell: str) -> str:
    return re.sub(r"(?<=[01])([.,]0+)?(e[-+]?0+)?$", "", cell.lower())


def looks_like_number(cell: str) -> bool:
    return any(number(cell, comma) is not None for comma in (False, True))


def read_numbers(cells: Sequence[str], commas_likely: bool) -> list[float]:
    _require(list(map(looks_like_number, cells)), "is not a number")
    has_commas = bool(decimal_mark(cells, commas_likely))
    values = [float(number(cell, has_commas) or 0) for cell in cells]
    _require(list(map(math.isfinite, values)), "is too large")
    return values


def decimal_mark(cells: Sequence[str], commas_likely: bool) -> bool | None:
    """Whether it is a comma; None if that makes no difference to these cells.

    `commas_likely` is for a file that is set up for decimal commas.
    """
    marked = [cell if "." in cell or "," in cell else "" for cell in cells]
    points, commas = ([number(cell, e) for cell in marked] for e in (False, True))
    shown = _shown(points, commas, "does not have the decimal mark")
    for index, cell in enumerate(cells if shown is None else ()):
        if points[index] == commas[index]:
            continue
        if commas_likely or "," in cell:
            raise CellError(
                index,
                f"could be {float(points[index] or 0):g} or "
                f"{float(commas[index] or 0):g}; save numbers without thousands "
                "separators, or with more decimals",
            )
        shown = False
    return shown


def _shown(first: Sequence[Any], second: Sequence[Any], lack: str) -> bool | None:
    """Of two readings, whether the cells that have only one have the second."""
    pairs = enumerate(zip(first, second, strict=True))
    places = {
        a is None: i for i, (a, b) in reversed([*pairs]) if (a is None) != (b is None)
    }
    if len(places) > 1:
        raise CellError(max(places.values()), f"{lack} that earlier rows have")
    return next(iter(places), None)


def number(cell: str, decimal_comma: bool) -> Decimal | None:
    text = cell if _PLAIN.fullmatch(cell) else _bare(cell)
    text = text.translate(_SWAPPED) if decimal_comma else text
    if not (_POINT.fullmatch(text) and parse_number(text.replace(",", "")) is not None):
        return None
    with suppress(ArithmeticError):
        value = Decimal(text.replace(",", ""))
        return value / 100 if cell.endswith("%") else value
    return None


def _bare(cell: str) -> str:
    """Without currency signs, spaces between digits, or accountants' brackets."""
    text = cell.removesuffix("%").replace("\u2212", "-")
    text = "".join(c for c in text if unicodedata.category(c) != "Sc").strip()
    text = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}(\D|$))", "", text)
    return re.sub(r"^\((.*)\)$", r"-\1", text)


def read_times(cells: Sequence[str]) -> list[int]:
    """Nanoseconds since 1970."""
    day_first = day_order(cells)
    times = [parse_time(cell, day_first) for cell in cells]
    reason = "is not a date with a four-digit year, like 2024-05-31"
    _require([each is not None for each in times], reason)
    return [each or 0 for each in times]


def day_order(cells: Sequence[str]) -> bool | None:
    """Whether days come before months; None if that makes no difference to these."""
    open_ = ["" if cell[:4].isdigit() else cell for cell in cells]
    by_month, by_day = ([parse_time(cell, e) for cell in open_] for e in (False, True))
    shown = _shown(by_month, by_day, "does not have the order of day and month")
    if shown is None:
        same = [a == b for a, b in zip(by_month, by_day, strict=True)]
        _require(same, "could be day or month first; write dates as 2024-05-31")
    return shown


def deciding(cells: Sequence[str]) -> list[str]:
    """A few that settle as much of how other cells are meant as all these do."""
    kinds = {}
    for cell in cells:
        readings = [
            read(cell, e) is None
            for read in (number, parse_time)
            for e in (False, True)
        ]
        kinds[(*readings, len(cell) == 8)] = cell
    return list(kinds.values())
