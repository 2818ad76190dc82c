"""Growing trees with LightGBM, and turning them into the arrays that the core runs."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import torch

from ...blend.parts import Trees
from ...data.columns import Array
from .problems import Problem

_RATE = 0.08
_SETTINGS: dict[str, Any] = {
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 1,
    "max_bin": 63,
    "objective": "custom",
    "metric": "None",
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
# They err differently, so their mean is better than the best of them.
_SHAPES: Sequence[dict[str, Any]] = (
    {"num_leaves": 8},
    {"num_leaves": 31},
    {"num_leaves": 31, "extra_trees": True},
)
_MOST_ROUNDS, _FEWEST_ROUNDS, _PATIENCE = 600, 40, 20
# A smaller fall in the mean loss is no reason to go on.
_NOTABLE = 1e-4
# For one shape, trees times the values that each scans; about 15 seconds of a core.
_WORK = 6e9
# With fewer values, threads would mostly wait for each other.
_THREADED = 5e6


class Grown(NamedTuple):
    # Grows the final trees, which is half the work, and needless if they are dropped.
    # It gives them as LightGBM describes them, each with its output and its weight.
    trees: Callable[[], list[tuple[dict[str, Any], int, float]]]
    # For the problem's held-out rows, from trees that did not learn from those.
    scores: Array


def grow(inputs: Array, problem: Problem, seed: int) -> Grown | None:
    """None with no inputs, or with too many outputs to give each enough trees."""
    rows, columns = inputs.shape
    if not columns:
        return None
    share = min(max(0.3, 30 / columns), 0.7)
    # A tree has a cost of its own, and one for each row.
    each = problem.width * (rows * (columns * share + 20) + 300 * columns * share)
    rounds = min(int(_WORK / each / (len(problem.splits) + 1)), _MOST_ROUNDS)
    if rounds < _FEWEST_ROUNDS:
        return None
    # On macOS, torch's OpenMP and LightGBM's cannot both start threads.
    is_threaded = inputs.size > _THREADED and sys.platform != "darwin"
    settings = _SETTINGS | {
        "feature_fraction": share,
        "min_data_in_leaf": 5 if rows < 2000 else 20,
        "num_class": problem.width,
        "num_threads": min(torch.get_num_threads(), 8) if is_threaded else 1,
        "seed": seed,
        "learning_rate": max(_RATE, 8 / rounds),
    }
    # The labels are the rows' numbers, by which the loss looks the real ones up.
    data = lightgbm.Dataset(inputs, np.arange(rows), params=settings).construct()
    if not any(map(data.feature_num_bin, range(columns))):
        return None
    grown = [_grow(data, inputs, problem, settings | e, rounds) for e in _SHAPES]
    return Grown(
        lambda: [
            (t, output, 1 / len(grown)) for e in grown for t, output, _ in e.trees()
        ],
        np.mean([each.scores for each in grown], axis=0),
    )


def _grow(
    data: lightgbm.Dataset,
    inputs: Array,
    problem: Problem,
    settings: dict[str, Any],
    rounds: int,
) -> Grown:
    """Find how many rounds suit the held-out rows, and then learn from those too."""

    def rows_of(scores: Array, data: Any) -> tuple[Array, Array]:
        rows = data.get_label().astype(np.int64)
        return scores.reshape(len(rows), -1), rows

    def objective(scores: Array, data: Any) -> list[Array]:
        both = problem.derivatives(*rows_of(scores, data))
        return [each.reshape(scores.shape) for each in both]

    def loss(scores: Array, data: Any) -> tuple[str, float, bool]:
        return "loss", problem.loss(*rows_of(scores, data)) / len(scores), False

    settings = settings | {"objective": objective}
    found: Any = lightgbm.cv(
        settings,
        data,
        rounds,
        folds=problem.splits,
        feval=loss,
        callbacks=[lightgbm.early_stopping(_PATIENCE, False, False, _NOTABLE)],
        return_cvbooster=True,
    )["cvbooster"]
    best, scores = found.best_iteration, []
    for booster, split in zip(found.boosters, problem.splits, strict=True):
        own = booster.predict(
            inputs[split.held], 0, best, True, num_threads=settings["num_threads"]
        )
        scores.append(own.reshape(len(split.held), -1))
    more = len(problem.training) / len(problem.splits[0].training)
    first = found.boosters[0].dump_model(best) if more <= 1 else None

    def trees() -> list[tuple[dict[str, Any], int, float]]:
        rows, count = data.subset(problem.training.tolist()), math.ceil(best * more)
        final = first or lightgbm.train(settings, rows, count).dump_model(count)
        return [
            (each["tree_structure"], each["tree_index"] % problem.width, 1.0)
            for each in final["tree_info"]
        ]

    return Grown(trees, problem.pooled(scores))


def flattened(trees: Sequence[tuple[dict[str, Any], int, float]]) -> Trees:
    """Their inputs are still LightGBM's columns, and they have no queries."""
    nodes, cuts = list[list[int]](), []
    queue = [(tree, weight) for tree, _, weight in trees]
    for node, weight in queue:
        if "leaf_value" in node:
            nodes.append([-1, *[len(nodes)] * 3])
            cuts.append(node["leaf_value"] * weight)
            continue
        low, children = len(queue), (node["left_child"], node["right_child"])
        queue += [(each, weight) for each in children]
        sizes = [e.get("internal_count", e.get("leaf_count")) for e in children]
        # Where training saw no absent value, one goes the way that most went.
        is_seen = node["missing_type"] == "NaN"
        goes_low = node["default_left"] if is_seen else sizes[0] >= sizes[1]
        nodes.append([node["split_feature"], low, low + 1, low + (not goes_low)])
        cuts.append(node["threshold"])
    exact = np.clip(cuts, -(most := np.finfo(np.float32).max), most)
    # Rounded down, a cut divides single-precision values as it did before.
    near = exact.astype(np.float32)
    near = np.where(near > exact, np.nextafter(near, -most), near)
    roots = np.array([(index, each[1]) for index, each in enumerate(trees)], np.int32)
    return Trees(roots=roots, nodes=np.array(nodes, np.int32), cuts=near)
