"""`--group-by`: examples that are all the records with one key, up to a cutoff."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from ..imports import need
from ..schema.errors import UsageError, counted, note, shown, warn
from ..schema.literals import parse_number
from ..schema.scalars import NANOSECONDS
from ..schema.tables import Table
from ..schema.times import parse_time
from .batch import Examples
from .columns import Array, Many, Strings, offsets_of
from .conversions import NO_TIME
from .forest import Forest
from .selection import gather
from .shaping import with_facts
from .tests import EARLIEST_DATE, gather_keys, gather_times

# Go and .NET write the year 1 for no time. Any year up to 1684 is taken for that.
_UNSET_BEFORE = -9 * 10**18
_DECADE = 3652 * NANOSECONDS["days"]


@dataclass(frozen=True)
class Grouping:
    """Records with one `key` are one example: a row of `table`, which holds them."""

    table: type[Table]
    key: str
    time: str | None = None
    # The unit of a `time` that is a plain number.
    unit: str | None = None


def anchors(groups: Examples) -> Any:
    """For a model that had cutoffs: the time from which each recency is measured."""
    if "cutoff" in groups.facts or not len(groups):
        return groups.facts.get("cutoff")
    raise UsageError(
        "the model was trained with cutoffs, and measures recency from one; give "
        "--cutoff now, another time, or a table of them (cutoff=...)"
    )


def group_events(events: Examples, grouping: Grouping) -> Examples:
    """One example for each key, in order of first appearance, its events by time."""
    forest = events.forest
    keys = gather_keys(forest, forest.schema.find(grouping.key))
    kept = np.flatnonzero(keys.mask())
    if len(kept) < len(forest):
        lost = counted(len(forest) - len(kept), "event")
        warn(f"left out {lost} with no value for '{grouping.key}'")
    _, firsts, codes = np.unique(
        keys.values[kept], return_index=True, return_inverse=True
    )
    appearance = np.argsort(firsts)
    groups = np.argsort(appearance)[codes]
    times = _event_times(forest, grouping)[kept]
    if grouping.time is not None and (times == NO_TIME).any():
        _refuse_unreadable(forest.view(kept[times == NO_TIME]), grouping.time)
    rows = forest.roots[kept[np.lexsort((times, groups))]]
    offsets = offsets_of(np.bincount(groups, minlength=len(firsts)))
    return Examples(
        _with_groups(forest, Many(offsets, rows)),
        {
            "record": events.facts["record"][kept[firsts[appearance]]],
            "newest": np.full(len(firsts), times.max(initial=NO_TIME)),
        },
    )


def cut_off_at(groups: Examples, text: str) -> Examples:
    """One cutoff for all. The tools work out what a number, such as 20240531, means."""
    text = str(datetime.now(UTC)) if text == "now" else text
    time = parse_time(text) if parse_number(text) is None else None
    if time is None:
        joining = need("tools.tables.joining", f"the cutoff '{text}'")
        time = joining.read_cutoff(text, groups)
    return cut_off(groups, np.full(len(groups), max(1 - 2**63, min(time, 2**63 - 1))))


def cut_off(groups: Examples, cutoffs: Array) -> Examples:
    """Drop each example's events after its cutoff, and examples that then have none."""
    forest, grouping = groups.forest, groups.forest.schema.grouping
    events = forest.columns[forest.root.fields[0].index].take(forest.roots)
    assert isinstance(events, Many) and grouping is not None
    records = replace(forest, roots=events.rows, is_grouped=False)
    times, limits = _event_times(records, grouping), cutoffs.repeat(events.lengths)
    # An unset time reads as zero, and would pass any cutoff.
    is_unset = ((times == 0) & (limits >= EARLIEST_DATE)) | (times < _UNSET_BEFORE)
    times[is_unset] = NO_TIME
    if (times == NO_TIME).all():
        raise UsageError(f"no event has a time in '{grouping.time}' to cut off by")
    _check_eras(groups, int(cutoffs.min()))
    if untimed := len(np.unique(events.rows[times == NO_TIME])):
        warn(f"left out {counted(untimed, 'event')} with no time in '{grouping.time}'")
    is_late = times > limits
    is_one = cutoffs.min() == cutoffs.max() >= EARLIEST_DATE
    cutoff = _shown_time(cutoffs[0]) if is_one else "the cutoff"
    note(f"Dropped {counted(int(is_late.sum()), 'event')} after {cutoff}.")
    events = events.keep((times != NO_TIME) & ~is_late)
    groups = replace(groups, forest=_with_groups(forest, events))

    # Such an example would be here only because of what happened after its cutoff.
    if empty := int((events.lengths == 0).sum()):
        if empty == len(groups):
            raise UsageError("no event is at or before its cutoff; check their units")
        warn(f"left out {counted(empty, 'example')} with no event before the cutoff")
    return with_facts(groups, cutoff=cutoffs).view(np.flatnonzero(events.lengths))


def _check_eras(groups: Examples, earliest_cutoff: int) -> None:
    """Times in the wrong unit all fall before the cutoffs, so none is dropped."""
    schema, newest = groups.forest.schema, int(groups.facts["newest"][0])
    assert schema.grouping is not None and schema.grouping.time is not None
    field = schema.grouping.time
    if earliest_cutoff - newest < _DECADE or earliest_cutoff < EARLIEST_DATE:
        return
    problem = (
        f"the newest '{field}' reads as {_shown_time(newest)}, long before the "
        f"earliest cutoff, {_shown_time(earliest_cutoff)}"
    )
    is_number = any(r.scalar.meaning == "number" for r in schema.find(field).scalars)
    if is_number and newest < EARLIEST_DATE:
        raise UsageError(
            f"{problem}. Compile with --as '{field}=timestamp:UNIT' if it counts from "
            "1970, or else give cutoffs as numbers like its own"
        )
    warn(f"{problem}; check their units")


def _shown_time(time: int) -> str:
    return str(np.datetime_as_string(np.datetime64(int(time), "ns"), "s", "UTC"))


def _refuse_unreadable(untimed: Forest, field: str) -> None:
    for found in gather(untimed, untimed.schema.find(field)):
        column = found.column
        if isinstance(column, Strings) and len(rows := np.flatnonzero(column.lengths)):
            first = column.take(rows[:1]).tolist()[0].decode(errors="replace")
            raise UsageError(
                f"cannot read '{field}' as a time in {counted(len(rows), 'event')}, "
                f"such as {shown(first)}; times look like 2024-05-31T12:00:00Z"
            )


def _event_times(events: Forest, grouping: Grouping) -> Array:
    if grouping.time is None:
        return np.full(len(events), NO_TIME)
    return gather_times(events, events.schema.find(grouping.time), grouping.unit)


def _with_groups(forest: Forest, events: Many[object]) -> Forest:
    forest = replace(forest, is_grouped=True, is_tidy=False)
    columns, sizes = list(forest.columns), forest.sizes.copy()
    columns[forest.root.fields[0].index] = events
    sizes[forest.root.index] = len(events)
    return replace(forest, columns=columns, sizes=sizes, roots=np.arange(len(events)))
