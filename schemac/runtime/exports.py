"""A package's names that need torch, which are imported when they are first used."""

import sys
from collections.abc import Callable
from typing import Any

from .dependencies import required

_HOMES = {
    "Batch": "loader",
    "Config": "model",
    "Dataset": "dataset",
    "Model": "model",
    "load": "loader",
    "score_dataframe": "._runtime.spark",
    "stream": "loader",
}


def deferred(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`."""
    members = vars(sys.modules[package])

    def find(name: str) -> Any:
        if name in _HOMES:
            members[name] = getattr(required(f".{_HOMES[name]}", package), name)
            return members[name]
        if name in _HOMES.values():
            return required(f".{name}", package)
        raise AttributeError(f"module '{package}' has no attribute '{name}'")

    return find, lambda: sorted({*members, *_HOMES})
