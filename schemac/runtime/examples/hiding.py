"""Changing what a model sees of a path. Rows left behind go at the next `take`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..arrays import offsets_of
from ..columns import Links, One
from ..forest import Forest
from ..paths import Path
from ..schema import Field
from .gathering import follow, starts


def hide(forest: Forest, path: Path[Field]) -> Forest:
    """Make what a path names absent. A key's entries leave their bag."""
    columns = list(forest.columns)
    for route in path.named:
        if route.start is None:
            rows = starts(forest, route)[0]
        else:
            rows = np.arange(forest.sizes[route.start.index])
        for step in route.steps[:-1]:
            rows = follow(forest, step, rows, every=True).rows
        step, column = route.steps[-1], columns[route.field.index]
        if step.key is None:
            kept = np.arange(len(column))
            kept[rows] = -1
            columns[route.field.index] = column.take_or_absent(kept)
        else:
            assert isinstance(column, Links)
            entries = follow(forest, step, rows, every=True).rows
            columns[route.field.index] = column.keep(~np.isin(column.rows, entries))
    return replace(forest, columns=columns, is_tidy=False)


def fill(forest: Forest, fields: Sequence[Field]) -> Forest:
    """Put an empty record wherever one of these fields, outermost first, has none."""
    columns, sizes = list(forest.columns), forest.sizes.copy()
    for field in fields:
        links, child = columns[field.index], field.child
        assert isinstance(links, One) and child is not None
        if len(links.rows) == len(links):
            columns[field.index] = replace(links, present=None)
            continue
        rows = np.full(len(links), sizes[child.index])
        rows[links.lengths > 0] = links.rows
        columns[field.index] = One(offsets_of(np.ones_like(rows)), rows)
        for each in child.fields:
            columns[each.index] = columns[each.index].with_empty_row()
        sizes[child.index] += 1
    is_tidy = forest.is_tidy and np.array_equal(sizes, forest.sizes)
    return replace(forest, columns=columns, sizes=sizes, is_tidy=is_tidy)
