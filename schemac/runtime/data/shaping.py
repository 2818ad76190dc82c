"""From records to examples: items, filters, groups, keys and labels.

These add to the examples' facts:

items: the example's index in each list on the way to it.
item: its index among its record's examples, or in its list if there is only one.
key: a stand-in for its key, and `keyed`: whether it has one.
cutoff, newest: its cutoff, and the time of the newest event in all the input.
row: its row in the label table, or -1.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..imports import need
from ..schema.errors import UsageError, counted, note
from ..schema.tables import Schema
from ..schema.tests import check, parse_test
from .batch import Examples
from .columns import Array
from .tests import gather_keys, passes


def with_facts(examples: Examples, **facts: Array) -> Examples:
    return replace(examples, facts={**examples.facts, **facts})


class Shaper:
    """`shape` works on a few records at a time, and `finish` may need them all."""

    def __init__(self, schema: Schema, options: Any) -> None:
        self._schema, grouping = schema, schema.grouping
        self._tests = [parse_test(each) for each in _listed(options.where)]
        for test in self._tests:
            path = schema.find(test.field)
            try:
                check(path, test)
            except UsageError as error:
                raise UsageError(f"'{test}': {error}") from None
        self._seen = self._kept = 0

        self._cutoff = None if options.cutoff is None else str(options.cutoff)
        is_timeless = self._cutoff == "none"
        self._cutoff = None if is_timeless else self._cutoff
        if self._cutoff is not None and not (grouping and grouping.time):
            raise UsageError(
                "--cutoff drops events by their time, so it needs a package compiled "
                "with --group-by FIELD --time FIELD"
            )
        key = options.key
        if options.labels is not None and grouping:
            key = key or grouping.key
        self._key = None if key is None else split_key_option(key)[0]
        if self._key is not None and not schema.find(self._key).scalars:
            raise UsageError(f"'{self._key}' cannot be a key: it is a record")

        # Read first, so that a mistake shows before the records are decoded.
        self._table = None
        if options.labels is not None:
            self._table = need("tools.tables.joining", "a label table").open_table(
                options.labels,
                key,
                _listed(options.label),
                self._cutoff,
                options.limits,
            )
            if is_timeless or self._cutoff or not (grouping and grouping.time):
                self._table.dated.clear()
        elif options.label:
            raise UsageError("--label needs a table: --labels FILE")

    def shape(self, examples: Examples) -> Examples:
        if item := self._schema.item:
            examples = need("data.items").each_item(examples, item)
        if self._tests:
            passed = [passes(examples.forest, test) for test in self._tests]
            kept = np.flatnonzero(np.all(passed, axis=0))
            self._seen, self._kept = self._seen + len(examples), self._kept + len(kept)
            examples = replace(select(examples, kept), filtered=True)
        return examples if self._schema.grouping else self._with_keys(examples)

    def report(self) -> None:
        if self._tests:
            noun = "event" if self._schema.grouping else "example"
            tests = " and ".join(map(str, self._tests))
            note(f"Kept {self._kept:,} of {counted(self._seen, noun)} where {tests}.")

    def finish(self, examples: Examples) -> Examples:
        if self._schema.grouping:
            groups = need("data.groups").group_events(examples, self._schema.grouping)
            events = counted(len(examples), "event")
            note(f"Grouped {events} into {counted(len(groups), 'example')}.")
            examples = self._with_keys(groups)
        if len(examples) and self._table:
            examples = need("tools.tables.joining").join(examples, self._table)
        elif len(examples) and self._cutoff is not None:
            examples = need("data.groups").cut_off_at(examples, self._cutoff)
        return examples

    def _with_keys(self, examples: Examples) -> Examples:
        if self._key is None:
            return examples
        keys = gather_keys(examples.forest, self._schema.find(self._key))
        examples = with_facts(examples, key=keys.values, keyed=keys.mask())
        return replace(examples, key=self._key)


def select(examples: Examples, positions: Any) -> Examples:
    """Items share their context, which a copy would repeat for each."""
    return (examples.view if "item" in examples.facts else examples.take)(positions)


def split_key_option(key: str) -> tuple[str, list[str]]:
    """The field of FIELD or FIELD=COLUMN, and the headings that its column may have."""
    if named := re.fullmatch(r"(.+)=([^\]]+)", key):
        return named[1], [named[2]]
    last = re.search(r"\[[\"']?(.*?)[\"']?\]$|([^.]*)$", key)
    return key, [key, last[1] or last[2] or key] if last else [key]


def identifiers(examples: Examples) -> dict[str, Any]:
    """By the name of its column in a prediction: a fact, or the path of a key."""
    schema = examples.forest.schema
    if schema.grouping:
        return {schema.grouping.key: schema.find(schema.grouping.key)}
    own = need("data.items").identifiers(examples, schema.item) if schema.item else {}
    return {"record": "record", **own}


def shown_fact(name: str, examples: Examples) -> Any:
    """One value for each example; a cutoff is in ISO 8601."""
    fact = examples.facts[name]
    if name == "cutoff":
        times, is_whole = fact.astype("datetime64[ns]"), not (fact % 10**9).any()
        fact = np.datetime_as_string(times, "s" if is_whole else "ns", "UTC")
    return fact.tolist()


def _listed(value: str | Sequence[str] | None) -> Sequence[str]:
    return [value] if isinstance(value, str) else value or ()
