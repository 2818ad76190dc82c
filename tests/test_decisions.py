"""Weights, thresholds, class weights and intervals."""

import json
import math
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

from generated import user
from schemac.runtime.tools.evaluate import coverage
from schemac.runtime.tools.evaluate.thresholds import Goal, Points

from .conftest import array, container, record, rows_of, sample, slow_but

KIND = {"type": "enum", "name": "K", "symbols": ["A", "B", "C"]}
BINARY = record(x="float", w=["null", "float"], y="boolean")


@pytest.fixture(scope="module")
def binary(build):
    return build.avro(BINARY, "--target", "y")


@pytest.fixture(scope="module")
def number(build):
    return build.avro(
        record(x="float", w=["null", "float"], y="float"), "--target", "y"
    )


def fitted(package, records, members=1, **options):
    torch.manual_seed(0)
    model = package.Model(package.Config(dim=16, members=members))
    data = package.load(records) if isinstance(records, list) else records
    model.fit(data, **{"epochs": 4, "progress": False} | options)
    return model


def drawn(make, count, seed=0):
    rng = random.Random(seed)
    return [make(rng, rng.random()) for _ in range(count)]


def rare(rng, x):
    """0.5% are positive, and none has a chance above 0.25."""
    return {"x": x, "y": x > 0.98 and rng.random() < 0.25}


def sloped(rng, x):
    return {"x": x, "y": rng.random() < x}


def coin(rng, x):
    return {"x": x, "y": (y := rng.random() < 0.5), "w": 4 if y else 1}


def chances(model, data):
    return np.array([row["y_probabilities"]["true"] for row in model.predict(data)])


