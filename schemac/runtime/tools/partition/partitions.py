"""Dividing all the tables by key, so that each partition's examples are whole.

The records wait in spools, and only their keys go to the engine. It weighs each
example, with its joined rows at every hop, and says which partitions need each row.
A partition is then made into examples as `load` would make them.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ...data.assembly import assemble
from ...data.batch import Examples, Skipped
from ...data.columns import Array
from ...data.selection import gather
from ...data.shaping import Shaper
from .sizes import in_lots, sizes_of, split
from .spool import Spool

if TYPE_CHECKING:
    from .engine import Engine

# The bytes in a partition, unless one example has more. Tables within it stay whole.
PARTITION_BYTES = 16 * 2**20
# A partition's examples come in lots that hold about this many rows in all.
_LOT_ROWS = 2**19
# For each partition, its pieces in a spool.
Pieces = dict[int, list[int]]


def in_parts(shaper: Shaper, source: Any) -> Iterator[Any]:
    """Skipped records; then the examples that `load` would give, in that order."""
    with shaper, closing(_Tables(shaper)) as tables:
        yield from tables.read(source)
        last: list[Examples] = []
        parts = tables.partitions()
        runs = (assemble(shaper, e.pop(""), e, part, _LOT_ROWS) for part, e in parts)
        merge = chain.from_iterable if tables.is_in_order else _in_order
        for lot in merge(runs):
            yield from last
            last = [lot]
        # So input that is one lot is refused before it has given anything.
        shaper.tally.report()
        yield from last


def _in_order(runs: Iterable[Iterable[Examples]]) -> Iterator[Examples]:
    """Merge runs that are each in the order of their records."""
    with closing(Spool()) as spool:
        spans = []
        for lot in chain.from_iterable(runs):
            for piece in split(lot, PARTITION_BYTES / 64):
                spool.write(piece)
                records = piece.facts["record"]
                spans.append((records.min(initial=2**62), records.max(initial=-1)))
        firsts, lasts = np.array(spans).T
        count = spool.size // PARTITION_BYTES + 1
        bounds = np.linspace(0, lasts.max() + 1, count + 1).astype(np.int64)
        for start, end in pairwise(bounds):
            held = [spool.nothing]
            for number in np.flatnonzero((firsts < end) & (lasts >= start)).tolist():
                records = (piece := spool[number]).facts["record"]
                held.append(
                    piece.take(np.flatnonzero((start <= records) & (records < end)))
                )
            lot = Examples.join(held)
            records = lot.facts["record"]
            yield lot.view(np.lexsort((lot.facts.get("item", records), records)))


class _Tables:
    """By the name of its join; that of the package's own records is ""."""

    def __init__(self, shaper: Shaper) -> None:
        self._shaper, self._joins = shaper, shaper.schema.joins
        names = ["", *(each.name for each in self._joins)]
        self._spools = {name: Spool(PARTITION_BYTES) for name in names}
        # Users' names are kept out of the queries.
        self._numbers = {name: number for number, name in enumerate(names)}
        # Whether the partitions follow the order of the examples.
        self.is_in_order = True

    def close(self) -> None:
        for each in self._spools.values():
            each.close()

    def read(self, source: Any) -> list[Skipped]:
        shaper, skipped = self._shaper, []

        def records() -> Iterator[Examples]:
            for part in shaper.reader.parts(source, shaper.reading, shaper):
                if isinstance(part, Examples):
                    yield part
                else:
                    skipped.append(part)

        parts = {"": records()} | {e.name: shaper.rows_of(e) for e in self._joins}
        for name, own in parts.items():
            for lot in in_lots(own, PARTITION_BYTES):
                self._spools[name].write(lot)
        return skipped

    def partitions(self) -> Iterator[tuple[int, dict[str, Examples]]]:
        """At least one, each with its number."""
        large, spools = self._large(), self._spools
        whole = {n: Examples.join([*spools[n]]) for n in spools if n not in large}
        pieces = self._divide(large) if large else {}

        def rows(name: str, part: int) -> Examples:
            if name in whole:
                return whole[name]
            held = [spools[name][each] for each in pieces[name].get(part, ())]
            return Examples.join(held or [spools[name].nothing])

        parts = sorted(pieces.get("", ())) or [0]
        for part in parts if self._shaper.labeller else ():
            self._shaper.labeller.expect(rows("", part), part)
        return ((part, {name: rows(name, part) for name in spools}) for part in parts)

    def _large(self) -> list[str]:
        """The tables to divide, parents first: the large ones, and those above them."""
        large = {n for n, each in self._spools.items() if each.size > PARTITION_BYTES}
        for join in reversed(self._joins):
            large |= {join.parent} if join.name in large else set()
        return [name for name in self._spools if name in large]

    def _divide(self, large: list[str]) -> dict[str, Pieces]:
        # It takes a while to import, and small data does without.
        from . import placing
        from .engine import Engine

        joins = [each for each in self._joins if each.name in large]
        links = [(self._numbers[e.parent], self._numbers[e.name]) for e in joins]
        numbers = [self._numbers[name] for name in large]
        tables = {f"rows{n}": "id bigint, key bigint, bytes bigint" for n in numbers}
        tables |= {f"links{n}": "id bigint, key bigint" for _, n in links}
        with Engine(**tables) as engine:
            for name in large:
                self._enter(engine, name, [e for e in joins if e.parent == name])
            for number in reversed(numbers):
                placing.weigh(engine, links, number)
            if not self._shaper.schema.grouping:
                self.is_in_order = not placing.gather_sharers(engine, links)
            placing.place(engine, links, PARTITION_BYTES)
            return {name: self._deal(engine, name) for name in large}

    def _enter(self, engine: "Engine", name: str, joins: list[Any]) -> None:
        """Each row's key and size, and the keys by which it holds other tables."""
        for ids, lot in self._numbered(name):
            keys = lot.facts["key"] if name else lot.facts.get("group", ids)
            sizes = sizes_of(lot).astype(np.int64) + 8 * len(lot.facts)
            engine.append(f"rows{self._numbers[name]}", ids, keys, sizes)
            for join in joins:
                path = lot.forest.schema.find(join.reference)
                owners, keys = join.keys(gather(lot.forest, path))
                engine.append(f"links{self._numbers[join.name]}", ids[owners], keys)

    def _deal(self, engine: "Engine", name: str) -> Pieces:
        """Replace a table's spool by one whose pieces each belong to one partition."""
        dealt, pieces = Spool(), Pieces()
        query = f"from places{self._numbers[name]} where id between ? and ?"
        try:
            for ids, lot in self._numbered(name):
                dealt.write(lot.take(ids[:0]))
                if not len(ids):
                    continue
                found = engine.run(
                    f"{query} order by part, id", int(ids[0]), int(ids[-1])
                )
                parts, starts = np.unique(found["part"], return_index=True)
                runs = np.split(found["id"] - ids[0], starts)[1:]
                for part, rows in zip(parts.tolist(), runs, strict=True):
                    pieces.setdefault(part, []).append(dealt.write(lot.take(rows)))
        finally:
            self._spools[name].close()
            self._spools[name] = dealt
        return pieces

    def _numbered(self, name: str) -> Iterator[tuple[Array, Examples]]:
        count = 0
        for lot in self._spools[name]:
            yield np.arange(count, count := count + len(lot)), lot
