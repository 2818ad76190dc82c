"""What the network sees and ignores, what it can learn, and its checkpoints."""

import copy
import json
import math
import random
import sys

import pytest
import safetensors.torch
import torch

from schemac.runtime.data.columns import Ragged
from schemac.runtime.nn.inputs import Groups
from schemac.runtime.tools.evaluate import metrics

from .conftest import array, differ, embed, python, record, same
from .scores import scores_of

TIME = 'import "google/protobuf/timestamp.proto";'
USER = """message Address { string zip = 1; float x = 2; }
message M { Address billing = 1; Address shipping = 2; optional int32 n = 3;
            repeated float values = 4; string text = 5; bool label = 6; }"""


def score(package, make, count=600, **options):
    rng = random.Random(0)
    train, test = (package.load([make(rng) for _ in range(n)]) for n in (count, 300))
    torch.manual_seed(0)
    model = package.Model(package.Config(members=1))
    model.fit(train, progress=False, **{"epochs": 12} | options)
    return model.evaluate(test), model.predict(test)


@pytest.fixture(scope="module")
def user(build):
    return build.proto(USER, "--target", "label", "--exclude", "billing.zip")


def test_a_target_and_an_excluded_place_change_nothing(user):
    base = {"billing": {"zip": "a"}, "shipping": {"zip": "a"}}

    assert same(
        embed(user, [base, base | {"label": True}, base | {"billing": {"zip": "b"}}])
    )
    assert differ(embed(user, [base, base | {"shipping": {"zip": "b"}}]))


def test_type_field_names_every_place(build):
    package = build.proto(
        USER, "--exclude", "Address.zip", "--as", "billing.x=category"
    )
    records = [
        {"billing": {"zip": a}, "shipping": {"zip": b}} for a, b in ("aa", "ab", "ba")
    ]

    assert same(embed(package, records))


def test_type_field_reaches_a_place_that_another_option_singles_out(build):
    package = build.proto(
        "message Tag { int32 n = 1; string secret = 2; } message Item { Tag tag = 1; }"
        "message M { Tag tag = 1; Item item = 2; }",
        "--as=Item.tag.n=category",
        "--exclude=Tag.secret",
    )

    assert same(embed(package, [{"item": {"tag": {"secret": s}}} for s in "ab"]))


def test_an_excluded_subtree_feeds_neither_statistics_nor_time_anchors(build):
    package = build.proto(
        TIME + "message E { google.protobuf.Timestamp t = 1; double x = 2; }"
        "message M { repeated E seen = 1; repeated E hidden = 2; }",
        "--exclude",
        "hidden",
    )
    seen = [
        {"seen": [{"t": {"seconds": n * 999}, "x": n}, {"t": {"seconds": 5}}]}
        for n in range(40)
    ]
    hidden = [each | {"hidden": [{"t": {"seconds": 10**9}, "x": 1e9}]} for each in seen]

    torch.testing.assert_close(embed(package, hidden), embed(package, seen))


def test_a_recursive_roots_target_is_read_below_it_only_if_named(build):
    schema = "message M { int32 v = 1; repeated M kids = 2; }"
    records = [
        {"v": 1, "kids": [{"v": 1}]},
        {"v": 2, "kids": [{"v": 1}]},
        {"v": 1, "kids": [{"v": 2}]},
    ]

    package = build.proto(schema, "--target", "v")
    data = package.load(records)

    assert same(embed(package, records))
    by_path = package.Model().calibrate(data, use=["kids.v"]).eval().embed(data)
    assert same(by_path[:2])
    assert differ(by_path[1:])
    assert same(embed(build.proto(schema, "--target", "M.v"), records))


def test_absent_zero_empty_and_repeated_all_differ(user):
    records = [
        {},
        {"n": 0},
        {"billing": {}},
        {"shipping": {}},
        {"values": [0]},
        {"values": [0, 0]},
    ]

    assert differ(embed(user, records))


