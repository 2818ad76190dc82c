"""The notation of tests. They are parsed, never evaluated."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from .errors import UsageError
from .literals import parse_value
from .paths import Path, PathError

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# A field runs up to the first operator that is outside square brackets.
_FIELD = r"""(?:\[(?:"[^"]*"|'[^']*'|[^\]]*)\]|[^=!<>])+?"""
_TEST = re.compile(
    rf"\s*({_FIELD})\s*(?:(==|!=|<=|>=|<(?!>)|>)\s*(.*?))?\s*", re.DOTALL
)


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


def check(path: Path[Any], test: Test) -> None:
    """Refuse a comparison with a value that none of the path's scalars can have."""
    if test.operator is None:
        return
    reason = "it is a record; name one of its fields"
    for route in path.scalars:
        try:
            parse_value(test.value, route.scalar)
            return
        except UsageError as error:
            reason = str(error)
    raise PathError(reason, path.named[0].field)
