"""The one traversal of a batch: from some records down, many rows at a time."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from .arrays import Array, join
from .columns import AnyLinks, Column, Links
from .schema import Field, Schema, Type


class Branch(NamedTuple):
    """The children of a visit's rows through one field."""

    links: AnyLinks
    # Where they start in the next visit to their type.
    start: int
    # Where they start among all the visited rows of their type.
    first: int


class Visit(NamedTuple):
    type: Type
    # How many times a cycle was closed on the way here; 0 outside cycles.
    level: int
    rows: Array
    branches: dict[Field, Branch]


def walk(
    schema: Schema,
    columns: Sequence[Column],
    root: Type,
    roots: Array,
    follow: Container[Field] | None = None,
) -> Iterator[Visit]:
    """Visit parents before children: a type once, or once per level in a cycle.

    Only the fields in `follow` are entered, when it is given.
    """
    waiting: dict[Type, list[Array]] = {root: [roots]}
    queued = {root: len(roots)}
    visited: dict[Type, int] = {}
    for stage in reversed(schema.stages):
        level = 0
        while any(type_ in waiting for type_ in stage):
            for type_ in reversed(stage):
                if type_ not in waiting:
                    continue
                rows = join(waiting.pop(type_))
                visited[type_] = queued[type_]
                branches = {}
                for field, child in type_.links:
                    if follow is not None and field not in follow:
                        continue
                    links = columns[field.index].take(rows)
                    assert isinstance(links, Links)
                    first = queued.get(child, 0)
                    start = first - visited.get(child, 0)
                    branches[field] = Branch(links, start, first)
                    if len(links.rows):
                        waiting.setdefault(child, []).append(links.rows)
                        queued[child] = first + len(links.rows)
                yield Visit(type_, level, rows, branches)
            level += 1
