"""The times of a package's tables, and the cutoffs that they are compared with."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from ..imports import need
from ..schema.errors import UsageError, counted, warn
from ..schema.literals import parse_number
from ..schema.scalars import NANOSECONDS
from ..schema.times import parse_time
from .batch import Examples
from .columns import Array
from .conversions import NO_TIME
from .history import FEWEST_TO_REFUSE, shown_time, without_unset
from .tests import EARLIEST_DATE

_DECADE = 3652 * NANOSECONDS["days"]


class Clock(NamedTuple):
    """A table's `--time`, as a path from the record."""

    field: str
    unit: str | None


def clocks_of(schema: Any) -> dict[str, Clock]:
    """By the name of its join; that of the package's own records is ""."""
    own = schema.grouping or (schema if schema.joins else None)
    clocks = {"": Clock(own.time, own.unit)} if own and own.time else {}
    timed = (each for each in schema.joins if each.time)
    return clocks | {e.name: Clock(f"{e.path}.{e.time}", e.unit) for e in timed}


def anchors(examples: Examples, trained_with: Mapping[str, Any]) -> Any:
    """For a model that had cutoffs: the time from which each recency is measured."""
    cutoffs, own = examples.facts.get("cutoff"), getattr(
        examples.forest.schema, "time", None
    )
    is_own = own and trained_with.get("cutoff") == own
    if is_own and len(examples) and np.any(cutoffs != examples.facts["time"]):
        raise UsageError(
            f"the model was trained on the rows before each record's '{own}'; give "
            f"--cutoff {own} (cutoff='{own}')"
        )
    if cutoffs is not None or not len(examples):
        return cutoffs
    raise UsageError(
        "the model was trained with cutoffs, and measures recency from one; give "
        "--cutoff now, another time, or a table of them (cutoff=...)"
    )


class Times:
    """What all the input shows of each table's times."""

    def __init__(self, schema: Any) -> None:
        self.schema, self.clocks = schema, clocks_of(schema)
        # For each table that has rows: its newest time, and how many have none or zero.
        self._seen: dict[str, tuple[int, int, int]] = {}

    def see(self, table: str, times: Array) -> None:
        if table in self.clocks and len(times):
            newest, untimed, zeros = self._seen.get(table, (NO_TIME, 0, 0))
            self._seen[table] = (
                max(newest, int(times.max())),
                untimed + int((without_unset(times, 0) == NO_TIME).sum()),
                zeros + int((times == 0).sum()),
            )

    @property
    def newest(self) -> int:
        return max((each[0] for each in self._seen.values()), default=NO_TIME)

    @property
    def unit(self) -> str | None:
        """That of a cutoff or a horizon which is a plain number."""
        return next(iter(self.clocks.values())).unit

    def read(self, text: str) -> int:
        """One cutoff. The tools work out what a number, such as 20240531, means."""
        time = parse_time(text) if parse_number(text) is None else None
        if time is None:
            time = need("tools.tables.cutoffs", f"the cutoff '{text}'").read(text, self)
        return max(1 - 2**63, min(time, 2**63 - 1))

    def check(self, earliest: int, is_whole: bool = True) -> None:
        """Say what is left out for want of a time, given the earliest cutoff."""
        for table, (newest, untimed, zeros) in self._seen.items():
            field, is_dated = self.clocks[table].field, earliest >= EARLIEST_DATE
            is_blank = without_unset(np.array(newest), earliest) == NO_TIME
            is_few = table and untimed + zeros < FEWEST_TO_REFUSE
            if is_blank and is_whole and not is_few:
                raise UsageError(f"no event has a time in '{field}' to cut off by")
            if is_dated and not is_blank and earliest - newest >= _DECADE:
                self._doubt_unit(self.clocks[table], newest, earliest)
            if lost := untimed + zeros * is_dated:
                warn(f"left out {counted(lost, 'event')} with no time in '{field}'")

    def _doubt_unit(self, clock: Clock, newest: int, earliest: int) -> None:
        """Times in the wrong unit all fall before the cutoffs, so none is dropped."""
        field, scalars = clock.field, self.schema.find(clock.field).scalars
        problem = (
            f"the newest '{field}' reads as {shown_time(newest)}, long before the "
            f"earliest cutoff, {shown_time(earliest)}"
        )
        is_number = any(each.scalar.meaning == "number" for each in scalars)
        # Taken for milliseconds, a number like 202407011200 falls in 1976.
        if is_number and newest < (EARLIEST_DATE if clock.unit else _DECADE):
            raise UsageError(
                f"{problem}. Compile with --as '{field}=timestamp:UNIT' if it counts "
                "from 1970, or else give cutoffs as numbers like its own"
            )
        if newest < EARLIEST_DATE:
            raise UsageError(f"{problem}; check their units, or give an earlier cutoff")
        warn(f"{problem}; check their units")


def spelled(cutoff: object) -> str | None:
    """The `cutoff` option as text, with one moment for "now"."""
    if cutoff is None or cutoff == "none":
        return None
    return str(datetime.now(UTC) if cutoff == "now" else cutoff)
