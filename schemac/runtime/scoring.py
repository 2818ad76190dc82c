"""From a model's outputs to what `predict` and `evaluate` return."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import metrics
from .arrays import Array
from .columns import Map
from .examples.display import path_values
from .examples.examples import Examples
from .nn.heads import Head
from .paths import spell
from .schema import Schema
from .values import json_value

# Gains of 2^r - 1 make sense for grades of relevance, not for any number.
_HIGHEST_RELEVANCE = 31


def predictions(
    heads: Sequence[Head], outputs: Mapping[str, Array]
) -> dict[str, list[Any]]:
    columns = {} if heads else {"embedding": outputs["embedding"].tolist()}
    for head in heads:
        columns |= head.predictions(head.estimates(outputs[head.name]))
    return columns


def identities(examples: Examples, key: str | None) -> dict[str, list[Any]]:
    """The columns that say which example a row is about, where its place does not."""
    forest, facts = examples.forest, examples.facts
    columns: dict[str, list[Any]] = {}
    if not forest.is_grouped and (examples.filtered or "item" in facts):
        columns["record"] = facts["record"].tolist()
    if "item" in facts:
        columns["item"] = facts["item"].tolist()
        if facts["items"].shape[1] > 1:
            columns["item_path"] = facts["items"].tolist()
        for each in _map_keys(forest.schema):
            columns[each] = json_value(path_values(forest, forest.schema.find(each)))
    grouping = forest.schema.grouping
    for each in filter(None, (grouping.key if grouping else None, examples.key or key)):
        values = path_values(forest, forest.schema.find(each))
        if forest.is_grouped:
            values = [next((v for v in own if v is not None), None) for own in values]
        columns[each] = json_value(values)
    if "cutoff" in facts:
        times = facts["cutoff"].astype("datetime64[ns]")
        is_whole = not (facts["cutoff"] % 10**9).any()
        columns["cutoff"] = np.datetime_as_string(
            times, "s" if is_whole else "ns", "UTC"
        ).tolist()
    return columns


def _map_keys(schema: Schema) -> list[str]:
    """The keys of the maps on the way to an item, as their entries have no order."""
    steps = schema.item.steps if schema.item else ()
    return [
        f"{spell(steps[:count])}.key"
        for count, step in enumerate(steps, 1)
        if step.field.column is Map and step.key is None
    ]


def report(
    heads: Sequence[Head], outputs: Mapping[str, Array], examples: Examples
) -> dict[str, dict[str, Any]]:
    result = {}
    for head in heads:
        records, labels = head.labels(examples)
        estimates = head.estimates(outputs[head.name])[records]
        baseline = np.broadcast_to(head.baseline(), estimates.shape)
        own, trivial = (head.scores(each, labels) for each in (estimates, baseline))
        relevance = head.relevance(estimates)
        is_graded = 0 <= labels.min() <= labels.max() <= _HIGHEST_RELEVANCE
        if "items" in examples.facts and relevance is not None and is_graded:
            facts = examples.facts
            places = np.column_stack([facts["record"], facts["items"][:, :-1]])
            lists = np.unique(places[records], axis=0, return_inverse=True)[1].ravel()
            own |= metrics.ranking(relevance, labels, lists)
            trivial |= metrics.ranking(np.zeros(len(labels)), labels, lists)
        result[head.name] = {"records": len(records), **own, "baseline": trivial}
    return result
