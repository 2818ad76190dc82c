"""`--each` and `--group-by`: examples that are less, or more, than one record."""

from dataclasses import replace

import numpy as np

from ..arrays import Array, offsets_of, owners_of
from ..columns import Links, Many, Strings
from ..errors import UsageError, counted, note, shown, warn
from ..features.scope import NO_TIME
from ..forest import Forest
from ..paths import Route
from ..scalars import EARLIEST_DATE, NANOSECONDS
from ..schema import Field, Grouping
from .examples import Examples
from .gathering import follow, gather, gather_keys, gather_times

# Go and .NET write the year 1 for no time. Any year up to 1684 is taken for that.
_UNSET_BEFORE = -9 * 10**18
_DECADE = 3652 * NANOSECONDS["days"]


def each_item(records: Examples, route: Route[Field]) -> Examples:
    """One example for each item: its ancestors, holding that item alone.

    Only the ancestors' own rows are copied. What else they hold is shared.
    """
    forest = records.forest
    schema, steps = forest.schema, route.steps
    # For each example so far: its record, and its row and index at each level.
    owners, trail, indices = np.arange(len(forest)), [forest.roots], list[Array]()
    for step in steps:
        links = follow(forest, step, trail[-1])
        parents = owners_of(links.offsets)
        owners = owners[parents]
        trail = [*(rows[parents] for rows in trail), links.rows]
        indices = [each[parents] for each in indices]
        if step.field.repeated and step.key is None:
            indices.append(np.arange(len(parents)) - links.offsets[parents])

    # The compiler gave the types on the way tables of their own.
    columns, sizes, count = list(forest.columns), forest.sizes.copy(), len(owners)
    types = [schema.root, *(step.field.child for step in steps)]
    for type_, rows in zip(types, trail, strict=True):
        assert type_ is not None
        sizes[type_.index] = count
        for field in type_.fields:
            if any(field is step.field for step in steps):
                assert issubclass(field.column, Links)
                column = field.column(np.arange(count + 1), np.arange(count))
                columns[field.index] = column
            else:
                columns[field.index] = forest.columns[field.index].take(rows)

    firsts = offsets_of(np.bincount(owners, minlength=len(forest)))
    item = np.arange(count) - firsts[owners] if indices[1:] else indices[0]
    forest = Forest(schema, columns, sizes, np.arange(count), is_tidy=False)
    examples = replace(records.view(owners), forest=forest)
    return examples.knowing({"items": np.stack(indices, axis=1), "item": item})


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
        _report_unreadable(forest.view(kept[times == NO_TIME]), grouping.time)
    rows = forest.roots[kept[np.lexsort((times, groups))]]
    offsets = offsets_of(np.bincount(groups, minlength=len(firsts)))
    return Examples(
        _with_groups(forest, Many(offsets, rows)),
        {
            "record": events.facts["record"][kept[firsts[appearance]]],
            "newest": np.full(len(firsts), times.max(initial=NO_TIME)),
        },
    )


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
    return groups.knowing({"cutoff": cutoffs}).view(np.flatnonzero(events.lengths))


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


def _report_unreadable(untimed: Forest, field: str) -> None:
    for found in gather(untimed, untimed.schema.find(field)):
        column = found.column
        if isinstance(column, Strings) and len(rows := np.flatnonzero(column.lengths)):
            first = column.take(rows[:1]).tolist()[0].decode(errors="replace")
            warn(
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
