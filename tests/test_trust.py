"""With default settings, the reported score is what later data will show."""

import json
import math
import os
import random
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from generated import event, user

from .conftest import array, container, record, runtime, sample
from .learning import score, trained

DAY = 86_400_000
START = 1_704_067_200_000
MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(all but decides|no row for|unmatched)"
)


def chance(rng, logit):
    return rng.random() < 1 / (1 + math.exp(-logit))


@pytest.fixture(scope="module")
def events(build):
    schema = record(key="long", at=MILLIS, x="double", updated_at=["null", MILLIS])
    return build.avro(schema, "--group-by", "key", "--time", "at")


def months(events, first, last, seed, leaks=False):
    """Each month has its own base rate, and `x` is a weak sign in all."""
    rng, rows, labels = random.Random(seed), [], []
    for month in range(first, last):
        cutoff, base = START + 30 * DAY * month, (1.5, -1.5, -2, 2)[month % 4]
        for key in range(1000 * month, 1000 * month + 250):
            x = rng.gauss(0, 1)
            y = chance(rng, 0.8 * x + (0 if leaks else base))
            at = cutoff - rng.randrange(20 * DAY)
            late = cutoff + DAY if leaks and rng.random() < (0.9 if y else 0.05) else at
            rows.append(
                {"key": key, "at": at, "x": x, "updated_at": late if leaks else None}
            )
            labels.append(
                {"key": key, "cutoff": pd.Timestamp(cutoff, unit="ms"), "y": y}
            )
    return rows, pd.DataFrame(labels)


def labelled(events, rows, labels, **options):
    return events.load(rows, labels=labels, label="y", **{"cutoff": "cutoff"} | options)


def test_a_model_with_cutoffs_needs_one(events):
    rows, labels = months(events, 0, 1, 0)
    model = events.Model().calibrate(labelled(events, rows, labels))

    with pytest.raises(events.UsageError, match="--cutoff now"):
        model.predict(events.load(rows[:1]))
    (row,) = model.predict(events.load(rows[:1], cutoff="now"))
    assert abs(pd.Timestamp(row["cutoff"]) - pd.Timestamp.now("UTC")).seconds < 600


def shaped(build, kind):
    """A package, its records, and the options for some of them."""
    if kind == "items":
        path = Path(__file__).parents[1] / "schemas/user.proto"
        package = build.proto(path.read_text(), "--each", "orders", "--target", "total")
        return package, [[each] for each in sample(user, 40).to_records()], {}
    events = [e for each in sample(event, 200).to_records() for e in each["events"]]
    groups = [[e | {"customer_id": f"c{n}"} for e in events[n::40]] for n in range(40)]
    if kind == "groups":
        return event, groups, {}
    rng, keys = random.Random(0), [each[0]["customer_id"] for each in groups] * 2
    cutoffs = [f"2025-0{rng.randint(1, 9)}-{n % 27 + 1:02}" for n in range(len(keys))]
    table = pd.DataFrame({"customer_id": keys, "when": cutoffs})
    return event, groups, {"labels": table, "cutoff": "when"}


@pytest.mark.filterwarnings("ignore:.*(left out|duplicate)")
@pytest.mark.parametrize("kind", ["items", "groups", "table"])
def test_a_prediction_does_not_depend_on_its_neighbours(build, kind):
    package, units, options = shaped(build, kind)
    rng = random.Random(1)

    def embeddings(some):
        return model.embed(package.load([e for own in some for e in own], **options))

    everything = [each for own in units for each in own]
    model = package.Model().calibrate(package.load(everything, **options)).eval()
    for own in rng.sample(units, 8):
        others = rng.sample(
            [each for each in units if each is not own], rng.randint(1, 9)
        )
        alone = embeddings([own])
        together = embeddings([own, *others])[: len(alone)]
        torch.testing.assert_close(together, alone, atol=1e-4, rtol=1e-4)


def test_validation_is_later_than_training(events):
    model = trained(events, labelled(events, *months(events, 0, 9, 0)))

    later = labelled(events, *months(events, 9, 13, 1))

    assert score(model, later, "auc") > 0.6
    assert model.valid_loss > 0.8 * score(model, later, "log_loss")


def test_the_latest_examples_are_learned_from_too(events, monkeypatch):
    data, seen = labelled(events, *months(events, 0, 4, 0)), []
    objective = runtime(events, "tools.train.objective").Objective
    usual = objective.loss_of
    monkeypatch.setattr(objective, "loss_of", lambda *a: seen.extend(a[2]) or usual(*a))

    trained(events, data, epochs=1)

    cutoffs = data.examples.facts["cutoff"]
    assert cutoffs[seen[:750]].max() < cutoffs.max()
    assert set(seen) == set(range(1000))


