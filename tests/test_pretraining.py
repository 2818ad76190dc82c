"""Learning without labels: pretrain, anomalies, neighbours, and going on from there."""

import copy
import csv
import json
import random
import re
import shlex
from pathlib import Path

import fastavro
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from generated import event, user

from .conftest import (
    REPOSITORY,
    array,
    examples_in,
    python,
    quick_for,
    record,
    rows_of,
    runtime,
    sample,
)
from .test_forecast import CHURN, events

CURRENCIES = {"de": "EUR", "jp": "JPY", "us": "USD", "uk": "GBP"}
SCHEMA = record(
    id="string",
    country="string",
    currency="string",
    address=["null", record("Address", floor="int")],
    lines=array(record("Line", sku="string", price="double")),
    tags=array("string"),
    timings={"type": "map", "values": "double"},
    late=["null", "boolean"],
)
QUICK = {"progress": False, "epochs": 2}


def orders(count, seed):
    rng = random.Random(seed)

    def order(number):
        country, skus = rng.choice([*CURRENCIES]), rng.choices(
            "abc", k=rng.randint(1, 3)
        )
        prices = [rng.gauss(10 * (1 + "abc".index(sku)), 1) for sku in skus]
        return {
            "id": f"{seed}-{number}-{rng.getrandbits(64):x}",
            "country": country,
            "currency": CURRENCIES[country],
            "address": {"floor": rng.randrange(5)},
            "lines": [
                {"sku": s, "price": p} for s, p in zip(skus, prices, strict=True)
            ],
            "tags": ["web", rng.choice(["new", "known"])],
            "timings": {"db": rng.gauss(5, 1), "total": rng.gauss(500, 50)},
            "late": country in ("jp", "uk"),
        }

    return list(map(order, range(count)))


def write(path, records):
    with Path(path).open("wb") as file:
        fastavro.writer(file, SCHEMA, records)
    return path


def pretrained(package, data, **options):
    torch.manual_seed(0)
    model = package.Model()
    model.pretrain(data, **QUICK | options)
    return model.eval()


def scores_of(model, data):
    return np.array([row["anomaly_score"] for row in model.anomalies(data)])


@pytest.fixture(scope="module")
def shop(build):
    return build.avro(SCHEMA, "--target=late")


@pytest.fixture(scope="module")
def training(shop):
    """Three in a hundred have a wild price."""
    records = orders(1200, 0)
    for each in records[::33]:
        each["lines"][0]["price"] *= 100
    return shop.load(records)


@pytest.fixture(scope="module")
def base(shop, training):
    return pretrained(shop, training, epochs=25)


@pytest.fixture(scope="module")
def saved(base, tmp_path_factory):
    base.save(path := tmp_path_factory.mktemp("base") / "base.safetensors")
    return path


def two_lines(price):
    return [{"sku": "a", "price": 10.0}, {"sku": "c", "price": price}]


@pytest.mark.parametrize(
    ("change", "reason", "expected"),
    [
        ({"lines": two_lines(3000.0)}, ("lines[1].price", "value", 3000), 30),
        ({"country": "jp", "currency": "XXX"}, ("currency", "value", "XXX"), "JPY"),
        ({"address": None}, ("address", "present", False), True),
        ({"lines": two_lines(30.0) * 20}, ("lines", "count", 40), 2),
        ({"tags": ["new", "known"]}, ("tags", "count of web", 0), 1),
        ({"timings": {"db": 5}}, ("timings", "count of total", 0), 1),
        ({"tags": ["web", "fraud"]}, ("tags[1]", "value", "fraud"), None),
        ({"timings": {"db": 500, "total": 500}}, ("timings[db]", "value", 500), 5),
        (
            {"timings": {"db": 5, "total": 500, "gc": 5}},
            ("timings[gc]", "key", "gc"),
            None,
        ),
    ],
)
def test_an_odd_part_is_flagged_and_named(shop, base, change, reason, expected):
    rows = base.anomalies(shop.load([each | change for each in orders(20, 1)]))

    assert np.median([row["anomaly_score"] for row in rows]) > 0.95
    for row in rows:
        by_reason = {(e["path"], e["aspect"], e["value"]): e for e in row["reasons"]}
        if isinstance(expected, str | bool):
            assert by_reason[reason]["expected"] == expected
        elif expected:
            assert by_reason[reason]["expected"] == pytest.approx(expected, rel=0.51)
        else:
            assert reason in by_reason


