"""Numba's decorator in the two forms that the kernels use, keeping their types."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])
_njit: Callable[..., Callable[[Any], Any]] = njit


def kernel(function: F) -> F:
    """Compile a function that releases the GIL. Call it through `jit.compiled`."""
    dispatcher: F = _njit(nogil=True)(function)
    return dispatcher


def inlined(function: F) -> F:
    dispatcher: F = _njit(inline="always")(function)
    return dispatcher
