"""Giving examples the rows of their joined tables, as of their cutoffs."""

from collections.abc import Container, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..schema.errors import DataError, counted, note, shown
from ..schema.tables import Field
from .batch import Examples
from .columns import Array
from .forest import Forest
from .history import FEWEST_TO_REFUSE, History, Tally
from .joins import Join, Joined
from .records import json_value, python_values
from .selection import Found, gather
from .sharing import JoinedExamples, separate, types_to


class Tables:
    """Joined tables, by name: their rows, with the facts "key" and "time"."""

    def __init__(
        self, schema: Any, tables: Mapping[str, Examples], is_own_time: bool
    ) -> None:
        # A row of the record's own time may be that very record, with its label.
        self._margin = int(is_own_time)
        self._joins: list[Join] = schema.joins
        self._tables = {each: tables[each.name] for each in self._joins}
        self._histories = {
            join: History(rows.facts["key"], rows.facts["time"])
            for join, rows in self._tables.items()
        }

    def link(self, examples: Examples, whole: Container[Field] = ()) -> Examples:
        """With `whole`, only those joins, and with no limit."""
        forest, cutoffs = examples.forest, examples.facts.get("cutoff")
        for rows in self._tables.values():
            forest = with_tables(forest, rows.forest)
        timed = [each for each in self._joins if each.time and cutoffs is not None]

        def column_of(field: Field, rows: Array, limits: Array) -> Any:
            if not isinstance(field, Join):
                return None
            owners, keys = field.keys(_ours(forest, field, rows))
            history, spans = self._histories[field], np.zeros((2, len(rows)), np.int64)
            if field in whole or not whole:
                own = limits[owners] - self._margin if field in timed else None
                spans[:, owners] = history.span(keys, own)
            starts, ends = spans
            kept = starts if whole else np.maximum(starts, ends - field.latest)
            offsets, places = history.rows(kept, ends)
            held = self._tables[field].forest.roots[places]
            return Joined(offsets, held, kept - starts)

        tags = np.zeros(len(forest), np.int64) if cutoffs is None else cutoffs
        types = types_to(forest, timed), types_to(forest, self._joins)
        linked = separate(forest, tags, *types, column_of)
        return replace(JoinedExamples(**vars(examples)), forest=linked)

    def count_matches(
        self, records: Examples, samples: Mapping[str, object], tally: Tally
    ) -> None:
        """Refuse a join whose keys never match. `samples` has a key of each table."""
        for join in self._joins:
            parents = [e for j, e in self._tables.items() if j.name == join.parent]
            forest = (parents[0] if parents else records).forest
            found = gather(forest, forest.schema.find(join.reference))
            keys = join.keys(found)[1]
            starts, ends = self._histories[join].span(keys)
            report = partial(_report, join, sample_of(found), samples.get(join.name))
            tally.add(join, report, len(keys), (starts < ends).sum(), len(records))


def _ours(forest: Forest, join: Join, rows: Array) -> list[Found]:
    return gather(forest, forest.schema.find(join.ours, join.holder), rows)


def _report(join: Join, ours: object, theirs: object, *counts: int) -> None:
    keys, matched, records = counts
    if theirs is not None and not matched and records >= FEWEST_TO_REFUSE:
        raise DataError(
            f"no row of '{join.name}' matches: its '{join.theirs}' has keys such as "
            f"{shown(theirs)}, and '{join.reference}' such as {shown(ours)}. If these "
            f"records do have no rows there, give none: --with {join.name}="
        )
    if not join.parent:
        note(f"'{join.name}' has rows for {matched:,} of {counted(keys, 'key')}.")


def sample_of(found: list[Found]) -> Any:
    """One of the keys, to show; None if there is none."""
    heads = [(f.column.take(np.arange(min(len(f.owners), 9))), f.scalar) for f in found]
    values = (value for head in heads for value in python_values(*head))
    return json_value(next((each for each in values if each not in ("", b"")), None))


def with_tables(forest: Forest, source: Forest) -> Forest:
    """With the tables of one source, whose schema has copies of their types."""
    columns, sizes = list(forest.columns), forest.sizes.copy()
    for copy in source.schema.types.values():
        type_ = forest.schema.types[copy.table.__bases__[0]]
        sizes[type_.index] = size = source.sizes[copy.index]
        for field in type_.fields:
            if isinstance(field, Join):
                columns[field.index] = Joined(
                    np.zeros(size + 1, np.int64), np.arange(0)
                )
            else:
                own = getattr(copy.table, field.attribute)
                columns[field.index] = source.columns[own.index]
    return replace(forest, columns=columns, sizes=sizes)
