"""Rare classes, calibration, ensembles, depth, and the scores of `evaluate`."""

import json
import math
import random

import numpy as np
import pytest
import torch

from schemac.runtime.tools.evaluate import metrics

from .conftest import record
from .learning import fitted, sample
from .scores import scores_of

pytestmark = pytest.mark.filterwarnings("ignore:.* alone all but decides")


@pytest.fixture(scope="module")
def package(build):
    schema = record(id="string", x="double", word="string", y=["null", "boolean"])
    return build.avro(schema, "--target=y", "--exclude=id")


def logistic(slope, offset):
    def make(rng):
        x, word = rng.gauss(0, 1), f"w{rng.randrange(200)} and more"
        y = rng.random() < 1 / (1 + math.exp(-slope * x - offset))
        return {"id": "", "x": x, "word": word, "y": y}

    return make


def chances(model, data):
    return np.array([row["y_probabilities"]["true"] for row in model.predict(data)])


@pytest.mark.slow
def test_one_per_cent_of_positives_are_found_and_not_overstated(package):
    make = logistic(3, -8)
    model, test = fitted(package, make, 5000, 5), sample(package, make, 10_000, 1)

    scores = model.evaluate(test)["y"]

    share = scores["baseline"]["average_precision"]
    assert 0.007 < share < 0.016
    assert scores["auc"] > 0.92
    assert scores["average_precision"] > 20 * share
    assert share / 2 < chances(model, test).mean() < share * 2


def test_probabilities_are_near_the_true_ones_despite_a_field_of_noise(package):
    make = logistic(1.5, 0)
    model, test = fitted(package, make, 2000, 8), sample(package, make, 3000, 1)
    truth = 1 / (1 + np.exp([-1.5 * each["x"] for each in test.to_records()]))

    assert np.abs(chances(model, test) - truth).mean() < 0.1
    assert model.evaluate(test)["y"]["calibration_error"] < 0.08


def test_records_without_a_label_add_nothing_to_the_loss(package):
    rng = random.Random(0)
    records = [logistic(1, 0)(rng) for _ in range(20)]
    both = package.load(records + [each | {"y": None, "x": 9} for each in records])
    model = package.Model().calibrate(both)

    torch.testing.assert_close(model.loss(both), model.loss(package.load(records)))
    assert model.evaluate(both)["y"]["records"] == 20


def test_an_ensemble_survives_saving_refitting_and_recalibration(package, tmp_path):
    make = logistic(6, 0)
    model, test = fitted(package, make, 200, 4, members=3), sample(
        package, make, 300, 1
    )

    def reloaded(model):
        model.save(tmp_path / "m")
        loaded = package.Model.load(tmp_path / "m")
        assert len(loaded.twins) == 2
        assert loaded.predict(test) == model.predict(test)
        assert loaded.evaluate(test)["y"]["auc"] > 0.85
        return loaded

    def weights(model):
        return torch.stack([n.r.combine.bias for n in (model.network, *model.twins)])

    before, model = weights(model), reloaded(model)
    assert torch.pdist(before).min() > 0.1

    model.fit(sample(package, make, 200, 2), epochs=2, progress=False)
    moved = (weights(model) - before).norm(dim=1)
    assert 0 < moved.min() <= moved.max() < torch.pdist(before).min()

    reloaded(reloaded(model).calibrate(sample(package, make, 500, 3)))


@pytest.mark.slow
def test_a_chain_300_deep_trains(build):
    package = build.proto(
        "message N { float x = 1; N next = 2; repeated N kids = 3; }"
        "message M { N first = 1; bool y = 2; }",
        "--target=y",
    )
    rng = random.Random(0)

    def chain(n):
        node = {}
        for _ in range(300):
            node = {"x": rng.random()} | (
                {"next": node} if n % 4 < 2 else {"kids": [node]}
            )
        return {"first": node | {"x": 5 * (n % 2)}, "y": n % 2 == 1}

    data = package.load(map(chain, range(8)), limits=package.Limits(depth=1000))
    torch.manual_seed(0)
    model = package.Model(package.Config(members=1, dim=16))

    history = model.fit(data, epochs=5, progress=False)

    assert history[-1].loss < history[0].loss
    assert all(each.isfinite().all() for each in model.parameters())
    assert model.embed(data).abs().max() < 100


