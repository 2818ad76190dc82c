"""The keyword arguments of `load` and `stream`."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

from ..errors import UsageError, shown

# What `format` can be, for each schema language.
FORMATS = {
    "protobuf": (
        "delimited",
        "single",
        "tfrecord",
        "confluent",
        "json",
        "text",
        "parquet",
    ),
    "avro": (
        "container",
        "single-object",
        "confluent",
        "raw",
        "json",
        "avro-json",
        "plain-json",
        "parquet",
    ),
}


@dataclass(frozen=True)
class Limits:
    """Input beyond these is refused before it can use much time or memory."""

    # The bytes in one record, or in one block of an Avro container.
    record_bytes: int = 256 * 2**20
    # Levels of nesting. In Avro, a list is a level too.
    depth: int = 10_000
    # List items and map entries in one record.
    items: int = 20_000_000
    # Avro items and records that take no bytes, and their fields, beyond 16 for each
    # byte of input.
    empty_items: int = 100_000
    # A compressed file may expand to this, or to 500 times its size if that is more.
    decompressed_bytes: int = 64 * 2**20

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int) or not 0 < value < 2**63:
                raise UsageError(f"the limit '{name}' must be a positive whole number")
        # The kernels pack a position and a length into one word.
        if self.record_bytes > 2000 * 2**20:
            raise UsageError("the limit 'record_bytes' cannot be above 2,000 MiB")
        if self.depth > 10**7:
            raise UsageError("the limit 'depth' cannot be above 10,000,000")


def over_limit(limits: Limits, name: str, what: str) -> str:
    value = getattr(limits, name)
    return (
        f"{what} is over the limit of {value:,}; if the data is sound, raise it with "
        f"--limit {name}=N or Limits({name}=N)"
    )


@runtime_checkable
class Registry(Protocol):
    """A schema registry's client."""

    def get_schema(self, identifier: int, /) -> Any: ...


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    on_error: Literal["raise", "skip"] = "raise"
    limits: Limits = Limits()
    writer_schema: Callable[[int], Any] | Mapping[int, Any] | Registry | None = None
    allow_unknown_fields: bool = False

    def __post_init__(self) -> None:
        if self.on_error not in ("raise", "skip"):
            raise UsageError(f"on_error is 'raise' or 'skip', not {self.on_error!r}")
        hook = self.writer_schema
        is_lookup = isinstance(hook, Mapping) and all(
            isinstance(key, numbers.Integral) for key in hook
        )
        if not (
            hook is None or is_lookup or callable(hook) or isinstance(hook, Registry)
        ):
            raise UsageError(
                "writer_schema is a function, a mapping or a registry client that "
                f"gives the schema for a whole-number id, not {shown(hook)}; for one "
                "schema, pass `lambda id: schema`"
            )