def test_what_calibration_never_saw_is_finite(user):
    seen = [
        {"billing": {"x": n}, "n": 1, "text": "a", "values": [1]} for n in range(20)
    ]
    strange = [
        {},
        {"text": "\U0001f642" * 50_000, "n": -(2**31)},
        {"values": [math.nan, math.inf, -3e38]},
    ]

    assert embed(user, strange, calibration=seen).isfinite().all()
    assert embed(user, strange).isfinite().all()


def test_long_strings_that_differ_at_the_end_differ(user):
    assert differ(embed(user, [{"text": "x" * 10_000 + end} for end in "ab"]))


def test_large_integers_keep_their_last_digits(build):
    package = build.proto("message M { uint64 n = 1; }")

    assert differ(embed(package, [{"n": 2**63 + n} for n in range(3)]))


@pytest.mark.slow
def test_text_is_encoded_alike_in_every_process():
    script = (
        "import torch; from generated.thread import Model, load; torch.manual_seed(0);"
        "print(Model().embed(load([{'title': 'Žluťoučký kůň'}])).tolist())"
    )
    outputs = {
        python("-c", script, env={"PYTHONHASHSEED": seed}).stdout for seed in "12"
    }

    assert len(outputs) == 1
    assert outputs.pop().startswith("[[")


def test_map_values_are_scaled_per_key(build):
    package = build.proto("message M { map<string, double> m = 1; }")
    records = [{"m": {"small": n * 1e-3, "large": n * 1e6}} for n in range(50)]
    rescaled = [{"m": {"small": n * 1.0, "large": n * 1.0}} for n in range(50)]

    torch.testing.assert_close(
        embed(package, records), embed(package, rescaled), atol=1e-4, rtol=0
    )


def test_cycles_agree_with_evaluating_each_node_alone(build):
    package = build.proto(
        "message A { repeated B bs = 1; float x = 2; A twin = 3; } message B { repeated A as = 1; }"
        "message M { A a = 1; repeated B bs = 2; }"
    )
    rng = random.Random(0)

    def b(depth):
        return {"as": [a(depth + 1) for _ in range(rng.randint(0, 2) * (depth < 5))]}

    def a(depth):
        twin = {"twin": a(depth + 1)} if rng.random() < 0.3 else {}
        return {
            "x": rng.random(),
            "bs": [b(depth + 1) for _ in range(rng.randint(0, 2))],
        } | twin

    data = package.load([{"a": a(0), "bs": [b(0), b(0)]} for _ in range(12)])
    model = package.Model().calibrate(data)
    records, network = data.to_records(), model.network
    # Uncalibrated scales have no contexts, so a node's features depend on it alone.
    network.a.x = package.Model().network.a.x
    numbers = sys.modules[type(network.a.x).__module__]

    one = sys.modules[type(network).__module__].Rows(1, {})

    def run(encoder, **fields):
        terms = []
        for name, children in fields.items():
            offsets = torch.tensor([0, len(children)]).numpy()
            groups = Groups.of(Ragged(offsets), slice(None), torch.device("cpu"))
            terms.append(
                getattr(encoder, name)(
                    groups, torch.cat([torch.zeros(0, 64), *children])
                )
            )
        return terms

    def embed_a(node):
        twins = [embed_a(node["twin"])] if "twin" in node else []
        terms = run(network.a, bs=[embed_b(each) for each in node["bs"]], twin=twins)
        x = numbers.NumberInputs(torch.tensor([[node["x"], 0, 0]]))
        return network.a.combine(one, network.a.x(x), *terms)

    def embed_b(node):
        return network.b.combine(
            one, *run(network.b, as_=[embed_a(each) for each in node["as"]])
        )

    expected = [
        network.m.combine(
            one,
            *run(
                network.m, a=[embed_a(r["a"])], bs=[embed_b(each) for each in r["bs"]]
            ),
        )
        for r in records
    ]
    torch.testing.assert_close(
        model.embed(data), torch.cat(expected), atol=1e-4, rtol=0
    )


