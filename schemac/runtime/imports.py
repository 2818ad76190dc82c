"""Late imports: of torch, which is slow, and of the tools, which come with schemac."""

import functools
import importlib
import runpy
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .schema.errors import UsageError
from .version import VERSION

_HERE = Path(__file__).parent
_INSTALL = "pip install . in a clone of schemac; or compile with --vendor all"
_REGENERATE = "schemac compile, as at the top of this package's files"


class MissingLibrary(UsageError, ModuleNotFoundError):
    """Its message says what to run."""


@functools.cache
def _installed() -> tuple[Path, str] | None:
    """The runtime of the installed schemac, and its version."""
    with suppress(ImportError, OSError):
        if (spec := find_spec("schemac")) and spec.origin:
            folder = Path(spec.origin).with_name("runtime")
            return folder, runpy.run_path(str(folder / "version.py"))["VERSION"]
    return None


def attach_tools() -> None:
    """Let imports fall back to schemac's files, so that its tools use our classes."""
    folder, version = _installed() or (_HERE, None)
    if version == VERSION and folder != _HERE:
        # A leaf's folder is copied whole, and importing it would import torch.
        for file in {*_HERE.rglob("__init__.py")} - {*_HERE.glob("leaves/*/*")}:
            parts = file.parent.relative_to(_HERE).parts
            package = importlib.import_module(".".join([__package__, *parts]))
            package.__path__.append(str(folder.joinpath(*parts)))


@functools.cache
def has_tools() -> bool:
    return find_spec(".tools", __package__) is not None


@functools.cache
def need(module: str, purpose: str = "this", package: str = __package__) -> Any:
    """Import a module that may not have been copied, or say what to run."""
    try:
        return importlib.import_module(f".{module}", package)
    except ModuleNotFoundError as error:
        if not str(error.name).startswith(__package__):
            file = shlex.quote(str(_HERE.with_name("requirements.txt")))
            advice = f"needs '{error.name}'. Run: pip install -r {file}"
        elif installed := _installed():
            advice = f"needs schemac {VERSION}, not {installed[1]}. Run: {_REGENERATE}"
        else:
            advice = f"needs schemac {VERSION}. Run: {_INSTALL}"
        raise MissingLibrary(f"{purpose} {advice}") from None


def deferred(package: str) -> Callable[[str], Any]:
    """A package's `__getattr__`, which imports each name when it is first used."""

    def find(name: str) -> Any:
        if name in ("loader", "model"):
            value = need(name, package, package)
        elif name in ("Batch", "load", "stream"):
            value = getattr(find("loader"), name)
        elif name in ("Config", "Model"):
            value = getattr(find("model"), name)
        elif name in ("Dataset", "Estimator", "score_dataframe"):
            value = need("tools.names", name).find(name, package)
        else:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        setattr(sys.modules[package], name, value)
        return value

    return find


def run_command(package: str | None, *about: str) -> int:
    try:
        return int(need("tools.cli.main", "this command").main(package, *about))
    except MissingLibrary as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
