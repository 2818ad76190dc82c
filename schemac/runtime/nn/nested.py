"""Targets within records: a missing record would show which examples lack a label."""

from collections.abc import Container
from dataclasses import replace
from itertools import takewhile

import numpy as np

from ..data.columns import One
from ..data.forest import Forest
from ..schema.paths import Route
from ..schema.tables import Field


def fill_to(forest: Forest, target: Route[Field], read: Container[Field]) -> Forest:
    """Every example gets those records on the way to the target that are read."""
    for step in takewhile(lambda step: step.key is None, target.steps[:-1]):
        if step.field in read and not step.field.repeated:
            forest = _filled(forest, step.field)
    return forest


def _filled(forest: Forest, field: Field) -> Forest:
    """With an empty record wherever the field has none."""
    columns, sizes, child = list(forest.columns), forest.sizes.copy(), field.child
    assert child is not None
    links = columns[field.index]
    rows = np.full(len(links), sizes[child.index])
    rows[links.lengths > 0] = links.rows
    columns[field.index] = One(np.arange(len(rows) + 1), rows)
    for each in child.fields:
        columns[each.index] = columns[each.index].with_empty_row()
    sizes[child.index] += 1
    return replace(forest, columns=columns, sizes=sizes, is_tidy=False)
