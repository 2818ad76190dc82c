"""The errors that a user can put right, as opposed to bugs."""

import difflib
import logging
import reprlib
import sys
import warnings
from collections.abc import Iterable

LOG = logging.getLogger(__package__)


class UsageError(ValueError):
    """A request that cannot be met. The command line prints it without a traceback."""


class CheckpointError(UsageError):
    """A checkpoint that is damaged, or does not belong to this model."""


class DataError(UsageError):
    """Input that cannot be read, and where it is. Records and lines count from 1."""

    def __init__(
        self,
        reason: str,
        source: str | None = None,
        record: int | None = None,
        offset: int | None = None,
        line: int | None = None,
        path: str | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.source = source
        self.record = record
        self.offset = offset
        self.line = line
        self.path = path

    def __str__(self) -> str:
        places = {
            "record": self.record,
            "line": self.line,
            "byte": self.offset,
            "field": self.path or None,
        }
        place = ", ".join(f"{k} {v}" for k, v in places.items() if v is not None)
        return ": ".join(part for part in (self.source, place, self.reason) if part)


class DataWarning(UserWarning):
    """Input that was read, but perhaps not as its owner expects."""


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


def say(message: str) -> None:
    """For the commands; a library call uses `note` or `warn`."""
    print(message, file=sys.stderr)


def note(message: str) -> None:
    """Say what was done. The command line prints these; a program may log them."""
    LOG.info(message)


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence ending that offers the nearest of `choices`, or nothing."""
    spellings = {choice.lower(): choice for choice in sorted(choices)}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1)
    return f"; did you mean '{spellings[nearest[0]]}'?" if nearest else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def shown(value: object) -> str:
    """A value from the input, short enough for a message."""
    return reprlib.repr(value)
