"""Testing examples, and reading the keys and times that options name."""

from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from uuid import UUID

import numpy as np

from ..schema.errors import DataError, UsageError
from ..schema.literals import Moment, parse_number, parse_value
from ..schema.paths import Path, Route
from ..schema.scalars import BOOL, Scalar
from ..schema.tables import Field
from ..schema.tests import OPERATORS, Test
from ..schema.times import parse_time
from .columns import Array, Column, Lists, Numbers, Strings
from .conversions import NO_TIME, as_floats, instants, keys_of
from .forest import Forest
from .selection import Found, descend, follow, gather, starts

# A number that falls before this time, in 1973, is not meant as a date.
EARLIEST_DATE = 10**17


def outcomes(forest: Forest, test: Test) -> Found:
    """The labels of a derived target."""
    everyone = np.arange(len(forest))
    return Found(Numbers(passes(forest, test)), BOOL, everyone, everyone)


def spellings(scalar: Scalar) -> list[Callable[[str], bytes]]:
    """The ways to write a key that is held as bytes. Each may raise ValueError."""
    ways: list[Callable[[str], bytes]] = [partial(str.encode, errors="surrogateescape")]
    if scalar.name == "uuid":
        ways += [lambda text: text.lower().encode(), lambda text: text.upper().encode()]
    if scalar.meaning == "bytes":
        ways += [bytes.fromhex, partial(b64decode, validate=True)]
        ways += [lambda text: UUID(text).bytes]
    return ways


def compare(column: Column, scalar: Scalar, symbol: str, text: str) -> Array:
    """Which values pass. Raises a UsageError if `text` is no value of this type."""
    holds, value = OPERATORS[symbol], parse_value(text, scalar)
    passed: Array
    if isinstance(value, Moment):
        times = instants(column, scalar, None)
        passed = holds(times, value) & (times != NO_TIME)
        is_plain = not (scalar.unit or scalar.paired)
        if is_plain and 0 < times.max(initial=0) < EARLIEST_DATE <= value:
            raise DataError(
                f"the numbers that are compared with {text} are too small for seconds "
                "since 1970; compare them with a number in their own unit"
            )
    elif not isinstance(value, bytes):
        if isinstance(column, Numbers) and not scalar.paired:
            values = (
                column.values.view(np.int8) if scalar.dtype == "bool" else column.values
            )
        else:
            values = as_floats(column, scalar)
        # NumPy rounds a Python float to the column's precision, so 0.1 equals 0.1f.
        with np.errstate(over="ignore", invalid="ignore"):
            passed = holds(values, value)
    elif symbol in ("==", "!="):
        assert isinstance(column, Strings)
        keys = []
        for read in spellings(scalar):
            with suppress(ValueError):
                keys.append(read(text))
        passed = holds(np.isin(column.hashes(), Strings.of(keys).hashes()), True)
    elif (number := parse_number(text)) is not None:
        passed = holds(as_floats(column, scalar), number)
    elif (time := parse_time(text)) is not None:
        times = instants(column, scalar, None)
        passed = holds(times, time) & (times != NO_TIME)
    else:
        assert isinstance(column, Strings)
        distinct, codes = column.distinct()
        outcomes = [holds(each, value) for each in distinct.tolist()]
        passed = np.array(outcomes, bool)[codes]
    return passed


def gather_keys(forest: Forest, path: Path[Field]) -> Numbers:
    """For each example, a 64-bit stand-in for the value that identifies it."""
    found = gather(forest, path)
    keys = Numbers(np.zeros(len(forest), np.int64), present=np.zeros(len(forest), bool))
    for each in found:
        keys.values[each.owners] = keys_of(each.column, each.scalar)
        keys.mask()[each.owners] = True
    for each in found:
        if (keys.values[each.owners] != keys_of(each.column, each.scalar)).any():
            raise UsageError(f"'{path.text}' cannot be a key: an example has several")
        if isinstance(each.column, Strings):
            # In proto3, an empty string is how a missing key looks.
            keys.mask()[each.owners[each.column.lengths == 0]] = False
    return keys


def gather_times(
    forest: Forest,
    path: Path[Field],
    unit: str | None = None,
    rows: Array | None = None,
) -> Array:
    """The latest time of each example, or of each of the `rows`; or NO_TIME."""
    latest = np.full(len(forest if rows is None else rows), NO_TIME)
    for each in gather(forest, path, rows):
        np.maximum.at(latest, each.owners, instants(each.column, each.scalar, unit))
    return latest


def passes(forest: Forest, test: Test) -> Array:
    """Which examples pass. One that lacks the field fails, whatever the operator.

    A group passes if one of its events does.
    """
    path = forest.schema.find(test.field)
    if test.operator is None:
        return _is_present(forest, path)
    if forest.is_grouped:
        events, owners = starts(forest, Route())
        passed = passes(replace(forest, roots=events, is_grouped=False), test)
        return np.bincount(owners[passed], minlength=len(forest)) > 0
    comparable, matched = np.zeros((2, len(forest)), bool)
    # Of several values, one must pass; but for "!=", none may be equal.
    symbol = "==" if test.operator == "!=" else test.operator
    for each in gather(forest, path):
        comparable[each.owners] = True
        # The value need only suit one branch of a choice.
        try:
            parse_value(test.value, each.scalar)
        except UsageError:
            continue
        matched[each.owners[compare(each.column, each.scalar, symbol, test.value)]] = (
            True
        )
    result: Array = comparable & ~matched if test.operator == "!=" else matched
    return result


def _is_present(forest: Forest, path: Path[Field]) -> Array:
    present = np.zeros(len(forest), bool)
    for route in path.scalars or path.named:
        rows, owners = descend(forest, route.steps[:-1], *starts(forest, route))
        field = route.field
        if field.child:
            has = follow(forest, route.steps[-1], rows).lengths > 0
        else:
            column = forest.columns[field.index].take(rows)
            has = column.mask()
            # Without presence, Protobuf does not tell a default from an unset field.
            is_implicit = (
                field.number and not field.has_presence and not route.is_unwrapped
            )
            is_empty_unset = field.repeated or is_implicit
            if isinstance(column, Numbers) and is_implicit:
                has = column.values != 0
            elif isinstance(column, Lists | Strings) and is_empty_unset:
                has = column.lengths > 0
        present[owners[has]] = True
    return present
