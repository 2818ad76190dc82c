"""Comparing a column of scalars with one value."""

import numpy as np

from ..arrays import Array
from ..columns import Column, Numbers, Strings
from ..errors import warn
from ..features.numbers import as_floats
from ..features.scope import NO_TIME
from ..features.times import instants
from ..scalars import EARLIEST_DATE, Scalar
from ..syntax import OPERATORS, Moment, parse_number, parse_time, parse_value


def compare(column: Column, scalar: Scalar, symbol: str, text: str) -> Array:
    """Which values pass. Raises a UsageError if `text` is no value of this type."""
    holds, value = OPERATORS[symbol], parse_value(text, scalar)
    passed: Array
    if isinstance(value, Moment):
        times = instants(column, scalar, None)
        passed = holds(times, value) & (times != NO_TIME)
        is_plain = not (scalar.unit or scalar.paired)
        if is_plain and 0 < times.max(initial=0) < EARLIEST_DATE <= value:
            warn(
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
        passed = holds(column.hashes(), Strings.of([value]).hashes())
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
