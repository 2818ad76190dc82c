"""On a machine's first training, a second process compiles kernels ahead of their use.

The two share only Numba's cache. Whatever is not there in time is compiled as usual.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
import numpy as np

from ...jit import compiled
from ...kernels import arrays, columns, layers, numbers, text, trees

# Those that this process may run on.
_CORES = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
# Arguments of the right types. INPUT is read-only.
INPUT, BYTES, FLAGS = np.frombuffer(b"", "u1"), np.zeros(0, "u1"), np.zeros(0, bool)
INTS, FLOATS, DOUBLES = (np.zeros(0, each) for each in ("i8", "f4", "f8"))
INTS_2, FLOATS_2, DOUBLES_2 = INTS[None], FLOATS[None], DOUBLES[None]
_ROWS, _OUT = (INTS,) * 3, (INTS_2, INTS, BYTES, INTS.view("i4"), INTS)
_SCALE = INTS, DOUBLES, DOUBLES, DOUBLES_2, DOUBLES_2

# The slowest, in the order of their use. The first process compiles the decoder.
CALLS: list[tuple[Any, ...]] = [
    (columns.measure, _ROWS, INTS_2, INTS, INTS),
    (columns.append, INPUT, _ROWS, INTS_2, INTS, _OUT),
    (columns.drop_repeated_keys, INPUT, _ROWS, INTS, INTS),
    (text.cut, INTS, BYTES, 0, INTS, INTS, INTS),
    (arrays.gather, BYTES, INTS, INTS, BYTES),
    (arrays.hash_all, INTS, BYTES, INTS),
    (arrays.intern, INTS, INTS, INTS, INTS),
    (arrays.look_up, INTS, 0, 0, INTS, INTS),
    (text.to_tokens, INTS, INTS, INTS, 0, FLOATS, INTS),
    (numbers.expand, DOUBLES, FLAGS, INTS, _SCALE, FLOATS_2),
    (layers.thin, INTS, INTS, FLOATS, (INTS, INTS, FLOATS)),
    (layers.add_rows, (FLOATS_2,), INTS, INTS, FLOATS, FLOATS_2),
    (layers.pool, FLOATS_2, FLOATS_2, INTS, 0.0, FLOATS_2),
    (layers.unpool, FLOATS_2, FLOATS_2, INTS, 0.0, FLOATS_2, (FLOATS_2,) * 3),
    (trees.aggregate, INTS, DOUBLES_2, DOUBLES_2, FLOATS_2[None]),
]


@contextmanager
def precompiling() -> Iterator[None]:
    # torchrun's processes keep the cores busy.
    if _CORES == 1 or "RANK" in os.environ or not _is_cache_empty():
        yield
        return
    command, none = [sys.executable, "-m", __name__], subprocess.DEVNULL
    own = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        command, stdin=none, stdout=none, stderr=none, env=own
    ) as helper:
        try:
            yield
        finally:
            helper.kill()


def _is_cache_empty() -> bool:
    """Of training's kernels. It is not if there is no cache, or no JIT."""
    stats = getattr(compiled(layers.add_rows), "stats", None)
    folder = stats and stats.cache_path
    return bool(folder and not any(Path(folder).glob("*.nbi")))


if __name__ == "__main__":
    for kernel, *arguments in CALLS:
        compiled(kernel).compile(tuple(map(numba.typeof, arguments)))
