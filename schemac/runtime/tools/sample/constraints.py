"""What sampled records must hold for a model to be trained on them."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .paths import Step
from .scalars import NANOSECONDS, Enumeration, Scalar
from .schema import Field
from .syntax import OPERATORS, Moment, Test, parse_number, parse_time, parse_value


class Goal(NamedTuple):
    """A field to set, at the end of some steps. With nothing more, to any value."""

    steps: tuple[Step[Field], ...]
    # Which of the hidden numbers decides its value, and the test that it then passes.
    target: int | None = None
    test: Test | None = None
    # Or else what gives its stored value.
    value: Callable[[], Any] | None = None
    length: int | None = None
    # Whether each item here is an example.
    is_item: bool = False

    def below(self) -> "Goal":
        return self._replace(steps=self.steps[1:])


def stored_value(text: str, scalar: Scalar) -> Any:
    """A value that a user wrote, as the sampler would have made it."""
    value = parse_value(text, scalar)
    if isinstance(value, bytes):
        return value.decode(errors="replace") if scalar.meaning == "text" else value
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
    wanted = stored_value(test.value, scalar)
    holds = OPERATORS[test.operator or "=="]
    if isinstance(wanted, str) and test.operator not in ("==", "!="):
        for offset, text in _neighbours(wanted):
            if holds(offset, 0) == passes:
                return text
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
