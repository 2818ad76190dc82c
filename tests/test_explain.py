"""Field importance, and records pruned to what keeps their prediction."""

import itertools
import json
import random

import numpy as np
import pytest
import torch

from generated import event, user

from .conftest import array, quick_for, record, rows_of, runtime, sample, slow_but

pytestmark = pytest.mark.filterwarnings("ignore:.*(read as absent|away;)")

SHOP = """
enum Kind { PLAIN = 0; GIFT = 1; BULK = 2; }
message Item { Kind kind = 1; float price = 2; string note = 3; }
message Order { bool returned = 1; repeated Item items = 2; int32 shelf = 3; }
message M { string id = 1; int32 age = 2; repeated Order orders = 3; bool upset = 4; }
"""


def customer(rng):
    def item():
        kind = rng.choice(["PLAIN", "GIFT", "BULK", "BULK"])
        return {
            "kind": kind,
            "price": rng.choice([5, 10, 80]),
            "note": rng.choice("xyz"),
        }

    orders = [
        {
            "returned": rng.random() < 0.4,
            "items": [item() for _ in range(rng.randint(1, 4))],
            "shelf": rng.randrange(5),
        }
        for _ in range(rng.randint(0, 7))
    ]
    return {"age": rng.randint(20, 60), "orders": orders, "upset": bool(causes(orders))}


def causes(orders):
    """One of its fields has the default value, which Protobuf does not even store."""
    return [
        {f"orders[{o}].returned", f"orders[{o}].items[{i}].kind", f"orders[{o}].items[{i}].price"}
        for o, order in enumerate(orders)
        for i, item in enumerate(order["items"])
        if order["returned"] and item["kind"] == "PLAIN" and item["price"] > 50
    ]  # fmt: skip


def fitted(package, records, epochs=8):
    torch.manual_seed(0)
    model, data = package.Model(package.Config(members=1)), package.load(records)
    model.fit(data, epochs=epochs, progress=False)
    return model, data


def made(make, count):
    rng = random.Random(0)
    return [make(rng) for _ in range(count)]


@pytest.fixture(scope="module")
def shop(build):
    package = build.proto(SHOP, "--target", "upset", "--exclude", "id")
    records = made(customer, 3000)
    return package, records, *fitted(package, records, 12)


def test_the_causing_fields_rank_first(shop):
    *_, model, data = shop

    scores = model.importance(data[:600])["upset"]

    assert set(list(scores)[:3]) == {"orders.returned", "orders.items.kind", "orders.items.price"}  # fmt: skip
    assert max(scores[e] for e in ("age", "orders.shelf", "orders.items.note")) < 0.02
    assert not {"id", "upset"} & scores.keys()


def test_an_explanation_is_one_cause_and_keeps_the_prediction(shop):
    package, records, model, data = shop
    upset = [index for index, each in enumerate(records) if each["upset"]][:30]

    found = [model.explain(data, index)["upset"] for index in upset]

    pairs = zip(found, (causes(records[i]["orders"]) for i in upset), strict=True)
    assert sum(any(c <= e["weights"].keys() for c in own) for e, own in pairs) >= 28
    assert np.median([each["kept_leaves"] for each in found]) == 3
    again = model.predict(package.load([each["pruned"] for each in found]))
    assert [e["upset"] for e in again] == [e["prediction"]["upset"] for e in found]
    weights = found[0]["weights"]
    assert all(weights[each] > 0.3 for each in weights if each.endswith("returned"))


def test_a_large_record_is_pruned_in_runs(shop, monkeypatch):
    package, records, model, _ = shop
    monkeypatch.setattr(
        runtime(package, "tools.explain.explaining"), "_PARTS_IN_ROUND", 3000
    )
    calm = {"returned": False, "items": [{"kind": "GIFT", "price": 5}]}
    cause = {"returned": True, "items": [{"kind": "PLAIN", "price": 80}]}
    data = package.load(
        [{"orders": [calm] * 7 + [cause] * 60 + [calm] * 9}, *records[:200]]
    )

    found = model.explain(data, 0)["upset"]

    assert found["prediction"]["upset"]
    assert [each["returned"] for each in found["pruned"]["orders"]] == [True]


def test_a_small_value_is_a_reason_though_unset_would_do(build):
    package = build.proto("message M { int32 age = 1; int32 n = 2; bool young = 3; }", "--target", "young")  # fmt: skip
    records = [
        {"age": a, "n": n, "young": a < 30} for a in range(18, 80) for n in range(9)
    ]
    model, data = fitted(package, records, 20)

    assert model.explain(data, 4)["young"]["pruned"] == {"age": 18}


