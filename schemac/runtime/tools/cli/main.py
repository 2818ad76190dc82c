"""Running the commands, and turning a user's mistakes into messages."""

import functools
import io
import logging
import os
import signal
import sys
import threading
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from ...imports import need
from ...schema.errors import LOG, DataWarning, UsageError
from .arguments import build_parser
from .console import say

# Each command is the function of its name, in a module of that name unless listed.
_MODULES = {"pretrain": "train"} | dict.fromkeys(
    ("evaluate", "predict", "embed", "anomalies", "neighbours"), "scoring"
)


def main(package: str, root: str, language: str, compile_command: str) -> int:
    parser = build_parser(
        f"python -m {package}", root, need(f"formats.{language}").FORMATS
    )
    arguments = parser.parse_args()
    if not arguments.command:
        parser.print_help(sys.stderr)
        return 2
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A console or a locale may lack a tree's lines, or the data's letters.
        sys.stdout.reconfigure(errors="replace")
    try:
        with _reporting(), _stopping_tidily(), _precompiling(arguments.command):
            _run(arguments, package, compile_command)
    except BrokenPipeError:
        # The reader, such as `head`, has all it wants. This silences the last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except UsageError as error:
        say(f"error: {error}")
        return 2
    except OSError as error:
        place = getattr(arguments, "output", None) or error.filename
        say(f"error: {place}: {str(error.strerror or error).lower()}")
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _run(arguments: Namespace, package: str, compile_command: str) -> None:
    """Only now is torch imported, so help and mistyped flags are answered at once."""
    if "OMP_WAIT_POLICY" not in os.environ:
        # Threads that spin for long slow training several times over on a busy machine.
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    reader = need("loader", package, package).reader
    model = need("model", package, package).Model
    context = need("tools.cli.context", "the command line").Context
    name = arguments.command
    command = getattr(need(f"tools.cli.{_MODULES.get(name, name)}", name), name)
    command(context(reader, model, compile_command, arguments))


def _precompiling(command: str) -> Any:
    if command not in ("train", "pretrain"):
        return nullcontext()
    return need("tools.cli.precompiling", command).precompiling()


@contextmanager
def _stopping_tidily() -> Iterator[None]:
    """Schedulers stop a job with SIGTERM, which should lose no more than Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _reporting() -> Iterator[None]:
    """Print the notes and warnings, each warning once."""
    handler, level = logging.StreamHandler(), LOG.level
    LOG.addHandler(handler)
    LOG.setLevel(logging.INFO)
    say_once = functools.cache(say)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", DataWarning)
            warnings.showwarning = lambda message, *_: say_once(f"warning: {message}")
            yield
    finally:
        LOG.removeHandler(handler)
        LOG.setLevel(level)
