"""From records to examples: items, filters, groups, labels, cutoffs and joins.

These add to the examples' facts:

items: the example's index in each list on the way to it.
item: its index among its record's examples, or in its list if there is only one.
key: a stand-in for its key, and `keyed`: whether it has one.
group: a stand-in for its group's key.
time: its `--time`; for a group, its first.
cutoff, newest: its cutoff, and the time of the newest event in all the input.
timeless: there if the user said that there is no cutoff.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..imports import has_tools, need
from ..schema.errors import UsageError, counted, did_you_mean, note, warn
from ..schema.tests import Test, check, parse_test
from ..schema.times import parse_time
from .batch import Examples
from .columns import Array
from .conversions import NO_TIME
from .cutoffs import Times, spelled
from .history import FEWEST_TO_REFUSE, Tally, refuse_unreadable
from .selection import gather
from .tests import gather_keys, gather_times, passes

Texts = str | Sequence[str] | None


@dataclass(frozen=True)
class ExampleOptions:
    """The keyword arguments of `load` and `stream` that make examples of records."""

    # Tests, such as "total>0", that an example must pass.
    where: Texts = None
    # The FIELD[=COLUMN] that identifies an example. The model never sees it.
    key: str | None = None
    # A CSV or Parquet file or a data frame, its COLUMN[:KIND] to learn, and to read.
    labels: Any = None
    label: Texts = None
    inputs: Texts = None
    # Its column of how much each example counts in `fit`.
    weight: str | None = None
    # The table's column of times after which events are dropped; or one such time.
    cutoff: object = None
    # NAME=AGG(FIELD)[OP VALUE], which makes labels of the rows after each cutoff.
    forecast: Texts = None
    # How long after its cutoff a label is known, such as "28d".
    horizon: object = None
    # A table like `labels`, whose rows are only inputs; or it and its cutoffs' column.
    past_labels: Any = None
    # The source of each joined table, and its format where that is not detected.
    joins: Mapping[str, Any] | None = None
    join_formats: Mapping[str, str] | None = None


def with_facts(examples: Examples, **facts: Array) -> Examples:
    return replace(examples, facts={**examples.facts, **facts})


class Shaper:
    """`shape` works on a few records at a time, and `finish` may need them all."""

    def __init__(self, reader: Any, reading: Any, **given: Any) -> None:
        self.reader, self.reading = reader, reading
        self.schema = schema = reader.schema
        self.options = options = ExampleOptions(**given)
        self.times, self.tally = Times(schema), Tally()
        tests = [self._test(each) for each in listed(options.where)]
        # Those of joined rows wait for the cutoffs.
        self.later_tests = [each for each in tests if self._is_joined(each.field)]
        self._tests = [each for each in tests if each not in self.later_tests]
        self._kept = Tally()

        self.joined = self._by_table(options.joins)
        self._formats = self._by_table(options.join_formats)
        # A key of each joined table, for messages.
        self.samples: dict[str, object] = {}
        self._check_cutoff()
        self._check_labels()
        # What gives the examples their labels and cutoffs, within a `with` block.
        self.labeller: Any = None
        self.needs_all = bool(schema.grouping or schema.joins or self.has_labels)

    def _check_cutoff(self) -> None:
        """It is one time, the record's own, or else a column of the label table."""
        self.cutoff = cutoff = spelled(self.options.cutoff)
        if cutoff is not None and not self.times.clocks:
            raise UsageError(
                "--cutoff drops events by their time, so it needs a package compiled "
                "with --time FIELD, and --group-by or --join"
            )
        self.is_own_time = bool(cutoff) and cutoff == getattr(self.schema, "time", None)
        is_name = parse_time(cutoff or "") is None and not self.is_own_time
        has_table = self.options.labels is not None
        self.cutoff_column = cutoff if is_name and has_table else None
        # The earliest of the examples' cutoffs so far.
        self.earliest = 2**63 - 1

    def _check_labels(self) -> None:
        options = self.options
        tables = options.labels, options.past_labels, options.forecast or None
        self.has_labels = any(each is not None for each in tables)
        for name in ("label", "inputs", "horizon"):
            if getattr(options, name) and not self.has_labels:
                flag, other = name.removesuffix("s"), ", or --forecast" * (
                    name == "horizon"
                )
                raise UsageError(f"--{flag} needs a table: --labels FILE{other}")
        if options.weight and options.labels is None:
            raise UsageError(
                "here, weight is a column of `labels`; give a FIELD to fit"
            )
        is_implied = options.key is None and self.has_labels
        self.key_option = self._own_key() if is_implied else options.key
        self.key = self.key_option and split_key_option(self.key_option)[0]
        if self.key is not None and not self.schema.find(self.key).scalars:
            raise UsageError(f"'{self.key}' cannot be a key: it is a record")
        if self.key and self._is_joined(self.key):
            raise UsageError(f"'{self.key}' cannot be a key: it is in a joined table")

    def _test(self, text: str) -> Test:
        path = self.schema.find((test := parse_test(text)).field)
        try:
            check(path, test)
            if self.schema.grouping and self._is_joined(test.field):
                raise UsageError("--where filters the events before they are joined")
        except UsageError as error:
            raise UsageError(f"'{test}': {error}") from None
        return test

    def _is_joined(self, text: str) -> bool:
        joins = self.schema.joins
        if not joins:
            return False
        route, own = self.schema.find(text).named[0], self.reader.readers[""].schema
        tables = {each.__bases__[0] for each in own.types}
        is_foreign = route.start is not None and route.start.table not in tables
        return is_foreign or any(step.field in joins for step in route.steps)

    def _by_table(self, given: Any) -> Mapping[str, Any]:
        names = [each.name for each in self.schema.joins]
        if not isinstance(given := {} if given is None else given, Mapping):
            raise UsageError("joins is a dict, from each join's name to its data")
        for name in (each for each in given if each not in names):
            listing = f"; its joins are {', '.join(names)}" if names else ""
            hint = did_you_mean(str(name), names) or listing
            raise UsageError(f"this package has no --join called '{name}'{hint}")
        return given

    def _own_key(self) -> str | None:
        if self.schema.grouping:
            return str(self.schema.grouping.key)
        keys = self.schema.keys if self.schema.joins and not self.schema.item else []
        return keys[0] if len(keys) == 1 else None

    def __enter__(self) -> Self:
        # First, so that a mistake in a table shows before the records are decoded.
        if self.options.forecast:
            self.labeller = need("tools.tables.forecasting", "a forecast").Forecaster(
                self
            )
        elif self.has_labels:
            self.labeller = need("tools.tables.joining", "a label table").Labeller(self)
        return self

    def __exit__(self, *_: object) -> None:
        if self.labeller:
            self.labeller.close()

    def shape(self, examples: Examples) -> Examples:
        schema, grouping = self.schema, self.schema.grouping
        if schema.item:
            examples = need("data.items").each_item(examples, schema.item)
        if clock := self.times.clocks.get(""):
            # Whatever `--where` says, these show what span of time the data covers.
            times = gather_times(examples.forest, schema.find(clock.field), clock.unit)
            examples = with_facts(examples, time=times)
            self._see("", times)
        examples = self.filtered(examples, self._tests, self._kept)
        if clock:
            refuse_unreadable(examples, clock.field)
        if not grouping:
            return self.with_keys(examples)
        keys = gather_keys(examples.forest, schema.find(grouping.key))
        times = examples.facts.get("time", np.full(len(examples), NO_TIME))
        examples = with_facts(examples, group=keys.values, time=times)

        def report(lost: int) -> None:
            warn(
                f"left out {counted(lost, 'event')} with no value for '{grouping.key}'"
            )

        self.tally.add("unkeyed", report, len(examples) - keys.mask().sum())
        return (
            examples
            if keys.mask().all()
            else examples.view(np.flatnonzero(keys.mask()))
        )

    def filtered(self, examples: Examples, tests: list[Test], tally: Tally) -> Examples:
        if not tests:
            return examples
        kept = np.flatnonzero(
            np.all([passes(examples.forest, e) for e in tests], axis=0)
        )

        def report(seen: int, count: int) -> None:
            noun = "event" if self.schema.grouping else "example"
            where = " and ".join(map(str, tests))
            note(f"Kept {count:,} of {counted(seen, noun)} where {where}.")

        tally.add("where", report, len(examples), len(kept))
        return replace(select(examples, kept), filtered=True)

    def report(self) -> None:
        self._kept.report()

    def rows_of(self, join: Any, merge: bool = False) -> Iterator[Examples]:
        """A joined table's rows that have a key, with the facts "key" and "time"."""
        reader, source = self.reader.readers[join.name], self.joined.get(join.name, [])
        reader.options({"format": (name := self._formats.get(join.name))})
        count, linking = 0, need("data.linking")
        for part in reader.parts(
            source, replace(self.reading, format=name), None, merge
        ):
            if isinstance(part, Examples):
                found = gather(part.forest, reader.schema.find(join.theirs))
                owners, keys = join.keys(found)
                order, count = np.argsort(owners, kind="stable"), count + len(part)
                if self.samples.get(join.name) is None:
                    self.samples[join.name] = linking.sample_of(found)
                times = np.full(len(part), NO_TIME)
                if join.time:
                    times = gather_times(
                        part.forest, reader.schema.find(join.time), join.unit
                    )
                    refuse_unreadable(with_facts(part, time=times), join.time)
                    self._see(join.name, times)
                rows = with_facts(part, time=times).view(owners[order])
                yield with_facts(rows, key=keys[order])
        if count >= FEWEST_TO_REFUSE and self.samples[join.name] is None:
            raise UsageError(f"no row of '{join.name}' has a value for '{join.theirs}'")

    def _see(self, table: str, times: Array) -> None:
        self.times.see(table, times)
        if self.options.forecast:
            self.labeller.see(table, times)

    def finish(self, records: Examples) -> Examples:
        """With all the records, and so all the joined tables, in memory."""
        if not self.needs_all:
            return records
        tables = {
            e.name: Examples.join([*self.rows_of(e, True)]) for e in self.schema.joins
        }
        if self.labeller:
            self.labeller.expect(records, 0)
        examples: Examples = next(need("data.assembly").assemble(self, records, tables))
        self.tally.report()
        return examples

    def in_parts(self, source: Any) -> Iterator[Any]:
        """Skipped records, then examples. The tools bound the memory that it takes."""
        if has_tools():
            yield from need("tools.partition.partitions").in_parts(self, source)
        else:
            data = self.reader.load(source, **vars(self.reading), **vars(self.options))
            yield from (*data.skipped, data.examples)

    def with_keys(self, examples: Examples) -> Examples:
        if self.key is None:
            return examples
        keys = gather_keys(examples.forest, self.schema.find(self.key))
        examples = with_facts(examples, key=keys.values, keyed=keys.mask())
        return replace(examples, key=self.key)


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
    schema: Any = examples.forest.schema
    if schema.grouping:
        return {schema.grouping.key: schema.find(schema.grouping.key)}
    own = need("data.items").identifiers(examples, schema.item) if schema.item else {}
    keys = {each: schema.find(each) for each in schema.keys} if schema.joins else {}
    return {"record": "record", **own, **keys}


def shown_fact(name: str, examples: Examples) -> Any:
    """One value for each example; a cutoff is in ISO 8601."""
    fact = examples.facts[name]
    if name == "cutoff":
        times, is_whole = fact.astype("datetime64[ns]"), not (fact % 10**9).any()
        fact = np.datetime_as_string(times, "s" if is_whole else "ns", "UTC")
    return fact.tolist()


def listed(value: Texts) -> Sequence[str]:
    return [value] if isinstance(value, str) else value or ()
