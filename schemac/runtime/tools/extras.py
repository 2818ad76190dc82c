"""Libraries that only some users need."""

import importlib
from typing import Any

from ..schema.errors import UsageError


def optional(module: str, purpose: str, install: str = "") -> Any:
    """Import a module, or say what to run. `install` is pip's name, if another."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        install = install or module.partition(".")[0]
        names = install.replace(" ", " and ")
        message = f"{purpose} needs {names}. Run: pip install {install}"
        raise UsageError(message) from None
