"""`--forecast`: labels from the rows that follow each cutoff."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array, Numbers
from ...data.conversions import NO_TIME
from ...data.forecast import Forecast
from ...data.history import shown_time, without_unset
from ...data.selection import Found
from ...data.shaping import Shaper, listed, with_facts
from ...data.tests import EARLIEST_DATE
from ...nn.extras import WINDOWS
from ...schema.errors import UsageError, counted, note
from ...schema.scalars import BOOL, DOUBLE, NANOSECONDS
from .cutoffs import as_stored, check_horizon, read_horizon

MOST_CUTOFFS = 50
_DAY = NANOSECONDS["days"]
# A row among this share of the earliest or the latest may be a stray.
_STRAYS = 0.01


@dataclass(frozen=True)
class ForecastLabels:
    """Stands where a label table would. The labels are among the examples' facts."""

    labels: dict[str, str]
    inputs: dict[str, Any]
    options: dict[str, Any]
    dated: Sequence[str] = ()

    def task_of(self, name: str) -> str:
        return "Binary" if self.labels[name] == "binary" else "Regression"

    def found(
        self, name: str, kind: str, own: Any, examples: Examples, classes: Any
    ) -> Found:
        if kind != self.labels[name]:
            raise UsageError(
                f"the model reads '{name}' as {kind}, not {self.labels[name]}"
            )
        values = examples.facts[f"forecast:{name}"]
        owners = np.flatnonzero(~np.isnan(values))
        scalar = BOOL if kind == "binary" else DOUBLE
        return Found(
            Numbers(values[owners].astype(scalar.dtype)), scalar, owners, owners
        )

    def input(self, source: Any, examples: Examples) -> Any:
        raise UsageError(
            "the model reads a label table's columns, so --forecast cannot serve it"
        )