def test_usual_values_that_do_not_go_together(shop, base):
    records = orders(200, 1)
    for each in records[:40]:
        each["currency"] = "USD" if each["currency"] == "EUR" else "EUR"

    rows = base.anomalies(shop.load(records))

    scores = [row["anomaly_score"] for row in rows]
    assert roc_auc_score(np.arange(200) < 40, scores) > 0.95
    assert {row["reasons"][0]["path"] for row in rows[:40]} <= {"country", "currency"}


def test_a_threshold_is_a_share_of_the_training_data(shop, base, training):
    own, fresh = scores_of(base, training), scores_of(base, shop.load(orders(600, 2)))

    for threshold in (0.5, 0.9, 0.99):
        assert (own > threshold).mean() == pytest.approx(1 - threshold, abs=0.005)
    assert (own[::33] > 0.95).all()
    assert (fresh > 0.9).mean() < 0.12


def test_scores_keep_their_order_beyond_the_training_data(shop, base):
    (one,) = orders(1, 1)
    data = shop.load([one | {"lines": two_lines(10.0**n)} for n in (6, 12, 100)])

    first, second, third = scores_of(base, data)

    assert 0.999 < first < second < third < 1


def test_equal_records_are_not_flagged_together(build):
    package = build.avro(record(state="string"))
    data = package.load([{"state": "ok"}] * 98 + [{"state": "bad"}] * 2)

    scores = scores_of(pretrained(package, data), data)

    assert scores[:98].max() < 0.02 and scores[98:].min() > 0.95


def test_ids_that_later_data_lacks_are_no_anomaly(build):
    package, rng = build.avro(record(trace="string", step="int")), random.Random(0)
    traces = [f"{rng.getrandbits(64):016x}" for _ in range(200)]
    data = package.load([{"trace": e, "step": n} for e in traces for n in range(6)])

    scores = scores_of(pretrained(package, data[:600]), data[600:])

    assert (scores > 0.9).mean() < 0.2


def test_a_choice_that_is_unset_for_the_first_time(build):
    package = build.proto("message M { oneof pay { int32 a = 1; bool b = 2; } }")
    model = pretrained(package, package.load([{"a": 1}, {"b": True}] * 50))

    (row,) = model.anomalies(package.load([{}]))

    assert row["anomaly_score"] > 0.99
    assert [*row["reasons"][0].values()][:4] == ["pay", "present", False, True]


def test_targets_and_excluded_fields_take_no_part(build):
    package = build.avro(SCHEMA, "--target=late", "--exclude=address")
    records = orders(60, 0)
    others = [e | {"late": None, "address": {"floor": 99}} for e in records]
    data, other = package.load(records), package.load(others)

    first, second = pretrained(package, data), pretrained(package, other)

    assert first.embed(data).equal(second.embed(other))
    assert first.anomalies(data) == second.anomalies(other)


def test_a_checkpoint_has_no_value_that_few_records_have(build):
    package = build.avro(record(name="string", pay=["null", "double"], x="double"))
    records = [{"name": "common", "pay": None, "x": n**1.5} for n in range(2, 46)]
    for each in records[:4]:
        each["name"] = "secret"
    records[0] |= {"pay": 73_519.25, "x": 91_827.5}

    model = pretrained(package, package.load(records))

    stored = b"".join(each.numpy().tobytes() for each in model.decoders.values())
    assert b"common" in stored and b"secret" not in stored
    assert all(np.float64(e).tobytes() not in stored for e in (73_519.25, 91_827.5))


@quick_for("mixed")
def test_any_schema_in_any_batch(each_package, tmp_path):
    data = sample(each_package, 60)
    model = pretrained(each_package, data)
    model.save(tmp_path / "base")

    rows = model.anomalies(data)

    assert each_package.Model.load(tmp_path / "base").anomalies(data) == rows
    alone = [scores_of(model, each)[0] for each in data[:8]]
    assert alone == pytest.approx([e["anomaly_score"] for e in rows[:8]], abs=1e-3)
    assert all(0 < row["anomaly_score"] < 1 for row in rows)
    assert json.dumps(rows, allow_nan=False) and model.anomalies(data[:0]) == []
    blank = runtime(each_package, "testing").Sampler(model).record(is_blank=True)
    if each_package is user:
        assert model.anomalies(user.load([blank]))[0]["reasons"]


