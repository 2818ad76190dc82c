"""Callbacks, data frames, joined batches and drift; and the manual's recipes for them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from generated import event, thread, user

from .conftest import REPOSITORY, array, examples_in, python, record, sample


def fitted(**options):
    torch.manual_seed(0)
    model = user.Model(user.Config(members=1, dropout=0.1))
    history = model.fit(sample(user, 400), progress=False, blend=False, **options)
    return model, history


@pytest.fixture(scope="module")
def model():
    return fitted(epochs=3)[0]


def test_callbacks_see_each_epoch_and_change_nothing(model):
    seen, data = [], sample(user, 50, 1)

    def look(now):
        seen.append(now[:3])
        torch.rand(3)
        return now.model.evaluate(data)

    watched, history = fitted(epochs=3, callbacks=[look])

    assert seen == [(n, e.loss, e.valid_loss) for n, e in enumerate(history, 1)]
    assert len(seen) == 3
    assert watched.predict(data) == model.predict(data)


def test_a_callback_ends_training_or_pretraining():
    callbacks = [lambda now: now.epoch == 2]
    options = {"epochs": 9, "callbacks": callbacks}

    assert len(fitted(**options)[1]) == 2
    assert len(user.Model().pretrain(sample(user, 100), progress=False, **options)) == 2


def test_a_frame_has_the_columns_of_the_csv_file(model, command):
    command(user, "sample", "-n", 30, "-o", "users.pb")
    model.save("m.safetensors")
    flags = "-m m.safetensors --keep id --keep age -o out.csv"
    command(user, "predict", "users.pb", *flags.split())

    whole = model.predict_frame(user.load("users.pb"), keep=["id", "age"])
    streamed = model.predict_frame(user.stream("users.pb", 7), keep=["id", "age"])

    wanted = pd.read_csv("out.csv", dtype={"age": "Int64"})
    pd.testing.assert_frame_equal(whole, wanted, atol=1e-5)
    pd.testing.assert_frame_equal(streamed, wanted, atol=1e-5)
    assert [*model.predict_frame(user.load([]))] == [*whole][2:]
    with pytest.raises(TypeError, match="a batch from this package, got DataFrame"):
        model.predict_frame(whole)


def test_a_skipped_record_keeps_its_row_in_a_frame(model):
    with pytest.warns(user.DataWarning):
        data = user.load([{}, {"age": "old"}, {}], on_error="skip")

    frame = model.predict_frame(data)

    assert frame["churned"].isna().tolist() == [False, True, False]
    assert "age" in frame["error"][1]


def test_batches_join_as_their_records_do(each_package):
    first, second = sample(each_package, 9), sample(each_package, 5, 1)

    joined = each_package.Batch.join([first[4:], second, first[:0], first[:4]])

    records = first.to_records()
    wanted = records[4:] + second.to_records() + records[:4]
    assert repr(joined.to_records()) == repr(wanted)
    assert len(first + second) == 14


def test_items_of_different_loads_stay_in_different_records(build):
    item = record("I", x="float", y="int")
    flags = "--each items --target items.y --as items.y=number"
    package = build.avro(record(items=array(item)), *flags.split())
    records = [{"items": [{"x": n, "y": m} for m in range(3)]} for n in range(4)]
    model = package.Model().calibrate(whole := package.load(records))

    joined = package.load(records[:2]) + package.load(records[2:])

    assert model.predict(joined) == model.predict(whole)
    assert model.predict(whole[:4] + whole[4:]) == model.predict(whole)


def test_unlike_batches_are_not_joined():
    events = [{"customer_id": "a", "at": "2024-01-01T00:00:00Z"}]

    with pytest.raises(TypeError, match="a batch from this package"):
        sample(user, 1) + sample(thread, 1)
    with pytest.raises(user.UsageError, match="loaded with other options"):
        event.load(events) + event.load(events, cutoff="now")


def test_drift(model):
    records = sample(user, 600, 1).to_records()
    older = [each | {"age": 10**6} for each in records]

    assert model.drift(user.load(records)) == []
    (found,) = model.drift(user.load(older))
    assert (found["path"], found["psi"] > 1) == ("age", True)
    with pytest.raises(user.UsageError, match="no record of its training data"):
        user.Model().drift(user.load(records))


def run_recipe(command, library, check):
    (recipe,) = (each for each in examples_in("training.md") if library in each)
    command(user, "sample", "-n", 300, "-o", "users.pb")
    env = {"PYTHONPATH": str(REPOSITORY), "MLFLOW_DISABLE_TELEMETRY": "true"}

    result = python("-c", f"{recipe}\nprint({check})", cwd=Path.cwd(), env=env)

    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()[-1]


@pytest.mark.slow
def test_the_scikit_learn_recipe(command):
    assert float(run_recipe(command, "sklearn", "search.best_score_")) > 0.5
    assert np.isfinite(
        user.Model.load("model.safetensors").loss(sample(user, 9)).item()
    )


@pytest.mark.services
def test_the_mlflow_recipe(command):
    client, run = "mlflow.MlflowClient()", "mlflow.last_active_run().info.run_id"
    steps = f"[e.step for e in {client}.get_metric_history({run}, 'valid_loss')]"
    files = f"[e.path for e in {client}.list_artifacts({run})]"

    printed = run_recipe(command, "mlflow", f"sorted({steps}), {files}")

    assert printed == "[1, 2, 3] ['model.safetensors']"


@pytest.mark.services
def test_the_optuna_recipe(command):
    best = "study.best_trial"
    check = (
        f"len(study.trials), min({best}.intermediate_values.values()) == {best}.value"
    )

    assert run_recipe(command, "optuna", check) == "6 True"