@pytest.mark.slow
def test_lengths_presence_and_keys_have_an_importance(build):
    schema = record(
        xs=array("double"), ys=array("double"), more=["null", record("More", z="int")],
        other=["null", "More"], rates={"type": "map", "values": "double"}, y="double",
    )  # fmt: skip

    def row(rng):
        lists = {
            name: [rng.random() for _ in range(rng.randint(1, 6))]
            for name in ("xs", "ys")
        }
        nested = {
            name: rng.choice([None, {"z": rng.randrange(5)}])
            for name in ("more", "other")
        }
        rates = {"a": rng.random(), "b": rng.random()}
        y = len(lists["xs"]) + 4 * bool(nested["more"]) + 6 * rates["a"]
        return lists | nested | {"rates": rates, "y": y}

    model, data = fitted(build.avro(schema, "--target", "y"), made(row, 1500), 15)

    scores = list(model.importance(data)["y"].items())

    assert {path for path, _ in scores[:3]} == {
        "xs (length)",
        "more (presence)",
        "rates[a]",
    }
    # Two random flags differ half the time.
    assert dict(scores)["more (presence)"] == pytest.approx(2, abs=0.3)
    assert scores[3][1] < 0.4


def numbers_in(row):
    values = (v.values() if isinstance(v, dict) else [v] for v in row.values())
    return [each for each in itertools.chain(*values) if isinstance(each, float)]


@quick_for("user")
def test_a_pruned_record_reads_back_to_its_stated_prediction(each_package):
    data = sample(each_package, 150)
    model, _ = fitted(each_package, data.to_records(), 3)
    sizes = []

    for index in range(6):
        for target, found in model.explain(data, index).items():
            text = json.dumps(found["pruned"]).encode()
            (again,) = model.predict(each_package.load(text, format="json"))
            stated, whole = found["pruned_prediction"], found["prediction"]
            again = {name: again[name] for name in stated}
            assert numbers_in(again) == pytest.approx(numbers_in(stated), abs=1e-4)
            if isinstance(whole[target], float):
                spread = next(h for h in model.heads if h.name == target).stats[1]
                assert abs(stated[target] - whole[target]) <= 0.1001 * spread
            else:
                assert stated[target] == whole[target]
            sizes.append((found["kept_leaves"], found["leaves"]))

    kept, total = np.sum(sizes, axis=0)
    assert 0 < kept < total


@pytest.mark.parametrize("seed", slow_but([0], range(3)))
def test_variants_hold_exactly_the_marked_parts(each_package, seed):
    pruning, rng = runtime(
        each_package, "tools.explain.pruning"
    ), np.random.default_rng(seed)
    data = sample(each_package, 30, seed)
    vectors = (
        runtime(each_package, "tools.explain.subject")
        .Subject(each_package.Model())
        .vectors
    )
    for example in data[:8]:
        parts = pruning.Parts(example.examples, vectors)
        everything = np.ones(len(parts), bool)
        some = parts.alive((rng.random(len(parts)) < 0.8) | ~parts.is_free)
        unset = np.full(2, pruning.UNSET)

        variants = parts.variants(everything, np.stack([everything, some]), unset, None)

        assert repr(each_package.Batch(variants).to_records()[0]) == repr(example.to_records()[0])  # fmt: skip
        left = pruning.Parts(variants.view(np.array([1])), vectors)
        assert left.is_leaf.sum() == (parts.is_leaf & some).sum()


def test_a_keys_value_goes_with_it(build):
    schema = """
    message Floats { repeated float value = 1; }
    message Feature { oneof kind { Floats floats = 1; string text = 2; } }
    message M { map<string, Feature> feature = 1; }
    """
    package = build.proto(schema, "--target", "big=feature[y]>0", "--as", "feature[v]=vector:2")  # fmt: skip

    def row(rng):
        x = rng.random()
        values = {
            "x": [x],
            "noise": [rng.random()],
            "v": [rng.random(), 1],
            "y": [x - 0.7],
        }
        return {"feature": {k: {"floats": {"value": v}} for k, v in values.items()}}

    records = made(row, 600)
    model, data = fitted(package, records)
    index = max(range(600), key=lambda i: records[i]["feature"]["x"]["floats"]["value"])

    found = model.explain(data, index)["big"]

    assert found["pruned"]["feature"]["x"]["floats"]["value"][0] > 0.99
    assert "y" not in found["pruned"]["feature"]
    assert found["weights"]["feature[x]"] == max(found["weights"].values())
    assert list(model.importance(data)["big"])[:1] == ["feature[x]"]
    assert "feature[y]" not in model.importance(data)["big"]