@pytest.mark.slow
def test_every_task_is_learned_at_once(build):
    package = build.proto(
        "enum C { LOW = 0; MID = 1; HIGH = 2; } message Out { optional double y = 1; }"
        "message M { repeated float xs = 1; bool big = 2; C class = 3; Out out = 4;"
        "repeated string tags = 5; string word = 6; int32 code = 7; }",
        *(
            f"--target={name}"
            for name in ("big", "class", "out.y", "tags", "word", "code")
        ),
        *("--as=code=category", "--exclude=out"),
    )

    def make(rng):
        xs = [rng.random() for _ in range(2)]
        low, high = sorted(xs)
        return {
            "xs": xs,
            "big": high > 0.7,
            "class": int(3 * low),
            "out": {"y": 1e9 + 100 * sum(xs)} if rng.random() < 0.5 else None,
            "tags": ["high"] * (high > 0.7) + ["low"] * (low < 0.3),
            "word": "far" if high - low > 0.4 else "near",
            "code": 404 if low < 0.3 else 200,
        }

    report, rows = score(package, make, epochs=25)

    assert all(
        report[name]["accuracy"] > 0.88 for name in report.keys() - {"out.y"}
    ), report
    assert report["out.y"]["rmse"] < 0.25 * report["out.y"]["baseline"]["rmse"]
    assert 100 < report["out.y"]["records"] < 200
    assert {row["class"] for row in rows} == {"LOW", "MID", "HIGH"}
    assert {row["code"] for row in rows} == {200, 404}
    assert list(rows[0]["big_probabilities"]) == ["false", "true"]
    assert sum(rows[0]["class_probabilities"].values()) == pytest.approx(1)
    assert json.loads(json.dumps(rows)) == rows


@pytest.mark.parametrize(
    ("type_", "kind", "make"),
    [
        (
            array("float"),
            "vector:2",
            lambda rng, y: sorted([rng.random(), rng.random()], reverse=y),
        ),
        (
            array("string"),
            "sequence",
            lambda rng, y: list("ab" if y else "ba") + ["c"] * rng.randint(0, 3),
        ),
        (
            array(record("E", n="int")),
            "sequence",
            lambda rng, y: [{"n": y + 0}, {"n": 1 - y}],
        ),
        (
            "long",
            "timestamp:s",
            lambda rng, y: rng.randrange(20_000) * 86_400 + (3 if y else 15) * 3600,
        ),
        (
            "string",
            "timestamp",
            lambda rng, y: f"{rng.randint(1990, 2030)}-05-{rng.randint(10, 28)}T{10 + 9 * y}:00",
        ),
        ("string", "number", lambda rng, y: str(rng.random() + y)),
        ("long", "category", lambda rng, y: 2 * rng.randrange(40) + y),
        ("bytes", "text", lambda rng, y: rng.randbytes(2).hex().encode() + b" yes" * y),
    ],
)
def test_each_kind_reveals_what_it_is_for(build, type_, kind, make):
    package = build.avro(record(x=type_, y="boolean"), "--target=y", f"--as=x={kind}")

    def labelled(rng):
        label = rng.random() < 0.5
        return {"x": make(rng, label), "y": label}

    assert score(package, labelled, epochs=8)[0]["y"]["accuracy"] > 0.93


def test_a_vector_of_the_wrong_length_is_refused(build):
    package = build.proto(USER, "--as", "values=vector:2")

    with pytest.raises(
        package.DataError, match="field values: .*vector:2, but a list has 3"
    ):
        package.Model()(package.load([{"values": [1, 2]}, {}, {"values": [1, 2, 3]}]))


def noise(package, count, seed):
    rng = random.Random(seed)
    return package.load(
        [{"text": str(rng.random()), "label": rng.random() < 0.5} for _ in range(count)]
    )


