"""With no options, labels and fields are read as what they are."""

import random

import numpy as np
import pandas as pd
import pytest

from .conftest import array, record, slow_but
from .learning import score, trained

DAY = 86_400_000
START = 1_704_067_200_000
MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(all but decides|no row for|unmatched)"
)


def test_a_null_is_no_label(build):
    package = build.proto("message M { double x = 1; double y = 2; }", "--target", "y")

    def labels(source, **options):
        return [each.get("y") for each in package.load(source, **options).to_records()]

    rows = [{"x": 1, "y": 2.5}, {"x": 1, "y": None}, {"x": 1, "y": 0}]
    frame = pd.DataFrame(rows)
    for source in (rows, frame, frame.to_csv(index=False).encode()):
        assert labels(source) == [2.5, None, 0]
    assert labels([{"x": 1, "y": 2.5}, {"x": 1}]) == [2.5, 0]
    assert labels([{"x": 1, "y": 0}, {"x": 1}]) == [0, None]
    assert labels([{"x": 0, "y": 2.5}, {"x": 1}]) == [2.5, None]
    assert labels([b""]) == [0]


@pytest.fixture(scope="module")
def amounts(build):
    return build.avro(record(x="double", y="double"), "--target", "y")


def test_a_few_wild_labels(amounts):
    rng = random.Random(0)
    rows = [
        {"x": (x := rng.gauss(0, 1)), "y": 3 * x + rng.gauss(0, 1)} for _ in range(3000)
    ]
    rows[5]["y"] = rows[900]["y"] = 99999

    model = trained(amounts, amounts.load(rows[:2000]), epochs=5)

    assert score(model, amounts.load(rows[2000:]), "r2") > 0.85


@pytest.mark.parametrize("tail", ["lognormal", "pareto", "mostly zero"])
def test_a_heavy_tail_keeps_its_mean(amounts, tail):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        labels = {
            "lognormal": rng.lognormal(0, 2, 2000),
            "pareto": rng.pareto(1.5, 2000),
            "mostly zero": (rng.random(2000) < 0.005) * 5000.0,
        }[tail]
        data = amounts.load(pd.DataFrame({"x": 0.0, "y": labels}))

        head = amounts.Model().calibrate(data).heads[0]

        assert head.stats[0] == pytest.approx(labels.mean())


def test_classes_match_by_value(build):
    package = build.avro(record(key="int", x="double"))
    rows = [{"key": n, "x": n % 2} for n in range(200)]

    def load(*names):
        table = pd.DataFrame({"key": range(200), "y": [*names] * 100})
        return package.load(rows, labels=table, key="key", label="y")

    signs, words = (
        trained(package, load(*e), epochs=8) for e in ((-1, 1), ("Gold", "Iron"))
    )

    assert [row["y"] for row in signs.predict(load(-1, 1)[:2])] == [-1, 1]
    assert score(signs, load("-1.0", "+1"), "accuracy") == 1
    assert score(words, load("gold", "IRON"), "accuracy") == 1
    with pytest.raises(package.UsageError, match=r"lacks: \['Au', 'Fe'\]"):
        words.evaluate(load("Au", "Fe"))


def _vector(rng):
    values = [rng.gauss(0, 1) for _ in range(16)]
    return values, values[3] > values[11]


def _code(rng):
    return (code := rng.randrange(600)) * 7 + 10_000, random.Random(code).random() < 0.5


def _birth(rng):
    return (day := rng.randrange(-7000, 13_000)), day > 3000


def _market_cap(rng):
    return (value := rng.randrange(15 * 10**11, 25 * 10**11)), value > 2e12


def _number_as_text(rng):
    return f"{(value := rng.uniform(0, 1000)):.2f}", value > 437


def _time_as_text(rng):
    moment = pd.Timestamp(START + rng.randrange(300 * DAY), unit="ms")
    return moment.strftime("%d %b %Y %H:%M"), moment.weekday() > 3


READINGS = {
    _vector: array("float"),
    _code: "int",
    _birth: {"type": "int", "logicalType": "date"},
    _market_cap: "long",
    _number_as_text: "string",
    _time_as_text: "string",
}


@pytest.mark.parametrize("make", slow_but([_code, _birth, _number_as_text], READINGS))
def test_a_field_is_read_as_what_its_values_are(build, make, tmp_path):
    package = build.avro(record(value=READINGS[make], y="boolean"), "--target", "y")
    rng = random.Random(0)
    data = package.load(
        [dict(zip(["value", "y"], make(rng), strict=True)) for _ in range(5000)]
    )

    model = trained(package, data[:4000])

    assert score(model, data[4000:], "accuracy") > 0.93
    model.save(tmp_path / "m")
    expected = model(data[:600])["y"].sigmoid().tolist()
    for some in (data[:600], data[:3]):
        rows = package.Model.load(tmp_path / "m").predict(some)
        chances = [each["y_probabilities"]["true"] for each in rows]
        assert chances == pytest.approx(expected[: len(some)], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "task"), [((), "MultiClass"), (("--as", "y=number"), "Regression")]
)
def test_an_integer_target_with_two_values_is_two_classes(build, options, task):
    package = build.avro(record(x="double", y="int"), "--target", "y", *options)
    data = package.load([{"x": n / 7, "y": 1 if n > 49 else -1} for n in range(100)])

    model = package.Model().calibrate(data)

    assert type(model.heads[0]).__name__ == task
    assert task == "Regression" or model.heads[0].classes == [-1, 1]
