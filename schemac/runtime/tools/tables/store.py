"""A table's rows in the engine, joined there to the keys of the examples."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...data.columns import Array, Strings
from ...data.conversions import keys_of
from ...data.history import FEWEST_TO_REFUSE
from ...data.records import json_value, python_values
from ...data.selection import Found
from ...formats.options import Limits
from ...schema.errors import DataError, counted, shown, warn
from ...schema.scalars import Scalar
from ..partition.engine import Engine
from . import keys
from .cells import is_rounded
from .files import KEY, Wanted, read_table
from .table import Sample

# A column is judged by at most so many of its distinct cells.
_SAMPLE = 10_000
_ALIASES = "row bigint, value bigint, key bigint, is_padded bool"
# One step at a time, as the engine divides its memory among those that run together.
_MATCHING = {
    "places": "select distinct key, part from keys",
    "found": "from spellings semi join places using (key)",
    "exact": "select row, arg_min(key, rank) as key from found group by row",
    # The rest may match by value, where only one key can be meant,
    "others": "from cell_aliases anti join exact using (row)",
    "alike": "from key_aliases semi join others using (value)",
    "single": """
        select value, min(key) as key, bool_or(is_padded) as is_padded from alike
        group by value having min(key) = max(key)""",
    # and the table does not also have that as it is.
    "free": "from single anti join exact using (key)",
    # Between 07 and 007, neither side has lost its zeros.
    "by_value": """
        select distinct row, free.key from others join free using (value)
        where others.key = free.key or not (others.is_padded and free.is_padded)""",
    "matched": "from (from exact union all from by_value) join cells using (row)",
    "unmatched": "from cells anti join matched using (row)",
    "joined": "from places join matched using (key)",
    "placed": "from joined order by part",
}


class Store:
    """`scalars` are the types that the key's `field` can have."""

    def __init__(
        self,
        file: Any,
        wanted: Wanted,
        field: str,
        scalars: Sequence[Scalar],
        limits: Limits,
        optional: Sequence[str] = (),
    ) -> None:
        self._field, self._scalars, self._shown = field, scalars, None
        self._columns = {name: f"c{index}" for index, name in enumerate(wanted)}
        texts = ", ".join(f"{each} text" for each in self._columns.values())
        self._engine = Engine(
            cells=f"row bigint, line bigint, is_rounded bool, {texts}",
            spellings="row bigint, key bigint, rank bigint",
            keys="key bigint, part bigint",
            cell_aliases=_ALIASES,
            key_aliases=_ALIASES,
        )
        self.count = 0
        try:
            for chunk in read_table(file, wanted, limits, optional):
                if not self.count:
                    self.head = chunk._replace(columns={}, lines=())
                self._add(chunk.columns, chunk.lines)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._engine.close()

    def _add(self, columns: Mapping[str, Sequence[str]], lines: Sequence[int]) -> None:
        append, texts, first = self._engine.append, columns[KEY], self.count
        self.count += len(lines)
        cells = (np.array(columns[name], object) for name in self._columns)
        rounded = np.array(list(map(is_rounded, texts)), bool)
        append("cells", np.arange(first, self.count), np.array(lines), rounded, *cells)
        for index, scalar in enumerate(self._scalars):
            for rank, (rows, own) in enumerate(keys.readings(texts, scalar)):
                append("spellings", first + rows, own, 10 * index + rank)
            if not scalar.dtype:
                rows, *aliases = keys.aliases_of_cells(texts, scalar)
                append("cell_aliases", first + rows, *aliases)

    def expect(self, found: Sequence[Found], part: int) -> None:
        """Take the keys of some of a partition's records."""
        for column, scalar, *_ in found:
            if isinstance(column, Strings):
                column = column.take(np.flatnonzero(column.lengths))
                self._engine.append(
                    "key_aliases", *keys.aliases_of_keys(column, scalar)
                )
            self._engine.append("keys", np.unique(keys_of(column, scalar)), part)
            if self._shown is None and len(column):
                self._shown = json_value(
                    python_values(column.take(np.arange(1)), scalar)
                )

    def match(self, is_whole: bool = True) -> dict[str, Sample]:
        """Once all keys are there. Unless `is_whole`, rows need match no example."""
        rows, source = self._engine.rows, self.head.source
        for name, query in _MATCHING.items():
            self._engine.run(f"create table {name} as {query}")
        ((padded,),) = rows("select count(*) from by_value")
        if padded and not any(each.precision for each in self._scalars):
            warn(
                f"{source}: matched {counted(padded, 'key')} as numbers, "
                "ignoring leading zeros"
            )
        first = (
            "select line, c0, is_rounded from unmatched order by is_rounded desc, row"
        )
        for line, key, rounded in rows(f"{first} limit 1"):
            ((count,),) = rows("select count(*) from unmatched")
            if rounded:
                reason = f"a spreadsheet rounded the key to {key}; save keys as text"
                raise DataError(reason, source, line=line)
            if count == self.count:
                seen = self._shown
                data = (
                    f"has values such as {shown(seen[0])}"
                    if seen
                    else "is never present"
                )
                reason = f"none of its keys, such as {shown(key)}, is in the data"
                reason += f", where '{self._field}' {data}"
                if is_whole:
                    raise DataError(reason, source)
                # As with a join, one or two entities may well be new.
                if rows("select count(*) from places")[0][0] >= FEWEST_TO_REFUSE:
                    advice = "If they have no earlier labels, give a table with no rows"
                    raise DataError(f"{reason}. {advice}", source)
            elif is_whole:
                warn(
                    f"{source}: {count:,} of {counted(self.count, 'row')} unmatched "
                    f"by any example, such as {shown(key)} on line {line}"
                )
        return {name: self._sample(name) for name in self._columns if name != KEY}

    def _sample(self, name: str) -> Sample:
        found = self._engine.rows(
            f"from (select {self._columns[name]} as cell, count(*), min(line) as line "
            "from matched group by cell order by hash(cell) limit ?) order by line",
            _SAMPLE,
        )
        return {cell: (count, line) for cell, count, line in found}

    def rows(self, part: int) -> tuple[Array, Array, dict[str, Array]]:
        """Those of a partition, in the table's order: keys, lines and cells."""
        found = self._engine.run("from placed where part = ? order by row", part)
        cells = {name: found[column] for name, column in self._columns.items()}
        return found["key"], found["line"], cells