def test_evaluate_reads_every_label_column_that_training_read(
    package, command, tmp_path
):
    rng = random.Random(0)
    records = [logistic(1, 0)(rng) | {"id": f"k{n}", "y": None} for n in range(60)]
    rows = [f"k{n},{n % 2},{n / 7},{n % 3}" for n in range(60)]
    (tmp_path / "d.jsonl").write_text("\n".join(map(json.dumps, records)))
    (tmp_path / "t.csv").write_text("\n".join(["id,y,spend,tier", *rows]))
    data = "d.jsonl", "--labels=t.csv"
    labels = "--key=id", "--label=y", "--label=spend", "--label=tier:category"
    assert command(package, "train", *data, *labels, "--epochs=1", "-o", "m")[0] == 0

    report = json.loads(command(package, "evaluate", *data, "-m", "m", "--json")[1])
    table = command(package, "evaluate", *data, "-m", "m")[1]

    assert {name: each["records"] for name, each in report.items()} == dict.fromkeys(
        ["y", "spend", "tier"], 60
    )
    for name, metric in {"y": "auc", "spend": "rmse", "tier": "macro_f1"}.items():
        assert metric in report[name].keys() & report[name]["baseline"].keys()
        assert metric in table


def f1(guesses, truth):
    right = (guesses & truth).sum()
    precision, recall = right / max(guesses.sum(), 1), right / max(truth.sum(), 1)
    return 2 / (1 / precision + 1 / recall) if right else 0


def calibration_error(chances, truth):
    tenths = [np.minimum(np.floor(chances * 10), 9) == n for n in range(10)]
    gaps = [
        t.mean() * abs(chances[t].mean() - truth[t].mean()) for t in tenths if t.any()
    ]
    return sum(gaps)


def test_binary_scores_follow_their_definitions():
    rng = np.random.default_rng(0)
    chances = rng.choice([0.05, 0.31, 0.33, 0.5, 0.72, 0.99], 200)
    truth = rng.random(200) < chances**2
    guesses = chances > 0.5
    precisions = [truth[chances >= each].mean() for each in chances[truth]]
    expected = {
        "balanced_accuracy": (guesses[truth].mean() + (~guesses)[~truth].mean()) / 2,
        "average_precision": np.mean(precisions),
        "f1": f1(guesses, truth),
        "log_loss": -np.log(np.where(truth, chances, 1 - chances)).mean(),
        "calibration_error": calibration_error(chances, truth),
    }

    scores = scores_of(
        metrics.Classification(2), np.stack([1 - chances, chances], 1), truth + 0
    )

    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_multi_class_scores_follow_their_definitions():
    rng = np.random.default_rng(0)
    # Class 3 is only guessed, class 4 is neither, and the model lacks class -1.
    probabilities = np.pad(rng.dirichlet([1, 1, 1, 1], 200), [(0, 0), (0, 1)])
    classes, guesses = rng.integers(-1, 3, 200), probabilities.argmax(1)
    recalls = [(guesses[classes == n] == n).mean() for n in range(-1, 3)]
    expected = {
        "balanced_accuracy": np.mean(recalls),
        "macro_f1": np.mean([f1(guesses == n, classes == n) for n in range(-1, 4)]),
        "calibration_error": calibration_error(
            probabilities.max(1), guesses == classes
        ),
    }

    scores = scores_of(metrics.Classification(5), probabilities, classes)

    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_a_score_that_is_undefined_is_none():
    scores = scores_of(
        metrics.Classification(2), np.array([[1.0, 0.0]] * 3), np.zeros(3, int)
    )

    undefined = [name for name, value in scores.items() if value is None]
    assert undefined == ["auc", "average_precision", "precision", "recall", "f1"]
    assert scores_of(metrics.Regression(), np.arange(3.0), np.ones(3))["r2"] is None
    assert (
        scores_of(metrics.Regression(), np.array([0.0, 1.0]), np.array([0.0, 4.0]))[
            "r2"
        ]
        == -1 / 8
    )