def test_neighbours_agree_with_scikit_learn(shop, base, training):
    data = shop.load(orders(30, 1))
    index = NearestNeighbors(n_neighbors=5, metric="cosine")
    index.fit(base.embed(training).detach())
    distances, places = index.kneighbors(base.embed(data).detach())

    rows = [row["neighbours"] for row in base.neighbours(data, training, k=5)]

    found = np.array([[each["similarity"] for each in row] for row in rows])
    assert found == pytest.approx(1 - distances, abs=1e-5)
    assert [row[0]["index"] for row in rows] == places[:, 0].tolist()
    countries = [
        np.array([e["country"] for e in b.to_records()]) for b in (data, training)
    ]
    assert (countries[1][places] == countries[0][:, None]).mean() > 0.9


def test_an_example_is_not_its_own_neighbour(base, training):
    rows = base.neighbours(training[:3])

    found = [sorted(each["index"] for each in row["neighbours"]) for row in rows]
    assert found == [[1, 2], [0, 2], [0, 1]]


def test_the_commands(shop, base, saved, command):
    records = orders(12, 3)
    records[4]["currency"] = "=XXX"
    write("new.avro", records), write("old.avro", orders(40, 4))
    expected = base.anomalies(shop.load(records))
    given = "new.avro", "-m", saved, "--keep", "id"

    rows = rows_of(command(shop, "anomalies", *given)[1])
    assert rows == [{"id": r["id"]} | e for r, e in zip(records, expected, strict=True)]
    command(shop, "anomalies", *given, "-o", "odd.parquet")
    command(shop, "anomalies", *given, "-o", "odd.csv")
    typed = pq.read_table("odd.parquet").to_pylist()[4]
    cells = [*csv.DictReader(Path("odd.csv").read_text().splitlines())][4]
    assert (
        typed["reasons"][0] == json.loads(cells["reasons"])[0] == rows[4]["reasons"][0]
    )

    among = "--among", "old.avro", "-k", 3
    rows = rows_of(command(shop, "neighbours", *given, *among)[1])
    command(shop, "neighbours", *given, *among, "-o", "near.parquet")
    assert pq.read_table("near.parquet").to_pylist() == rows
    ids = [each["id"] for each in orders(40, 4)]
    assert [len(row["neighbours"]) for row in rows] == [3] * 12
    assert all(e["id"] == ids[e["record"]] for row in rows for e in row["neighbours"])
    rows = rows_of(command(shop, "neighbours", *given, "--among", "./new.avro")[1])
    assert all(e["id"] != row["id"] for row in rows for e in row["neighbours"])
    code, _, err = command(shop, "neighbours", *given, *among, "-o", "old.avro")
    assert code == 2 and "would replace one of the inputs" in err


def test_untrained_weights_give_no_embeddings(build, command):
    package = build.avro(SCHEMA)
    data = package.load(write("data.avro", orders(20, 0)))
    (model := package.Model().calibrate(data)).save("random")

    for name in ("embed", "predict", "neighbours"):
        code, out, err = command(package, name, "data.avro", "-m", "random")
        assert (code, out) == (2, "") and "untrained" in err
    with pytest.raises(package.UsageError, match="untrained"):
        model.export("random.pt2")
    with pytest.warns(package.DataWarning, match="untrained"):
        model.embed(data).square().mean().backward()
    # A training loop of one's own counts.
    torch.optim.SGD(model.parameters(), 0.1).step()
    assert len(model.predict(data)[0]["embedding"]) == 64


def test_what_a_model_cannot_do_yet_or_any_more(shop, saved, training, command):
    write("data.avro", orders(20, 0))
    for name in ("predict", "evaluate", "explain"):
        code, _, err = command(shop, name, "data.avro", "-m", saved)
        assert code == 2 and "only pretrained" in err
    with pytest.raises(shop.UsageError, match="needs 10 examples, and has 3"):
        shop.Model().pretrain(training[:3])
    with pytest.raises(shop.UsageError, match="needs a model from pretrain"):
        shop.Model().anomalies(training)

    own, fitted = shop.Model.load(saved), shop.Model.load(saved)
    own.embed(training[:9]).square().mean().backward()
    torch.optim.SGD(own.parameters(), 0.1).step()
    fitted.fit(training[:40], blend=False, **QUICK)

    for model in (own, fitted):
        with pytest.raises(shop.UsageError, match="changed since"):
            model.anomalies(training)
    with pytest.raises(shop.UsageError, match="would undo"):
        fitted.pretrain(training)


