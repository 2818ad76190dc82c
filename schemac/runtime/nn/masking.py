"""The part of some examples that a network reads, as its own modules decide.

A field without a module, such as a target, plays no part: not in statistics, not as a
time anchor, and not through the rows beneath it. Nor does a key that is hidden, or a
field that is new to the model and not yet calibrated.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
from torch import nn

from ..data.batch import Examples
from ..data.columns import Column, One
from ..data.forest import Forest
from ..data.selection import hide
from ..imports import need
from ..schema.paths import Path
from ..schema.tables import Field
from .network import hidden_keys, modules_by_type
from .state import TrainingState


class Masked:
    def __init__(
        self,
        examples: Examples,
        network: nn.Module,
        targets: Sequence[Path[Field]],
        state: TrainingState,
    ) -> None:
        forest, schema, self.state = examples.forest, examples.forest.schema, state
        self.by_type = by_type = modules_by_type(network, schema)
        self.modules = {f: m for own in by_type.values() for f, m in own.items()}
        # The time from which each example's recency is measured; None for its latest.
        self.anchors = (
            need("data.groups").anchors(examples) if state.has_cutoffs else None
        )
        waiting = [
            f
            for t in (by_type if state.waiting else ())
            for f in by_type[t]
            if t.stored_name(f) in state.waiting
        ]
        if waiting:
            pairs = zip(schema.fields, forest.columns, strict=True)
            blanked = [_absent(c) if field in waiting else c for field, c in pairs]
            forest = replace(forest, columns=blanked, is_tidy=False)
        # Whether a target's holder is there would tell labelled examples from others.
        for path in targets:
            for step in takewhile(
                lambda step: step.key is None, path.named[0].steps[:-1]
            ):
                if step.field in self.modules and not step.field.repeated:
                    forest = _filled(forest, step.field)
        for path in (*map(schema.find, state.keys), *hidden_keys(network, schema)):
            forest = hide(forest, path)
        keyed = {}
        if any(field.index < 0 for field in self.modules):
            forest, keyed = need("nn.keyed").lift_keys(forest, by_type)
        if not forest.is_tidy or any(
            f.child and f not in self.modules for f in schema.fields
        ):
            forest = forest.take(follow=self.modules)

        # Each of its rows is in exactly one example.
        self.forest, self.visits = forest, list(forest.walk(follow=self.modules))
        self.columns = {field: forest.columns[field.index] for field in self.modules}
        self.columns |= {f: _absent(c) if f in waiting else c for f, c in keyed.items()}


def _absent(column: Column) -> Column:
    return column.take_or_absent(np.full(len(column), -1))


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
