"""Running the commands, and turning a user's mistakes into messages."""

import functools
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import LOG, DataWarning, UsageError
from ..model import BaseModel
from ..reading.reader import Reader
from . import explain, export, migration, sample, scoring, stats, train
from .arguments import build_parser
from .context import Context, say

_COMMANDS = {
    "sample": sample.sample,
    "stats": stats.stats,
    "train": train.train,
    "evaluate": scoring.evaluate,
    "predict": scoring.predict,
    "explain": explain.explain,
    "export": export.export,
    "embed": scoring.embed,
    "migrate": migration.migrate,
}


def main(
    package: str | None,
    reader: Reader[Any],
    model: type[BaseModel],
    compile_command: str,
) -> int:
    root = reader.schema.root.name
    arguments = build_parser(f"python -m {package}", root, reader.formats).parse_args()
    context = Context(reader, model, compile_command, arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A console or a locale may lack a tree's lines, or the data's letters.
        sys.stdout.reconfigure(errors="replace")
    try:
        with _reporting():
            _COMMANDS[arguments.command](context)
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
