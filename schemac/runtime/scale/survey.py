"""One pass over a dataset, for its size and for a sample to calibrate and validate on.

Every example has a place between 0 and 1, from a hash of its key or of where its record
is. The sample is all the examples below some place, so it does not depend on the order
of reading or on the number of ranks, and a later pass can tell what was held out.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..batch import BaseBatch
from ..examples.examples import Examples
from ..features.categories import keys_of
from ..fitting.ranks import Ranks
from ..nn.classifiers import MOST_CLASSES, Classifier
from ..nn.heads import Binary, Head
from ..nn.tasks import Inferred
from ..reading.shards import Shard
from .dataset import BaseDataset, Part

# However large the examples are, the sample is not thinned below about this many.
_FEWEST = 200


class Survey(NamedTuple):
    dataset: BaseDataset[Any]
    examples: int
    # The examples below `limit`, and after them one of each class that they may lack.
    sample: Examples
    places: Array
    limit: float


def places_of(part: Part) -> Array:
    facts = part.examples.facts
    bits = facts["record"] + (part.file << 40)
    if "key" in facts:
        bits = np.where(facts["keyed"], facts["key"], bits)
    # The finaliser of SplitMix64.
    bits = bits.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    places: Array = ((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53
    return places


class _Sample:
    """The examples below a limit, which halves whenever they outgrow their room."""

    def __init__(self, room: float, fewest: float, limit: float = 1.0) -> None:
        self.limit, self._room, self._fewest = limit, room, fewest
        self.parts: list[tuple[Examples, Array]] = []
        self._bytes = self._count = 0

    def add(self, examples: Examples, places: Array) -> None:
        self._keep(examples, places)
        while self._bytes > self._room and self._count > 2 * self._fewest:
            parts, self.parts, self._bytes, self._count = self.parts, [], 0, 0
            self.limit /= 2
            while parts:
                self._keep(*parts.pop())
            if self.parts:
                self.parts = [self.joined()]

    def joined(self) -> tuple[Examples, Array]:
        examples, places = zip(*self.parts, strict=True)
        return Examples.join(examples), np.concatenate(places)

    def _keep(self, examples: Examples, places: Array) -> None:
        kept = np.flatnonzero(places < self.limit)
        if len(kept):
            self.parts.append((taken := examples.take(kept), places[kept]))
            self._bytes += taken.forest.nbytes
            self._count += len(kept)


def in_memory(
    data: BaseBatch | BaseDataset[Any], heads: Sequence[Head], ranks: Ranks
) -> tuple[BaseBatch, Survey | None]:
    """All the examples; or if they do not fit the buffer, a sample and its survey."""
    if not isinstance(data, BaseDataset):
        return data, None
    if data._needs_all:
        return data._load(), None
    found = _survey(data, heads, ranks)
    return data._reader.batch(found.sample), found if found.limit < 1 else None


def _survey(dataset: BaseDataset[Any], heads: Sequence[Head], ranks: Ranks) -> Survey:
    """Each rank reads its share, and all get the same result."""
    room, count = dataset._buffer_bytes, 0
    own = _Sample(room / ranks.count, _FEWEST / ranks.count)
    seen: list[set[int]] = [set() for _ in heads]
    firsts: list[tuple[Examples, Array]] = []
    shard = Shard(ranks.number, ranks.count)
    for part in dataset._parts(shard, None, report=ranks.count == 1):
        examples, places = part.examples, places_of(part)
        count += len(examples)
        own.add(examples, places)
        new = [_new_classes(*each, examples) for each in zip(heads, seen, strict=True)]
        if rows := sorted({row for each in new for row in each}):
            firsts.append((examples.take(np.array(rows)), places[rows]))

    # As batches, since those travel without their schema.
    batch = dataset._reader.batch
    packed = [[(batch(e), p) for e, p in parts] for parts in (own.parts, firsts)]
    counts, limits, samples, firsts_of = zip(
        *ranks.gather((count, own.limit, *packed)), strict=True
    )
    merged = _Sample(room, _FEWEST, min(limits))
    for each, places in (pair for parts in samples for pair in parts):
        merged.add(each._examples, places)
    if not merged.parts:
        nothing = dataset._reader.load([], **dataset._options)._examples
        merged.parts.append((nothing, np.zeros(0)))
    for each, places in (pair for parts in firsts_of for pair in parts):
        others = np.flatnonzero(places >= merged.limit)
        merged.parts.append((each._examples.take(others), places[others]))
    examples, places = merged.joined()
    ties = examples.facts.get("item", places)
    order = np.lexsort((ties, examples.facts["record"], places))
    return Survey(
        dataset, sum(counts), examples.take(order), places[order], merged.limit
    )


def _new_classes(head: Head, seen: set[int], examples: Examples) -> list[int]:
    """The first example of each class that is not in `seen`, to which it is added."""
    pairs: list[tuple[Array, Array]] = []
    if isinstance(head, Binary):
        labels = head.labels(examples)
        pairs = [(labels.values, labels.records)]
    elif isinstance(head, Classifier) or (
        isinstance(head, Inferred) and head.task(examples) not in (None, "Regression")
    ):
        pairs = [(keys_of(e.column, e.scalar), e.owners) for e in head.found(examples)]
    rows = []
    for keys, owners in pairs:
        distinct, firsts = np.unique(keys, return_index=True)
        for key, row in zip(distinct.tolist(), owners[firsts].tolist(), strict=True):
            # One more than the most is enough for calibration to refuse them.
            if key not in seen and len(seen) <= MOST_CLASSES:
                seen.add(key)
                rows.append(row)
    return rows
