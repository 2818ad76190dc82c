"""Joining a table's labels and cutoffs to examples, by key."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array, Numbers, offsets_of, positions_in, take_ranges
from ...data.conversions import instants, keys_of
from ...data.groups import cut_off
from ...data.selection import gather
from ...data.shaping import split_key_option, with_facts
from ...data.tests import EARLIEST_DATE
from ...formats.options import Limits
from ...schema.errors import DataError, UsageError, counted, did_you_mean, shown, warn
from ...schema.literals import parse_number
from ...schema.scalars import DOUBLE, INT64, NANOSECONDS
from ...schema.times import parse_time
from . import cells
from .files import read_table
from .keys import match_keys
from .table import KEY, SCALARS, LabelKind, LabelTable

_KINDS: dict[str, LabelKind] = {
    **{each: each for each in SCALARS},
    "bool": "binary",
    "text": "category",
}
_EARLIEST_EPOCH = EARLIEST_DATE // NANOSECONDS["s"]
# In 2255. Later times do not fit in 64 bits, and would all count as one.
_LATEST = 9 * 10**18


def open_table(
    file: Any,
    key: str | None,
    labels: Sequence[str],
    cutoff: str | None,
    limits: Limits,
) -> LabelTable:
    if key is None:
        raise UsageError("--labels needs --key FIELD, which identifies an example")
    if not labels and cutoff is None:
        raise UsageError("--labels needs --label COLUMN, the column to learn")
    kinds = dict(map(_parse_label, labels))
    if "" in (*kinds, cutoff):
        raise UsageError("--label and --cutoff need a column's name, and one is empty")
    cutoff = str(datetime.now(UTC)) if cutoff == "now" else cutoff
    wanted = {KEY: split_key_option(key)[1]}
    wanted |= {name: [name] for name in kinds}
    if cutoff is not None and parse_time(cutoff) is None:
        wanted[cutoff] = [cutoff]
    table = read_table(file, wanted, limits)
    if cutoff is not None and cutoff not in wanted:
        columns = {**table.columns, cutoff: [cutoff] * len(table.lines)}
        table = replace(table, columns=columns)
    if not table.lines:
        raise DataError("the table has no rows", table.source)
    return replace(table, labels=kinds, key=key, cutoff=cutoff)


def _parse_label(text: str) -> tuple[str, LabelKind | None]:
    name, colon, kind = text.rpartition(":")
    if not colon:
        return text, None
    if kind not in _KINDS:
        hint = did_you_mean(kind, _KINDS) or f"; the kinds are {', '.join(SCALARS)}"
        raise UsageError(f"'{text}': unknown kind '{kind}'{hint}")
    return name, _KINDS[kind]


def join(examples: Examples, table: LabelTable) -> Examples:
    """Give each example its row; with cutoffs, make an example of each row."""
    forest, field = examples.forest, examples.key
    assert field is not None
    keys, keyed = examples.facts["key"], examples.facts["keyed"]
    known = np.unique(keys[keyed])
    found = [f for f in gather(forest, forest.schema.find(field)) if len(f.owners)]
    places = match_keys(table, known, found, field)
    table, places = table.take(np.flatnonzero(places >= 0)), places[places >= 0]
    cutoffs = np.zeros(len(places), np.int64)
    if table.cutoff is not None:
        cutoffs[:] = table.parse(
            table.cutoff, range(len(places)), lambda text: read_cutoffs(text, examples)
        )
    kept = _without_duplicates(table, places, cutoffs)

    offsets = offsets_of(np.bincount(places[kept], minlength=len(known) + 1))
    own = np.where(keyed, positions_in(known, keys), len(known))
    taken, picks = take_ranges(offsets, own)
    counts, rows = np.diff(taken), kept[picks]
    if lacking := int((counts == 0).sum()):
        total = counted(len(counts), "example")
        warn(f"{table.source}: no row for {lacking:,} of {total}")
    examples = replace(examples, table=table)
    if table.cutoff is not None:
        examples = examples.view(np.arange(len(counts)).repeat(counts))
        return cut_off(with_facts(examples, row=rows), cutoffs[rows])
    row = np.full(len(counts), -1)
    row[counts > 0] = rows
    return with_facts(examples, row=row)


def read_cutoff(text: str, groups: Examples) -> int:
    try:
        return read_cutoffs([text], groups)[0]
    except cells.CellError as error:
        reason = f"without --labels it is a time, and '{text}' {error}"
        raise UsageError(f"--cutoff: {reason}") from None


def read_cutoffs(texts: list[str], groups: Examples) -> list[int]:
    """Dates, or numbers: an epoch time in any unit, or else in the events' own unit."""
    numbers = [n for n in map(parse_number, texts) if n is not None]
    is_dated = groups.facts["newest"][0] >= EARLIEST_DATE
    is_compact = is_dated and all(re.fullmatch(r"[12]\d{7}", each) for each in texts)
    if len(numbers) < len(texts) or is_compact:
        return [max(1 - 2**63, min(t, 2**63 - 1)) for t in cells.read_times(texts)]

    if is_dated and any(rounded := list(map(cells.is_rounded, texts))):
        reason = "may have been rounded by a spreadsheet; save it with all its digits"
        raise cells.CellError(rounded.index(True), reason)
    is_whole = all(isinstance(each, int) and abs(each) < 2**63 for each in numbers)
    values = np.array(numbers, np.int64 if is_whole else np.float64)
    schema = groups.forest.schema
    assert schema.grouping is not None and schema.grouping.time is not None
    unit = schema.grouping.unit
    if is_dated and values.min() >= _EARLIEST_EPOCH:
        unit = None
    elif is_dated and unit != "days":
        reason = "looks like a spreadsheet's day number; format the column as a date"
        raise cells.CellError(int(values.argmin()), reason)
    scalar = INT64 if is_whole else DOUBLE
    times: list[int] = instants(Numbers(values), scalar, unit).tolist()
    if max(times) > _LATEST:
        reason = "is too large for a time since 1970; write dates as 2024-05-31"
        raise cells.CellError(times.index(max(times)), reason)
    return times


def _without_duplicates(table: LabelTable, places: Array, cutoffs: Array) -> Array:
    """One row for each key and cutoff, sorted by those; none where rows disagree."""
    order = np.lexsort((cutoffs, places))
    repeats = (np.diff(places[order]) == 0) & (np.diff(cutoffs[order]) == 0)
    if not repeats.any():
        return order
    runs = np.cumsum(np.append(True, ~repeats)) - 1
    disputed = np.zeros(len(order), bool)
    for name in table.labels:
        column, place_of = table.values(name, SCALARS[table.kind_of(name)])
        codes = np.unique(keys_of(column, DOUBLE), return_inverse=True)[1]
        labels = np.append(codes, -1)[place_of[order]]
        disputed[runs[1:][repeats & (np.diff(labels) != 0)]] = True
    row = order[1:][repeats].min()
    message = (
        f"{table.source}: {counted(int(repeats.sum()), 'duplicate row')}, such as "
        f"{shown(table.columns[KEY][row])} on line {table.lines[row]}"
    )
    if disputed.any():
        message += f"; no label for {counted(int(disputed.sum()), 'key')}"
        message += " whose rows disagree"
    warn(message)
    kept: Array = order[np.append(True, ~repeats) & ~disputed[runs]]
    return kept