def test_a_time_after_the_cutoff_is_left_out(events, caplog):
    data = labelled(events, *months(events, 0, 6, 0, leaks=True))
    rows, labels = months(events, 6, 9, 1, leaks=True)
    live = labelled(
        events, [each | {"updated_at": each["at"]} for each in rows], labels
    )

    model = trained(events, data, epochs=4)

    assert "'updated_at' is left out, as it has times after the cutoff" in caplog.text
    assert "--use updated_at" in caplog.text
    assert abs(score(model, live, "log_loss") - model.valid_loss) < 0.1
    assert trained(events, data, epochs=4, use="updated_at").valid_loss < 0.35


def test_a_table_with_dates_needs_a_word_on_cutoffs(events, tmp_path):
    rows, labels = months(events, 0, 1, 0)
    labels.to_csv(tmp_path / "labels.csv")

    for table in (labels, tmp_path / "labels.csv"):
        with pytest.raises(
            events.UsageError, match="--cutoff cutoff, or --cutoff none"
        ):
            trained(events, labelled(events, rows, table, cutoff=None))
    trained(events, labelled(events, rows, labels, cutoff="none"), epochs=1)


@pytest.mark.parametrize("step", [24, 1440, 86_400])
def test_cutoffs_in_another_unit(build, step):
    package = build.avro(
        record(key="int", day="int"), "--group-by", "key", "--time", "day"
    )
    rows = [{"key": n % 40, "day": 1 + n % 300} for n in range(400)]
    labels = pd.DataFrame({"key": range(40), "cutoff": [150 * step, 200 * step] * 20, "y": [0, 1] * 20})  # fmt: skip

    with pytest.raises(package.UsageError, match="same unit|too large for a time"):
        trained(package, labelled(package, rows, labels))


def test_validation_data_that_training_has_too(events, command):
    rows, labels = months(events, 0, 2, 0)
    Path("a.avro").write_bytes(container(json.loads(events.loader.reader.schema_file.read_text()), rows))  # fmt: skip
    Path("b.avro").write_bytes(Path("a.avro").read_bytes())
    labels[:250].to_csv("early.csv")
    labels[250:].to_csv("late.csv")
    train = "train a.avro -o m --epochs 1 --labels early.csv --label y --cutoff cutoff"

    code, _, errors = command(events, *train.split(), "--valid", "b.avro")

    assert code == 2 and "250 rows" in errors and "--valid-labels" in errors
    assert command(events, *train.split(), "--valid-labels", "late.csv")[0] == 0
    users = sample(user, 200)
    with pytest.raises(user.UsageError, match="20 of the 70 validation examples"):
        user.Model().fit(users[:150], users[130:])


def customers(count, seed):
    rng, rows = random.Random(seed), []
    for number in range(count):
        own = {"customer_id": f"c{seed}-{number}", "age": rng.randrange(18, 80)}
        x = rng.gauss(0, 1)
        y = chance(rng, x)
        rows += [own | {"x": x + rng.gauss(0, 0.5), "y": y} for _ in range(8)]
    return rng.sample(rows, len(rows))


def test_an_entitys_rows_stay_on_one_side(build):
    package = build.avro(record(customer_id="string", age="int", x="double", y="boolean"), "--target", "y")  # fmt: skip

    model = trained(package, package.load(customers(500, 0)))

    assert model.training_state.entity == "customer_id"
    assert abs(score(model, package.load(customers(300, 1)), "log_loss") - model.valid_loss) < 0.1  # fmt: skip


@pytest.fixture(scope="module")
def points(build):
    return build.avro(record(x="double", y="boolean"), "--target", "y")


def noisy(count, seed):
    rng = random.Random(seed)
    return [
        {"x": (x := rng.gauss(0, 1)), "y": chance(rng, 2 * x)} for _ in range(count)
    ]


def write_sorted(path, rows, parts=1):
    path.write_bytes(container(record(x="double", y="boolean"), rows))
    return path


