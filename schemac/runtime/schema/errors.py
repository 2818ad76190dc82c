"""The errors that a user can put right, as opposed to bugs."""

import difflib
import logging
import reprlib
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

LOG = logging.getLogger(__package__.rpartition(".")[0])
# Says what was done. The command line prints these; a program may log them.
note = LOG.info
# A value from the input, short enough for a message.
shown = reprlib.repr


class UsageError(ValueError):
    """A request that cannot be met. The command line prints it without a traceback."""


class CheckpointError(UsageError):
    """A checkpoint that is damaged, or does not belong to this model."""


@dataclass(eq=False)
class DataError(UsageError):
    """Input that cannot be read, and where it is. Records and lines count from 1."""

    reason: str = ""
    source: str | None = None
    record: int | None = None
    offset: int | None = None
    line: int | None = None
    path: str | None = None

    def __str__(self) -> str:
        names = "record", "line", "byte", "field"
        values = self.record, self.line, self.offset, self.path or None
        places = zip(names, values, strict=True)
        place = ", ".join(f"{k} {v}" for k, v in places if v is not None)
        return ": ".join(filter(None, (self.source, place, self.reason)))


class DataWarning(UserWarning):
    """Input that was read, but perhaps not as its owner expects."""


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence ending that offers the nearest of `choices`, or nothing."""
    spellings = {choice.lower(): choice for choice in sorted(choices)}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1)
    return f"; did you mean '{spellings[nearest[0]]}'?" if nearest else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
