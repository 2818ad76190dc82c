"""Each example's place between 0 and 1, which decides whether it is held out.

It follows from what the example holds. So it is the same in any order, in memory or
streamed, and when a later run goes on from a checkpoint.
"""

import zlib
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array, Lists, Numbers, Strings
from ...data.conversions import FARTHEST, instants, keys_of
from ...data.forest import Forest
from ...data.selection import gather
from ...data.tests import gather_keys
from ...schema.paths import Path
from ...schema.tables import Field, Type


class Placing(NamedTuple):
    # A FIELD whose value shows which examples are one entity's, where no key does.
    entity: str | None = None
    # Fields that play no part, such as those that a checkpoint's first training lacked.
    skipped: Container[Field] = ()

    def keys(self, examples: Examples) -> Numbers | None:
        facts, forest = examples.facts, examples.forest
        if "key" in facts:
            return Numbers(facts["key"], present=facts["keyed"])
        if not self.entity:
            return None
        path = forest.schema.find(self.entity)
        is_time = path.scalars[0].scalar.meaning == "time"
        return (_earliest if is_time else gather_keys)(forest, path)

    def bits(self, examples: Examples) -> Array:
        """They are equal for the examples of one key, or else of one record."""
        bits = fingerprints(examples.forest, self.skipped)
        units = np.arange(len(examples))
        if "item" in examples.facts:
            units = np.unique(examples.facts["record"], return_inverse=True)[1]
            np.add.at(sums := np.zeros(len(bits), np.uint64), units, mixed(bits))
            bits = sums[: units.max(initial=-1) + 1]
        # With few fields, equal records are no copies, and must not all go one way.
        order = np.argsort(bits, kind="stable")
        repeats = np.arange(len(bits)) - np.searchsorted(bits[order], bits[order])
        bits[order] += repeats.astype(np.uint64)
        keys = None if _is_key_within_record(examples) else self.keys(examples)
        if keys is None:
            return np.asarray(bits[units])
        return np.where(keys.mask(), keys.values.astype(np.uint64), bits[units])


def _earliest(forest: Forest, path: Path[Field]) -> Numbers:
    """Snapshots of one history begin at the same time."""
    earliest = np.full(len(forest), FARTHEST)
    for each in gather(forest, path):
        times = instants(each.column, each.scalar)
        np.minimum.at(earliest, each.owners, np.where(times > 0, times, FARTHEST))
    return Numbers(earliest, present=earliest < FARTHEST)


def _is_key_within_record(examples: Examples) -> bool:
    """Whether each item has a key of its own."""
    if "item" not in examples.facts or examples.key is None:
        return False
    route = examples.forest.schema.find(examples.key).named[0]
    return bool(route.start) or any(
        e.field.repeated and e.key is None for e in route.steps
    )


def places_of(bits: Array) -> Array:
    shifted = bits.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    places: Array = (mixed(shifted) >> np.uint64(11)) * 2.0**-53
    return places


def mixed(bits: Array) -> Array:
    """The finaliser of SplitMix64. Zero stays zero."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray(bits ^ bits >> np.uint64(31))


def fingerprints(forest: Forest, skipped: Container[Field] = ()) -> Array:
    """A hash of each example. Absent, zero and empty add nothing to it."""
    built: dict[Type, Array] = {}
    for type_, _, rows, branches in reversed(list(forest.walk())):
        total = np.zeros(len(rows), np.uint64)
        for field in (each for each in type_.fields if each not in skipped):
            if field.child:
                links, first, _ = branches[field]
                held = built.get(field.child, total[:0])[
                    first : first + len(links.rows)
                ]
                own = _sums(held, links.offsets)
            else:
                own = _of_scalars(forest.columns[field.index].take(rows), field.scalar)
            name = field.number or zlib.crc32(field.label.encode())
            total += mixed(own * np.uint64(2 * name + 1))
        built[type_] = total
    return built[type_]


def _of_scalars(column: Any, scalar: Any) -> Array:
    if isinstance(column, Lists):
        return _sums(_of_scalars(column.items, scalar), column.offsets)
    is_set = column.lengths > 0 if isinstance(column, Strings) else column.mask()
    return mixed(keys_of(column, scalar).astype(np.uint64) * is_set)


def _sums(items: Array, offsets: Array) -> Array:
    totals = np.append(np.uint64(0), np.cumsum(mixed(items + np.uint64(1))))
    return np.asarray(np.diff(totals[offsets - offsets[0]]))