def test_the_split_is_the_same_in_memory_streamed_and_later(
    points, tmp_path, monkeypatch
):
    rows, held = noisy(6000, 0), []
    validator = runtime(points, "tools.train.early_stopping").Validator
    usual = validator.__init__

    def spy(self, objective, held_out):
        forest = objective.prepared.masked.forest
        held.append(set(forest.columns[0].values[forest.roots[held_out[0]]]))
        usual(self, objective, held_out)

    monkeypatch.setattr(validator, "__init__", spy)
    model = trained(points, points.load(rows), epochs=1)
    model.save(tmp_path / "m")
    files = write_sorted(tmp_path / "rows", rows[::-1])
    trained(points, points.Dataset(files, buffer_megabytes=0.06), epochs=1)
    more = points.load(noisy(500, 1) + rows[::-1])
    points.Model.load(tmp_path / "m").fit(more, epochs=1, seed=5, progress=False)

    assert 500 < len(held[0]) < 700
    assert held[0] == held[1] == held[2] & {each["x"] for each in rows}


def test_streaming_a_file_that_is_sorted_by_class(points, tmp_path, monkeypatch):
    monkeypatch.setattr(runtime(points, "formats.avro.container"), "CHUNK_BYTES", 5000)
    monkeypatch.setattr(runtime(points, "formats.decoder"), "CHUNK_BYTES", 5000)
    files = write_sorted(
        tmp_path / "rows", sorted(noisy(40_000, 0), key=lambda e: e["y"])
    )

    model = trained(points, points.Dataset(files, buffer_megabytes=0.05), epochs=1)

    assert score(model, points.load(noisy(3000, 1)), "accuracy") > 0.75


def test_a_streamed_records_items_stay_together(build, tmp_path):
    item = record("Item", item_id="long", y="boolean")
    schema = record(mark="double", items=array(item))
    package = build.avro(schema, "--each", "items", "--target", "items.y")
    rows = [{"mark": n, "items": [{"item_id": 4 * n + i, "y": n % 2 > 0} for i in range(4)]} for n in range(500)]  # fmt: skip
    examples = package.load(rows, key="item_id").examples

    bits = (
        runtime(package, "tools.train.places").Placing().bits(examples).reshape(-1, 4)
    )

    assert (bits == bits[:, :1]).all()
    assert len(set(bits[:, 0])) == 500


def test_init_adds_a_new_class(build, tmp_path):
    package = build.avro(record(x="double", y="string"), "--target", "y")

    def load(names, seed):
        rng = random.Random(seed)
        return package.load([{"x": n + rng.gauss(0, 0.1), "y": names[n]} for n in rng.choices(range(len(names)), k=600)])  # fmt: skip

    trained(package, load("cb", 0), epochs=3).save(tmp_path / "m")
    model = package.Model.load(tmp_path / "m")
    model.valid_loss = model.fit(load("cba", 1), progress=False, epochs=15)[
        -1
    ].valid_loss

    assert model.heads[0].classes == ["b", "c", "a"]
    assert score(model, load("cba", 2), "accuracy") > 0.95


def test_the_target_elsewhere_and_a_serial_number_are_left_out(build, caplog):
    value = record("Value", x="double", fraud="boolean")
    package = build.avro(record(row="int", before=value, after="Value"), "--target", "after.fraud")  # fmt: skip

    def load(seed, is_live):
        rows = sorted(noisy(2000, seed), key=lambda e: not is_live and e["y"])
        return package.load(
            [
                {"row": 2000 * is_live + n, "before": {"x": 0, "fraud": e["y"] and not is_live}, "after": {"x": e["x"], "fraud": e["y"]}}
                for n, e in enumerate(rows)
            ]
        )  # fmt: skip

    model = trained(package, load(0, False), epochs=4)

    assert list(model.training_state.left_out) == ["row", "before.fraud"]
    assert "--use before.fraud" in caplog.text
    assert score(model, load(1, True), "accuracy") > 0.75


def test_an_excluded_key_in_another_spelling(build):
    schema = record(m={"type": "map", "values": "int"}, y="boolean")
    package = build.avro(schema, "--target", "y", "--exclude", "m[Outcome]")
    data = package.load([{"m": {"outcome": n % 2}, "y": n % 2 > 0} for n in range(40)])

    with pytest.raises(package.UsageError, match="did you mean 'outcome'"):
        trained(package, data)


@pytest.mark.parametrize("method", ["loss", "forward", "embed"])
def test_a_subclass_is_obeyed(points, method):
    def loss(self, data):
        return (self(data)["y"] - 3).square().mean()

    def forward(self, data):
        return {"y": points.Model.forward(self, data)["y"].clamp(min=3)}

    def embed(self, data):
        return points.Model.embed(self, data) * 0

    own = {"loss": loss, "forward": forward, "embed": embed}[method]
    model, data = type("Own", (points.Model,), {method: own})(), points.load(
        noisy(300, 0)
    )

    model.fit(data, progress=False, epochs=15)

    chances = np.array(
        [each["y_probabilities"]["true"] for each in model.predict(data)]
    )
    assert np.ptp(chances) < 1e-6 if method == "embed" else chances.min() > 0.9


