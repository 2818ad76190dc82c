"""The stage between exact columns and `prepare`, and the options that steer it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import UsageError, counted, note
from ..schema import Schema
from ..syntax import parse_test
from . import labels, shaping
from .cells import CellError
from .examples import Examples
from .gathering import gather_keys, passes


@dataclass(frozen=True)
class ExampleOptions:
    where: str | Sequence[str] = ()
    labels: str | os.PathLike[str] | None = None
    key: str | None = None
    label: str | Sequence[str] = ()
    cutoff: object = None


class Stage:
    """`shape` works on a few records at a time, and `finish` may need them all."""

    def __init__(
        self, schema: Schema, options: ExampleOptions, read_table: labels.TableReader
    ) -> None:
        self._schema = schema
        self._tests = []
        for test in map(parse_test, _listed(options.where)):
            path = schema.find(test.field)
            try:
                path.check(test)
            except UsageError as error:
                raise UsageError(f"'{test}': {error}") from None
            self._tests.append((path, test))
        self._seen = self._kept = 0

        grouping = schema.grouping
        self._cutoff = None if options.cutoff is None else str(options.cutoff)
        if self._cutoff is not None and not (grouping and grouping.time):
            raise UsageError(
                "--cutoff drops events by their time, so it needs a package compiled "
                "with --group-by FIELD --time FIELD"
            )
        key = options.key
        if options.labels is not None and grouping:
            key = key or grouping.key
        self._key = None if key is None else labels.split_key_option(key)[0]
        if self._key is not None and not schema.find(self._key).scalars:
            raise UsageError(f"'{self._key}' cannot be a key: it is a record")

        # Read first, so that a mistake shows before the records are decoded.
        self._table = None
        if options.labels is not None:
            self._table = labels.open_table(
                read_table, options.labels, key, _listed(options.label), self._cutoff
            )
        elif options.label:
            raise UsageError("--label needs a table: --labels FILE")
        self.keeps_all = not self._tests
        self.needs_all = grouping is not None or self._table is not None

    def shape(self, records: Examples) -> Examples:
        item = self._schema.item
        examples = shaping.each_item(records, item) if item else records
        if self._tests:
            passed = [passes(examples.forest, path, test) for path, test in self._tests]
            kept = np.flatnonzero(np.all(passed, axis=0))
            self._seen, self._kept = self._seen + len(examples), self._kept + len(kept)
            examples = replace(examples.select(kept), filtered=True)
        return examples if self._schema.grouping else self._with_keys(examples)

    def report(self) -> None:
        if self._tests:
            noun = "event" if self._schema.grouping else "example"
            tests = " and ".join(str(test) for _, test in self._tests)
            note(f"Kept {self._kept:,} of {counted(self._seen, noun)} where {tests}.")

    def finish(self, examples: Examples) -> Examples:
        if self._schema.grouping:
            groups = shaping.group_events(examples, self._schema.grouping)
            events = counted(len(examples), "event")
            note(f"Grouped {events} into {counted(len(groups), 'example')}.")
            examples = self._with_keys(groups)
        if not len(examples):
            return examples
        if self._table:
            return labels.join(examples, self._table)
        if self._cutoff is None:
            return examples
        try:
            (cutoff,) = labels.read_cutoffs([self._cutoff], examples)
        except CellError as error:
            reason = f"without --labels it is a time, and '{self._cutoff}' {error}"
            raise UsageError(f"--cutoff: {reason}") from None
        return shaping.cut_off(examples, np.full(len(examples), cutoff))

    def _with_keys(self, examples: Examples) -> Examples:
        if self._key is None:
            return examples
        keys = gather_keys(examples.forest, self._schema.find(self._key))
        examples = examples.knowing({"key": keys.values, "keyed": keys.mask()})
        return replace(examples, key=self._key)


def _listed(value: str | Sequence[str]) -> Sequence[str]:
    return [value] if isinstance(value, str) else value
