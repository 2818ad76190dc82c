"""Rows with a key and a time: reading those, and finding a key's rows in a period."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..schema.errors import UsageError, counted, shown
from .batch import Examples
from .columns import Array, Strings, offsets_of
from .conversions import NO_TIME
from .selection import gather
from .tests import EARLIEST_DATE

# Go and .NET write the year 1 for no time. Any year up to 1684 is taken for that.
_UNSET_BEFORE = -9 * 10**18
# One or two rows with no key, time or match show nothing about their table.
FEWEST_TO_REFUSE = 3


class History:
    """`order` sorts the rows by key and then by time. Equal ones keep their order."""

    def __init__(self, keys: Array, times: Array) -> None:
        self._keys, codes = np.unique(keys, return_inverse=True)
        self._times, ranks = np.unique(times, return_inverse=True)
        places = codes * (len(self._times) + 1) + ranks
        self.order = np.argsort(places, kind="stable")
        self._places = places[self.order]

    def ends(self, keys: Array, times: Any = None) -> Array:
        """For each key, where in `order` its rows up to a time end; or all its rows."""
        count = len(self._times)
        ranks = count if times is None else self._times.searchsorted(times, "right")
        # A key with no rows is given the start of the next one's.
        codes = self._keys.searchsorted(keys)
        is_known = self._keys.searchsorted(keys, "right") > codes
        return self._places.searchsorted(codes * (count + 1) + ranks * is_known)

    def span(self, keys: Array, cutoffs: Array | None = None) -> tuple[Array, Array]:
        """All of each key's rows, or those known to be no later than its cutoff."""
        if cutoffs is None:
            codes = self._keys.searchsorted(keys) * (len(self._times) + 1)
            return self._places.searchsorted(codes), self.ends(keys)
        return self.ends(keys, NO_TIME), self.ends(keys, cutoffs)

    def rows(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        """The spans' offsets once they are laid end to end, and their rows."""
        offsets = offsets_of(lengths := ends - starts)
        places = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)
        return offsets, self.order[places]


def refuse_unreadable(rows: Examples, field: str) -> None:
    """Refuse text that gave some of the rows no "time"."""
    untimed = rows.forest.view(np.flatnonzero(rows.facts["time"] == NO_TIME))
    for found in gather(untimed, untimed.schema.find(field)):
        column = found.column
        if isinstance(column, Strings) and len(bad := np.flatnonzero(column.lengths)):
            first = column.take(bad[:1]).tolist()[0].decode(errors="replace")
            raise UsageError(
                f"cannot read '{field}' as a time in {counted(len(bad), 'event')}, "
                f"such as {shown(first)}; times look like 2024-05-31T12:00:00Z"
            )


def without_unset(times: Array, newest: int) -> Array:
    """An unset date reads as zero, and would pass any cutoff."""
    is_unset = ((times == 0) & (newest >= EARLIEST_DATE)) | (times < _UNSET_BEFORE)
    return np.where(is_unset, NO_TIME, times)


def shown_time(time: int) -> str:
    return str(np.datetime_as_string(np.datetime64(int(time), "ns"), "s", "UTC"))


class Tally:
    """Counts that add up over the parts of the input, to be reported once."""

    def __init__(self) -> None:
        self._sums: dict[object, tuple[Callable[..., None], list[int]]] = {}

    def add(self, name: object, report: Callable[..., None], *counts: Any) -> None:
        """`report` gets the sums, unless the first is zero."""
        earlier, sums = self._sums.get(name, (report, [0] * len(counts)))
        totals = [a + int(b) for a, b in zip(sums, counts, strict=True)]
        self._sums[name] = earlier if sums[0] else report, totals

    def report(self) -> None:
        entries, self._sums = self._sums.values(), {}
        for report, sums in entries:
            if sums[0]:
                report(*sums)
