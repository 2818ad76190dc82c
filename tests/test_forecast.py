"""`--forecast`, earlier labels and a table's other columns, against pandas."""

import json
import logging
import random

import numpy as np
import pandas as pd
import pytest
import torch

from generated import event

from .conftest import REPOSITORY, record, rows_of, slow_but
from .related import TIME, day, shop, tables

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
WEEK = pd.Timedelta(days=7)
CHURN = {"forecast": "y=count(events)==0", "horizon": "7d"}


def events(seed=0, customers=30, count=600):
    rng = random.Random(seed)
    return [
        {
            "customer_id": f"c{rng.randrange(customers)}",
            "at": day(rng.randrange(70)),
            "action": rng.choice(["VISIT", "PURCHASE"]),
        }
        | ({"amount": rng.randrange(400) / 4} if rng.random() < 0.6 else {})
        for _ in range(count)
    ]


def cutoffs_of(data):
    return pd.to_datetime(data.examples.facts["cutoff"], utc=True)


def inputs_of(model, data):
    """What the network is given besides fields, with NaN for absent."""
    columns = model.masked(data.examples).columns
    return {
        field.name.strip("()"): np.where(column.mask(), column.values, np.nan)
        for field, column in columns.items()
        if field.index < 0 and hasattr(column, "values")
    }


@pytest.mark.parametrize(
    ("text", "oracle"),
    [
        ("count(events)==0", lambda w: len(w) == 0),
        ("count(amount)", lambda w: w.amount.count()),
        ("count(action==PURCHASE)>=2", lambda w: (w.action == "PURCHASE").sum() >= 2),
        ("sum(amount)", lambda w: w.amount.sum()),
        ("mean(amount)", lambda w: w.amount.mean()),
        ("min(amount)", lambda w: w.amount.min()),
        (
            "max(amount)>80",
            lambda w: w.amount.max() > 80 if w.amount.count() else np.nan,
        ),
    ],
)
def test_labels_and_earlier_labels_are_those_of_pandas(text, oracle):
    frame = pd.DataFrame(rows := events(customers=12, count=200))
    data = event.load(rows, forecast=f"y={text}", horizon="7d")
    keys = [each["events"][0]["customer_id"] for each in data.to_records()]

    def label(key, cutoff):
        own = frame[frame.customer_id == key]
        if own["at"].min() > cutoff:
            return np.nan
        return float(oracle(own[(own["at"] > cutoff) & (own["at"] <= cutoff + WEEK)]))

    pairs = [*zip(keys, cutoffs_of(data), strict=True)]
    firsts, weeks = frame.groupby("customer_id")["at"].min(), [
        day(69 - 7 * n) for n in range(1, 10)
    ]
    assert {*pairs} == {
        (k, at) for k, first in firsts.items() for at in weeks if first <= at
    }
    np.testing.assert_allclose(
        data.examples.facts["forecast:y"], [label(*e) for e in pairs]
    )
    earlier = inputs_of(event.Model().calibrate(data), data)["earlier y, 2 back"]
    np.testing.assert_allclose(
        earlier, [label(key, at - 2 * WEEK) for key, at in pairs]
    )


@pytest.mark.parametrize("seed", slow_but([0], range(5)))
def test_labels_count_every_joined_row_however_short_the_history(build, seed):
    customers, others = tables(seed, orders=200)
    forecasts = ["n=count(orders.lines)", "spent=sum(orders.lines.product.price)"]
    data = shop(build, "--history=2").load(
        customers, joins=others, forecast=forecasts, horizon="2w"
    )

    prices = pd.DataFrame(others["product"]).groupby("sku").price.sum()
    facts = data.examples.facts
    for place, (own, at) in enumerate(
        zip(data.to_records(), cutoffs_of(data), strict=True)
    ):
        orders = [e for e in others["orders"] if e.get("customer") == own["id"]]
        lines = [
            line
            for e in orders
            if at < e.get("at", at) <= at + 2 * WEEK
            for line in e["lines"]
        ]
        assert facts["forecast:n"][place] == len(lines)
        assert facts["forecast:spent"][place] == sum(
            prices.get(e["sku"], 0) for e in lines
        )
    assert len(data) == len(customers) * cutoffs_of(data).nunique()


def test_windows_that_the_data_does_not_cover_are_left_out():
    rows = [e for e in events() if not day(25) < e["at"] <= day(45)]
    strays = [rows[0] | {"at": day(n)} for n in (-4000, 500, 9000)]

    plain, with_strays = (
        sorted({*cutoffs_of(event.load(e, **CHURN))}) for e in (rows, rows + strays)
    )

    assert plain == with_strays == [day(n) for n in (6, 13, 20, 41, 48, 55, 62)]


