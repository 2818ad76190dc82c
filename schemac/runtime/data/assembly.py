"""Examples from records that belong together: grouped, labelled, cut off, joined."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..imports import need
from ..schema.errors import UsageError, counted, note, warn
from .batch import Examples
from .columns import batches
from .conversions import NO_TIME
from .groups import Groups
from .history import shown_time, without_unset
from .shaping import Shaper, with_facts
from .tests import EARLIEST_DATE


class _NoTable(NamedTuple):
    """Has a checkpoint remember its `options`, as it does a label table's."""

    options: dict[str, Any]
    labels: Mapping[str, Any] = {}
    inputs: Mapping[str, Any] = {}
    dated: Sequence[str] = ()


def assemble(
    shaper: Shaper,
    records: Examples,
    joined: Mapping[str, Examples],
    part: int = 0,
    most_rows: float = np.inf,
) -> Iterator[Examples]:
    """One partition's examples, in at least one lot of about `most_rows` at most."""
    schema, tally, newest = shaper.schema, shaper.tally, shaper.times.newest
    rows = len(records) + sum(map(len, joined.values()))
    groups = tables = None
    if schema.joins:
        joined = {name: _without_unset(each, newest) for name, each in joined.items()}
        tables = need("data.linking").Tables(schema, joined, shaper.is_own_time)
        tables.count_matches(records, shaper.samples, tally)
    examples = records = _without_unset(records, newest)
    if schema.grouping:
        examples = shaper.with_keys((groups := Groups(records)).examples())
        tally.add("groups", _report_groups, len(records), len(examples))
    if shaper.times.clocks:
        examples = with_facts(examples, newest=np.full(len(examples), newest))
    size = max(most_rows * len(examples) / max(rows, 1), 1) if len(examples) else 1

    if shaper.options.cutoff == "none":
        examples = with_facts(examples, timeless=np.ones(len(examples), bool))
    if shaper.cutoff is not None and not shaper.cutoff_column:
        examples = _with_cutoffs(shaper, examples)
    if shaper.labeller:
        examples = shaper.labeller.attach(examples, part, tables)
    for places in batches(np.arange(len(examples)), int(min(size, 2**62))):
        lot = examples if len(places) == len(examples) else examples.view(places)
        if "cutoff" in lot.facts:
            lot = _cut_off(shaper, lot, groups)
        if tables:
            lot = shaper.filtered(tables.link(lot), shaper.later_tests, tally)
        if shaper.options.forecast:
            shaper.labeller.count(lot)
        yield lot


def _without_unset(rows: Examples, newest: int) -> Examples:
    if (times := rows.facts.get("time")) is None:
        return rows
    return with_facts(rows, time=without_unset(times, newest))


def _report_groups(events: int, groups: int) -> None:
    note(f"Grouped {counted(events, 'event')} into {counted(groups, 'example')}.")


def _with_cutoffs(shaper: Shaper, examples: Examples) -> Examples:
    """One for all, or each record's own time."""
    if shaper.is_own_time:
        # A record with no time is left out, whatever its cutoff.
        examples = replace(examples, table=_NoTable({"cutoff": shaper.cutoff}))
        return with_facts(examples, cutoff=examples.facts["time"])
    time = shaper.times.read(str(shaper.cutoff)) if len(examples) else 0
    return with_facts(examples, cutoff=np.full(len(examples), time))


def _cut_off(shaper: Shaper, examples: Examples, groups: Groups | None) -> Examples:
    """Drop each example's events after its cutoff, and those that had not begun."""
    cutoffs, tally = examples.facts["cutoff"], shaper.tally
    if len(known := cutoffs[cutoffs != NO_TIME]):
        shaper.earliest = min(shaper.earliest, int(known.min()))
    tally.add("times", lambda _: shaper.times.check(shaper.earliest), len(examples))
    if groups:
        is_one = len(known) and known.min() == known.max() >= EARLIEST_DATE
        cutoff = (
            shown_time(known[0]) if is_one and not shaper.labeller else "the cutoff"
        )

        def report(_: int, late: int) -> None:
            note(f"Dropped {counted(late, 'event')} after {cutoff}.")

        if not shaper.options.forecast:
            tally.add("late", report, len(examples), groups.count_after(examples))
        examples = groups.filled(examples, cutoffs)
    if (times := examples.facts.get("time")) is None:
        return examples
    # Such an example would be here only because of what happened after its cutoff.
    has_begun = (times != NO_TIME) & (times <= cutoffs)
    own = None if groups else shaper.schema.time
    left_out = (~has_begun).sum()
    tally.add("not begun", partial(_report_not_begun, own), left_out, len(examples))
    return examples.view(np.flatnonzero(has_begun))


def _report_not_begun(time: str | None, count: int, total: int) -> None:
    what = f"'{time}'" if time else "event"
    if count == total:
        raise UsageError(f"no {what} is at or before its cutoff; check their units")
    warn(f"left out {counted(count, 'example')} with no {what} before the cutoff")
