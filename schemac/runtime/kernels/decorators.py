"""Numba's decorator in the forms that the kernels use, keeping their types."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])
_njit: Callable[..., Callable[[Any], Any]] = njit


def kernel(function: F) -> F:
    """Compile a function that releases the GIL. Call it through `jit.compiled`."""
    # No kernel allocates, and reference counts in a hot loop would triple its time.
    # Nor does any divide by zero, and checking for it would prevent vectorising.
    dispatcher: F = _njit(nogil=True, _nrt=False, error_model="numpy")(function)
    return dispatcher


def inlined(function: F) -> F:
    dispatcher: F = _njit(forceinline=True, _nrt=False)(function)
    return dispatcher


def summing(function: F) -> F:
    """A kernel that may add floats in any order, which lets a sum be vectorised."""
    options = {"nogil": True, "_nrt": False, "fastmath": {"reassoc", "contract"}}
    dispatcher: F = _njit(**options)(function)
    return dispatcher
