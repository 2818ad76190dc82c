"""What to say when a library that generated code needs is not installed."""

import importlib
import shlex
import sys
from pathlib import Path
from typing import Any

from .errors import UsageError


def explain_missing(error: ModuleNotFoundError) -> BaseException:
    requirements = Path(__file__).parents[1] / "requirements.txt"
    message = (
        f"this package needs '{error.name}', which is not installed. "
        f"Run: pip install -r {shlex.quote(str(requirements))}"
    )
    # argv[0] is "-m" only while `python -m` is still importing the package.
    if sys.argv[:1] == ["-m"]:
        print(f"error: {message}", file=sys.stderr)
        return SystemExit(2)
    return ModuleNotFoundError(message, name=error.name)


def optional(module: str, purpose: str, install: str = "") -> Any:
    """Import what only some users need. `install` is its name for pip, if another."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        install = install or module.partition(".")[0]
        names = install.replace(" ", " and ")
        message = f"{purpose} needs {names}. Run: pip install {install}"
        raise UsageError(message) from None
