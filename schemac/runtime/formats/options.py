"""The keyword arguments of `load` and `stream`. data/shaping.py has the others."""

from dataclasses import dataclass
from typing import Any

from ..imports import need
from ..schema.errors import DataError, UsageError
from .kafka import OWN


@dataclass(frozen=True)
class Limits:
    """Input beyond these is refused before it can use much time or memory."""

    # The bytes in one record, or in one block of an Avro container.
    record_bytes: int = 256 * 2**20
    # Levels of nesting. In Avro, a list is a level too.
    depth: int = 10_000
    # List items and map entries in one record.
    items: int = 20_000_000
    # Avro items that take no bytes, and their fields, beyond 16 for each byte of input.
    empty_items: int = 100_000
    # A compressed file may expand to this, or to 500 times its size if that is more.
    decompressed_bytes: int = 64 * 2**20

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            # The kernels pack a position and a length into one word.
            most = {"record_bytes": 2000 * 2**20, "depth": 10**7}.get(name, 2**63 - 1)
            if not isinstance(value, int) or not 0 < value <= most:
                wanted = f"a whole number from 1 to {most:,}"
                raise UsageError(f"the limit '{name}' must be {wanted}")

    def exceeded(self, name: str, what: str) -> DataError:
        return OverLimit(
            f"{what} is over the limit of {getattr(self, name):,}; if the data is "
            f"sound, raise it with --limit {name}=N or Limits({name}=N)"
        )


class OverLimit(DataError):
    """Input that was given up on, though it may be sound."""


@dataclass(frozen=True)
class ReadOptions:
    # How the records are framed, when it should not be detected.
    format: str | None = None
    # "skip" leaves bad records out, and lists them in the batch's `skipped`.
    on_error: str = "raise"
    limits: Limits = Limits()
    # Gives the writer's schema for a Confluent schema id; "own" if it is the package's.
    writer_schema: Any = None
    # Accept fields that the schema lacks, in silence.
    allow_unknown_fields: bool = False
    # Set by `Dataset`: the share of each file that one of its readers keeps.
    shard: Any = None

    def __post_init__(self) -> None:
        if self.on_error not in ("raise", "skip"):
            raise UsageError(f"on_error is 'raise' or 'skip', not {self.on_error!r}")
        if self.writer_schema not in (None, OWN):
            need("formats.registry", "'writer_schema'").check(self.writer_schema)
