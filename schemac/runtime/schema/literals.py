"""Numbers, names and other values, from text."""

import functools
import re
from typing import Any

from .errors import UsageError, did_you_mean
from .scalars import Enumeration, Scalar
from .times import parse_time

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


class Moment(int):
    """A time in nanoseconds, as opposed to a number in a field's own unit."""


def parse_number(text: str) -> int | float | None:
    if not _NUMBER.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdigit() and len(text) < 300 else float(text)


def parse_value(text: str, scalar: Scalar) -> int | float | bytes:
    """A value as a field of this type would hold it."""
    number, is_time = parse_number(text), scalar.meaning == "time"
    if isinstance(scalar, Enumeration):
        symbols = dict(scalar.symbols)
        if text in symbols or (scalar.numbered and isinstance(number, int)):
            return symbols[text] if text in symbols else int(text)
        hint = did_you_mean(text, symbols) or f"; its values are {', '.join(symbols)}"
        raise UsageError(f"{scalar.name} has no value '{text}'{hint}")
    if scalar.meaning in ("text", "bytes"):
        return text.encode(errors="surrogateescape")
    if scalar.meaning == "flag":
        if text.lower() in ("true", "false", "1", "0"):
            return int(text.lower() in ("true", "1"))
        raise UsageError(f"expected true or false, got '{text}'")
    # To a field of times, 20240531 is a date, not a count from 1970.
    if number is not None and not (is_time and len(text) == 8 and parse_time(text)):
        return number
    if scalar.dtype and (time := parse_time(text)) is not None:
        return Moment(time)
    wanted = "a time such as 2024-05-31T12:00" if is_time else "a number"
    raise UsageError(f"expected {wanted}, got '{text}'")


def letters(name: object) -> str:
    """Without what varies between tools: Hive folds case, ProtoJSON drops `_`."""
    return re.sub(r"[\W_]", "", str(name).casefold()) or str(name)


@functools.lru_cache(maxsize=1024)
def respellings(given: tuple[Any, ...], wanted: tuple[str, ...]) -> dict[Any, str]:
    """The wanted name for each given one with its letters, where no third has them."""
    own, other = [*map(letters, wanted)], [*map(letters, given)]
    pairs = zip(given, other, strict=True)
    return {
        n: wanted[own.index(e)] for n, e in pairs if own.count(e) == other.count(e) == 1
    }
