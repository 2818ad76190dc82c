"""The values of a field that a table's key, which is text, may stand for."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Context, Decimal
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array, Column, Numbers, Strings
from ...data.conversions import keys_of
from ...data.tests import spellings
from ...schema.literals import Moment, parse_number, parse_value
from ...schema.scalars import NANOSECONDS, Scalar

_THOUSANDS = re.compile(r"\d{1,3}([ ,.'\u00a0\u202f]\d{3})+")
_EXACT = Context(prec=1000)


class Aliases(NamedTuple):
    """Keys that are numbers held as bytes: a spreadsheet turns 007 into 7."""

    rows: Array
    # Stand-ins for each one's value, and for how it is written.
    values: Array
    keys: Array
    is_padded: Array


def readings(texts: Sequence[str], scalar: Scalar) -> Iterator[tuple[Array, Array]]:
    """For each way to spell a key, likeliest first: the rows, and their stand-ins."""
    for read in _readers(scalar):
        values = {}
        for row, text in enumerate(texts):
            try:
                values[row] = read(text)
            except (ValueError, ArithmeticError):
                continue
        if not (held := list(values.values())):
            continue
        column: Column
        if scalar.dtype:
            dtype = scalar.dtype if scalar.dtype.startswith("float") else "int64"
            with np.errstate(over="ignore"):
                column = Numbers(np.array(held, dtype))
        else:
            column = Strings.of(held)
        yield np.array(list(values)), keys_of(column, scalar)


def aliases_of_cells(texts: Sequence[str], scalar: Scalar) -> Aliases:
    if not scalar.precision:
        found = (re.fullmatch(r"([0-9]+)([.,]0+)?", each) for each in texts)
        return _digits({row: e[1].encode() for row, e in enumerate(found) if e})
    numbers = {}
    for row, text in enumerate(texts):
        text = text if scalar.scale else _plain_number(text)
        with suppress(ArithmeticError):
            if parse_number(text) is not None:
                numbers[row] = Decimal(text).scaleb(scalar.scale, _EXACT)
    whole = {
        r: int(n) for r, n in numbers.items() if n.adjusted() < 999 and n == int(n)
    }
    return _digits({row: b"%d" % each for row, each in whole.items()})


def aliases_of_keys(column: Strings, scalar: Scalar) -> Aliases:
    distinct = column.distinct()[0]
    texts = dict(enumerate(distinct.tolist()))
    if scalar.precision:
        own = {r: b"%d" % int.from_bytes(e, signed=True) for r, e in texts.items()}
    else:
        own = {row: text for row, text in texts.items() if text.isdigit()}
    aliases = _digits(own)
    return aliases._replace(keys=distinct.hashes()[aliases.rows])


def _digits(texts: dict[int, bytes]) -> Aliases:
    own = list(texts.values())
    values = Strings.of([each.lstrip(b"0") for each in own]).hashes()
    is_padded = np.array([each[:1] == b"0" != each for each in own], bool)
    return Aliases(
        np.array([*texts], np.int64), values, Strings.of(own).hashes(), is_padded
    )


def _readers(scalar: Scalar) -> list[Callable[[str], Any]]:
    """Each raises for a key that is not spelled its way. A decimal has only aliases."""
    if scalar.dtype in ("float32", "float64"):
        return [float, partial(_number, scalar=scalar)]
    if scalar.dtype:
        return [partial(_number, scalar=scalar)]
    return [] if scalar.precision else spellings(scalar)


def _plain_number(text: str) -> str:
    return re.sub(r"\D", "", text) if _THOUSANDS.fullmatch(text) else text


def _number(text: str, scalar: Scalar) -> int | tuple[int, int]:
    """A whole number, an enum's value or a time, as the field stores it."""
    value = parse_value(re.sub(r"(?<=\d)[.,]0+$", "", _plain_number(text)), scalar)
    is_moment = isinstance(value, Moment)
    step = NANOSECONDS[scalar.unit or ("s" if scalar.paired else "ns")]
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        whole, nanos = divmod(value, step if is_moment else 1)
        # Tools with no unsigned type write a large id as a negative one.
        whole = (whole + 2**63) % 2**64 - 2**63
        if scalar.paired:
            return whole, nanos
        if not nanos:
            return whole
    raise ValueError(text)
