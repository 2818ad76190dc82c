"""Comparing a column of scalars with one value."""

import numpy as np

from ..arrays import Array
from ..columns import Column, Numbers, Strings
from ..features.numbers import as_floats
from ..features.scope import NO_TIME
from ..features.times import instants
from ..scalars import Scalar
from ..syntax import OPERATORS, Moment, parse_number, parse_value


def compare(column: Column, scalar: Scalar, symbol: str, text: str) -> Array:
    """Which values pass. Raises a UsageError if `text` is no value of this type."""
    holds, value = OPERATORS[symbol], parse_value(text, scalar)
    passed: Array
    if isinstance(value, Moment):
        times = instants(column, scalar, None)
        passed = holds(times, value) & (times != NO_TIME)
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
        passed = holds(column.hashes(), Strings.of([value]).hashes())
    elif (number := parse_number(text)) is not None:
        passed = holds(as_floats(column, scalar), number)
    else:
        assert isinstance(column, Strings)
        distinct, codes = column.distinct()
        passed = np.array([holds(each, value) for each in distinct.tolist()], bool)[
            codes
        ]
    return passed
