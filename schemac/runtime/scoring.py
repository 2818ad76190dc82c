"""From a model's outputs to the columns of what `predict` returns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array
from .columns import Map
from .examples.display import path_values
from .examples.examples import Examples, Fact
from .nn.heads import Head
from .paths import Path, spell
from .schema import Field, Schema
from .values import json_value


class Copied(NamedTuple):
    """A column that repeats a field of the record."""

    path: Path[Field]
    # The events of a group share their key, so it is given once.
    is_key: bool = False


# What a column that is no prediction holds.
Source = Fact | Copied


def predictions(
    heads: Sequence[Head], outputs: Mapping[str, Array]
) -> dict[str, list[Any]]:
    columns = {} if heads else {"embedding": outputs["embedding"].tolist()}
    for head in heads:
        columns |= head.predictions(head.estimates(outputs[head.name]))
    return columns


def identities(examples: Examples, key: str | None) -> dict[str, list[Any]]:
    """The columns that say which example a row is about, where its place does not."""
    sources = identity_sources(examples, key)
    return {name: json_value(values_of(s, examples)) for name, s in sources.items()}


def identity_sources(examples: Examples, key: str | None) -> dict[str, Source]:
    schema, facts = examples.forest.schema, examples.facts
    sources: dict[str, Source] = {}
    if not examples.forest.is_grouped and (examples.filtered or "item" in facts):
        sources["record"] = "record"
    if "item" in facts:
        sources["item"] = "item"
        if facts["items"].shape[1] > 1:
            sources["item_path"] = "items"
        sources |= {each: Copied(schema.find(each)) for each in _map_keys(schema)}
    grouping = schema.grouping
    for each in filter(None, (grouping.key if grouping else None, examples.key or key)):
        sources[each] = Copied(schema.find(each), is_key=True)
    if "cutoff" in facts:
        sources["cutoff"] = "cutoff"
    return sources


def values_of(source: Source, examples: Examples) -> list[Any]:
    """One for each example, as `to_records` has them; a cutoff is in ISO 8601."""
    if isinstance(source, Copied):
        values = path_values(examples.forest, source.path)
        if source.is_key and examples.forest.is_grouped:
            return [next((v for v in own if v is not None), None) for own in values]
        return values
    fact = examples.facts[source]
    if source == "cutoff":
        times, is_whole = fact.astype("datetime64[ns]"), not (fact % 10**9).any()
        fact = np.datetime_as_string(times, "s" if is_whole else "ns", "UTC")
    return list(fact.tolist())


def _map_keys(schema: Schema) -> list[str]:
    """The keys of the maps on the way to an item, as their entries have no order."""
    steps = schema.item.steps if schema.item else ()
    return [
        f"{spell(steps[:count])}.key"
        for count, step in enumerate(steps, 1)
        if step.field.column is Map and step.key is None
    ]
