"""An entity's earlier labels in a table, as far as they are known at a cutoff."""

from collections.abc import Iterable, Sequence

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array, join
from ...data.conversions import as_floats
from ...data.history import History
from ...schema.scalars import NANOSECONDS
from .cells import number
from .table import SCALARS, Rows

_RECENT = 3


def summaries(
    examples: Examples, tables: Sequence[Rows], names: Iterable[str], horizon: int
) -> dict[str, Array]:
    """The facts "earlier:LABEL:STATISTIC". Of two tables' equal rows, the first's."""
    facts, cutoffs = dict[str, Array](), examples.facts["cutoff"]
    for name in names:
        parts = [_labelled(each, name) for each in tables]
        keys, times, texts, values = (join([e[i] for e in parts]) for i in range(4))
        firsts = np.unique(np.stack([keys, times]), return_index=True, axis=1)[1]
        history = History(keys[firsts], times[firsts])
        starts, ends = history.span(examples.facts["key"], cutoffs - horizon)
        ends = np.where(examples.facts["keyed"], np.maximum(starts, ends), starts)
        order, latest = firsts[history.order], np.where(ends > starts, ends - 1, -1)
        values = np.append(values[order], np.nan)

        def mean(starts: Array, ends: Array = ends, values: Array = values) -> Array:
            sums = np.add.reduceat(values, np.stack([starts, ends], 1).ravel())[::2]
            return np.where(ends > starts, sums / np.maximum(ends - starts, 1), np.nan)

        own = {
            "count": ends - starts + 0.0,
            "age": (cutoffs - np.append(times[order], np.nan)[latest])
            / NANOSECONDS["days"],
            "class": np.append(texts[order].astype(object), "")[latest],
            "latest": values[latest],
            "recent": mean(np.maximum(starts, ends - _RECENT)),
            "mean": mean(starts),
        }
        facts |= {f"earlier:{name}:{key}": each for key, each in own.items()}
    return facts


def _labelled(rows: Rows, name: str) -> tuple[Array, Array, Array, Array]:
    """Keys, cutoffs, cells, and the numbers that those are, if any."""
    table, cells = rows.table, rows.cells[name]
    kind = table.kind_of(name)
    column, owners = table.values(name, SCALARS[kind], cells, rows.lines)
    if kind == "category":
        # One table may have two values of what another shows to be a number.
        values = np.array([number(each, False) for each in cells[owners]], float)
    else:
        values = as_floats(column, SCALARS[kind])
    return rows.keys[owners], rows.cutoffs[owners], cells[owners], values
