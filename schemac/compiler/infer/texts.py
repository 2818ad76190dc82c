"""The types and formats that a string could be read as."""

import functools
import math
import re

from ...runtime.schema.literals import parse_number
from ...runtime.schema.times import parse_time
from .shapes import Shape

INT64 = range(-(2**63), 2**63)
_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[-+:.,\dZ ]*(UTC)?)?", re.ASCII)
_CODE = re.compile(r"\+\d+$|-?0\d")
# Beyond these, a time is known by its form alone, as parsing is slow.
_PARSED_TIMES = 200


class Text(str):
    """A cell, or a folder's name: a value that was written without a type."""

    # Whether a table's reader can take it for a boolean, as it can "yes".
    is_flag = False


class Missing(str):
    """A cell such as NA, which is null unless the column holds words."""


def note_string(shape: Shape, text: str) -> None:
    if time := _TIME.fullmatch(text):
        shape.times += 1
        is_time = shape.times > _PARSED_TIMES or parse_time(text) is not None
        formats = ["date-time"] if time[1] else ["date-time", "date"]
        fits = frozenset(formats if is_time else ())
    else:
        fits = _fits(text) if len(text) < 99 else frozenset()
    shape.narrow(fits | {"as boolean"} if type(text) is Text and text.is_flag else fits)


def is_converted(shape: Shape, text: str) -> bool:
    """Whether the reader takes it for a type that an existing schema has."""
    fits = _fits(text) if len(text) < 99 and "string" not in shape.types else ()
    return any(f"as {each}" in fits for each in shape.types)


@functools.lru_cache(maxsize=4096)
def _fits(text: str) -> frozenset[str]:
    """A type after "as" is never inferred, but is read where a schema asks."""
    if not text:
        return frozenset(["date", "date-time"])
    if text.lower() in ("true", "false"):
        return frozenset(["boolean", "as boolean"])
    if text.lower().lstrip("+-") in ("inf", "infinity", "nan"):
        return frozenset(["number", "as number"])
    if (number := parse_number(text)) is None or not math.isfinite(number):
        return frozenset()
    is_integer, is_code = isinstance(number, int), _CODE.match(text)
    fits = {
        "as boolean": text in ("0", "1"),
        "as integer": number == int(number) and int(number) in INT64,
        "as number": True,
        "integer": is_integer and number in INT64 and not is_code,
        "number": not (is_code or (is_integer and abs(number) > 2**53)),
    }
    return frozenset(name for name, holds in fits.items() if holds)
