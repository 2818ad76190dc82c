"""`--forecast`: an aggregate of each example's rows within a window of time."""

import re
from typing import Any

import numpy as np

from ..schema.errors import UsageError, did_you_mean
from ..schema.literals import parse_number
from ..schema.paths import Path, Route, Step
from ..schema.tables import Field, Schema
from ..schema.tests import OPERATORS, check, parse_test
from .columns import Array, join
from .conversions import NO_TIME, as_floats
from .cutoffs import clocks_of
from .forest import Forest
from .history import History, without_unset
from .selection import descend, follow, gather
from .tests import compare, gather_times

_FORECAST = re.compile(
    r"\s*([^=]*[^=\s])\s*=\s*(\w+)\s*\((.*)\)\s*(?:(==|!=|<=|>=|<|>)\s*(\S+))?\s*"
)
_REDUCTIONS = {"sum": np.add, "mean": np.add, "min": np.minimum, "max": np.maximum}
_AGGREGATES = "count", *_REDUCTIONS


class Forecast:
    """NAME=AGG(FIELD)[OP VALUE], in a schema."""

    def __init__(self, text: str, schema: Schema) -> None:
        self.text, self._schema = text, schema
        try:
            self._parse(text)
            self._way, self._path = self._locate()
            self._check()
        except UsageError as error:
            raise UsageError(f"--forecast '{text}': {error}") from None

    def _parse(self, text: str) -> None:
        if not (found := _FORECAST.fullmatch(text)):
            example = "as in 'churned=count(orders)==0'"
            raise UsageError(f"write NAME=AGG(FIELD)[OP VALUE], {example}")
        self.name, self._aggregate, inner, self.operator, value = found.groups()
        if self._aggregate not in _AGGREGATES:
            hint = did_you_mean(found[2], _AGGREGATES)
            hint = hint or f"; use {', '.join(_AGGREGATES)}"
            raise UsageError(f"unknown aggregate '{found[2]}'{hint}")
        self._test, self._value = parse_test(inner), parse_number(value or "0")
        if self._value is None:
            raise UsageError(f"'{value}' is not a number")

    def _locate(self) -> tuple[list[Step[Field]], Path[Field] | None]:
        """The steps to the last table on FIELD's path, and the rest of that path."""
        schema, way = self._schema, list[Step[Field]]()
        if schema.grouping:
            way += map(Step, schema.example_type.fields)
            # A group's events have no FIELD, but go by the name of their list.
            names = [each.label for each in schema.root.fields]
            if str(self._test) == way[0].field.name not in names:
                return way, None
        check(path := schema.find(self._test.field), self._test)
        if path.named[0].start:
            raise UsageError("name the field by its path from the record")
        steps = path.named[0].steps
        ends = [end for end, each in enumerate(steps, 1) if each.field in schema.joins]
        count = max(ends, default=0)
        rest = (Route(each.steps[count:]) for each in path.named)
        return [*way, *steps[:count]], Path(path.text, rest) if steps[count:] else None

    def _check(self) -> None:
        schema, field = self._schema, self._test.field
        self.joins: list[Any] = [
            each.field for each in self._way if each.field in schema.joins
        ]
        tables = [*[""] * bool(schema.grouping), *(each.name for each in self.joins)]
        if not (timed := [each for each in tables if each in clocks_of(schema)]):
            raise UsageError(f"'{field}' is in no group or joined table with a --time")
        # The tables whose times show what the data covers.
        self.tables = timed
        meanings = (
            {e.scalar.meaning for e in self._path.scalars} if self._path else set()
        )
        is_number = meanings & {"number", "flag", "text", "duration"}
        if self._aggregate != "count" and (self._test.operator or not is_number):
            raise UsageError(f"{self._aggregate} takes a field of numbers")

    def windows(self, forest: Forest) -> "Windows":
        """A row counts from when it and all the rows above it exist."""
        rows, owners = forest.roots, np.arange(len(forest))
        times = np.full(len(rows), NO_TIME)
        for step in self._way:
            links = follow(forest, step, rows)
            rows, times = links.rows, times.repeat(links.lengths)
            owners = owners.repeat(links.lengths)
            if (own := self._times(forest, step.field, rows)) is not None:
                kept = own != NO_TIME
                rows, owners = rows[kept], owners[kept]
                times = np.maximum(times, own)[kept]
            if self._repeats_key(step.field):
                order = np.lexsort((times, rows, owners))
                pairs = np.stack([owners, rows])[:, order]
                kept = order[np.diff(pairs, prepend=-1).any(0)]
                rows, owners, times = rows[kept], owners[kept], times[kept]
        begins = np.full(len(forest), 2**63 - 1)
        np.minimum.at(begins, owners, times)
        places, values = self._values(forest, rows)
        return Windows(self, History(owners[places], times[places]), values, begins)

    def _repeats_key(self, field: Any) -> bool:
        """Whether all of an entity's rows hold the same rows here, which count once."""
        if field not in self.joins:
            return False
        parents = [each.theirs for each in self.joins if each.name == field.parent]
        grouping = self._schema.grouping
        return bool(
            field.reference == (parents[0] if parents else grouping and grouping.key)
        )

    def _times(self, forest: Forest, field: Any, rows: Array) -> Array | None:
        is_events = forest.is_grouped and field in forest.root.fields
        clock = self._schema.grouping if is_events else field
        if not getattr(clock, "time", None):
            return None
        path = self._schema.find(clock.time, None if is_events else field.child)
        times = gather_times(forest, path, clock.unit, rows)
        return without_unset(times, times.max(initial=0))

    def _values(self, forest: Forest, rows: Array) -> tuple[Array, Array]:
        """What is aggregated, and which of the rows each is from."""
        places, path = np.arange(len(rows)), self._path
        if path and not path.scalars:
            places = descend(forest, path.named[0].steps, rows, places)[1]
        if not (path and path.scalars):
            return places, np.ones(len(places))
        parts = []
        for column, scalar, owners, _, _ in gather(forest, path, rows):
            values = np.ones(len(owners))
            if self._aggregate != "count":
                values = as_floats(column, scalar)
            elif self._test.operator:
                values[
                    ~compare(column, scalar, self._test.operator, self._test.value)
                ] = np.nan
            parts.append((owners[known := ~np.isnan(values)], values[known]))
        return join([each[0] for each in parts]), join([each[1] for each in parts])

    def outcomes(self, values: Array, starts: Array, ends: Array) -> Array:
        """For each span of the values, its label; NaN if it has none."""
        counts = ends - starts
        totals: Array = counts.astype(float)
        if reduction := _REDUCTIONS.get(self._aggregate):
            bounds = np.stack([starts, ends], axis=1).ravel()
            totals = reduction.reduceat(np.append(values, 0), bounds)[::2]
            totals[counts == 0] = 0 if self._aggregate == "sum" else np.nan
        if self._aggregate == "mean":
            totals /= np.maximum(counts, 1)
        if not self.operator:
            return totals
        passed = OPERATORS[self.operator](totals, self._value)
        return np.where(np.isnan(totals), np.nan, passed)


class Windows:
    def __init__(
        self, forecast: Forecast, history: History, values: Array, begins: Array
    ) -> None:
        self._forecast, self._history = forecast, history
        # For each tree, the time of its first row.
        self._values, self.begins = values[history.order], begins

    def labels(self, trees: Array, cutoffs: Array, horizon: int) -> Array:
        """Of the rows in (cutoff, cutoff + horizon]."""
        starts, ends = (self._history.ends(trees, cutoffs + e) for e in (0, horizon))
        return self._forecast.outcomes(self._values, starts, ends)

    def earlier(self, cutoffs: Array, horizon: int, count: int) -> Array:
        """(trees, count): each one's labels in the windows that closed last."""
        ages = horizon * np.arange(1, count + 1.0)
        is_known = cutoffs[:, None] - ages >= self.begins[:, None]
        trees, backs = np.nonzero(is_known)
        labels = np.full(is_known.shape, np.nan)
        starts = cutoffs[trees] - horizon * (backs + 1)
        labels[is_known] = self.labels(trees, starts, horizon)
        return labels
