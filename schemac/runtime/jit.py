"""Compiling the kernels once per machine, whatever their package is called.

Numba ties its cache to a module's path and name, and misses changes in the modules that
one imports. So each runs from a copy in the cache folder, named after its content.
"""

import functools
import hashlib
import importlib
import os
import re
import sys
import threading
import types
from pathlib import Path
from typing import Any

from .storage import replacing

_LOCK = threading.Lock()


@functools.cache
def compiled(kernel: Any) -> Any:
    """The twin of a function in `kernels` whose machine code is kept on disk."""
    try:
        with _LOCK:
            module = _cached_copy(Path(kernel.py_func.__code__.co_filename))
            (twin := getattr(module, kernel.__name__)).enable_caching()
    except (OSError, RuntimeError, AttributeError):
        # There is no writable folder, or no JIT.
        return kernel
    return twin


@functools.cache
def _cached_copy(file: Path) -> types.ModuleType:
    sources = _sources(file)
    # Code compiled without bounds checks must not stand in for code with them.
    identity = repr((sources, os.environ.get("NUMBA_BOUNDSCHECK"))).encode()
    package = f"schemac_{file.stem}_{hashlib.sha256(identity).hexdigest()[:16]}"
    cache = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    folder = Path(cache or Path.home() / ".cache", "schemac", package)
    for name, source in sources.items():
        if not (folder / name).exists() or (folder / name).read_bytes() != source:
            _announce()
            with replacing(folder / name) as stream:
                stream.write(source)
    sys.modules.setdefault(package, types.ModuleType(package)).__path__ = [str(folder)]
    return importlib.import_module(f"{package}.{file.stem}")


def _sources(file: Path) -> dict[str, bytes]:
    """A file and those that it imports, without any header that says who wrote them."""
    sources = {file.name: re.sub(rb"\A#.*\n", b"", file.read_bytes())}
    for name in re.findall(rb"(?m)^from \.(?: import )?(\w+)", sources[file.name]):
        sources |= _sources(file.with_stem(name.decode()))
    return sources


@functools.cache
def _announce() -> None:
    print("Compiling kernels; later runs will reuse them.", file=sys.stderr)