def test_an_excluded_key_is_in_no_explanation(build):
    schema = record(rates={"type": "map", "values": "double"}, x="double", y="boolean")
    package = build.avro(schema, "--target", "y", "--exclude", "rates[secret]")

    def row(rng):
        x = rng.random()
        return {"rates": {"a": rng.random(), "secret": x}, "x": x, "y": x > 0.5}

    model, data = fitted(package, made(row, 300))

    assert "secret" not in json.dumps([model.explain(data, i) for i in range(20)])


def test_a_record_alone_is_explained_without_stand_ins(shop, caplog):
    _, records, model, data = shop
    index = next(i for i, each in enumerate(records) if each["upset"])
    caplog.set_level("INFO")

    found = model.explain(data[index], 0)["upset"]

    assert min(v for k, v in found["weights"].items() if "returned" in k) > 0.3
    assert "too few examples" in caplog.text
    with pytest.raises(TypeError):
        model.explain(data, slice(2))


@quick_for("user")
def test_trials_give_the_same_alone_and_together(each_package, monkeypatch):
    data = sample(each_package, 40)
    model, _ = fitted(each_package, data.to_records(), 2)
    together = model.importance(data)

    monkeypatch.setattr(
        runtime(each_package, "tools.explain.importance"), "_ROWS_IN_CALL", 0
    )

    for target, scores in model.importance(data).items():
        assert max(scores.values()) > 1e-3
        assert scores == pytest.approx(together[target], rel=1e-3, abs=1e-4)


def test_the_command(shop, command, tmp_path):
    package, records, model, _ = shop
    model.save("m")
    (tmp_path / "a.jsonl").write_text(
        "".join(f"{json.dumps(e)}\n" for e in records[:400])
    )
    index = next(i for i, each in enumerate(records) if each["upset"])
    explain = package, "explain", "a.jsonl", "-m", "m"

    _, ranked, _ = command(*explain)
    _, tree, _ = command(*explain, "--record", index)
    _, lines, _ = command(*explain, "--record", 399, "--record", index, "--json")
    code, _, refusal = command(*explain, "--record", 400)

    assert ranked.splitlines()[1].split()[-1].startswith("orders.")
    assert tree.startswith(f"record {index}: upset = true, with probability")
    assert any("kind" in line and '"PLAIN"' in line for line in tree.splitlines())
    assert [each["record"] for each in rows_of(lines)] == [index, 399]
    assert code == 2
    assert (
        "no example for record 400, counting from 0: the last that gives one is 399"
        in refusal
    )


def test_each_item_of_a_record_is_explained(build, command):
    package = build.proto(SHOP, "--each", "orders.items", "--target", "dear=price>50")
    command(package, "sample", "-n", 60, "-o", "a.pb")
    command(package, "train", "a.pb", "-o", "m", "--epochs", 1, "--members", 1)
    rows = rows_of(command(package, "predict", "a.pb", "-m", "m")[1])
    own = [each for each in rows if each["record"] == rows[9]["record"]]

    _, lines, _ = command(package, "explain", "a.pb", "-m", "m", "--json", "--record", own[0]["record"])  # fmt: skip

    assert [(e["item"], e["prediction"]["dear"]) for e in rows_of(lines)] == [
        (each["item"], each["dear"]) for each in own
    ]


def test_a_group_is_explained_by_its_events(command, tmp_path):
    def events(n):
        actions = ["VISIT"] * 3 + ["COMPLAINT"] * (n % 3 == 0)
        at = "2025-01-0{}T00:00:00Z".format
        return [{"customer_id": f"c{n}", "at": at(i + 1), "action": a} for i, a in enumerate(actions)]  # fmt: skip

    lines = (json.dumps(each) for n in range(200) for each in events(n))
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    (tmp_path / "y.csv").write_text("customer_id,y\n" + "".join(f"c{n},{n % 3 == 0}\n" for n in range(200)))  # fmt: skip
    labels = "--labels", "y.csv", "--label", "y"
    command(
        event, "train", "a.jsonl", *labels, "-o", "m", "--members", 1, "--epochs", 15
    )

    _, tree, _ = command(event, "explain", "a.jsonl", "-m", "m", "--record", 3)

    assert tree.startswith('group 3 (customer_id "c3"): y = true')
    assert any("events[3]" in line for line in tree.splitlines())
    assert '"COMPLAINT"' in tree


def test_there_must_be_a_target_and_two_examples():
    with pytest.raises(user.UsageError, match="no target"):
        event.Model().explain(sample(event, 5), 0)
    with pytest.raises(user.UsageError, match="at least two"):
        user.Model().importance(sample(user, 1))