def test_training_goes_on_from_it_with_a_table_of_labels(build, command):
    package, records = build.avro(SCHEMA, "--exclude=late"), orders(300, 0)
    write("data.avro", records)
    lines = [f"{each['id']},{each['late']}" for each in records[:40]]
    Path("labels.csv").write_text("\n".join(["id,slow", *lines]))
    labels = "--labels", "labels.csv", "--key", "id", "--label", "slow"

    first = command(package, "pretrain", "data.avro", "-o", "base", "--epochs", 5)
    given = "--init", "base", "--epochs", 1, "--learning-rate", 1e-9
    second = command(package, "train", "data.avro", "-o", "model", *given, *labels)

    assert "Pretrained on 300 examples" in first[2] and second[0] == 0
    before, after = map(package.Model.load, ("base", "model"))
    data = package.load(records, key="id")
    assert len(after.networks) > 1 and "slow" in after.predict(data)[0]
    assert torch.cosine_similarity(before.embed(data), after.embed(data)).min() > 0.99


def test_a_compatible_schema_gives_the_same_anomalies(build, shop, base, saved):
    schema, records = copy.deepcopy(SCHEMA), orders(10, 1)
    schema["fields"][2] |= {"name": "paid_in", "aliases": ["currency"]}
    schema["fields"].insert(0, {"name": "note", "type": "string", "default": ""})
    records[0]["currency"] = "XXX"
    later = build.avro(schema, "--target=late")
    renamed = json.loads(json.dumps(records).replace("currency", "paid_in"))

    model = later.Model.load(saved)

    expected = scores_of(base, shop.load(records))
    assert scores_of(model, later.load(renamed)) == pytest.approx(expected, abs=1e-3)
    assert model.anomalies(later.load(renamed))[0]["reasons"][0]["path"] == "paid_in"


def test_groups_but_no_earlier_labels():
    data = sample(event, 400)
    model = pretrained(event, data)

    rows = model.anomalies(data)

    keys = [[row["customer_id"] for row in e] for e in (rows, model.predict(data))]
    assert keys[0] == keys[1] and len(rows) == len(data)
    with pytest.raises(event.UsageError, match="reads no labels"):
        event.Model().pretrain(event.load(events(), **CHURN))


@pytest.mark.slow
def test_streamed(shop, tmp_path, caplog):
    path = write(tmp_path / "data.avro", orders(3000, 0))
    caplog.set_level("INFO")

    model = pretrained(shop, shop.Dataset(path, buffer_megabytes=0.1), epochs=6)

    assert "Streaming 3,000 examples" in caplog.text
    assert 0.05 < (scores_of(model, shop.load(path)) > 0.9).mean() < 0.15
    odd = [each | {"currency": "XXX"} for each in orders(10, 1)]
    assert scores_of(model, shop.load(odd)).min() > 0.95


@pytest.mark.slow
def test_resuming_gives_the_same_model(shop, command, monkeypatch):
    write("data.avro", orders(200, 0))
    given = "pretrain", "data.avro", "--epochs", 4, "--save-every", 0
    command(shop, *given, "-o", "whole")
    optimiser = runtime(shop, "tools.train.optimiser").Optimiser
    step = optimiser.step

    def dying(self):
        if self.steps == 12:
            raise KeyboardInterrupt
        step(self)

    with monkeypatch.context() as patch:
        patch.setattr(optimiser, "step", dying)
        assert command(shop, *given, "-o", "parts")[0] == 130
    _, _, err = command(shop, *given, "-o", "parts", "--resume")

    assert "Resuming" in err
    assert Path("parts").read_bytes() == Path("whole").read_bytes()


@pytest.mark.slow
def test_in_two_processes(tmp_path):
    data, output = tmp_path / "data.pb", tmp_path / "base"
    python("-m", "generated.user", "sample", "-n", 200, "-o", data)
    launch = "-m", "torch.distributed.run", "--nproc-per-node", 2
    launch += (
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    )
    given = "pretrain", data, "-o", output, "--epochs", 3

    done = python(*launch, "-m", "generated.user", *given)

    assert done.returncode == 0, done.stderr
    scores = scores_of(user.Model.load(output), user.load(data))
    assert (scores > 0.9).mean() == pytest.approx(0.1, abs=0.01)


@pytest.mark.slow
def test_the_manual(command):
    text = (REPOSITORY / "docs/unlabelled.md").read_text()
    for line in re.findall("^python -m generated.user (.*)", text, re.MULTILINE):
        words = shlex.split(line)
        code, _, err = command(user, *words, *["--epochs=1"] * ("train" in words[0]))
        assert code == 0, err
    exec(examples_in("unlabelled.md")[0], names := {})  # noqa: S102

    assert len(rows_of(Path("near.jsonl").read_text())) == len(names["near"]) == 100
    assert len(names["odd"]) < 10
