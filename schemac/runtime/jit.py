"""Compiling the kernels once per machine, whatever their package is called.

Numba ties its cache to a module's path and name, and misses changes in the modules that
one imports. So the kernels run from a copy in the user's cache folder, under a name
made from the content of them all.
"""

import functools
import hashlib
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from .atomic import replacing

_SOURCES = Path(__file__).with_name("kernels")
_LOCK = threading.Lock()


class _Announcer(event.Listener):
    """Explains the pause when a kernel is not in the cache."""

    def __init__(self, package: str) -> None:
        self.package = package
        self.announced = False

    def on_start(self, event: Any) -> None:
        module = event.data["dispatcher"].py_func.__module__ or ""
        if module.startswith(self.package) and not self.announced:
            self.announced = True
            print("Compiling kernels; later runs will reuse them.", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        pass


def _cache_folder() -> Path:
    chosen = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    return Path(chosen or Path.home() / ".cache") / "schemac"


def _copy_to_cache(package: str, sources: dict[str, bytes]) -> Path:
    try:
        folder = _cache_folder() / package
        for name, source in sources.items():
            copy = folder / name
            if not copy.exists() or copy.read_bytes() != source:
                with replacing(copy) as stream:
                    stream.write(source)
    except (OSError, RuntimeError):
        return _SOURCES
    return folder


@functools.cache
def _import_kernels() -> str:
    sources = {path.name: path.read_bytes() for path in sorted(_SOURCES.glob("*.py"))}
    # Code compiled without bounds checks must not stand in for code with them.
    identity = repr((sources, os.environ.get("NUMBA_BOUNDSCHECK"), numba.__version__))
    package = f"schemac_kernels_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    if package not in sys.modules:
        folder = _copy_to_cache(package, sources)
        spec = importlib.util.spec_from_file_location(package, folder / "__init__.py")
        assert spec is not None
        sys.modules[package] = importlib.util.module_from_spec(spec)
        register: Callable[..., None] = event.register
        register("numba:compile", _Announcer(package))
    return package


@functools.cache
def compiled(kernel: Any) -> Callable[..., Any]:
    """The twin of a function in `kernels` whose machine code is kept on disk."""
    with _LOCK:
        name = kernel.__module__.rpartition(".")[2]
        module = importlib.import_module(f"{_import_kernels()}.{name}")
        twin: Any = getattr(module, kernel.__name__)
        # With no writable folder, or no JIT, the kernel runs uncached.
        with suppress(RuntimeError, AttributeError):
            twin.enable_caching()
        function: Callable[..., Any] = twin
        return function
