"""What the user asks of one compilation, from the command line or pyproject.toml."""

import shlex
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    files: tuple[Path, ...]
    include: tuple[Path, ...] = ()
    root: str | None = None
    name: str | None = None
    target: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    # Each is FIELD=KIND.
    kinds: tuple[str, ...] = ()
    each: str | None = None
    group_by: str | None = None
    time: str | None = None

    def flags(self) -> list[str]:
        """The options that shape the output, in an order that is always the same."""
        values = {
            "--root": [self.root],
            "--name": [self.name],
            "--each": [self.each],
            "--group-by": [self.group_by],
            "--time": [self.time],
            "--target": self.target,
            "--exclude": self.exclude,
            "--as": self.kinds,
        }
        return [
            f"{flag} {shlex.quote(value)}"
            for flag, given in values.items()
            for value in sorted({each for each in given if each})
        ]
