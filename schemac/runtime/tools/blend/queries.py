"""Choosing the aggregates that the trees may split on, from a sample of the data."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...blend.features import Fields
from ...data.columns import Array, batches, owners_of
from ...data.cutoffs import clocks_of as clocks_given
from ...kernels.trees import AGE, CONTEXT, NO_KEY, RANK, STATISTICS

FIRST_MEASURE = RANK + 1
# The two places in a query that name a column.
READS = [1, 4]
_HOUR, _DAY = 3600, 86_400
_WINDOWS = _HOUR, _DAY, 7 * _DAY, 30 * _DAY, 90 * _DAY, 365 * _DAY, 3 * 365 * _DAY
# The latest item, the one before, and the last three and ten.
_RANKS = (0, 0), (1, 1), (0, 2), (0, 9)
# A key or a context is stored, so it must be in this many records.
_FEWEST = 5
_MOST_CONTEXTS, _MOST_KEYS, _MAIN_KEYS = 200, 64, 16
_MAIN_POSITIONS, _AT_ONCE = 256, 750
_ALL = CONTEXT, -1e30, 1e30
_OF_CYCLES = "hour", "weekday", "season"
# Each is a field, and the name of one of its measures.
Columns = list[tuple[str, str]]


class Aggregate(NamedTuple):
    """One input of the trees. Those of a lower tier are preferred."""

    tier: float
    # Its table, the measures of that, and what `kernels.trees.aggregate` takes.
    table: str
    columns: Columns
    query: tuple[float, ...]
    statistic: str


def clocks_of(fields: Fields) -> list[str]:
    """For each table but the root's: `--time`, or the time that varies most."""
    forest, found = fields.masked.forest, dict[str, Any]()
    paths = [forest.schema.find(e.field) for e in clocks_given(forest.schema).values()]
    routes = [route for path in paths for route in path.named]
    types, timed = forest.schema.types.values(), {route.field for route in routes}
    given = {t.stored_name(f) for t in types for f in t.fields if f in timed}
    for name, (_, _, scope) in fields.leaves.items():
        table, age = name.partition("/")[0], fields.measures(name).get("age")
        if (
            age is not None
            and table != forest.root.table.__name__
            and name[-2:] != "[]"
        ):
            pairs = np.unique((scope.record + 1j * age)[~np.isnan(age)])
            rank = name in given, len(pairs)
            if rank > found.get(table, ((False, 0), ""))[0]:
                found[table] = rank, name
    return [name for _, name in found.values()]


def candidates(
    fields: Fields, units: Array, clocks: list[str], most: int
) -> list[Aggregate]:
    """At most so many, of which none is constant or the same as another."""
    tables: dict[str, Columns] = {}
    for name in fields.leaves:
        table = name if name.endswith("[]") else name.partition("/")[0]
        for measure in fields.measures(name):
            tables.setdefault(table, []).append((name, measure))
    ages, found = fields.ages(clocks), []
    for table, columns in tables.items():
        offsets, values = fields.rows({table: columns}, ages)
        records = owners_of(offsets)
        for context in _commonest(values[:, CONTEXT], units[records], _MOST_CONTEXTS):
            rows = values[:, CONTEXT] == context
            found_in = values[rows], records[rows], units[records[rows]]
            for tier, query, names in _queries(columns, *found_in):
                own = (
                    tier + _delay(columns, query[3]),
                    table,
                    columns,
                    (context, *query),
                )
                found += [Aggregate(*own, each) for each in names]
    found = sorted(found, key=lambda each: each.tier)[: 3 * most]
    distinct: dict[bytes, Aggregate] = {}
    for places in batches(np.arange(len(found)), _AT_ONCE) if found else ():
        plan, queries, picks = laid_out(some := [found[e] for e in places], clocks)
        inputs = fields.aggregates(plan, queries)[:, picks].T
        for aggregate, column in zip(some, inputs, strict=True):
            is_odd = np.isnan(column) != np.isnan(column[0])
            if (is_odd | ((column != column[0]) & ~np.isnan(column))).any():
                distinct.setdefault(column.tobytes(), aggregate)
        if len(distinct) >= most:
            break
    return [*distinct.values()][:most]


