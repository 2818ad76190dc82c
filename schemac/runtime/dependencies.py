"""What to say when a library that generated code needs is not installed."""

import importlib
import shlex
from pathlib import Path
from typing import Any

from .errors import UsageError


class MissingLibrary(ModuleNotFoundError):
    """Its message says what to install."""


def required(module: str, package: str | None) -> Any:
    """Import a part of the generated code, which needs what requirements.txt lists."""
    try:
        return importlib.import_module(module, package)
    except ModuleNotFoundError as error:
        requirements = Path(__file__).parents[1] / "requirements.txt"
        message = (
            f"this package needs '{error.name}', which is not installed. "
            f"Run: pip install -r {shlex.quote(str(requirements))}"
        )
        raise MissingLibrary(message, name=error.name) from None


def optional(module: str, purpose: str, install: str = "") -> Any:
    """Import what only some users need. `install` is its name for pip, if another."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        install = install or module.partition(".")[0]
        names = install.replace(" ", " and ")
        message = f"{purpose} needs {names}. Run: pip install {install}"
        raise UsageError(message) from None
