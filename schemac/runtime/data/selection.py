"""Reading and hiding what a path names, for all the examples at once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..schema.literals import parse_value
from ..schema.paths import Path, Route, Step, key_field
from ..schema.scalars import Scalar
from ..schema.tables import Field
from .columns import Array, Column, Links, Lists, Strings, owners_of
from .conversions import as_floats, keys_of
from .forest import Forest


class Found(NamedTuple):
    """Scalars of one type that are present, and the example that each belongs to."""

    column: Column
    scalar: Scalar
    owners: Array
    # The examples that have the field, if only as an empty list.
    holders: Array
    # Whether some row's list has several.
    crowded: bool = False


def follow(
    forest: Forest, step: Step[Field], rows: Array, every: bool = False
) -> Links[Any]:
    """The rows' children. Of entries with the step's key: the last, or `every` one."""
    links: Links[Any] = forest.columns[step.field.index].take(rows)
    if step.key is None:
        return links
    field = key_field(step.field.child)
    keys, key = forest.columns[field.index].take(links.rows), step.key
    if isinstance(value := parse_value(key, field.scalar), bytes):
        matches = keys_of(keys, field.scalar) == Strings.of([value]).hashes()
    else:
        is_plain = field.scalar.dtype and not field.scalar.paired
        matches = (keys.values if is_plain else as_floats(keys, field.scalar)) == value
    found = np.flatnonzero(matches := matches & keys.mask())
    owners = owners_of(links.offsets)[found]
    matches[found[:-1][owners[:-1] == owners[1:]]] = every
    return links.keep(matches)


def descend(
    forest: Forest, steps: Sequence[Step[Field]], rows: Array, owners: Array
) -> tuple[Array, Array]:
    for step in steps:
        links = follow(forest, step, rows)
        rows, owners = links.rows, owners.repeat(links.lengths)
    return rows, owners


def starts(forest: Forest, route: Route[Field]) -> tuple[Array, Array]:
    """The rows from which a route starts, and their examples."""
    rows, owners = forest.roots, np.arange(len(forest))
    if route.start is None:
        events = map(Step, forest.root.fields) if forest.is_grouped else ()
        return descend(forest, list(events), rows, owners)
    waiting, found = {forest.root: [owners]}, [np.zeros((2, 0), np.int64)]
    for type_, _, rows, branches in forest.walk():
        owners = np.concatenate(waiting.pop(type_))
        if type_ is route.start:
            found.append(np.stack([rows, owners]))
        for field, child in type_.links:
            below = owners.repeat(branches[field].links.lengths)
            waiting.setdefault(child, []).append(below)
    rows, owners = np.hstack(found)
    return rows, owners


def gather(forest: Forest, path: Path[Field], rows: Array | None = None) -> list[Found]:
    """The path's scalars, by example; or given `rows` to start from, by those."""
    found = []
    for route in path.scalars:
        origin = starts(forest, route) if rows is None else (rows, np.arange(len(rows)))
        reached, owners = descend(forest, route.steps[:-1], *origin)
        column = forest.columns[route.field.index].take(reached)
        holders, crowded = owners[column.mask()], False
        if isinstance(column, Lists):
            crowded = bool((column.lengths > 1).any())
            column, owners = column.items, owners.repeat(column.lengths)
        present = np.flatnonzero(column.mask())
        column, owners = replace(column.take(present), present=None), owners[present]
        holders = owners if route.is_unwrapped else holders
        found.append(Found(column, route.scalar, owners, holders, crowded))
    return found


def hide(forest: Forest, path: Path[Field]) -> Forest:
    """Make what a path names absent. A key's entries leave their bag."""
    columns = list(forest.columns)
    for route in path.named:
        column, top = columns[route.field.index], route.start
        rows = np.arange(forest.sizes[top.index]) if top else starts(forest, route)[0]
        for step in route.steps[:-1]:
            rows = follow(forest, step, rows, every=True).rows
        if route.steps[-1].key is None:
            kept = np.arange(len(column))
            kept[rows] = -1
            columns[route.field.index] = column.take_or_absent(kept)
        else:
            entries = follow(forest, route.steps[-1], rows, every=True).rows
            columns[route.field.index] = column.keep(~np.isin(column.rows, entries))
    return replace(forest, columns=columns, is_tidy=False)