def _delay(columns: Columns, column: float) -> float:
    """Added to a tier, so that a long vector leaves room for the other fields."""
    measure = columns[int(column) - FIRST_MEASURE][1] if column >= FIRST_MEASURE else ""
    return (
        0 if not measure.isdigit() else 0.5 if int(measure) < _MAIN_POSITIONS else 3.5
    )


def _commonest(keys: Array, units: Array, most: int) -> list[float]:
    """Those that are in the most records."""
    known = ~np.isnan(keys)
    distinct, codes = np.unique(keys[known], return_inverse=True)
    pairs = np.unique(units[known] * len(distinct) + codes)
    counts = np.bincount(pairs % max(len(distinct), 1))
    order = np.argsort(-counts, kind="stable")[:most]
    return list(distinct[order[counts[order] >= _FEWEST]])


def _queries(
    columns: Columns, values: Array, records: Array, units: Array
) -> Iterator[tuple[int, tuple[float, ...], tuple[str, ...]]]:
    """For the rows of one context: a tier, a query, and the statistics to take."""
    amounts: list[Any] = []
    keys, cycles = [], []
    for index, (_, measure) in enumerate(columns, FIRST_MEASURE):
        if measure == "key":
            common = _commonest(values[:, index], units, _MOST_KEYS)
            keys += [(place >= _MAIN_KEYS, index, e) for place, e in enumerate(common)]
        elif measure in (*_OF_CYCLES, "length", "time"):
            cycles.append((index, NO_KEY))
        else:
            amounts.append((index, NO_KEY))
    if np.bincount(records).max() == 1:
        yield from ((0, (*_ALL, *each), ("mean",)) for each in amounts + cycles)
        yield from ((is_rare, (*_ALL, *each), ("mean",)) for is_rare, *each in keys)
        return

    ages = values[:, AGE][~np.isnan(values[:, AGE])]
    newest = ("newest",) * bool(len(ages))
    yield 0, (*_ALL, CONTEXT, NO_KEY), ("count",)
    for each in amounts:
        yield 0, (*_ALL, *each), ("mean", "min", "max", *newest)
        yield 1, (*_ALL, *each), ("sum", "deviation", "count")
    yield from ((1, (*_ALL, *each), ("mean", *newest)) for each in cycles)
    for is_rare, *each in keys:
        yield 1 + 2 * is_rare, (*_ALL, *each), ("sum", "mean", *newest)
    main = [each for is_rare, *each in keys if not is_rare]
    windows = [
        (AGE, 0, e) for e in _WINDOWS if newest and 0.01 < np.mean(ages <= e) < 0.9
    ]
    for window in windows + [(RANK, *each) for each in _RANKS if newest]:
        yield 1, (*window, CONTEXT, NO_KEY), ("count",)
        yield from ((2, (*window, *each), ("mean", "sum")) for each in amounts)
        yield from ((3, (*window, *each), ("mean",)) for each in main)
    # Rows with no time of their own have that of a parent or a child.
    is_borrowed = newest and all(measure != "age" for _, measure in columns)
    for column, key in main:
        for each in amounts + [(AGE, NO_KEY)] * bool(is_borrowed):
            yield 3, (column, key, key, *each), ("mean", "min", "max")


def laid_out(
    aggregates: list[Aggregate], clocks: list[str]
) -> tuple[dict[str, Any], Array, Array]:
    """A plan and queries that read just what these need, and where each comes out."""
    tables: dict[str, dict[tuple[float, ...], Aggregate]] = {}
    for each in aggregates:
        tables.setdefault(each.table, {})[each.query] = each
    plan: dict[str, Any] = {"clocks": clocks, "tables": []}
    parts, places = [np.zeros((0, 6))], dict[Any, int]()
    for table, own in tables.items():
        queries, start = np.array([each.query for each in own.values()]), len(places)
        places |= {(table, key): start + index for index, key in enumerate(own)}
        used = np.union1d(queries[:, READS], range(FIRST_MEASURE)).astype(int)
        queries[:, READS] = np.searchsorted(used, queries[:, READS])
        columns = next(iter(own.values())).columns
        read = [columns[index - FIRST_MEASURE] for index in used[FIRST_MEASURE:]]
        plan["tables"].append([{table: read}, start, len(places)])
        parts.append(queries)
    picks = [
        places[e.table, e.query] * len(STATISTICS) + STATISTICS.index(e.statistic)
        for e in aggregates
    ]
    return plan, np.concatenate(parts), np.array(picks, np.int64)
