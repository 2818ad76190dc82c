"""`--each`: examples that are the items of a list."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..schema.paths import Route
from ..schema.spelling import spell
from ..schema.tables import Field
from .batch import Examples
from .columns import Array, offsets_of, owners_of
from .forest import Forest
from .selection import follow
from .shaping import with_facts


def identifiers(examples: Examples, route: Route[Field]) -> dict[str, Any]:
    sources: dict[str, Any] = {"item": "item"}
    if examples.facts["items"].shape[1] > 1:
        sources["item_path"] = "items"
    # A map's entries have no order, so they go by their keys.
    for count, step in enumerate(route.steps, 1):
        if step.field.shape == "map" and step.key is None:
            text = f"{spell(route.steps[:count])}.key"
            sources[text] = examples.forest.schema.find(text)
    return sources


def each_item(records: Examples, route: Route[Field]) -> Examples:
    """One example for each item: its ancestors, holding that item alone.

    Only the ancestors' own rows are copied. What else they hold is shared.
    """
    forest = records.forest
    schema, steps = forest.schema, route.steps
    # For each example so far: its record, and its row and index at each level.
    owners, trail, indices = np.arange(len(forest)), [forest.roots], list[Array]()
    for step in steps:
        links = follow(forest, step, trail[-1])
        parents = owners_of(links.offsets)
        owners = owners[parents]
        trail = [*(rows[parents] for rows in trail), links.rows]
        indices = [each[parents] for each in indices]
        if step.field.repeated and step.key is None:
            indices.append(np.arange(len(parents)) - links.offsets[parents])

    # The compiler gave the types on the way tables of their own.
    columns, sizes, count = list(forest.columns), forest.sizes.copy(), len(owners)
    types = [schema.root, *(step.field.child for step in steps)]
    for type_, rows in zip(types, trail, strict=True):
        assert type_ is not None
        sizes[type_.index] = count
        for field in type_.fields:
            if any(field is step.field for step in steps):
                column = field.column(np.arange(count + 1), np.arange(count))
                columns[field.index] = column
            else:
                columns[field.index] = forest.columns[field.index].take(rows)

    firsts = offsets_of(np.bincount(owners, minlength=len(forest)))
    item = np.arange(count) - firsts[owners] if indices[1:] else indices[0]
    forest = Forest(schema, columns, sizes, np.arange(count), is_tidy=False)
    examples = replace(records.view(owners), forest=forest)
    return with_facts(examples, items=np.stack(indices, axis=1), item=item)
