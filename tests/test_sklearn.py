"""`Estimator` in scikit-learn's own tools."""

import pickle
import random

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score

from generated import user

from .conftest import array, record, sample

QUICK = {"members": 1, "epochs": 6, "blend": False}


@pytest.fixture(scope="module")
def plain(build):
    return build.avro(record(xs=array("float"), size="float"))


def records(count=300, seed=0):
    rng = random.Random(seed)
    return [
        {"xs": [rng.random() for _ in range(3)], "size": rng.gauss(0, 1)}
        for _ in range(count)
    ]


def sizes(X):
    return np.array([each["size"] for each in X])


def test_cross_val_score_with_the_defaults(plain):
    X = records(200)

    scores = cross_val_score(
        plain.Estimator(), X, sizes(X) > 0, cv=2, scoring="roc_auc"
    )

    assert scores.min() > 0.95


def test_grid_search_finds_the_rate_that_learns(plain):
    X, new, grid = records(), records(100, 1), {"learning_rate": [1e-7, 1e-2]}

    search = GridSearchCV(plain.Estimator(task="regression", **QUICK), grid, cv=2)
    search.fit(X, 10 * sizes(X))

    assert search.best_params_ == {"learning_rate": 1e-2}
    assert search.score(new, 10 * sizes(new)) > 0.8


@pytest.mark.parametrize(
    "classes", [["b", "c", "a"], [30, 10, 20], [1, -1], ["yes", "no"], [True, False]]
)
def test_classes_come_back_as_they_were_given(plain, classes):
    X = records()
    edges = [-0.4, 0.4] if len(classes) == 3 else [0]
    y = np.array(classes)[np.searchsorted(edges, sizes(X))]

    estimator = plain.Estimator(**QUICK).fit(X, y)
    chances, predicted = estimator.predict_proba(X), estimator.predict(X)

    assert estimator.classes_.tolist() == sorted(classes)
    assert predicted.dtype == y.dtype
    assert (predicted == estimator.classes_[chances.argmax(1)]).all()
    assert estimator.score(X, y) == metrics.accuracy_score(y, predicted) > 0.8


def test_y_takes_the_place_of_the_target_which_is_never_read():
    data = sample(user, 300)
    own = np.array([each["churned"] for each in data.to_records()])
    flipped = user.load([e | {"churned": not e["churned"]} for e in data.to_records()])

    first = user.Estimator(**QUICK).fit(data)
    second = user.Estimator(**QUICK).fit(flipped, own)

    assert first.classes_.tolist() == [False, True]
    assert np.allclose(*map(second.predict_proba, (data, flipped)), atol=1e-5)
    assert second.score(flipped, own) > 0.8
    assert first.score(data) == pytest.approx(first.score(data, own))


def test_words_for_a_boolean_target_are_read_and_never_sorted():
    data = sample(user, 200)
    own = np.array([each["churned"] for each in data.to_records()])

    # In order, the true one comes first.
    estimator = user.Estimator(**QUICK).fit(data, y := np.where(own, "Yes", "no"))

    rows = estimator.model_.predict(data)
    assert (estimator.predict(data) == "Yes").tolist() == [r["churned"] for r in rows]
    assert estimator.score(data, y) > 0.8
    with pytest.raises(user.UsageError, match="gone|stayed"):
        estimator.fit(data, np.where(own, "gone", "stayed"))


@pytest.mark.parametrize("kind", ["frame", "batch"])
def test_frames_and_batches_are_split_as_records_are(plain, kind):
    X, estimator = records(100), plain.Estimator(**QUICK | {"epochs": 2})
    other, y = pd.DataFrame(X) if kind == "frame" else plain.load(X), sizes(X) > 0

    got, wanted = (
        cross_val_predict(estimator, each, y, cv=2, method="predict_proba")
        for each in (other, X)
    )

    assert np.allclose(got, wanted, atol=1e-4)


def test_it_clones_and_pickles(plain):
    X, estimator = records(100), plain.Estimator(dim=16, **QUICK)
    with pytest.raises(NotFittedError):
        estimator.predict(X)

    copy = pickle.loads(pickle.dumps(estimator.fit(X, sizes(X))))

    assert is_regressor(copy) and is_classifier(user.Estimator())
    assert (copy.predict(X) == estimator.predict(X)).all()
    assert (clone(copy).fit(X, sizes(X)).predict(X) == copy.predict(X)).all()


def test_sample_weight_and_class_weight(plain):
    X, y = records(400), np.arange(400) % 2

    weighted = plain.Estimator(**QUICK).fit(X, y, sample_weight=1 + 8 * y)
    by_class = plain.Estimator(class_weight={0: 9}, **QUICK).fit(X, y)

    assert weighted.predict_proba(X)[:, 1].mean() == pytest.approx(0.9, abs=0.04)
    assert by_class.predict(X).max() == 0


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (records(4), [0, 1], "y has 2 labels for 4 examples"),
        (records(3), [0.5, np.nan, 1], "y lacks some labels"),
        (np.zeros((4, 2)), [0, 1, 0, 1], "an array has no names"),
        (records(4), None, "target|label"),
    ],
)
def test_mistakes(plain, X, y, message):
    with pytest.raises(plain.UsageError, match=message):
        plain.Estimator(**QUICK).fit(X, y)


@pytest.mark.slow
def test_in_several_processes():
    data = sample(user, 200)
    y = [each["churned"] for each in data.to_records()]

    side_by_side, in_turn = (
        cross_val_score(user.Estimator(**QUICK), data, y, cv=2, n_jobs=jobs)
        for jobs in (2, 1)
    )

    assert side_by_side == pytest.approx(in_turn, abs=0.02)
