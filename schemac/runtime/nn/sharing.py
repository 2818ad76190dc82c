"""Featurising and encoding a joined row once, however many examples hold it."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.batch import Examples
from ..data.sharing import SharedForest, separate, types_to
from ..schema.paths import is_pair
from .network import field_modules
from .preparing import Masked


class SharedMasked(Masked):
    """A row of its forest is in all the examples for which its features are equal."""

    def __init__(self, model: Any, examples: Examples) -> None:
        self._unshared = functools.partial(model.masked, examples)
        forest, state = examples.forest, model.training_state
        modules, joins = field_modules(model.network, model.schema), model.schema.joins
        # A time is read by its age, which depends on the example's cutoff or latest.
        timed = {f for f, module in modules.items() if _reads_times(module, f, forest)}
        dated = [each for each in joins if _has_any(each.child, timed)]
        tags = examples.facts.get("cutoff") if state.has_cutoffs else None
        tags = np.arange(len(forest)) if tags is None else tags
        types = types_to(forest, dated) | {each.child for each in dated}
        forest = SharedForest.of(separate(forest, tags, types))
        super().__init__(
            replace(examples, forest=forest), model.network, model.heads, state
        )

    @functools.cached_property
    def unshared(self) -> Masked:
        """For the trees, which count each example's rows."""
        masked: Masked = self._unshared()
        return masked


def masked(model: Any, examples: Examples) -> Masked:
    # Beneath a key and its value, a row's features depend on that key.
    schema, keyed = model.schema, model.training_state.pair_keys
    types = types_to(examples.forest, schema.joins)
    if any(is_pair(each) or keyed.get(each.table.__name__) for each in types):
        return Masked(examples, model.network, model.heads, model.training_state)
    return SharedMasked(model, examples)


def _reads_times(module: Any, field: Any, forest: Any) -> bool:
    if field.index < 0:
        return True
    return module.instants(forest.columns[field.index].take(np.arange(0))) is not None


def _has_any(root: Any, fields: set[Any]) -> bool:
    """Whether one of the fields is in a type, or beneath it."""
    for type_ in (types := [root]):
        if any(each.owner == type_.name for each in fields if each.index < 0):
            return True
        if fields.intersection(type_.fields):
            return True
        types += {child for _, child in type_.links} - {*types}
    return False
