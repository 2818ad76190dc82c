"""Checkpoints across a change of schema: load, train --init and migrate."""

import json
import random
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch

from . import frozen
from .conftest import array, record, rows_of

OLD = """
enum Plan { FREE = 0; PRO = 1; }
message M { string id = 1; int32 age = 2; repeated Item items = 3; Plan plan = 4; }
message Item { float price = 1; google.protobuf.Timestamp at = 2; }
"""
NEW = """
enum Tier { TIER_FREE = 0; TIER_TEAM = 2; TIER_PRO = 1; }
message M {
  Tier tier = 4; repeated Line lines = 3; int64 years = 2; string user = 1;
  Extra extra = 5; repeated string tags = 6; optional float unused = 7;
}
message Line { double price = 1; google.protobuf.Timestamp at = 2; google.protobuf.Timestamp paid = 3; }
message Extra { int32 seats = 1; repeated Line returns = 2; }
"""
HEADER = 'syntax = "proto3"; import "google/protobuf/timestamp.proto";'


def old_records(count):
    rng = random.Random(0)
    return [
        {
            "id": f"u{index}",
            "age": (age := rng.randint(18, 80)),
            "items": [
                {
                    "price": rng.randint(1, 99) / 4,
                    "at": f"2025-01-{rng.randint(10, 28)}T00:00:00Z",
                }
                for _ in range(rng.randint(1, 3))
            ],
            "plan": int(age + rng.gauss(0, 8) > 50),
        }
        for index in range(count)
    ]


def renamed(records):
    names = {"id": "user", "age": "years", "items": "lines", "plan": "tier"}
    return [{names[key]: value for key, value in each.items()} for each in records]


def new_records(count):
    """Those with many seats have the new tier."""
    rng, records = random.Random(1), renamed(old_records(count))
    for each in records:
        each["extra"] = {"seats": rng.randint(1, 9)}
        each["tags"] = rng.sample("abcd", 2)
        each["lines"][0]["paid"] = f"2025-0{rng.choice('12')}-09T00:00:00Z"
        each["tier"] = 2 if each["extra"]["seats"] > 6 else each["tier"]
    return records


def write_lines(path, records):
    Path(path).write_text("".join(f"{json.dumps(each)}\n" for each in records))


@pytest.fixture(scope="module")
def old(build):
    return build.proto(HEADER + OLD, "--target", "plan")


@pytest.fixture(scope="module")
def new(build):
    return build.proto(HEADER + NEW, "--target", "tier")


@pytest.fixture(scope="module")
def trained(old, tmp_path_factory):
    torch.manual_seed(0)
    model = old.Model(old.Config(dim=8, members=2, bag_pooling={"items": "sum"}))
    data = old.load(old_records(200), key="id")
    model.fit(data, epochs=4, learning_rate=0.03, progress=False)
    path = tmp_path_factory.mktemp("checkpoint") / "old.safetensors"
    model.save(path)
    return path


def test_new_fields_have_no_effect_until_they_are_trained(old, new, trained):
    expected = old.Model.load(trained).predict(old.load(old_records(50)))
    model, data = new.Model.load(trained), new.load(new_records(50))
    embeddings = model.embed(data)

    for row, before in zip(model.predict(data), expected, strict=True):
        free, pro = before["plan_probabilities"].values()
        wanted = {"TIER_FREE": free, "TIER_PRO": pro, "TIER_TEAM": 0}
        assert row["tier_probabilities"] == pytest.approx(wanted, abs=1e-5)
        assert row["user"] == before["id"]
    late = {"extra": {"returns": [{"at": "2030-01-01T00:00:00Z"}]}}
    anchored = new.load([each | late for each in new_records(50)])
    torch.testing.assert_close(model.embed(anchored), embeddings, atol=1e-5, rtol=0)
    assert model.config.bag_pooling == {"lines": ("sum",)}
    model.calibrate(data, only_new=True)
    torch.testing.assert_close(model.embed(data), embeddings, atol=1e-5, rtol=0)
    assert not torch.allclose(model.calibrate(data).embed(data), embeddings, atol=1e-2)


def test_init_calibrates_only_what_is_new_and_learns_it(command, new, trained):
    write_lines("new.jsonl", new_records(300))
    options = ["--key", "user", "--epochs", 6, "--learning-rate", 0.03, "-q"]

    code, _, err = command(
        new, "train", "new.jsonl", "--init", trained, "-o", "m", *options
    )

    assert code == 0, err
    assert "new: Extra.seats, Line.paid, M.extra, M.tags\n" in err
    assert "for want of values: Extra.returns, M.unused\n" in err
    before, after = map(safetensors.torch.load_file, (trained, "m"))
    for member in ("member0", "member1"):
        name = f"{member}/field/M/%s/stats_scale_edges"
        assert torch.equal(before[name % "age"], after[name % "years"])
        for learned in ("M/extra/weight", "M/tags/bypass", "Line/paid/weight"):
            assert after[f"{member}/field/{learned}"].any()
    model = new.Model.load("m")
    assert model.evaluate(new.load(new_records(300)))["tier"]["accuracy"] > 0.8

    records = [each | {"unused": i / 4} for i, each in enumerate(new_records(50))]
    later = new.load(records, key="user")
    embeddings = model.embed(later)
    model.calibrate(later, only_new=True)
    assert model.network.m.unused.stats.scale.edges.max() == pytest.approx(12, 0.03)
    torch.testing.assert_close(model.embed(later), embeddings, atol=1e-5, rtol=0)


