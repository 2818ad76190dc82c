"""Reading and testing what a path names, for all the examples at once."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Array, join, owners_of
from ..columns import AnyLinks, Column, Links, Lists, Numbers, Strings
from ..errors import UsageError
from ..features.categories import keys_of
from ..features.scope import NO_TIME
from ..features.times import instants
from ..forest import Forest
from ..paths import Path, Route, Step, key_field
from ..scalars import Scalar
from ..schema import Field, Type
from ..syntax import Test
from .comparing import compare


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
) -> AnyLinks:
    """The rows' children. Of entries with the step's key: the last, or `every` one."""
    links = forest.columns[step.field.index].take(rows)
    assert isinstance(links, Links)
    if step.key is None:
        return links
    keys = key_field(step.field.child)
    assert keys is not None and keys.scalar is not None
    column = forest.columns[keys.index].take(links.rows)
    matches = compare(column, keys.scalar, "==", step.key) & column.mask()
    if not every:
        found = np.flatnonzero(matches)
        owners = owners_of(links.offsets)[found]
        matches[found[:-1][owners[:-1] == owners[1:]]] = False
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
    if route.start is not None:
        return _rows_of(forest, route.start)
    events = [Step(each) for each in forest.root.fields] if forest.is_grouped else []
    return descend(forest, events, forest.roots, np.arange(len(forest)))


def _rows_of(forest: Forest, type_: Type) -> tuple[Array, Array]:
    waiting = {forest.root: [np.arange(len(forest))]}
    rows, owners = [], []
    for visit in forest.walk():
        own = join(waiting.pop(visit.type))
        if visit.type is type_:
            rows.append(visit.rows)
            owners.append(own)
        for field, branch in visit.branches.items():
            if field.child and len(branch.links.rows):
                waiting.setdefault(field.child, []).append(
                    own.repeat(branch.links.lengths)
                )
    return join(rows), join(owners)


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


def last_of_each(parts: Sequence[tuple[Array, Array]], size: int) -> Numbers:
    """From pairs of values and owners, one value for each of `size` owners."""
    filled = [values for values, _ in parts if len(values)]
    values = np.zeros(size, np.result_type(*filled) if filled else np.int64)
    present = np.zeros(size, bool)
    for some, owners in parts:
        if len(some):
            # Of repeated indices, NumPy assigns the last.
            values[owners], present[owners] = some, True
    return Numbers(values, present=present)


def gather_keys(forest: Forest, path: Path[Field]) -> Numbers:
    """For each example, a 64-bit stand-in for the value that identifies it."""
    found = gather(forest, path)
    keys = last_of_each(
        [(keys_of(f.column, f.scalar), f.owners) for f in found], len(forest)
    )
    for each in found:
        if (keys.values[each.owners] != keys_of(each.column, each.scalar)).any():
            raise UsageError(f"'{path.text}' cannot be a key: an example has several")
        if isinstance(each.column, Strings):
            # In proto3, an empty string is how a missing key looks.
            keys.mask()[each.owners[each.column.lengths == 0]] = False
    return keys


def gather_times(forest: Forest, path: Path[Field], unit: str | None = None) -> Array:
    """Each example's latest time, or NO_TIME."""
    latest = np.full(len(forest), NO_TIME)
    for each in gather(forest, path):
        np.maximum.at(latest, each.owners, instants(each.column, each.scalar, unit))
    return latest


def passes(forest: Forest, path: Path[Field], test: Test) -> Array:
    """Which examples pass. One that lacks the field fails, whatever the operator.

    A group passes if one of its events does.
    """
    if test.operator is None:
        return _is_present(forest, path)
    if forest.is_grouped:
        events, owners = starts(forest, Route())
        passed = passes(replace(forest, roots=events, is_grouped=False), path, test)
        return np.bincount(owners[passed], minlength=len(forest)) > 0
    comparable, matched = np.zeros((2, len(forest)), bool)
    # Of several values, one must pass; but for "!=", none may be equal.
    symbol = "==" if test.operator == "!=" else test.operator
    for each in gather(forest, path):
        comparable[each.owners] = True
        # The value need only suit one branch of a choice.
        with suppress(UsageError):
            passed = compare(each.column, each.scalar, symbol, test.value)
            matched[each.owners[passed]] = True
    result: Array = comparable & ~matched if test.operator == "!=" else matched
    return result


def _is_present(forest: Forest, path: Path[Field]) -> Array:
    present = np.zeros(len(forest), bool)
    for route in path.scalars or path.named:
        rows, owners = descend(forest, route.steps[:-1], *starts(forest, route))
        field = route.field
        if field.child:
            has = follow(forest, route.steps[-1], rows).lengths > 0
        else:
            column = forest.columns[field.index].take(rows)
            has = column.mask()
            # Without presence, Protobuf does not tell a default from an unset field.
            is_implicit = field.number and not field.optional and not route.is_unwrapped
            is_empty_unset = field.repeated or is_implicit
            if isinstance(column, Numbers) and is_implicit:
                has = column.values != 0
            elif isinstance(column, Lists | Strings) and is_empty_unset:
                has = column.lengths > 0
        present[owners[has]] = True
    return present