def numbers_in(path):
    header, tensors = runtime(user, "checkpoint").read(path)
    found = []
    json.loads(json.dumps(header), parse_float=lambda e: found.append(float(e)), parse_int=lambda e: found.append(float(e)))  # fmt: skip
    stored = [
        each.double().ravel() for name, each in tensors.items() if "stats" in name
    ]
    return (
        torch.cat([torch.tensor(found, dtype=torch.float64), *stored]).numpy(),
        header,
    )


def test_a_checkpoint_shows_nothing_of_one_record(build, tmp_path):
    schema = record(salary="double", pay=array("double"), m={"type": "map", "values": "double"}, y="boolean")  # fmt: skip
    package, rng = build.avro(schema, "--target", "y"), random.Random(0)
    rows = [
        {"salary": rng.uniform(3e4, 9e4), "pay": [rng.uniform(1e3, 9e3)] * (1 + n % 3), "m": {"secret": 7777.5, "usual": n % 3}, "y": n % 2 > 0}
        for n in range(300)
    ]  # fmt: skip
    rows[0] |= {"salary": 987654.25, "pay": [87654.25] * 40, "m": {"diagnosis": 4242.5}}

    trained(package, package.load(rows), epochs=1).save(tmp_path / "m")
    hiding = build.avro(schema, "--target", "y", "--exclude", "m[secret]")
    hiding.Model.load(tmp_path / "m", migrate=True).save(tmp_path / "migrated")

    numbers, header = numbers_in(tmp_path / "m")
    for value in (4242.5, *(e["salary"] for e in rows), *(e["pay"][0] for e in rows)):
        assert not np.isclose(numbers, value, rtol=1e-9).any()
    assert not ((numbers > 1e5) & (numbers < 1e6)).any()
    hashed = runtime(package, "tools.explain.histograms")._hashed
    assert hashed("diagnosis") not in json.dumps(header) and 7777.5 in numbers
    numbers, header = numbers_in(tmp_path / "migrated")
    assert "secret" not in json.dumps(header["provenance"]) and 7777.5 not in numbers


@pytest.mark.parametrize("field", ["near_copy", "kinds"])
def test_a_field_that_all_but_decides_is_used_and_reported(build, field):
    package = build.avro(record(near_copy="boolean", kinds=array("int"), y="boolean"), "--target", "y")  # fmt: skip
    rng, rows = random.Random(0), []
    for y in rng.choices([True, False], k=1000):
        kinds = [
            rng.choice([n for n in range(60) if n != 31])
            for _ in range(rng.randint(5, 20))
        ]
        rows.append(
            {"near_copy": y != (rng.random() < 0.03), "kinds": kinds + [31] * y, "y": y}
        )

    with pytest.warns(package.DataWarning) as caught:
        model = trained(package, package.load(rows), epochs=1)

    assert any(f"'{field}' alone" in str(each.message) for each in caught)
    assert not model.training_state.left_out


@pytest.mark.parametrize("name", ["train", "predict"])
def test_sigterm_is_as_ctrl_c(command, monkeypatch, name):
    command(user, "sample", "-n", 300, "-o", "users.pb")
    user.Model().save("old")
    featurised = runtime(user, "nn.preparing").Prepared
    usual, calls = featurised.embed, iter([True])

    def embed(*arguments):
        if next(calls, False):
            os.kill(os.getpid(), signal.SIGTERM)
        return usual(*arguments)

    monkeypatch.setattr(featurised, "embed", embed)
    flags = ["-m", "old"] if name == "predict" else ["--members", 1]

    assert command(user, name, "users.pb", "-o", "out", *flags)[0] == 130

    left = sorted(each.name for each in Path().iterdir())
    assert left == ["old", *["out", "out.resume"] * (name == "train"), "users.pb"]


def test_snapshots_of_one_history_stay_on_one_side(build):
    event = record("Event", at=MILLIS, x="double")
    package = build.avro(record(events=array(event), y="boolean"), "--target", "y")
    rng, rows = random.Random(0), []
    for start in range(START, START + 150 * 9973, 9973):
        events = [{"at": start + n * DAY, "x": rng.random()} for n in range(8)]
        y = rng.random() < 0.5
        rows += [{"events": events[:count], "y": y} for count in range(3, 9)]

    model = trained(package, package.load(rows))

    assert model.training_state.entity == "events.at"
    assert model.valid_loss > 0.6
