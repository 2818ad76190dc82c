"""`train --folds`: no fold is scored on what it could have learned."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from generated import event, user

from . import related
from .conftest import array, record, runtime, sample


def splits(package, data, count, by_time=None):
    folds = runtime(package, "tools.train.folds")
    return folds.splits(package.Model(), data.examples, count, by_time)


def test_each_example_is_scored_once_and_rare_classes_are_shared_out(build):
    package = build.avro(record(x="int", y="boolean"), "--target", "y")
    records = [{"x": n, "y": n % 40 == 0} for n in range(200)]

    parts = splits(package, package.load(records), 5)

    assert sorted(np.concatenate([held for _, held in parts])) == [*range(200)]
    for training, held in parts:
        assert sorted([*training, *held]) == [*range(200)]
        assert (len(held), sum(records[n]["y"] for n in held)) == (40, 1)


@pytest.mark.parametrize("by", ["key", "record"])
def test_what_belongs_together_stays_in_one_fold(build, by):
    rng, item = random.Random(0), record("I", owner="string", x="float", y="boolean")
    items = [
        {"owner": f"o{n // 5}", "x": rng.random(), "y": rng.random() < 0.5}
        for n in range(100)
    ]
    if by == "key":
        package = build.avro(item, "--target", "y")
        data = package.load(items, key="owner")
    else:
        flags = "--each items --target items.y --exclude items.owner"
        package = build.avro(record(items=array(item)), *flags.split())
        data = package.load([{"items": items[n : n + 5]} for n in range(0, 100, 5)])

    for training, held in splits(package, data, 4):
        assert len(held) == 25
        assert not {*training // 5} & {*held // 5}


def test_folds_by_time_learn_only_from_the_past(build):
    package = build.avro(record(at=related.TIME, y="float"), "--target", "y")
    days = np.random.default_rng(0).integers(0, 30, 200)
    data = package.load([{"at": related.day(int(n)), "y": n / 2} for n in days])

    parts = splits(package, data, 3, "at")

    assert len({n for _, held in parts for n in held}) + len(parts[0][0]) == 200
    for training, held in parts:
        assert training.tolist() == np.flatnonzero(days < days[held].min()).tolist()


def test_no_fold_learns_a_label_that_reaches_into_its_period():
    events = [{"customer_id": f"c{n}", "at": related.day(0)} for n in range(10)]
    rows = [(f"c{n}", d) for n in range(10) for d in range(10, 90, 10)]
    labels = pd.DataFrame(
        {"customer_id": key, "as_of": related.day(d), "y": (d + int(key[1])) % 3 == 0}
        for key, d in rows
    )
    data = event.load(events, labels=labels, label="y", cutoff="as_of", horizon="20d")
    cutoffs = data.examples.facts["cutoff"]
    step = np.diff(np.unique(cutoffs))[0]

    for training, held in splits(event, data, 2):
        assert cutoffs[held].min() - cutoffs[training].max() == 2 * step


def test_the_command(command):
    command(user, "sample", "-n", 300, "-o", "users.pb")
    flags = "train", "users.pb", "--epochs", 1, "--members", 1, "--no-blend"

    scores = json.loads(command(user, *flags, "--folds", 3, "--json")[1])["churned"]
    assert [each["records"] for each in scores["folds"]] == [100] * 3
    aucs = [each["auc"] for each in scores["folds"]]
    assert scores["mean"]["auc"] == pytest.approx(np.mean(aucs))
    assert [each.name for each in Path().iterdir()] == ["users.pb"]

    table = command(user, *flags, "--folds", 3, "-o", "both.safetensors")[1]
    assert f"{aucs[2]:.4f}" in table
    command(user, *flags, "-o", "alone.safetensors")
    both, alone = (user.Model.load(f"{e}.safetensors") for e in ("both", "alone"))
    assert both.predict(data := sample(user, 20)) == alone.predict(data)

    again = "train", "users.pb", "--init", "both.safetensors", "--folds", 2
    assert "cannot go on from a trained model" in command(user, *again)[2]
    assert "at least 2" in command(user, *flags, "--folds", 1)[2]
    assert "999 folds need as many" in command(user, *flags, "--folds", 999)[2]