def test_a_loss_is_refused_until_it_is_migrated(build, command, old, trained):
    text = OLD.replace("int32 age = 2;", "").replace("float price", "string price")
    package = build.proto(HEADER + text, "--target", "plan")
    write_lines("d.jsonl", [{"items": [{"price": "low"}]}])
    stored = trained.read_bytes()

    code, _, err = command(package, "predict", "d.jsonl", "-m", trained)
    assert code == 2
    assert (
        "  M.age: removed\n  Item.price: its type changed from float to string\n" in err
    )
    assert f"python -m {package.__name__} migrate -m {trained} -o " in err

    assert (
        "would replace" in command(package, "migrate", "-m", trained, "-o", trained)[2]
    )
    code, out, _ = command(package, "migrate", "-m", trained, "-o", "m")
    assert code == 0
    assert out.startswith(
        "kept: 3 fields and 1 target\nadded: Item.price\ndropped: Item.price, M.age\n"
    )
    assert trained.read_bytes() == stored
    assert rows_of(command(package, "predict", "d.jsonl", "-m", "m")[1])[0]["plan"]
    before, after = map(safetensors.torch.load_file, (trained, "m"))
    assert all(torch.equal(after[k], before[k]) for k in before if "/Item/at/" in k)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train d.jsonl --init OLD -o m --dim 4", "--dim cannot change"),
        ("train d.jsonl --init OLD -o OLD", "would replace one of the inputs"),
        ("train d.jsonl --init absent -o m", "absent: no such file"),
        ("migrate -m FROZEN -o m", "unrelated root: it was Account"),
        ("migrate -m OLD -o -", "a checkpoint needs a file"),
        ("migrate -m lacking -o m", "damaged (it lacks 'member1/type/M/bias')"),
    ],
)
def test_a_mistake_gives_a_message(command, new, trained, arguments, message):
    write_lines("d.jsonl", new_records(5))
    tensors = safetensors.torch.load_file(trained)
    del tensors["member1/type/M/bias"]
    with safetensors.safe_open(trained, "pt") as file:
        safetensors.torch.save_file(tensors, "lacking", file.metadata())
    files = {"OLD": trained, "FROZEN": frozen.FOLDER / "format1.safetensors"}

    code, _, err = command(new, *(files.get(each, each) for each in arguments.split()))

    assert (code, message in err, Path("m").exists()) == (2, True, False), err


def test_keys_and_custom_encoders_follow_an_avro_alias(build, tmp_path):
    class Doubled(torch.nn.Module):
        def forward(self, values):
            return 2.0 * values[:, None].expand(-1, 8)

    numbers = {"type": "map", "values": "int"}
    old = build.avro(record(m=numbers), "--as", "m[a]=category", "--target", "m[y]")
    schema = record(n=numbers, x=("int", 3), more=(array("int"), []))
    schema["fields"][0]["aliases"] = ["m"]
    new = build.avro(schema, "--as", "n[a]=category", "--target", "n[y]")
    maps = [{"a": i % 3, "b": i, "y": i % 5} for i in range(20)]
    before = old.load([{"m": each} for each in maps])
    model = old.Model(old.Config(dim=8)).calibrate(before)
    model.save(tmp_path / "m")
    after = new.load([{"n": each, "x": each["b"]} for each in maps])

    loaded = new.Model.load(tmp_path / "m", {"x": Doubled()})
    loaded.calibrate(after, only_new=True)

    torch.testing.assert_close(loaded(after)["n[y]"], model(before)["m[y]"])
    loaded.loss(after).backward()
    assert loaded.network.r.x.gain.grad.any()
    loaded.save(tmp_path / "m")
    with pytest.raises(new.CheckpointError, match="encoder must be given again"):
        new.Model.load(tmp_path / "m")


def test_items_keep_their_contexts_as_a_pair_grows_into_a_cycle(build, tmp_path):
    """A `key` with one other field gives that field a scale for each key."""
    item = record("X", ps=array(record("Q", key="string", n="int")), y="boolean")
    old = build.avro(record(xs=array(item)), "--each", "xs", "--target", "y")
    grown = record("Q", key="string", n="int", more=(array("Q"), []))
    schema = record(items=array(record("X", ps=array(grown), y="boolean")))
    schema["fields"][0]["aliases"] = ["xs"]
    new = build.avro(schema, "--each", "items", "--target", "y")
    items = [
        {"ps": [{"key": "a", "n": i}, {"key": "b", "n": 100 * i}], "y": i > 9}
        for i in range(20)
    ]
    before = old.load([{"xs": items}])
    model = old.Model(old.Config(dim=8)).calibrate(before)
    model.save(tmp_path / "m")

    loaded = new.Model.load(tmp_path / "m")

    torch.testing.assert_close(
        loaded.embed(new.load([{"items": items}])), model.embed(before)
    )


@pytest.mark.parametrize("name", ["format1", "format2", "format2-pretrained"])
def test_released_formats_still_load(build, name):
    package = build.files(*frozen.ARGUMENTS)

    model = package.Model.load(frozen.FOLDER / f"{name}.safetensors")

    score = model.anomalies if "pretrained" in name else model.predict
    rows = score(package.load(frozen.FOLDER / "records.pb"))
    expected = rows_of((frozen.FOLDER / f"{name}.jsonl").read_text())
    assert rows == nearly(expected)


def nearly(value, within=1e-5):
    if isinstance(value, dict):
        # A surprise is rounded to two places, which another processor may tip.
        return {
            k: nearly(e, 0.011 if k == "surprise" else 1e-5) for k, e in value.items()
        }
    if isinstance(value, list):
        return [*map(nearly, value)]
    is_float = isinstance(value, float)
    return pytest.approx(value, rel=1e-5, abs=within) if is_float else value
