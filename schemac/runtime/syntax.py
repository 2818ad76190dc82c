"""The notation of keys, tests and targets. They are parsed, never evaluated.

The compiler checks its options with this too, so no NumPy here.
"""

import datetime
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from .errors import UsageError, did_you_mean
from .scalars import Enumeration, Scalar

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_KEY = re.compile(
    r"""\[(?:"([^"]*)"|'([^']*)'|([^\]]*))\](?:\.(.+)|(\[.+))?""", re.DOTALL
)
# A field runs up to the first operator that is outside square brackets.
_FIELD = r"""(?:\[(?:"[^"]*"|'[^']*'|[^\]]*)\]|[^=!<>])+?"""
_TEST = re.compile(
    rf"\s*({_FIELD})\s*(?:(==|!=|<=|>=|<(?!>)|>)\s*(.*?))?\s*", re.DOTALL
)
_DERIVED = re.compile(r"\s*([^=!<>\[]+?)\s*=(?![=<>])(.*)", re.DOTALL)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


class Test(NamedTuple):
    field: str
    # None when the test is whether the field is present.
    operator: str | None = None
    value: str = ""

    def __str__(self) -> str:
        value = self.value
        if not value or value != value.strip() or value[0] in "\"'=<>":
            value = f'"{value}"'
        return f"{self.field}{self.operator}{value}" if self.operator else self.field


def parse_test(text: str) -> Test:
    match = _TEST.fullmatch(text)
    if not match or (match[2] and match[3][:1] in ("", "=", "<", ">")):
        raise UsageError(
            f"'{text}' is not a test: write FIELD, or FIELD, one of == != < <= > >=, "
            "and a value"
        )
    field, symbol, value = match[1], match[2], match[3] or ""
    if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
        value = value[1:-1]
    elif re.search(r"==|!=|<=|>=|&&|\|\||\s(and|or)\s.*[<>]", value):
        raise UsageError(
            f"'{text}': a test has one operator; quote a value that has more"
        )
    return Test(field, symbol, value)


def parse_target(text: str) -> tuple[str | None, Test]:
    """A derived target's name and test; or for a plain one, None and its field."""
    if derived := _DERIVED.fullmatch(text):
        return derived[1], parse_test(derived[2])
    test = parse_test(text)
    if test.operator:
        raise UsageError(f"a test needs a name to be a target, as in 'NAME={text}'")
    return None, test


def split_key(text: str) -> tuple[str, str]:
    """From `[key].rest`: the key, and the rest."""
    match = _KEY.fullmatch(text)
    if not match:
        raise UsageError(f"expected a key in square brackets at '{text}'")
    return match[1] or match[2] or match[3] or "", match[4] or match[5] or ""


def bracketed(key: str) -> str:
    """The inverse of `split_key`."""
    quote = "'" if '"' in key else '"'
    return f"[{quote}{key}{quote}]" if "]" in key or key[:1] in "\"'" else f"[{key}]"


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


class Moment(int):
    """A time in nanoseconds, as opposed to a number in a field's own unit."""


def parse_value(text: str, scalar: Scalar) -> int | float | bytes:
    """A value as a field of this type would hold it."""
    number = parse_number(text)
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
    is_date = scalar.meaning == "time" and len(text) == 8 and parse_time(text)
    if number is not None and not is_date:
        return number
    if scalar.dtype and (time := parse_time(text)) is not None:
        return Moment(time)
    wanted = (
        "a time such as 2024-05-31T12:00" if scalar.meaning == "time" else "a number"
    )
    raise UsageError(f"expected {wanted}, got '{text}'")
