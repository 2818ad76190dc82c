"""What all kernels share: their decorators, and reading words from bytes."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
Array = np.ndarray[Any, Any]
Arrays = tuple[Array, ...]
# `copy` moves this much at a time, so its output must have as much to spare.
STRIDE = 16


def kernel(function: F, **options: Any) -> F:
    """Compile a function that releases the GIL. Call it through `jit.compiled`."""
    # No kernel allocates, and reference counts in a hot loop would triple its time.
    # Nor does any divide by zero, and checking for it would prevent vectorising.
    options |= {"nogil": True, "_nrt": False, "error_model": "numpy"}
    options["no_cfunc_wrapper"] = True
    dispatcher: F = numba.njit(**options)(function)
    return dispatcher


def inlined(function: F) -> F:
    """For other kernels alone: a way in from Python would take time to compile."""
    return kernel(function, forceinline=True, no_cpython_wrapper=True)


@inlined
def at(index: int) -> Any:
    """An unsigned index, which spares Numba the test for a negative one."""
    return np.uint64(index)


@inlined
def signed(value: Any) -> int:
    """Widen any integer. It also hides a constant, which would recompile a callee."""
    return np.int64(value)  # type: ignore[return-value]


@inlined
def read_32(data: Array, position: int) -> int:
    low = signed(data[at(position)]) | signed(data[at(position + 1)]) << 8
    high = signed(data[at(position + 2)]) | signed(data[at(position + 3)]) << 8
    return low | high << 16


@inlined
def read_64(data: Array, position: int) -> int:
    return read_32(data, position) | read_32(data, position + 4) << 32


@inlined
def copy(data: Array, source: int, out: Array, target: int, stop: int) -> None:
    if source + stop - target + STRIDE > len(data):
        while target < stop:
            out[at(target)] = data[at(source)]
            source, target = source + 1, target + 1
    # Whatever is written next overwrites the excess.
    while target < stop:
        low, high = read_64(data, source), read_64(data, source + 8)
        for byte in range(8):
            out[at(target + byte)] = low >> 8 * byte
        for byte in range(8):
            out[at(target + 8 + byte)] = high >> 8 * byte
        source, target = source + STRIDE, target + STRIDE
