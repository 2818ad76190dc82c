"""`evaluate` over many batches."""

import json
import tracemalloc

import numpy as np
import pytest
import torch

from generated import user
from schemac.runtime.tools.evaluate import metrics

from .conftest import sample
from .scores import scores_of


@pytest.fixture(autouse=True)
def same_weights():
    torch.manual_seed(0)


def flat(report, path=()):
    """Each number by the keys that lead to it. Any other value joins its keys."""
    if not isinstance(report, dict | list):
        return {path: report} if type(report) in (int, float) else {(*path, report): 0}
    pairs = report.items() if isinstance(report, dict) else enumerate(report)
    return {p: v for key, each in pairs for p, v in flat(each, (*path, key)).items()}


def in_batches(scorer, size, *arrays):
    for start in range(0, len(arrays[0]), size):
        scorer.add(*(each[start : start + size] for each in arrays))
    return scorer.scores()


def by_sorting(chances, truth):
    everything, positives = np.sort(chances), np.sort(chances[truth])
    negatives = np.sort(chances[~truth])
    below = sum(np.searchsorted(negatives, positives, s) for s in ("left", "right"))
    found, taken = (len(e) - e.searchsorted(positives) for e in (positives, everything))
    return {
        "auc": below.mean() / 2 / len(negatives),
        "average_precision": (found / taken).mean(),
    }


def outcomes(count, mean, spread):
    rng = np.random.default_rng(0)
    chances = 1 / (1 + np.exp(-rng.normal(mean, spread, count)))
    return chances, rng.random(count) < chances


@pytest.fixture(scope="module")
def queries(build):
    return build.proto(
        "message M { repeated Query queries = 1; }"
        "message Query { repeated Hit hits = 1; }"
        "message Hit { float x = 1; optional int32 grade = 2; }",
        *["--each", "queries.hits", "--target", "grade"],
    )


def ranked(count):
    rng = np.random.default_rng(0)

    def hit():
        return {"x": rng.random(), "grade": int(rng.integers(4)) if rng.random() < 0.8 else None}  # fmt: skip

    return [
        {"queries": [{"hits": [hit() for _ in range(n)]} for n in rng.integers(0, 20, 2)]}
        for _ in range(count)
    ]  # fmt: skip


def test_batches_score_as_the_whole_does(each_package):
    data = sample(each_package, 60)
    model = each_package.Model().calibrate(data)

    parts = [data[:0], data[:1], data[1:9], data[9:], data[:0]]

    assert flat(model.evaluate(iter(parts))) == pytest.approx(
        flat(model.evaluate(data)), rel=1e-4
    )


@pytest.mark.parametrize("size", [1, 5, 40])
def test_a_list_may_be_split_among_batches(queries, size):
    records = ranked(6)
    model = queries.Model().calibrate(data := queries.load(records))
    expected = flat(model.evaluate(data))

    report = model.evaluate(queries.stream(records, size))

    assert 0 < report["grade"]["ndcg@10"] < report["grade"]["ndcg"] < 1
    assert flat(report) == pytest.approx(expected, rel=1e-4)


def test_records_from_separate_loads_are_separate_lists(queries):
    records = ranked(6)
    model = queries.Model().calibrate(data := queries.load(records))

    report = model.evaluate(queries.load([each]) for each in records)

    assert flat(report) == pytest.approx(flat(model.evaluate(data)), rel=1e-4)


def test_one_label_that_is_no_grade_rules_out_ranking(queries):
    records = [{"queries": [{"hits": [{"grade": n}]}]} for n in (1, 5000, 2)]

    assert "ndcg" not in queries.Model().evaluate(queries.stream(records, 1))["grade"]


def test_missing_examples_and_labels_concern_the_whole_input(queries):
    def batch(*hits):
        return queries.load([{"queries": [{"hits": list(hits)}]}])

    model, unlabelled = queries.Model(), batch({"x": 1})

    report = model.evaluate([batch(), unlabelled, batch({"grade": 1}), unlabelled])

    assert report["grade"]["records"] == 1
    with pytest.raises(queries.UsageError, match="no example .* a value for 'grade'"):
        model.evaluate([unlabelled, batch()])
    for nothing in ([], [batch(), batch()]):
        with pytest.raises(queries.UsageError, match="the data has no examples"):
            model.evaluate(nothing)
    with pytest.raises(TypeError, match="expected a batch from this package"):
        model.evaluate("users.pb")


def test_the_command_streams(command, monkeypatch):
    command(user, "sample", "-n", 50, "-o", "in.pb")
    (model := user.Model()).save("m")
    expected = flat(model.evaluate(user.load("in.pb")))
    monkeypatch.setattr(user.loader.reader, "load", None)

    out = command(user, "evaluate", "in.pb", "-m", "m", "--json")[1]

    assert flat(json.loads(out)) == pytest.approx(expected, rel=1e-4)


def test_an_unknown_class_in_any_batch_counts_in_all():
    rng = np.random.default_rng(0)
    chances, truth = rng.random((30, 3)), rng.random((30, 4)) < 0.5
    truth[:, -1] = np.arange(30) == 12
    padded = np.pad(chances, [(0, 0), (0, 1)])
    likelihoods = np.where(truth, padded, 1 - padded).clip(1e-12)

    scores = in_batches(metrics.MultiLabel(), 7, chances, truth)

    assert scores["log_loss"] == pytest.approx(-np.log(likelihoods).mean())
    assert scores["accuracy"] == ((padded > 0.5) == truth).all(1).mean()


def test_a_large_mean_does_not_upset_r2():
    rng = np.random.default_rng(0)
    truth = 1e12 + np.sort(rng.normal(size=1000))
    guesses = truth + rng.normal(size=1000) / 2

    scores = in_batches(metrics.Regression(), 37, guesses, truth)

    unexplained = ((guesses - truth) ** 2).mean() / truth.var()
    assert scores["r2"] == pytest.approx(1 - unexplained)
    assert (
        in_batches(metrics.Regression(), 3, guesses, np.full(1000, 0.1))["r2"] is None
    )


@pytest.mark.parametrize(
    ("mean", "spread"),
    [
        (0, 2),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [(-8, 2), (8, 2), (0, 30)]
        ),
    ],
)
def test_the_curve_is_exact_and_then_close(mean, spread):
    few, many = outcomes(2**17, mean, spread), outcomes(400_000, mean, spread)

    exact, close = (in_batches(metrics.Curve(), 4096, *e) for e in (few, many))

    assert exact == pytest.approx(by_sorting(*few), abs=1e-12)
    assert close == pytest.approx(by_sorting(*many), abs=1e-4)
    assert close == scores_of(metrics.Curve(), many[0][::-1], many[1][::-1])


def test_the_curve_does_not_grow():
    def peak(count):
        data = outcomes(count, 0, 2)
        tracemalloc.start()
        try:
            in_batches(metrics.Curve(), 4096, *data)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1_200_000) < 1.2 * peak(300_000)
