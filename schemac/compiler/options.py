"""What the user asks of one compilation, from the command line or pyproject.toml."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from .diagnostics import error

_JOIN = re.compile(r"([^=]*)=(.+?)(?:#([\w.]+))?:([^:=]+)(?:=([^=]+))?")


class JoinOption(NamedTuple):
    name: str
    schema: Path
    root: str | None
    theirs: str
    ours: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _JOIN.fullmatch(text)):
            raise error(None, f"--join {text}: expected NAME=SCHEMA:THEIRS[=OURS]")
        if not re.fullmatch(r"[A-Za-z]\w*", found[1], re.ASCII):
            raise error(None, f"--join {text}: a NAME has letters, digits and _")
        return cls(found[1], Path(found[2]), found[3], found[4], found[5])

    def __str__(self) -> str:
        root, ours = self.root and f"#{self.root}", self.ours and f"={self.ours}"
        return f"{self.name}={self.schema}{root or ''}:{self.theirs}{ours or ''}"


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
    # At most one for each table.
    time: tuple[str, ...] = ()
    # In order, as one may go through another.
    join: tuple[JoinOption, ...] = ()
    history: int | None = None

    def flags(self) -> list[str]:
        """The options that shape the output, in an order that is always the same."""
        joins = [each._replace(schema=Path(each.schema.name)) for each in self.join]
        values: dict[str, Sequence[object]] = {
            "--root": [self.root],
            "--name": [self.name],
            "--each": [self.each],
            "--group-by": [self.group_by],
            "--join": joins,
            "--history": [self.history],
            "--time": sorted({*self.time}),
            "--target": sorted({*self.target}),
            "--exclude": sorted({*self.exclude}),
            "--as": sorted({*self.kinds}),
        }
        return [
            f"{flag} {shlex.quote(str(value))}"
            for flag, given in values.items()
            for value in given
            if value
        ]
