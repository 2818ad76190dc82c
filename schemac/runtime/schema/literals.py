"""Numbers, times and other values, from text."""

import datetime
import re

from .errors import UsageError, did_you_mean
from .scalars import Enumeration, Scalar

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


class Moment(int):
    """A time in nanoseconds, as opposed to a number in a field's own unit."""


def parse_number(text: str) -> int | float | None:
    if not _NUMBER.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdigit() and len(text) < 300 else float(text)


def parse_time(text: str) -> int | None:
    """Nanoseconds since 1970 for an ISO 8601 time; UTC unless it has a zone."""
    try:
        time = datetime.datetime.fromisoformat(text.strip())
        time = time.replace(tzinfo=time.tzinfo or datetime.UTC)
        return (time - _EPOCH) // datetime.timedelta(microseconds=1) * 1000
    except (ValueError, OverflowError):
        return None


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
