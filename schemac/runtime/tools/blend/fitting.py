"""From a trained network and its data to the blend's statistics."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...blend.features import TOKEN_FIELDS, Fields
from ...blend.parts import BlendStats, Linear, Trees
from ...data.batch import Examples
from ...data.columns import Array, batches, join
from ...model import BaseModel
from ...nn.heads import Head, MultiClass
from ...nn.inference import PREPARED_AT_ONCE, Outputs
from ...schema.errors import note
from ..train.validation import Split, units_of
from . import boosting, linear, queries
from .outputs import PARTS, start_and_unit
from .problems import Problem, labels_of
from .shares import shares_of

# The parts learn from at most so many examples, and are judged by at most so many.
_MOST_TRAINING, _MOST_HELD = 100_000, 20_000
_FEWEST_HELD = 10
# The trees' inputs are chosen by a sample of this size.
_SAMPLE = 8192
_MOST_INPUTS, _MOST_VALUES, _MOST_TOKENS = 1500, 60_000_000, 20_000_000


class HeldOut(NamedTuple):
    # The training examples themselves, or others.
    examples: Examples
    # The examples that each member of the network did not learn from.
    by_member: Sequence[Array]
    # The network's, for all of those in order.
    outputs: Outputs


class _Rows:
    """The examples that the parts learn from, and after them any others held out."""

    def __init__(
        self, model: BaseModel, examples: Examples, held: HeldOut, seed: int
    ) -> None:
        self.model, self.held = model, held
        rng = np.random.default_rng(seed)

        def some(rows: Array, most: int) -> Array:
            return np.sort(rng.permutation(rows)[:most])

        everyone = np.unique(join(held.by_member))
        self._judged = some(np.arange(len(everyone)), _MOST_HELD)
        judged, is_apart = everyone[self._judged], held.examples is not examples
        labelled = np.unique(join([h.learnable(examples).records for h in model.heads]))
        others = labelled if is_apart else np.setdiff1d(labelled, everyone)
        rows = some(others, _MOST_TRAINING)
        rows = rows if is_apart else np.union1d(rows, judged)
        self.parts = [examples.view(rows), *[held.examples.view(judged)] * is_apart]
        self.count, self.units = len(rows), units_of(examples)[rows]
        self._places = (
            len(rows) + np.arange(len(judged))
            if is_apart
            else rows.searchsorted(judged)
        )
        self._is_held = [np.isin(judged, each) for each in held.by_member]

    def problem(self, head: Head) -> tuple[Problem, Array] | None:
        """With the network's scores for its held-out rows; None if those are few."""
        labels = join([labels_of(head, each) for each in self.parts])
        is_known = ~np.isnan(labels).all(1)
        training, judges = (
            np.flatnonzero(is_known[: self.count]),
            is_known[self._places],
        )
        helds = {tuple(self._places[each & judges]): None for each in self._is_held}
        splits = [Split(np.setdiff1d(training, e), np.array(e)) for e in helds if e]
        if judges.sum() < _FEWEST_HELD or not all(len(e.training) for e in splits):
            return None
        outputs, (start, unit) = self.held.outputs[head.name], start_and_unit(head)
        scores = (
            outputs.reshape(len(outputs), -1)[self._judged][judges] - start
        ) / unit
        return Problem(head, labels, splits, training), scores

    def sample(self) -> Fields:
        spread = np.arange(0, self.count, self.count // _SAMPLE + 1)
        return Fields(self.model.masked(self.parts[0].view(spread)))

    def each(self) -> Any:
        """The fields of all the rows, some at a time."""
        for part in self.parts:
            for rows in batches(np.arange(len(part)), PREPARED_AT_ONCE):
                yield Fields(self.model.masked(part.view(rows)))


def fit(model: BaseModel, examples: Examples, held: HeldOut, seed: int) -> BlendStats:
    rows = _Rows(model, examples, held, seed)
    problems = [found for head in model.heads if (found := rows.problem(head))]
    if not problems:
        return BlendStats()
    sample, total = rows.sample(), len(problems[0][0].labels)
    clocks = queries.clocks_of(sample)
    chosen = queries.candidates(
        sample, clocks, min(_MOST_INPUTS, _MOST_VALUES // total)
    )
    numbers = {name: n for n, name in enumerate([*sample.leaves][:TOKEN_FIELDS])}
    del sample
    plan, asked, picks = queries.laid_out(chosen, clocks)
    inputs, tokens, start = np.empty((total, len(picks)), np.float32), [], 0
    for fields in rows.each():
        if chosen:
            inputs[start:][: fields.size] = fields.aggregates(plan, asked)[:, picks]
        tokens.append((*fields.tokens(numbers), fields.size))
        start += fields.size
    known, counts = _tf_idf(tokens, rows, sum(each.width for each, _ in problems))
    del tokens

    outputs, trees, weights, shares = {}, [], [], list[Array]()
    for problem, network in problems:
        grown = boosting.grow(inputs, problem, seed) if chosen else None
        fitted = linear.fit(counts, problem) if len(known.keys) else None
        scores = [network, grown and grown.scores, fitted and fitted.scores]
        own = shares_of(scores, problem)
        _announce(problem, scores, own)
        if not own[1:].any():
            continue
        first, (start, unit) = len(shares), start_and_unit(problem.head)
        places, head = [*range(first, first + problem.width)], problem.head
        outputs[head.name] = places if isinstance(head, MultiClass) else first
        shares += [
            own[:1].tolist() + [*(own[1:] * unit), e * (1 - own[0])] for e in start
        ]
        if grown and own[1]:
            trees += [(tree, first + e, weight) for tree, e, weight in grown.trees]
        if fitted and own[2]:
            weights.append((first, fitted.weights))
    if not outputs:
        return BlendStats()
    shares.append(np.eye(4)[0])
    plan, forest = _stored(trees, chosen, clocks)
    matrix = np.zeros((len(known.keys), len(shares)), np.float32)
    for first, own in weights:
        matrix[:, first : first + own.shape[1]] = own
    plan |= {"outputs": outputs, "tokens": numbers if weights else {}}
    return BlendStats(
        np.frombuffer(json.dumps(plan).encode(), np.uint8),
        forest,
        known._replace(weights=matrix) if weights else Linear(),
        np.transpose(shares),
    )


def _tf_idf(
    tokens: list[tuple[Array, Array, int]], rows: _Rows, width: int
) -> tuple[Linear, sparse.csr_array]:
    starts = np.cumsum([0, *(size for _, _, size in tokens)])
    owners = join([own + start for (own, _, _), start in zip(tokens, starts)])
    hashes, learns = join([each for _, each, _ in tokens]), owners < rows.count
    known = linear.vocabulary(rows.units[owners[learns]], hashes[learns], width)
    values = tuple(known.tf_idf(owners, hashes, starts[-1]))
    return known, sparse.csr_array(values, (starts[-1], len(known.keys)))


def _stored(
    trees: list[Any], chosen: list[queries.Aggregate], clocks: list[str]
) -> tuple[dict[str, Any], Trees]:
    """With only the aggregates that the trees split on."""
    if not trees:
        return {"clocks": [], "tables": []}, Trees()
    flat = boosting.flattened(trees)
    inner = flat.nodes[:, 0] >= 0
    used, inputs = np.unique(flat.nodes[inner, 0], return_inverse=True)
    plan, asked, picks = queries.laid_out([chosen[each] for each in used], clocks)
    flat.nodes[inner, 0] = picks[inputs]
    return plan, flat._replace(queries=asked)


def _announce(problem: Problem, scores: list[Array | None], shares: Array) -> None:
    def loss(own: Any) -> str:
        return f"{problem.loss(own, problem.held)[0] / len(own):.4f}"

    named = [(n, e, s) for n, e, s in zip(PARTS, scores, shares) if e is not None]
    texts = [f"{n} {loss(e)}{'' if s else ' (dropped)'}" for n, e, s in named]
    blend = loss(sum(own * share for _, own, share in named))
    note(
        f"Validation loss of '{problem.head.name}': {', '.join(texts)}; blend {blend}."
    )
