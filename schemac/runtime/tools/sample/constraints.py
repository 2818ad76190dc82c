"""Sampled values that pass or fail a target's test."""

import random
from typing import Any

import numpy as np

from ...schema.literals import Moment, parse_number, parse_value
from ...schema.scalars import NANOSECONDS, Enumeration, Scalar
from ...schema.tests import OPERATORS, Test
from ...schema.times import parse_time


def from_text(text: str, scalar: Scalar) -> Any:
    """A value that a user wrote, as the sampler would have made it."""
    value = parse_value(text, scalar)
    if isinstance(value, bytes):
        return value
    if isinstance(value, Moment):
        value //= NANOSECONDS[scalar.unit or "s"]
    if scalar.precision:
        return round(value * 10**scalar.scale).to_bytes(16, "big", signed=True)
    if scalar.paired:
        return int(value), 0
    casts = {"bool": bool, "float32": _single, "float64": float}
    return casts.get(scalar.dtype or "", int)(value)


def value_for_test(
    test: Test, scalar: Scalar, passes: bool, usual: Any, rng: random.Random
) -> Any:
    """A stored value that passes a comparison, or fails it: `usual`, if that does."""
    wanted = from_text(test.value, scalar)
    holds = OPERATORS[test.operator or "=="]
    if scalar.meaning == "text" and test.operator not in ("==", "!="):
        for offset, text in _neighbours(test.value):
            if holds(offset, 0) == passes:
                return text.encode()
    options = [wanted]
    if isinstance(scalar, Enumeration):
        options = rng.sample(sorted(scalar.names()), len(scalar.names()))
    elif isinstance(wanted, bool):
        options = [False, True]
    elif isinstance(wanted, int | float):
        unsigned = str(scalar.dtype).startswith("u") and wanted < 1
        options += [wanted + 1, *[wanted - 1] * (not unsigned)]
    elif isinstance(wanted, tuple):
        options += [(wanted[0] + 1, 0), (wanted[0] - 1, 0)]
    return next((v for v in [usual, *options] if holds(v, wanted) == passes), usual)


def _neighbours(text: str) -> list[tuple[int, str]]:
    """The strings just below and above one that compares as a number or a time."""
    if (number := parse_number(text)) is not None:
        return [(offset, str(number + offset)) for offset in (-1, 1)]
    if (time := parse_time(text)) is not None:
        day = np.datetime64(time // NANOSECONDS["days"], "D")
        return [(offset, str(day + offset)) for offset in (-1, 1)]
    return []


def _single(value: float) -> float:
    # Quarters are exact in single precision.
    return round(value * 4) / 4
