"""Helpers for the tests that each generated package carries."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from . import sampling
from .arrays import owners_of
from .batch import BaseBatch
from .columns import Links, Lists
from .model import BaseModel
from .nn.bags import Ordered
from .nn.leaves import Vector

B = TypeVar("B", bound=BaseBatch)


def sample_records(model: BaseModel, count: int, seed: int = 0) -> Iterator[Any]:
    """Random records that suit a model: its targets are set, its vectors full."""
    modules = model._field_modules()
    lengths = {f: m.length for f, m in modules.items() if isinstance(m, Vector)}
    targets = [head.name for head in model._heads()]
    return sampling.sample(model._schema, count, seed, targets, lengths)


def blank_record(model: BaseModel) -> Any:
    return sampling.blank(model._schema)


def shuffle_bags(data: B, model: BaseModel, seed: int = 0) -> B:
    """The same records, with every list that the model reads as a bag reordered."""
    rng = np.random.default_rng(seed)
    forest, modules = data._forest, model._field_modules()
    columns = list(forest.columns)
    for field, module in modules.items():
        column = columns[field.index]
        if isinstance(column, Links | Lists) and not isinstance(
            module, Ordered | Vector
        ):
            owners = owners_of(column.offsets)
            order = np.lexsort((rng.random(len(owners)), owners))
            if isinstance(column, Links):
                columns[field.index] = replace(column, rows=column.rows[order])
            else:
                columns[field.index] = replace(column, items=column.items.take(order))
    return type(data)(replace(forest, columns=columns).take())
