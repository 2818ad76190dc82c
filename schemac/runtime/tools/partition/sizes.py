"""How much memory examples take."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array, Column
from ...schema.tables import Type


def stored_size(examples: Examples) -> int:
    """The bytes of their columns and facts."""
    facts = sum(each.nbytes for each in examples.facts.values())
    return facts + sum(map(_bytes_in, examples.forest.columns))


def size_in_memory(examples: Examples) -> int:
    """Once each has its own copy of what it shares, as the trees need it."""
    forest = examples.forest
    if forest.is_grouped or forest.schema.joins:
        return int(sizes_of(examples).sum())
    return forest.roots.nbytes + sum(map(_bytes_in, forest.columns))


def sizes_of(examples: Examples) -> Array:
    """Each one's bytes, roughly: a row counts as its type's mean."""
    forest, sizes = examples.forest, dict[Type, Array]()
    for stage in forest.schema.stages:
        fields = [field for type_ in stage for field in type_.fields]
        total = sum(_bytes_in(forest.columns[each.index]) for each in fields)
        for type_ in stage:
            own = np.zeros(forest.sizes[type_.index])
            for field, child in type_.links:
                if child not in stage and len(own):
                    links = forest.columns[field.index]
                    sums = np.append(0, sizes[child][links.rows].cumsum())
                    own += np.diff(sums[links.offsets])
            sizes[type_] = own
        # A cycle's rows are spread over those at which it is entered.
        inner = sum(
            len(forest.columns[f.index].rows) for f in fields if f.child in stage
        )
        entries = max(sum(len(sizes[each]) for each in stage) - inner, 1)
        below = sum(sizes[each].sum() for each in stage) if inner else 0
        for type_ in stage:
            sizes[type_] = sizes[type_] * (not inner) + (total + below) / entries
    return sizes[forest.root][forest.roots] + 8


def in_lots(parts: Iterable[Examples], size: float) -> Iterator[Examples]:
    """Small parts, joined until they have so many bytes."""
    held, total = [], 0
    for part in parts:
        held.append(part)
        if (total := total + stored_size(part)) >= size:
            held, total = [Examples.join(held)], 0
            yield held.pop()
    if held:
        yield Examples.join(held)


def split(examples: Examples, size: float) -> Iterator[Examples]:
    """Copies of runs of the examples, of about so many bytes; at least one."""
    ends = np.flatnonzero(np.diff(sizes_of(examples).cumsum() // size)) + 1
    return map(examples.take, np.split(np.arange(len(examples)), ends))


def _bytes_in(column: Any) -> int:
    parts = [each for each in vars(column).values() if each is not None]
    return sum(_bytes_in(p) if isinstance(p, Column) else p.nbytes for p in parts)