class Coverage:
    """When a table has rows: the first time, the last and the count in each bin."""

    def __init__(self, horizon: int) -> None:
        self._horizon, self._bins = horizon, np.zeros((3, 0), np.int64)

    def add(self, times: Array) -> None:
        times = times[without_unset(times, times.max(initial=0)) != NO_TIME]
        bins = np.hstack([self._bins, [times, times, np.ones_like(times)]])
        firsts, lasts, counts = bins[:, np.argsort(bins[0])]
        starts = np.unique(firsts // (self._horizon // 16 + 1), return_index=True)[1]
        sums = np.maximum.reduceat(lasts, starts), np.add.reduceat(counts, starts)
        self._bins = np.stack([firsts[starts], *sums])

    def span(self) -> tuple[int, int] | None:
        """Without the few rows that lie beyond a longer gap than the others have."""
        firsts, lasts, counts = self._bins
        if not (total := counts.sum()):
            return None
        few = max(_STRAYS * total, min(2, total // 20))
        low, high = counts.cumsum().searchsorted([few + 1, total - few])
        gaps = firsts[1:] - lasts[:-1].astype(float)
        breaks = np.flatnonzero(gaps > gaps[low:high].max(initial=self._horizon / 4))
        start = breaks[breaks < low].max(initial=-1) + 1
        end = breaks[breaks >= high].min(initial=len(gaps))
        return int(firsts[start]), int(lasts[end])

    def has_rows(self, cutoffs: Array) -> Array:
        firsts, lasts, _ = self._bins
        begun = firsts.searchsorted(cutoffs + self._horizon, "right")
        return np.asarray(begun > lasts.searchsorted(cutoffs, "right"))


class Forecaster:
    def __init__(self, shaper: Shaper) -> None:
        self._shaper, options = shaper, shaper.options
        of_tables = options.labels, options.label, options.inputs, options.past_labels
        if any(each is not None for each in of_tables):
            raise UsageError(
                "--forecast makes the labels, so it takes no table of them"
            )
        self._forecasts = [Forecast(e, shaper.schema) for e in listed(options.forecast)]
        if options.horizon is None:
            raise UsageError(
                "--forecast needs --horizon, such as 28d: how far to look ahead"
            )
        if options.cutoff == "none":
            raise UsageError("--forecast looks ahead from cutoffs; leave --cutoff out")
        self._horizon = horizon = read_horizon(options.horizon, shaper.times)
        tables = (table for each in self._forecasts for table in each.tables)
        self._coverage = {table: Coverage(horizon) for table in tables}

        labels, inputs = {}, {}
        for each in self._forecasts:
            if each.name in labels:
                raise UsageError(f"two forecasts are called '{each.name}'")
            labels[each.name] = "binary" if each.operator else "number"
            names = {f"{n + 1} back": [n, n + 1] for n in range(3)}
            for name, windows in (names | {"mean": [0, WINDOWS]}).items():
                source = {"forecast": each.text, "horizon": horizon, "windows": windows}
                inputs[f"earlier {each.name}, {name}"] = source
        texts = [each.text for each in self._forecasts]
        given: dict[str, Any] = {
            "forecast": texts,
            "horizon": as_stored(options.horizon),
        }
        if shaper.is_own_time:
            given["cutoff"] = shaper.cutoff
        if shaper.schema.grouping and options.where:
            # It picks the events that the labels are made of.
            given["where"] = listed(options.where)
        self._table = ForecastLabels(labels, inputs, given)

    def see(self, table: str, times: Array) -> None:
        if table in self._coverage:
            self._coverage[table].add(times)

    def expect(self, records: Examples, part: int) -> None:
        """Every example gets its labels from its own rows."""

    def close(self) -> None:
        """It holds nothing open."""

    @cached_property
    def _span(self) -> tuple[int, int]:
        check_horizon(self._shaper.options.horizon, self._shaper.times)
        spans = {table: each.span() for table, each in self._coverage.items()}
        for table in (table for table, span in spans.items() if span is None):
            field = self._shaper.times.clocks[table].field
            raise UsageError(f"no row has a time in '{field}' to forecast from")
        starts, ends = zip(*filter(None, spans.values()), strict=True)
        return max(starts), min(ends)

    @cached_property
    def _cutoffs(self) -> Array:
        """From the last whose window is whole, back in steps of whole horizons."""
        (start, end), horizon = self._span, self._horizon
        last = end - horizon
        if horizon % _DAY == 0 and last - last % _DAY >= start:
            last -= last % _DAY
        count = max((last - start) // horizon + 1, 0)
        backs = range(0, count, max(math.ceil(count / MOST_CUTOFFS), 1))
        cutoffs = np.array([last - horizon * each for each in backs][::-1], np.int64)
        return np.asarray(cutoffs[self._covers(cutoffs)])

    def _covers(self, cutoffs: Array) -> Array:
        start, end = self._span
        covered = (start <= cutoffs) & (cutoffs <= end - self._horizon)
        for each in self._forecasts:
            covered[covered] = self._coverage[each.tables[0]].has_rows(cutoffs[covered])
        return covered

    def attach(self, examples: Examples, part: int, tables: Any) -> Examples:
        """An example for each cutoff by which it had begun, with its labels."""
        facts, trees, cutoffs = examples.facts, np.arange(len(examples)), np.arange(0)
        if "cutoff" in facts:
            if len(trees):
                trees = np.flatnonzero(self._covers(facts["cutoff"]))
            cutoffs = facts["cutoff"][trees]
        elif len(examples):
            begins = facts.get("time", np.full(len(examples), NO_TIME + 1))[:, None]
            trees, steps = np.nonzero((begins != NO_TIME) & (begins <= self._cutoffs))
            cutoffs = self._cutoffs[steps]
        whole = replace(examples, facts={})
        if joins := [field for each in self._forecasts for field in each.joins]:
            whole = tables.link(whole, joins)
        labels = {
            f"forecast:{e.name}": e.windows(whole.forest).labels(
                trees, cutoffs, self._horizon
            )
            for e in self._forecasts
        }
        self._shaper.tally.add("forecast", self._report, len(examples), len(trees))
        examples = with_facts(examples.view(trees), cutoff=cutoffs, **labels)
        return replace(examples, table=self._table)

    def count(self, examples: Examples) -> None:
        """Those that are left in the end."""
        for each in self._forecasts:
            values = examples.facts[f"forecast:{each.name}"]
            known = values[~np.isnan(values)]
            # A tally counts in whole numbers.
            sums = len(values), len(known), np.clip(known.sum(), -1e300, 1e300) * 1e6
            self._shaper.tally.add(each, partial(_report_balance, each), *sums)

    def _report(self, _: int, count: int) -> None:
        shaper, (start, end) = self._shaper, self._span
        shown = shown_time if end >= EARLIEST_DATE else self._as_number
        horizon = as_stored(shaper.options.horizon)
        if not count:
            advice = "an earlier --cutoff" if shaper.cutoff else "a shorter --horizon"
            fields = [f"'{shaper.times.clocks[each].field}'" for each in self._coverage]
            raise UsageError(
                f"by {' and '.join(fields)}, "
                f"the data runs from {shown(start)} to {shown(end)}, and covers no "
                f"example's window of {horizon}; give {advice}"
            )
        if shaper.cutoff is None:
            first, last = map(shown, self._cutoffs[[0, -1]])
            note(
                f"Forecasting {horizon} ahead from "
                f"{counted(len(self._cutoffs), 'cutoff')}, {first} to {last}; "
                f"the data ends at {shown(end)}."
            )

    def _as_number(self, time: int) -> str:
        return f"{time / NANOSECONDS[self._shaper.times.unit or 's']:g}"


def _report_balance(forecast: Forecast, _: int, count: int, millionths: int) -> None:
    if not count:
        raise UsageError(f"--forecast '{forecast.text}': no window has a number there")
    mean, examples = millionths / 1e6 / count, counted(count, "example")
    if forecast.operator:
        note(f"'{forecast.name}' is true in {mean:.1%} of {examples}.")
    else:
        note(f"'{forecast.name}' has a mean of {mean:.4g} in {examples}.")
