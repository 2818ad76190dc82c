"""Helpers for the tests that each generated package carries."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from . import sampling
from .arrays import owners_of
from .batch import BaseBatch
from .columns import Links, Lists
from .examples.examples import Examples
from .goals import Goal
from .model import BaseModel
from .nn.bags import Ordered
from .nn.keyed import Keyed
from .nn.numbers import Vector
from .paths import Route
from .reading.options import ReadOptions
from .reading.reader import Reader
from .records import to_records
from .schema import Field
from .syntax import Test, parse_value
from .visible import field_modules, modules_by_type

B = TypeVar("B", bound=BaseBatch)


def sample_records(model: BaseModel, count: int, seed: int = 0) -> Iterator[Any]:
    """Random records that suit a model: its targets are set, its vectors full."""
    schema, targets = model._schema, []
    for index, head in enumerate(model._heads()):
        if path := head.target.path(schema):
            test = head.target.test
            routes = [each for each in path.scalars if _suits(each, test)]
            # Of a key's possible types, a float says the most.
            routes.sort(key=lambda each: "float" not in str(each.scalar.dtype))
            targets.append(Goal((routes or path.named)[0].steps, index, test))
    modules = field_modules(model.network, schema)
    lengths = {f: m.length for f, m in modules.items() if isinstance(m, Vector)}
    return sampling.sample(schema, count, seed, targets, lengths)


def _suits(route: Route[Field], test: Test | None) -> bool:
    """Whether the route's scalar can be compared with the test's value."""
    if test is None or test.operator is None:
        return True
    try:
        parse_value(test.value, route.scalar)
    except ValueError:
        return False
    return True


def blank_record(model: BaseModel) -> Any:
    return sampling.blank(model._schema)


def written(reader: Reader[Any], records: Iterable[Any]) -> bytes:
    """The content of a file that holds the records."""
    stream = io.BytesIO()
    reader.write(records, stream, as_json=False)
    return stream.getvalue()


def read_records(reader: Reader[Any], source: Any) -> list[Any]:
    """The records of a source as they are, not as examples."""
    parts = reader._parts(source, ReadOptions())
    return [r for p in parts if isinstance(p, Examples) for r in to_records(p.forest)]


def shuffle_bags(data: B, model: BaseModel, seed: int = 0) -> B:
    """The same examples, with every list that the model reads as a bag reordered."""
    rng = np.random.default_rng(seed)
    forest, schema = data._examples.forest.take(), model._schema
    bags, in_order = [], set()
    for type_, modules in modules_by_type(model.network, schema).items():
        for field, module in modules.items():
            if isinstance(module, Keyed):
                for route in schema.find(module.path, type_).scalars:
                    in_order |= {step.field for step in route.steps[1:]}
            elif not isinstance(module, Ordered | Vector):
                bags.append(field)

    columns = list(forest.columns)
    for field in bags:
        column = columns[field.index]
        if isinstance(column, Links | Lists) and field not in in_order:
            owners = owners_of(column.offsets)
            order = np.lexsort((rng.random(len(owners)), owners))
            if isinstance(column, Links):
                columns[field.index] = replace(column, rows=column.rows[order])
            else:
                columns[field.index] = replace(column, items=column.items.take(order))
    forest = replace(forest, columns=columns).take()
    return type(data)(replace(data._examples, forest=forest))