def test_a_long_span_gets_a_bounded_number_of_cutoffs():
    rows = [e | {"at": day(n / 10)} for n, e in enumerate(events(count=2000))]

    found = sorted(
        {*cutoffs_of(event.load(rows, forecast="y=count(events)", horizon="3h"))}
    )

    assert 45 <= len(found) <= 50 and found[0] < day(5)
    assert found[-1] + pd.Timedelta(hours=3) == rows[-1]["at"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forecast": "count(events)"}, "write NAME=AGG"),
        ({"forecast": "y=avg(amount)"}, "unknown aggregate 'avg'"),
        ({"forecast": "y=sum(amont)"}, "did you mean 'amount'"),
        ({"forecast": "y=sum(action)"}, "sum takes a field of numbers"),
        ({"forecast": "y=sum(amount)>lots"}, "'lots' is not a number"),
        ({"forecast": "y=mean(customer_id)"}, "no window has a number"),
        ({"horizon": None}, "needs --horizon"),
        ({"horizon": "3m"}, "such as 28d"),
        ({"horizon": "28"}, "such as 28d"),
        ({"horizon": "0d"}, "above zero"),
        ({"horizon": "100d"}, "2024-01-01.* to 2024-03-10.*a shorter --horizon"),
        ({"cutoff": "now"}, "an earlier --cutoff"),
        ({"labels": "labels.csv"}, "takes no table"),
        ({"forecast": None}, "--horizon needs a table: --labels FILE, or --forecast"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(event.UsageError, match=message):
        event.load(events(), **CHURN | options)


def test_a_field_with_no_time_cannot_be_forecast(build):
    with pytest.raises(shop(build).UsageError, match="no group or joined table with"):
        shop(build).load([], forecast="y=count(plan)", horizon="1d")


def test_train_shows_the_balance_and_predict_needs_no_table(command, tmp_path):
    with open("events.pb", "wb") as file:
        event.loader.reader.write(rows := events(customers=80), file, False)
    flags = "--forecast", CHURN["forecast"], "--horizon=7d", "--epochs=1", "--members=1"
    flags += ("--where=action==VISIT",)
    data = event.load(rows, where="action==VISIT", **CHURN)

    code, _, err = command(event, "train", "events.pb", *flags, "-o", "m")

    share, latest = (
        data.examples.facts["forecast:y"].mean(),
        (cutoffs_of(data) == day(62)).sum(),
    )
    assert code == 0 and f"'y' is true in {share:.1%} of {len(data)} examples" in err
    assert err.index("is true in") < err.index(f"Validating on the {latest} latest")
    assert (
        f"true in {share:.1%}" in command(event, "evaluate", "events.pb", "-m", "m")[2]
    )
    predicted = rows_of(
        command(event, "predict", "events.pb", "-m", "m", "--cutoff=now")[1]
    )
    assert len(predicted) == len(event.load(rows, where="action==VISIT")) and {
        *predicted[0]
    } == {
        "customer_id",
        "cutoff",
        "y",
        "y_probabilities",
    }


def habits(seed=0, customers=150):
    """Each customer's label follows a habit that only its earlier labels show."""
    rng = random.Random(seed)
    rows = [
        {"customer_id": f"c{n}", "at": day(d)}
        for n in range(customers)
        for d in (0, 50)
    ]
    table = [
        {"customer_id": f"c{n}", "as_of": day(d), "y": (rng.random() < 0.9) == n % 2}
        for n in range(customers)
        for d in range(3, 60, 5)
    ]
    return rows, pd.DataFrame(table)


TABLE = {"cutoff": "as_of", "label": "y"}


def test_earlier_labels_count_once_their_windows_have_closed():
    rows, table = habits(customers=6)
    data = event.load(
        rows, labels=table.sample(frac=1, random_state=0), horizon="10d", **TABLE
    )

    found = inputs_of(event.Model().calibrate(data), data)

    for place, own in enumerate(table.itertuples()):
        is_closed = table.as_of + pd.Timedelta(days=10) <= own.as_of
        known = table[(table.customer_id == own.customer_id) & is_closed].y.astype(
            float
        )
        expected = len(known), known.mean(), known.tail(1).mean(), known.tail(3).mean()
        got = [
            found[f"earlier y, {e}"][place]
            for e in ("count", "mean", "latest", "recent")
        ]
        np.testing.assert_allclose(got, expected)


@pytest.fixture(scope="module")
def habitual():
    rows, table = habits()
    torch.manual_seed(0)
    model = event.Model(event.Config(members=1))
    model.fit(
        event.load(rows, labels=table, horizon="5d", **TABLE), epochs=3, progress=False
    )
    return model


def test_earlier_labels_are_learned_from_and_open_ones_change_nothing(
    habitual, tmp_path
):
    rows, table = habits(1)
    flipped = table.assign(y=table.y ^ (table.as_of > day(30)))
    habitual.save(tmp_path / "m")

    def predicted(model, past):
        options = {"label": "y", "horizon": "5d", "cutoff": day(35)}
        return model.predict(event.load(rows, past_labels=past, **options))

    first = predicted(habitual, table)
    assert np.mean([row["y"] == n % 2 for n, row in enumerate(first)]) > 0.95
    assert first == predicted(event.Model.load(tmp_path / "m"), flipped)


def test_a_model_of_earlier_labels_is_not_run_without_them(habitual, command):
    rows, table = habits(1, 20)
    with open("events.pb", "wb") as file:
        event.loader.reader.write(rows, file, False)
    habitual.save("m")
    table.to_csv("all.csv", index=False)
    table[table.as_of < day(40)].to_csv("past.csv", index=False)
    table[table.as_of == day(43)].drop(columns="y").to_csv("new.csv", index=False)

    def predict(*flags):
        return command(event, "predict", "events.pb", "-m", "m", *flags)

    assert "--past-labels FILE" in predict("--cutoff=now")[2]
    assert "--past-labels FILE" in predict("--labels=new.csv")[2]
    whole = [
        e for e in rows_of(predict("--labels=all.csv")[1]) if "02-13" in e["cutoff"]
    ]
    for flags in ("--labels=new.csv", "--cutoff=2024-02-13"):
        got = rows_of(predict(flags, "--past-labels=past.csv")[1])
        assert [e["y_probabilities"] for e in got] == [
            pytest.approx(e["y_probabilities"], abs=1e-5) for e in whole
        ]
    assert len(whole) == 20


@pytest.mark.slow
def test_other_columns_of_a_table_can_be_inputs(build, command, caplog):
    package, rng = build.proto(
        "message M { string id = 1; float x = 2; }"
    ), random.Random(0)
    caplog.set_level(logging.INFO)
    table = pd.DataFrame(
        {"id": [f"k{n}" for n in range(400)], "offer": rng.choices("abc", k=400)}
    )
    table["price"] = [f"{rng.uniform(0, 9):.2f}".replace(".", ",") for _ in range(400)]
    table["y"] = (table.offer == "a") | (table.price > "6")
    table.to_csv("labels.csv", sep=";", index=False)
    table.drop(columns="y").to_csv("new.csv", sep=";", index=False)
    with open("data.pb", "wb") as file:
        package.loader.reader.write(
            [{"id": e, "x": rng.random()} for e in table.id], file, False
        )
    flags = "--labels=labels.csv", "--key=id", "--label=y", "--members=2", "--no-blend"

    assert (
        command(
            package,
            "train",
            "data.pb",
            *flags,
            "--input=offer",
            "--input=price",
            "-o",
            "m",
        )[0]
        == 0
    )

    predicted = rows_of(
        command(package, "predict", "data.pb", "-m", "m", "--labels=new.csv")[1]
    )
    assert (table.y == [row["y"] for row in predicted]).mean() > 0.95
    assert (
        "reads the column 'offer'"
        in command(package, "predict", "data.pb", "-m", "m")[2]
    )
    assert (
        "cannot be an input"
        in command(package, "train", "data.pb", *flags, "--input=y", "-o", "m")[2]
    )


@pytest.fixture(scope="module")
def with_tickets(build):
    ticket = build.write(
        "t.avsc", json.dumps(record("T", customer_id="string", at=TIME))
    )
    options = "--group-by=customer_id", "--time=at", "--time=tickets.at"
    return build.files(
        REPOSITORY / "schemas/event.proto",
        f"--join=tickets={ticket}:customer_id",
        *options,
    )


def test_rows_that_every_event_holds_count_once_and_as_far_as_they_go(with_tickets):
    tickets = pd.DataFrame(events(1, count=200))[["customer_id", "at"]]
    tickets = tickets[tickets["at"] <= day(40)]

    data = with_tickets.load(
        events(), joins={"tickets": tickets}, forecast="n=count(tickets)", horizon="7d"
    )

    keys = [each["events"][0]["customer_id"] for each in data.to_records()]
    expected = [
        (
            (tickets.customer_id == key)
            & (tickets["at"] > at)
            & (tickets["at"] <= at + WEEK)
        ).sum()
        for key, at in zip(keys, cutoffs_of(data), strict=True)
    ]
    assert data.examples.facts["forecast:n"].tolist() == expected
    assert cutoffs_of(data).max() + WEEK == tickets["at"].max()


def test_the_balance_is_that_of_the_examples_that_are_left(build, caplog):
    customers, others = tables(0, customers=40, orders=300)
    options = {"forecast": "y=count(orders)==0", "horizon": "7d", "cutoff": day(10)}

    with caplog.at_level(logging.INFO):
        data = shop(build, "--time=since").load(customers, joins=others, **options)

    share = data.examples.facts["forecast:y"].mean()
    assert (
        len(data) < 40 and f"true in {share:.1%} of {len(data)} examples" in caplog.text
    )


def test_earlier_labels_whose_keys_never_match_are_refused(habitual):
    rows, table = habits(1, 5)
    other = table.assign(customer_id="x" + table.customer_id)
    options = {"label": "y", "horizon": "5d", "cutoff": day(35)}

    with pytest.raises(event.DataError, match="'xc0'.*'c0'.*a table with no rows"):
        event.load(rows, past_labels=other, **options)
    new = event.load(rows, past_labels=(table[:0], "as_of"), **options)
    alone = event.load(rows[:1], past_labels=other, **options)
    assert [
        *new.examples.facts["earlier:y:count"],
        *alone.examples.facts["earlier:y:count"],
    ] == [0] * 6
    assert len(habitual.predict(new)) == 5
