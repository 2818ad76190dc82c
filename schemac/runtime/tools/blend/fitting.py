"""From a trained network and its data to the blend's statistics."""

import json
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...blend.parts import Blend, BlendStats, Linear, Trees
from ...data.columns import Array, join
from ...nn.heads import Head, MultiClass
from ...schema.errors import note
from . import boosting, linear, queries
from .outputs import PARTS, shares_in, start_and_unit
from .problems import Problem
from .rows import Rows, numbered
from .shares import revised, shares_of

# The trees' inputs are chosen by a sample of this size.
_SAMPLE = 8192
_MOST_INPUTS, _MOST_VALUES = 1500, 60_000_000


class _Inputs(NamedTuple):
    # For the trees: what the columns are, and their values.
    aggregates: list[queries.Aggregate]
    clocks: list[str]
    values: Array
    # For the linear model: the fields' numbers, the tokens, and their TF-IDF.
    numbers: dict[str, int]
    vocabulary: Linear
    tf_idf: sparse.csr_array


def fit(rows: Rows, heads: list[Head], earlier: Blend, seed: int) -> BlendStats:
    problems = [found for head in heads if (found := rows.problem(head))]
    # Parts that are grown anew know only this data, where the network remembers.
    if 2 * len(rows.units) < earlier.plan.get("examples", 0) and _has_all(earlier):
        return _reweighed(earlier, rows, problems)
    if not problems:
        return BlendStats()
    inputs = _read(rows, sum(problem.width for problem, _ in problems))
    outputs, trees, weights, shares = {}, [], [], list[list[float]]()
    for problem, network in problems:
        grown = boosting.grow(inputs.values, problem, seed)
        fitted = linear.fit(inputs.tf_idf, problem)
        scores = [network, grown and grown.scores, fitted and fitted.scores]
        _judge(rows, problem, scores, own := shares_of(scores, problem))
        if not own[1:].any():
            continue
        head, first = problem.head, len(shares)
        places = range(first, first + problem.width)
        outputs[head.name] = [*places] if isinstance(head, MultiClass) else first
        shares += _by_output(own, head)
        if grown and own[1]:
            trees += [(tree, first + e, weight) for tree, e, weight in grown.trees()]
        if fitted and own[2]:
            weights.append((places, fitted.weights))
    if not outputs:
        return BlendStats()

    shares.append([1, 0, 0, 0])
    plan, forest = _stored(trees, inputs)
    matrix = np.zeros((len(inputs.vocabulary.keys), len(shares)), np.float32)
    for places, columns in weights:
        matrix[:, places] = columns
    plan |= {"outputs": outputs, "tokens": inputs.numbers if weights else {}}
    plan["examples"] = len(rows.units)
    return BlendStats(
        np.frombuffer(json.dumps(plan).encode(), np.uint8),
        forest,
        inputs.vocabulary._replace(weights=matrix) if weights else Linear(),
        np.transpose(shares),
    )


def _has_all(blend: Blend) -> bool:
    """Whether it has a target, and knows every class of those that it has."""
    picks = [np.max(each) for each in blend.plan["outputs"].values()]
    return bool(picks) and max(picks) < blend.stats.shares.shape[1] - 1


def _reweighed(
    blend: Blend, rows: Rows, problems: list[tuple[Problem, Array]]
) -> BlendStats:
    parts = np.concatenate([blend.parts(fields) for fields in rows], axis=1)
    shares = blend.stats.shares.copy()
    for problem, network in problems:
        if before := shares_in(blend, problem.head):
            picks = np.ravel(blend.plan["outputs"][problem.head.name])
            scores = [network, *parts[:, problem.held][:, :, picks]]
            earlier = np.array([before.get(each, 0) for each in PARTS])
            own = revised(scores, earlier, problem)
            had = zip(scores, earlier, strict=True)
            _judge(rows, problem, [each if share else None for each, share in had], own)
            shares[:, picks] = np.transpose(_by_output(own, problem.head))
    stats: BlendStats = blend.stats
    return stats._replace(shares=shares)


def _by_output(shares: Array, head: Head) -> list[list[float]]:
    start, unit = start_and_unit(head)
    return [[shares[0], *shares[1:] * unit, each * (1 - shares[0])] for each in start]


def _read(rows: Rows, width: int) -> _Inputs:
    sample, units = rows.sample(_SAMPLE)
    clocks, numbers = queries.clocks_of(sample), numbered(sample)
    most = min(_MOST_INPUTS, _MOST_VALUES // len(rows))
    chosen = queries.candidates(sample, units, clocks, most)
    del sample
    plan, asked, picks = queries.laid_out(chosen, clocks)
    values, parts, start = np.empty((len(rows), len(picks)), np.float32), [], 0
    for fields in rows:
        if chosen:
            values[start:][: fields.size] = fields.aggregates(plan, asked)[:, picks]
        owners, hashes = fields.tokens(numbers)
        parts.append((start + owners, hashes))
        start += fields.size
    owners, hashes = map(join, zip(*parts, strict=True))
    del parts
    learns = owners < len(rows.units)
    known = linear.vocabulary(rows.units[owners[learns]], hashes[learns], width)
    shape = len(rows), len(known.keys)
    tf_idf = sparse.csr_array(tuple(known.tf_idf(owners, hashes, len(rows))), shape)
    return _Inputs(chosen, clocks, values, numbers, known, tf_idf)


def _stored(trees: list[Any], inputs: _Inputs) -> tuple[dict[str, Any], Trees]:
    """With only the aggregates that the trees split on."""
    flat = boosting.flattened(trees) if trees else Trees()
    if not (inner := flat.nodes[:, 0] >= 0).any():
        return {"clocks": [], "tables": []}, Trees()
    used, columns = np.unique(flat.nodes[inner, 0], return_inverse=True)
    aggregates = [inputs.aggregates[each] for each in used]
    plan, asked, picks = queries.laid_out(aggregates, inputs.clocks)
    flat.nodes[inner, 0] = picks[columns]
    return plan, flat._replace(queries=asked)


def _judge(
    rows: Rows, problem: Problem, scores: list[Array | None], shares: Array
) -> None:
    def loss(own: Any) -> str:
        return f"{problem.loss(own, problem.held) / len(own):.4f}"

    named = [e for e in zip(PARTS, scores, shares, strict=True) if e[1] is not None]
    texts = [f"{n} {loss(e)}{'' if share else ' (dropped)'}" for n, e, share in named]
    blend: Any = sum(own * share for _, own, share in named)
    rows.keep(problem, blend)
    name = problem.head.name
    note(f"Validation loss of '{name}': {', '.join(texts)}; blend {loss(blend)}.")
