"""Giving examples the labels, cutoffs and inputs that a table has for their keys."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...data.batch import Examples
from ...data.conversions import as_floats, keys_of
from ...data.history import History
from ...data.selection import gather
from ...data.shaping import Shaper, listed, split_key_option, with_facts
from ...schema.errors import (
    DataError,
    UsageError,
    counted,
    did_you_mean,
    note,
    shown,
    warn,
)
from ...schema.scalars import DOUBLE
from . import earlier
from .cutoffs import as_stored, check_horizon, read_cutoffs, read_horizon
from .files import KEY, read_table
from .store import Store
from .table import SCALARS, LabelKind, LabelTable, Rows

_KINDS: dict[str, LabelKind] = {
    **{each: each for each in SCALARS},
    "bool": "binary",
    "text": "category",
}


class Labeller:
    def __init__(self, shaper: Shaper) -> None:
        self._shaper, options, cutoff = shaper, shaper.options, shaper.cutoff
        if shaper.key_option is None:
            raise UsageError("--labels needs --key FIELD, which identifies an example")
        self._labels = dict(map(_parse_column, listed(options.label)))
        self._inputs = dict(map(_parse_column, listed(options.inputs)))
        if not (self._labels or self._inputs) and cutoff is None:
            raise UsageError("--labels needs --label COLUMN, the column to learn")
        if "" in (*self._labels, *self._inputs, cutoff):
            raise UsageError(
                "--label and --cutoff need a column's name, and one is empty"
            )
        for name in self._labels.keys() & self._inputs:
            raise UsageError(f"'{name}' is a label, so it cannot be an input")
        self._weights = [*listed(options.weight)]
        self._cutoff, self._horizon = shaper.cutoff_column, self._read_horizon()

        # The table of the examples, and then any of earlier labels.
        self._stores: dict[str, tuple[Store, str | None]] = {}
        with ExitStack() as stack:
            if options.labels is not None:
                others = [*self._inputs, *self._weights]
                self._open(stack, "own", options.labels, self._cutoff, others)
            if (past := options.past_labels) is not None:
                file, column = past if isinstance(past, tuple) else (past, None)
                self._open(
                    stack, "past", file, column or self._cutoff or self._dated(file), []
                )
            self.close = stack.pop_all().close

    def _read_horizon(self) -> int | None:
        shaper, options = self._shaper, self._shaper.options
        if options.labels is None and self._inputs:
            raise UsageError("--input needs a table: --labels FILE")
        if options.horizon is None and options.past_labels is None:
            return None
        if options.horizon is None or shaper.cutoff is None or not self._labels:
            raise UsageError(
                "earlier labels need --label, --cutoff, and --horizon: how long after "
                "its cutoff a label is known"
            )
        return read_horizon(options.horizon, shaper.times)

    def _open(
        self,
        stack: ExitStack,
        role: str,
        file: Any,
        cutoff: str | None,
        others: list[str],
    ) -> None:
        shaper, field = self._shaper, str(self._shaper.key)
        names = [*self._labels, *others, *filter(None, [cutoff])]
        scalars = [each.scalar for each in shaper.schema.find(field).scalars]
        # Rows to predict for need have no labels, where another table has earlier ones.
        has_past = role == "own" and shaper.options.past_labels is not None
        wanted, optional = self._wanted(names), [*self._labels] * has_past
        try:
            store = Store(file, wanted, field, scalars, shaper.reading.limits, optional)
        except DataError as error:
            lacking = (f"no column '{each}'" for each in self._labels)
            if self._horizon and role == "own" and error.reason.startswith((*lacking,)):
                error.reason += ". For rows with no labels, give --past-labels FILE too"
            raise
        self._stores[role] = stack.enter_context(closing(store)), cutoff
        if role == "own" and not store.count:
            raise DataError("the table has no rows", store.head.source)

    def _wanted(self, names: Sequence[str]) -> dict[str, Sequence[str]]:
        headings = split_key_option(str(self._shaper.key_option))[1]
        return {KEY: headings} | {name: [name] for name in names}

    def _dated(self, file: Any) -> str:
        wanted, limits = self._wanted([*self._labels]), self._shaper.reading.limits
        with closing(read_table(file, wanted, limits)) as chunks:
            head = next(chunks)
        if len(head.dated) != 1:
            raise UsageError(
                f"{head.source} needs one column of times, the cutoffs of its labels, "
                f"and has {len(head.dated)}"
            )
        return head.dated[0]

    def expect(self, records: Examples, part: int) -> None:
        found = gather(records.forest, records.forest.schema.find(self._shaper.key))
        for store, _ in self._stores.values():
            store.expect(found, part)

    @cached_property
    def _tables(self) -> dict[str, LabelTable]:
        shaper, options, tables = self._shaper, self._shaper.options, {}
        given = {
            "key": shaper.key_option,
            "cutoff": shaper.cutoff,
            "label": [*self._labels],
        }
        given |= {"inputs": [*self._inputs]} if self._inputs else {}
        if self._horizon:
            check_horizon(options.horizon, shaper.times)
            given["horizon"] = as_stored(options.horizon)
        is_timeless = options.cutoff is not None or not shaper.times.clocks
        for role, (store, _) in self._stores.items():
            head, samples = store.head, store.match(is_whole=role == "own")
            tables[role] = LabelTable(
                head.source,
                samples,
                head.decimal_commas_likely,
                [] if is_timeless else head.dated,
                self._labels,
                self._inputs,
                self._horizon,
                given,
            )
        return tables

    def attach(self, examples: Examples, part: int, joined: object) -> Examples:
        """Give each example its row; with cutoffs, make an example of each row."""
        if not len(examples):
            return examples
        keys = examples.facts["key"][examples.facts["keyed"]]
        if self._shaper.options.key is None and len(np.unique(keys)) < len(keys):
            raise UsageError(
                f"several records have the same '{self._shaper.key}', so say which "
                "field the table is joined on: --key FIELD"
            )
        rows = {role: self._rows(role, part) for role in self._stores}
        if "own" in rows:
            examples = self._with_rows(examples, rows["own"])
        if self._horizon:
            dated = [e for role, e in rows.items() if self._stores[role][1]]
            facts = earlier.summaries(examples, dated, self._labels, self._horizon)
            examples = with_facts(examples, **facts)
            known = np.any([facts[f"earlier:{e}:count"] for e in self._labels], 0).sum()
            self._shaper.tally.add(
                "earlier", self._report_earlier, len(examples), known
            )
        table = self._tables.get("own") or replace(self._tables["past"], labels={})
        return replace(examples, table=table)

    def _report_earlier(self, total: int, known: int) -> None:
        more = "" if "past" in self._stores else "; --past-labels FILE adds more"
        note(f"{known:,} of {counted(total, 'example')} have earlier labels{more}.")

    def _rows(self, role: str, part: int) -> Rows:
        table, (store, column) = self._tables[role], self._stores[role]
        keys, lines, cells = store.rows(part)
        cutoffs = np.zeros(len(keys), np.int64)
        if column and len(keys):
            read = partial(read_cutoffs, times=self._shaper.times)
            cutoffs[:] = table.parse(column, "cutoff", cells[column], lines, read)
        return self._without_duplicates(Rows(table, keys, cutoffs, lines, cells))

    def _with_rows(self, examples: Examples, rows: Rows) -> Examples:
        history, facts = History(rows.keys, rows.cutoffs), examples.facts
        starts, ends = history.span(facts["key"])
        offsets, picks = history.rows(starts, np.where(facts["keyed"], ends, starts))
        counts, source = np.diff(offsets), rows.table.source

        def report(lacking: int, total: int) -> None:
            warn(f"{source}: no row for {lacking:,} of {counted(total, 'example')}")

        self._shaper.tally.add("no row", report, (counts == 0).sum(), len(counts))
        if self._shaper.cutoff is not None:
            examples = examples.view(np.arange(len(counts)).repeat(counts))
            if self._cutoff:
                examples = with_facts(examples, cutoff=rows.cutoffs[picks])
        else:
            picks = np.append(picks, -1)[np.where(counts, offsets[:-1], -1)]
        names = [*self._labels, *self._inputs]
        own = {f"cell:{name}": np.append(rows.cells[name], "")[picks] for name in names}
        for name in self._weights:
            column, owners = rows.table.values(
                name, DOUBLE, rows.cells[name], rows.lines
            )
            weights = np.full(len(rows.keys) + 1, np.nan)
            weights[owners] = as_floats(column, DOUBLE)
            own["weight"] = weights[picks]
        return with_facts(examples, line=np.append(rows.lines, -1)[picks], **own)

    def _without_duplicates(self, rows: Rows) -> Rows:
        """One row for each key and cutoff; none where rows disagree."""
        order, table = np.lexsort((rows.cutoffs, rows.keys)), rows.table
        repeats = (np.diff(rows.keys[order]) == 0) & (np.diff(rows.cutoffs[order]) == 0)
        if not repeats.any():
            return rows
        runs = np.cumsum(np.append(True, ~repeats)) - 1
        disputed = np.zeros(len(order), bool)
        for name in rows.cells.keys() & {*self._labels, *self._inputs}:
            scalar = SCALARS[table.kind_of(name)]
            column, owners = table.values(name, scalar, rows.cells[name], rows.lines)
            codes = np.full(len(order), -1)
            codes[owners] = np.unique(keys_of(column, DOUBLE), return_inverse=True)[1]
            disputed[runs[1:][repeats & (np.diff(codes[order]) != 0)]] = True
        row = order[1:][repeats].min()
        first = f"{shown(rows.cells[KEY][row])} on line {rows.lines[row]}"

        def report(count: int, lost: int) -> None:
            message = (
                f"{table.source}: {counted(count, 'duplicate row')}, such as {first}"
            )
            ending = f"; no label for {counted(lost, 'key')} whose rows disagree"
            warn(message + ending * bool(lost))

        self._shaper.tally.add(id(table), report, repeats.sum(), disputed.sum())
        return rows.take(order[np.append(True, ~repeats) & ~disputed[runs]])


def _parse_column(text: str) -> tuple[str, LabelKind | None]:
    name, colon, kind = text.rpartition(":")
    if not colon:
        return text, None
    if kind not in _KINDS:
        hint = did_you_mean(kind, _KINDS) or f"; the kinds are {', '.join(SCALARS)}"
        raise UsageError(f"'{text}': unknown kind '{kind}'{hint}")
    return name, _KINDS[kind]