def test_training_stops_early_and_keeps_the_best_epoch(user):
    model, valid = user.Model(user.Config(members=1)), noise(user, 100, 1)

    history = model.fit(
        noise(user, 320, 0), valid, epochs=200, blend=False, progress=False
    )

    assert len(history) < 200
    (kept,) = [each for each in history if each.kept]
    near = 1.04 * min(each.valid_loss for each in history)
    assert kept is [each for each in history if each.valid_loss < near][-1]
    assert model.loss(valid).item() == pytest.approx(kept.valid_loss, abs=1e-5)


def test_a_seed_fixes_the_result_and_leaves_the_global_generator_alone(user):
    data, start = noise(user, 60, 0), user.Model()
    state = torch.get_rng_state()
    results = []
    for seed in (1, 1, 2):
        model = copy.deepcopy(start)
        model.fit(data, epochs=2, seed=seed, progress=False)
        results.append(model.predict(data))

    assert results[0] == results[1] != results[2]
    assert torch.equal(state, torch.get_rng_state())


def test_fit_needs_labels(build):
    package = build.proto(USER, "--target", "n")

    with pytest.raises(
        package.UsageError, match="no example of the training data has a value for 'n'"
    ):
        package.Model().fit(package.load([{}]))
    with pytest.raises(package.UsageError, match="has no examples"):
        package.Model().fit(package.load([]))
    with pytest.raises(TypeError, match="expected a batch"):
        package.Model()([{}])


def test_calibration_travels_with_the_state_dict_and_survives_casting(user):
    data = noise(user, 50, 0)
    model, fresh = user.Model().calibrate(data), user.Model()

    fresh.load_state_dict(model.state_dict())

    assert fresh.predict(data) == model.predict(data)
    torch.testing.assert_close(fresh.double().embed(data).float(), model.embed(data))


def test_minibatches_follow_the_model_to_another_device(user):
    data = user.load([{"billing": {}, "values": [1, 2], "text": "a"}])
    model = user.Model().calibrate(data).to("meta")

    for batch in (data, data.to("meta")):
        assert model(batch)["label"].device.type == "meta"


def test_a_checkpoint_keeps_the_config(user, tmp_path):
    data, config = noise(user, 50, 0), user.Config(dim=16, depth=2, dropout=0.5)
    model = user.Model(config).calibrate(data)
    model.save(tmp_path / "m")

    loaded = user.Model.load(tmp_path / "m")

    assert loaded.config == config
    assert loaded.predict(data) == model.predict(data)
    assert model.training


def test_a_failed_save_leaves_the_old_checkpoint(user, tmp_path, monkeypatch):
    user.Model().save(tmp_path / "m")
    before = (tmp_path / "m").read_bytes()

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        user.Model().save(tmp_path / "m")

    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]


def test_a_checkpoint_that_does_not_fit_says_why(build, user, tmp_path):
    path = tmp_path / "m"
    build.proto(USER, "--target", "n").Model().save(path)
    foreign = path.read_bytes()
    tensors = {"x": torch.zeros(1)}
    cases = {
        foreign: "--target label: added\n(.|\n)*--target n: removed",
        foreign[:-9]: "cut short",
        safetensors.torch.save(tensors): "not a checkpoint",
        safetensors.torch.save(tensors, {"schemac": '{"format": 99}'}): "newer",
    }
    for content, message in cases.items():
        path.write_bytes(content)
        with pytest.raises(user.CheckpointError, match=message):
            user.Model.load(path)


def test_auc_counts_pairs():
    scores, truth = torch.randint(5, (60,)).numpy(), (torch.arange(60) % 3 == 0).numpy()
    pairs = [(a > b) + (a == b) / 2 for a in scores[truth] for b in scores[~truth]]

    assert scores_of(metrics.Curve(), scores / 4, truth)["auc"] == pytest.approx(
        sum(pairs) / len(pairs)
    )
