"""What a path names, as one Python value for each example."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.columns import Array, Map, One, offsets_of, split
from ...data.forest import Forest
from ...data.records import python_values, to_records
from ...data.selection import follow, starts
from ...schema.paths import Path, Route, Step
from ...schema.tables import Field, Type


@dataclass(eq=False, kw_only=True)
class _Subtrees(Forest):
    """Trees that start at rows of any type."""

    top: Type

    @property
    def root(self) -> Type:
        return self.top


def path_values(forest: Forest, path: Path[Field]) -> list[Any]:
    """A list where the path leads through one, or through the events of a group."""
    routes = path.scalars or path.named
    # `Type.field` starts from each copy of the type.
    parts = [
        _from_one_start(forest, [each for each in routes if each.start is start])
        for start in dict.fromkeys(each.start for each in routes)
    ]
    if routes[0].start is None and not forest.is_grouped:
        return [own[0] for own in parts[0]]
    joined = [list(itertools.chain(*own)) for own in zip(*parts, strict=True)]
    if len(parts) == 1 and not forest.is_grouped and stands_once(forest, routes[0]):
        return [own[0] if own else None for own in joined]
    return joined


def _from_one_start(forest: Forest, routes: Sequence[Route[Field]]) -> list[Any]:
    """For each example, a value for each row that the routes start from."""
    single = forest.schema.item.steps if forest.schema.item else ()
    rows, owners = starts(forest, routes[0])
    rows = rows[np.argsort(owners, kind="stable")]
    branches = [_values(forest, route, route.steps, rows, single) for route in routes]
    values = [functools.reduce(_merge, own) for own in zip(*branches, strict=True)]
    counts = np.bincount(owners, minlength=len(forest))
    return split(values, offsets_of(counts))


def stands_once(forest: Forest, route: Route[Field]) -> bool:
    """Whether an example can have only one row of the route's type."""
    schema, type_ = forest.schema, route.start
    single = {each.field for each in schema.item.steps} if schema.item else set()
    while True:
        holders = [
            (t, f) for t in schema.types.values() for f, c in t.links if c is type_
        ]
        if type_ is schema.root or len(holders) != 1:
            return type_ is schema.root and not holders
        type_, field = holders[0]
        if field.repeated and field not in single:
            return False


def _values(
    forest: Forest,
    route: Route[Field],
    steps: Sequence[Step[Field]],
    rows: Array,
    single: Sequence[Step[Field]],
) -> list[Any]:
    step, field = steps[0], steps[0].field
    if field.scalar:
        values = python_values(forest.columns[field.index].take(rows), route.scalar)
        return list(map(_unwrapped, values)) if route.is_unwrapped else values
    assert field.child is not None
    links = follow(forest, step, rows)
    if steps[1:]:
        items = _values(forest, route, steps[1:], links.rows, single)
    else:
        columns = forest.schema, forest.columns, forest.sizes
        items = to_records(_Subtrees(*columns, links.rows, top=field.child))
        if step.key is not None and field.column is Map:
            items = [value for _, value in items]
    values = split(items, links.offsets)
    if field.column is One or step.key is not None or step in single:
        return [each[0] if each else None for each in values]
    if field.column is Map and not steps[1:]:
        values = list(map(dict, values))
    pairs = zip(values, links.mask().tolist(), strict=True)
    return [value if is_there else None for value, is_there in pairs]


def _unwrapped(value: Any) -> Any:
    if isinstance(value, list) and len(value) < 2:
        return value[0] if value else None
    return value


def _merge(old: Any, new: Any) -> Any:
    """Lay one branch's values over another's; at each place, at most one has any."""
    if isinstance(old, list) and isinstance(new, list):
        if len(old) == len(new) and (
            None in old or any(isinstance(e, list) for e in old)
        ):
            return [_merge(*pair) for pair in zip(old, new, strict=True)]
        return old + new
    return new if old is None else old
