"""The part of some examples that a network reads, as its own modules decide.

A field without a module, such as a target, plays no part: not in statistics, not as a
time anchor, and not through the rows beneath it. Nor does a key that is hidden, or a
field that is new to the model and not yet calibrated.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from ..data.batch import Examples
from ..data.columns import Column
from ..data.selection import hide
from ..imports import need
from .network import hidden_keys, modules_by_type
from .state import TrainingState


class Masked:
    def __init__(
        self, examples: Examples, network: nn.Module, heads: Any, state: TrainingState
    ) -> None:
        forest, schema, self.state = examples.forest, examples.forest.schema, state
        self.by_type = by_type = modules_by_type(network, schema)
        self.modules = {f: m for own in by_type.values() for f, m in own.items()}
        # The time from which each example's recency is measured; None for its latest.
        self.anchors = None
        if state.has_cutoffs:
            self.anchors = need("data.groups").anchors(examples)
        waiting = []
        if state.waiting:
            names = {f: t.stored_name(f) for t, own in by_type.items() for f in own}
            waiting = [field for field, name in names.items() if name in state.waiting]
            pairs = zip(schema.fields, forest.columns, strict=True)
            blanked = [_absent(c) if field in waiting else c for field, c in pairs]
            forest = replace(forest, columns=blanked, is_tidy=False)
        for path in filter(None, (head.path(schema) for head in heads)):
            if (route := path.named[0]).steps[1:]:
                forest = need("nn.nested").fill_to(forest, route, self.modules)
        for path in (*map(schema.find, state.keys), *hidden_keys(network, schema)):
            forest = hide(forest, path)
        keyed = {}
        if any(field.index < 0 for field in self.modules):
            forest, keyed = need("nn.keyed").lift_keys(forest, by_type)
        has_unread = any(f.child and f not in self.modules for f in schema.fields)
        if has_unread or not forest.is_tidy:
            forest = forest.take(follow=self.modules)

        # Each of its rows is in exactly one example.
        self.forest, self.visits = forest, list(forest.walk(follow=self.modules))
        self.columns = {field: forest.columns[field.index] for field in self.modules}
        self.columns |= {f: _absent(c) if f in waiting else c for f, c in keyed.items()}


def _absent(column: Column) -> Column:
    return column.take_or_absent(np.full(len(column), -1))