@pytest.mark.parametrize("seed", range(20))
def test_each_goal_gets_the_best_of_all_thresholds(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(1, 12, 40) / 12
    truth, weights = rng.random(40) < scores, rng.random(40)
    points = Points.of(scores, weights * ~truth, weights * truth)

    def measured(threshold):
        taken = scores > threshold
        found = metrics.precision_recall_fscore_support(
            truth, taken, average="binary", sample_weight=weights, zero_division=0
        )
        return *found[:3], weights @ (taken & ~truth) + 3 * weights @ (~taken & truth)

    def chosen(goal):
        return measured(points.at(points.best(Goal.parse(goal)))["threshold"])

    precision, recall, f1, cost = np.array([*map(measured, {0, *scores})]).T
    level = np.median(precision)
    assert chosen("f1")[2] == pytest.approx(f1.max())
    assert chosen("cost=3")[3] == pytest.approx(cost.min())
    assert chosen("recall=0.7")[0] == pytest.approx(precision[recall >= 0.7].max())
    assert chosen(f"precision={level - 1e-9}")[1] == pytest.approx(
        recall[precision >= level].max()
    )


def test_a_rare_class_is_predicted_by_default(binary, tmp_path):
    test = drawn(rare, 30_000, 1)
    fitted(binary, drawn(rare, 20_000), epochs=2).save(tmp_path / "m.safetensors")
    model, data = binary.Model.load(tmp_path / "m.safetensors"), binary.load(test)

    scores, truth = model.evaluate(data)["y"], [each["y"] for each in test]
    predicted = [row["y"] for row in model.predict(data)]

    # The best that is possible is 0.4.
    assert scores["f1"] > 0.25
    assert scores["f1"] == pytest.approx(metrics.f1_score(truth, predicted))
    assert scores["recall"] == pytest.approx(metrics.recall_score(truth, predicted))
    assert predicted == (chances(model, data) > scores["threshold"]).tolist()
    assert scores["thresholds"]["f1"]["f1"] >= scores["f1"]


@pytest.mark.parametrize(
    ("option", "wanted", "within"),
    [
        ({}, 0.5, 0),
        ({"threshold": 0.3}, 0.3, 1e-9),
        ({"threshold": "cost=4"}, 0.2, 0.1),
        # Above t, the precision is (1 + t) / 2, and the recall 1 - t * t.
        ({"threshold": "precision=0.9"}, 0.8, 0.12),
        ({"threshold": "recall=0.91"}, 0.3, 0.1),
        ({"class_weight": {True: 3}}, 0.25, 1e-9),
        ({"class_weight": {0: 3}}, 0.75, 1e-9),
    ],
    ids=str,
)
def test_a_goal_gives_the_threshold_that_theory_does(binary, option, wanted, within):
    data, valid = (binary.load(drawn(sloped, 3000, seed)) for seed in (0, 1))

    model = fitted(binary, data, valid=valid, blend=False, **option)

    threshold = model.evaluate(data)["y"]["threshold"]
    assert threshold == pytest.approx(wanted, abs=within)
    assert chances(model, data).mean() == pytest.approx(0.5, abs=0.04)


def test_a_precision_out_of_reach_is_refused_and_the_training_is_kept(binary, command):
    records = drawn(lambda rng, x: {"x": x, "y": rng.random() < x / 2}, 2000)
    Path("d.jsonl").write_text("".join(json.dumps(e) + "\n" for e in records))
    Path("m").write_text("an earlier model")
    flags = "d.jsonl --members 1 --epochs 2 --no-blend --threshold precision=0.99"

    code, _, error = command(binary, "train", *flags.split(), "-o", "m")
    in_folds = command(binary, "train", *flags.split(), "--folds", "2", "-o", "f")

    assert code == 2
    assert "error: no threshold of 'y' reaches precision=0.99" in error
    assert Path("m").read_text() == "an earlier model"
    scores = binary.Model.load("m.no-threshold").evaluate(binary.load(records))["y"]
    assert (scores["threshold"], scores["auc"] > 0.65) == (0.5, True)
    assert "error: in fold 1, no threshold" in in_folds[2]
    assert not [*Path().glob("f*")]


def test_a_perfect_model_reaches_a_precision_of_one(binary):
    data = binary.load([{"x": n % 2, "y": bool(n % 2)} for n in range(1000)])

    scores = fitted(binary, data, threshold="precision=1").evaluate(data)["y"]

    assert (scores["precision"], scores["recall"]) == (1, 1)


def test_a_goal_outlasts_a_schema_change_and_more_training(binary, build, tmp_path):
    records = drawn(sloped, 400)
    fitted(binary, records, threshold=0.3).save(path := tmp_path / "m.safetensors")
    grown = build.avro(
        record(x="float", w=["null", "float"], z=("int", 0), y="boolean"),
        *["--target", "y"],
    )
    model, data = grown.Model.load(path), grown.load(records)

    def threshold():
        return model.evaluate(data)["y"]["threshold"]

    assert threshold() == pytest.approx(0.3)
    model.fit(data, epochs=1, progress=False)
    assert threshold() == pytest.approx(0.3)
    model.fit(data, epochs=1, progress=False, threshold=0.5)
    assert threshold() == 0.5


def test_balanced_classes(build):
    def make(rng, x):
        y = rng.choices("ABC", [90, 5, 5])[0]
        return {"x": rng.gauss("BAC".index(y), 1), "y": y}

    package = build.avro(record(x="float", y=KIND), "--target", "y")
    test = package.load(drawn(make, 3000, 1))

    plain, balanced = (
        fitted(package, drawn(make, 2000), class_weight=each).evaluate(test)["y"]
        for each in (None, "balanced")
    )

    assert balanced["balanced_accuracy"] > plain["balanced_accuracy"] + 0.15
    assert balanced["log_loss"] == plain["log_loss"]


def test_a_threshold_for_a_list_of_classes(build):
    def make(rng, x):
        return {"x": x, "y": [each for each in "ABC" if rng.random() < x / 3]}

    package = build.avro(record(x="float", y=array(KIND)), "--target", "y")
    records = drawn(make, 1000)

    rows = fitted(package, records, threshold=0.2).predict(package.load(records))

    assert any(row["y"] for row in rows)
    for row in rows:
        assert row["y"] == [k for k, p in row["y_probabilities"].items() if p > 0.2]


@pytest.mark.parametrize("way", slow_but(["field"], ["field", "array", "streamed"]))
def test_a_weight_counts_as_copies(binary, tmp_path, way):
    records = drawn(coin, 3000)
    data, weight = binary.load(records), "w"
    if way == "array":
        weight = [each.pop("w") * 1000 for each in records]
        data = binary.load(records)
    elif way == "streamed":
        (path := tmp_path / "d.avro").write_bytes(container(BINARY, records * 20))
        data = binary.Dataset(path, buffer_megabytes=0.2)

    model = fitted(binary, data, weight=weight, epochs=2)

    # So the weight, which gives the label away, is not read.
    got = chances(model, binary.load(records))
    assert got.mean() == pytest.approx(0.8, abs=0.03)
    assert got.std() < 0.05


def test_weights_are_not_dropped_in_silence(binary):
    model = fitted(binary, data := binary.load(drawn(coin, 100)), weight="w")
    options = {"epochs": 1, "progress": False}

    with pytest.raises(
        binary.UsageError, match="give --weight again, or --weight none"
    ):
        model.fit(data, **options)
    model.fit(data, weight="none", **options)
    assert model.fit(data, **options)


def test_a_field_in_a_list_is_no_weight():
    with pytest.raises(user.UsageError, match="an example has several"):
        fitted(user, sample(user, 50), weight="orders.total")


def test_what_has_no_weight_is_not_learned(number):
    def make(rng, x):
        is_true = rng.random() < 0.5
        return {"x": x, "y": 10 * x if is_true else 50 - 30 * x, "w": int(is_true)}

    records = drawn(make, 1500)

    model = fitted(number, records, weight="w", members=2)

    true = number.load([each for each in records if each["w"]])
    assert model.evaluate(true)["y"]["r2"] > 0.95


def test_the_commands(build, command):
    package = build.avro(record(id="long", x="float"))
    records = [e | {"id": n} for n, e in enumerate(drawn(coin, 1000))]
    schema = record(id="long", x="float")
    Path("d.avro").write_bytes(container(schema, records))
    pd.DataFrame(records)[["id", "y", "w"]].to_csv("labels.csv", index=False)
    data = "d.avro", "--labels", "labels.csv", "--key", "id"
    flags = "--label y --weight w --class-weight false=9 --members 1 --epochs 2 -o m.safetensors"

    code, _, error = command(package, "train", *data, *flags.split())
    assert code == 0, error
    table = command(package, "evaluate", *data, "-m", "m.safetensors")[1]
    rows = rows_of(command(package, "predict", "d.avro", "-m", "m.safetensors")[1])

    assert "y is true above a probability of 0.9." in table
    assert "recall=0.9" in table
    assert [*rows[0]] == ["id", "y", "y_probabilities"]
    assert not any(row["y"] for row in rows)
    assert rows[0]["y_probabilities"]["true"] == pytest.approx(0.8, abs=0.08)


@pytest.mark.parametrize("count", [19, 60, 2000])
def test_intervals_cover_as_promised_on_average(count):
    rng, shares = np.random.default_rng(0), []
    for _ in range(300):
        estimates = rng.random(count + 500)
        labels = estimates + estimates * rng.exponential(1, count + 500)
        found = coverage.fit(estimates[:count], labels[:count], 0.9)
        offsets = np.array(found["offsets"])[np.searchsorted(found["edges"], estimates)]
        low, high = (estimates[:, None] + offsets).T
        shares.append(((low <= labels) & (labels <= high))[count:].mean())

    assert 0.89 < np.mean(shares) < 0.92


def test_intervals_follow_the_noise_and_reach_every_output(number, command):
    def make(rng, x):
        return {"x": x, "y": 10 * x + rng.gauss(0, 2 * x)}

    test = drawn(make, 3000, 1)
    Path("test.jsonl").write_text("".join(json.dumps(e) + "\n" for e in test))
    valid = number.load(drawn(make, 2000, 2))
    model = fitted(number, drawn(make, 2000), valid=valid, interval=0.9)
    model.save("m.safetensors")

    rows = model.predict(number.load(test))
    frame = pd.json_normalize(rows).assign(truth=[each["y"] for each in test])
    low, high = frame["y_interval.low"], frame["y_interval.high"]
    measured = model.evaluate(number.load(test))["y"]["coverage"]["measured"]

    assert measured == pytest.approx(frame.truth.between(low, high).mean())
    assert measured == pytest.approx(0.9, abs=0.025)
    assert (high - low)[frame.y > 8].mean() > 3 * (high - low)[frame.y < 2].mean()
    for name in ("out.csv", "out.parquet"):
        command(number, "predict", "test.jsonl", "-m", "m.safetensors", "-o", name)
    assert np.allclose(pd.read_csv("out.csv")["y_interval.low"], low)
    assert dict(pd.read_parquet("out.parquet")["y_interval"][0]) == pytest.approx(
        rows[0]["y_interval"]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": "f2"}, "a threshold is f1, precision=SHARE"),
        ({"threshold": "precision=90"}, "a threshold is f1"),
        (
            {"threshold": 0.2, "class_weight": "balanced"},
            "class weights or a threshold",
        ),
        ({"class_weight": {"ture": 2}}, "no class 'ture' to weigh.*'true'"),
        ({"class_weight": {True: -1}}, "a weight above zero"),
        ({"interval": 0.9}, "interval needs a target that is a number"),
        ({"interval": 90}, "interval is a share"),
        ({"weight": "y"}, "'y' cannot be a weight"),
        ({"weight": "w"}, "'w' is missing, negative or infinite in 50 examples"),
        ({"weight": [1, 2]}, "2 weights for 50 examples"),
        ({"weight": [0] * 50}, "every weight is zero"),
        ({"weight": [math.inf] + [1] * 49}, "infinite in 1 example"),
        ({"callbacks": print}, "callbacks must be a list of functions"),
    ],
)
def test_mistakes(binary, options, message):
    with pytest.raises(binary.UsageError, match=message):
        fitted(binary, drawn(sloped, 50), **options)


def test_too_little_data_for_an_interval_is_refused(number):
    records = drawn(lambda rng, x: {"x": x, "y": x}, 100)

    with pytest.raises(number.UsageError, match="needs 199 examples to validate on"):
        fitted(number, records, interval=0.99)
