"""Carrying the trees and the linear model over to a later schema."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...blend.features import TOKEN_FIELDS
from ...blend.parts import Blend, BlendStats, Linear, Trees
from ...data.columns import Array
from ...kernels.trees import STATISTICS
from ..blend.queries import FIRST_MEASURE, READS

# Keys and contexts are whole numbers, so none is this.
_NOTHING = 0.25
# Of an enum: each value's key with its old one, and all the old keys.
Keys = tuple[dict[int, int | None], set[int]]


def carry_over(
    blend: Blend,
    fields: Mapping[str, str],
    tables: Mapping[str, str],
    targets: Mapping[str, str],
) -> None:
    """Each mapping is from new names to old. Nothing stays of a field that is gone."""
    plan, (_, trees, linear, shares) = blend.plan, blend.stats
    if not plan["outputs"]:
        return
    fields = {**fields, **{f"{new}[]": f"{old}[]" for new, old in fields.items()}}
    is_gone = np.zeros(len(trees.queries), bool)
    for entry in plan["tables"]:
        sources, start, stop = entry
        entry[0] = _renamed(sources, fields, tables)
        read = [
            FIRST_MEASURE + index
            for columns in entry[0].values()
            for index, (field, _) in enumerate(columns)
            if field
        ]
        kept = [*range(FIRST_MEASURE * bool(entry[0])), *read]
        is_gone[start:stop] = ~np.isin(trees.queries[start:stop, READS], kept).all(1)
    trees.queries[is_gone] = _NOTHING, 0, 0, 0, 0, 0
    inputs = trees.nodes[:, 0]
    nodes = np.flatnonzero(inputs >= 0)
    nodes = nodes[is_gone[inputs[nodes] // len(STATISTICS)]]
    trees.nodes[nodes, 1:], trees.cuts[nodes] = trees.nodes[nodes, 3:], 0

    def later(names: Mapping[str, str], part: str) -> dict[str, Any]:
        return {new: plan[part][old] for new, old in names.items() if old in plan[part]}

    plan["clocks"] = [new for new, old in fields.items() if old in plan["clocks"]]
    plan["tokens"], plan["outputs"] = later(fields, "tokens"), later(targets, "outputs")
    if not plan["outputs"]:
        blend.adopt(BlendStats())
        return
    used = np.hstack([*plan["outputs"].values(), -1])
    is_used = np.isin(np.arange(shares.shape[1]), used % shares.shape[1])
    is_kept = np.isin(linear.keys % TOKEN_FIELDS, [*plan["tokens"].values()])
    if is_kept.any():
        linear = Linear._make(each[is_kept] for each in linear)
        linear.weights[:, ~is_used] = 0
    trees = _reached(trees._replace(roots=trees.roots[is_used[trees.roots[:, 1]]]))
    linear = linear if is_kept.any() else Linear()
    _store(blend, trees=trees, linear=linear, shares=shares * is_used)


def _reached(trees: Trees) -> Trees:
    """With only the nodes that the roots lead to, and the queries of those."""
    is_reached, level = np.zeros(len(trees.nodes), bool), trees.roots[:, 0]
    while len(level := np.unique(level[~is_reached[level]])):
        is_reached[level], level = True, trees.nodes[level, 1:].ravel()
    places, nodes, roots = is_reached.cumsum() - 1, trees.nodes[is_reached], trees.roots
    nodes[:, 1:], roots[:, 0] = places[nodes[:, 1:]], places[roots[:, 0]]
    is_read = np.isin(np.arange(len(trees.queries)), nodes[:, 0] // len(STATISTICS))
    trees.queries[~is_read] = _NOTHING, 0, 0, 0, 0, 0
    return trees._replace(nodes=nodes, cuts=trees.cuts[is_reached])


def outdate(blend: Blend) -> None:
    """Have the next `fit` grow the parts anew, however little data it has."""
    blend.plan.pop("examples", None)
    _store(blend)


def _renamed(
    sources: dict[str, Any], fields: Mapping[str, str], tables: Mapping[str, str]
) -> dict[str, Any]:
    """A field that is gone has the name "", and so no values."""
    later = {(old, new.partition("/")[0]): new for new, old in fields.items()}
    return {
        new: [
            (later.get((field, new.partition("/")[0]), ""), measure)
            for field, measure in sources[old]
        ]
        for new, old in {**tables, **fields}.items()
        if old in sources
    }


def rekey(blend: Blend, enums: Mapping[str, Keys]) -> None:
    """Follow the fields' enums. A number that had no name stays, unless it is taken."""
    for tables, start, stop in blend.plan.get("tables", ()):
        own = {
            FIRST_MEASURE + index: keys
            for columns in tables.values()
            for index, (name, measure) in enumerate(columns)
            if measure == "key" and (keys := enums.get(name.removesuffix("[]")))
        }
        for query in blend.stats.trees.queries[start:stop]:
            if query[1] in own:
                query[2:4] = _later(query[2], *own[query[1]])
            if query[4] in own:
                query[5] = _later(query[5], *own[query[4]])


def _later(key: Any, sources: Mapping[int, int | None], named: set[int]) -> float:
    if key not in named and sources.get(key) is None:
        return float(key)
    return next((new for new, old in sources.items() if old == key), _NOTHING)


def reorder(blend: Blend, target: str, picks: Array) -> None:
    """Each class takes an earlier one's output; with -1, the network's alone."""
    if target in (outputs := blend.plan["outputs"]):
        alone = blend.stats.shares.shape[1] - 1
        outputs[target] = np.append(outputs[target], alone)[picks].tolist()
        _store(blend)


def _store(blend: Blend, **changes: Any) -> None:
    plan = np.frombuffer(json.dumps(blend.plan).encode(), np.uint8)
    blend.adopt(blend.stats._replace(plan=plan, **changes))
