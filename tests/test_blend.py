"""The trees and the linear model beside the network."""

import copy
import json
import math
import random
import statistics
from collections import Counter
from pathlib import Path

import lightgbm
import numpy as np
import pytest
import torch

from .conftest import array, container, record, runtime
from .test_export import by_onnx, untraced

DAY = 86_400_000
TIME = {"type": "long", "logicalType": "timestamp-millis"}
TARGETS = "y", "size", "grade", "marks"
WORDS = "red green blue tall short".split()  # noqa: SIM905


def enum(name, *symbols):
    return {"type": "enum", "name": name, "symbols": list(symbols)}


def schema_of(kinds=("BUY", "VIEW", "HELP"), grades=("A", "B", "C"), **changes):
    event = record("Event", at=TIME, amount=["null", "double"], kind=enum("K", *kinds))
    fields = {"note": "string", "events": array(event), "xs": array("int")}
    fields |= {"y": "boolean", "size": "double", "grade": enum("G", *grades)}
    fields |= {"marks": array("string")} | changes
    return record(**{name: each for name, each in fields.items() if each})


def customer(rng):
    """The labels follow from the latest event, and from the order of two words."""
    days = rng.sample(range(400), rng.randint(1, 8))
    events = [
        {
            "at": 1_700_000_000_000 + day * DAY,
            "amount": None if rng.random() < 0.1 else rng.randint(0, 400) / 4,
            "kind": rng.choice(["BUY", "VIEW", "HELP"]),
        }
        for day in days
    ]
    latest, words = max(events, key=lambda each: each["at"]), rng.sample(WORDS, 5)
    is_large, helps = (latest["amount"] or 0) > 50, latest["kind"] == "HELP"
    follows = any(pair in " ".join(words) for pair in ("red tall", "blue short"))
    return {
        "note": " ".join(words),
        "events": events,
        "xs": [rng.randint(0, 9) for _ in range(rng.randint(0, 3))],
        "y": 2 * is_large + 2 * follows + rng.gauss(0, 0.7) > 1.7,
        "size": 1000 + 10 * is_large + 10 * follows + rng.gauss(0, 1),
        "grade": "ABC"[helps + follows],
        "marks": ["large"] * is_large + ["follows"] * follows,
    }


def customers(count, seed):
    rng = random.Random(seed)
    return [customer(rng) for _ in range(count)]


def compiled(build, schema, targets=TARGETS):
    return build.avro(schema, *(f"--target={each}" for each in targets))


def fit(package, data, **options):
    torch.manual_seed(0)
    model = package.Model(package.Config(dim=16, members=1))
    model.fit(data, epochs=3, progress=False, **options)
    return model.eval()


@pytest.fixture(scope="module")
def package(build):
    return compiled(build, schema_of())


@pytest.fixture(scope="module")
def model(package):
    return fit(package, package.load(customers(1500, 0)))


@pytest.fixture(scope="module")
def fresh(package):
    return package.load(customers(500, 1))


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("blend") / "m.safetensors")
    return path


def test_each_task_gains_from_both_parts(model, fresh):
    report = model.evaluate(fresh)

    for target, scores in report.items():
        metric = "rmse" if target == "size" else "log_loss"
        assert [*scores["parts"]] == ["network", "trees", "tokens"]
        assert scores[metric] < 0.9 * min(e[metric] for e in scores["parts"].values())
        for each in (scores, *scores["parts"].values()):
            low, high = each["intervals"][metric]
            assert low < each[metric] < high


def test_one_option_gives_the_network_alone(package, model, fresh):
    alone = fit(package, package.load(customers(1500, 0)), blend=False)

    scores, blended = alone.evaluate(fresh)["y"], model.evaluate(fresh)["y"]
    assert scores["parts"] == {}
    assert scores["auc"] == pytest.approx(blended["parts"]["network"]["auc"])


@pytest.mark.slow
def test_parts_that_add_nothing_are_dropped(package):
    records, others = customers(1500, 2), customers(1500, 3)
    for each, other in zip(records, others, strict=True):
        each |= {"note": other["note"]}

    report = fit(package, data := package.load(records)).evaluate(data)

    assert all([*each["parts"]] == ["network", "trees"] for each in report.values())


def test_a_prediction_is_the_same_alone_in_torch_and_saved(
    package, model, fresh, saved
):
    whole = model.infer(fresh, model.heads)
    again = package.Model.load(saved).infer(fresh, model.heads)

    for name, outputs in model(fresh).items():
        np.testing.assert_allclose(outputs.detach(), whole[name], atol=1e-3)
        np.testing.assert_array_equal(again[name], whole[name])
    for index, each in enumerate(customers(20, 1)):
        each["events"].reverse()
        for name, outputs in model.infer(package.load([each]), model.heads).items():
            np.testing.assert_allclose(outputs[0], whole[name][index], atol=1e-3)
    assert model.predict(fresh[:0]) == []
    assert all(each.isfinite().all() for each in model.blend.state_dict().values())


@pytest.mark.slow
def test_the_network_can_be_trained_on_in_a_plain_loop(model, fresh):
    model = copy.deepcopy(model).train()
    optimiser, losses = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(10):
        optimiser.zero_grad()
        losses.append(model.loss(fresh))
        losses[-1].backward()
        optimiser.step()

    assert losses[-1] < losses[0]


def test_aggregates_agree_with_plain_python(package, model):
    records = customers(300, 4)
    fields = runtime(package, "blend.features").Fields(
        model.masked(model.examples_of(package.load(records)))
    )
    queries = runtime(package, "tools.blend.queries")
    clocks = queries.clocks_of(fields)
    found = queries.candidates(fields, np.arange(300), clocks, 10_000)
    plan, asked, picks = queries.laid_out(found, clocks)
    columns = fields.aggregates(plan, asked)[:, picks].T

    def amounts(keep):
        for each in records:
            events = sorted(each["events"], key=lambda e: -e["at"])
            now = events[0]["at"]
            kept = [
                e for i, e in enumerate(events) if keep(i, (now - e["at"]) / DAY, e)
            ]
            yield [e["amount"] for e in kept if e["amount"] is not None]

    everything = lambda *_: True  # noqa: E731
    for keep, statistic in [
        *((everything, e) for e in (statistics.mean, statistics.pstdev, min, max)),
        (everything, lambda values: values[0]),
        (lambda rank, age, event: rank == 1, statistics.mean),
        (lambda rank, age, event: rank < 3, statistics.mean),
        (lambda rank, age, event: age <= 90, statistics.mean),
        (lambda rank, age, event: event["kind"] == "HELP", max),
    ]:
        wanted = [statistic(each) if each else math.nan for each in amounts(keep)]
        assert np.isclose(columns, wanted, atol=1e-4, equal_nan=True).all(1).any()
    counts = [sum(e["kind"] == "BUY" for e in each["events"]) for each in records]
    assert (columns == counts).all(1).any()
    assert (columns == [sum(each["xs"]) for each in records]).all(1).any()


def test_stored_trees_agree_with_lightgbm(package):
    rng = np.random.default_rng(0)
    inputs = (rng.normal(size=(2000, 5)) * [1, 1e-6, 1e20, 1, 1]).astype(np.float32)
    inputs[:, 3] = inputs[:, 3].round()
    labels = np.sign(inputs).sum(1)
    inputs[rng.random(inputs.shape) < 0.1] = np.nan
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(inputs, labels), 20)
    trees = [(e["tree_structure"], 0, 1.0) for e in booster.dump_model()["tree_info"]]

    stored, out = (
        runtime(package, "tools.blend.boosting").flattened(trees),
        [[0.0]] * 2000,
    )
    kernel = runtime(package, "jit").compiled(runtime(package, "kernels.trees").descend)
    kernel(*stored[1:], inputs, out := np.array(out))

    np.testing.assert_allclose(out[:, 0], booster.predict(inputs), atol=1e-5)


def test_tf_idf_agrees_with_plain_python(package):
    documents = [[1, 1, 2, 9], [], [2, 3], [1, 3, 3, 3], [7]]
    owners = np.repeat(range(5), [*map(len, documents)])
    hashes = np.concatenate(documents).astype(np.int64)

    linear = runtime(package, "tools.blend.linear").vocabulary(owners, hashes, 1)
    linear = linear._replace(weights=np.eye(3, dtype=np.float32))
    rows = linear.scores(*linear.tf_idf(owners, hashes, 5))

    assert linear.keys.tolist() == [1, 2, 3]
    for row, counts in zip(rows, map(Counter, documents), strict=True):
        own = np.array([counts[e] and 1 + math.log(counts[e]) for e in (1, 2, 3)])
        np.testing.assert_allclose(row, own / (np.linalg.norm(own) or 1), rtol=1e-6)


def test_nothing_is_stored_of_a_value_that_one_record_has(build):
    schema = record(items=array(record("I", word="string", y="boolean")))
    package = build.avro(schema, "--each", "items", "--target", "y")
    rng = random.Random(0)
    words = [rng.choices("abcdefghijklmnop", k=6) for _ in range(300)]
    words += [["secret"] * 60]
    data = package.load(
        [
            {
                "items": [
                    {"word": e, "y": (e in "a secret") != (rng.random() < 0.1)}
                    for e in own
                ]
            }
            for own in words
        ]
    )

    model = fit(package, data, learning_rate=1e-6)

    def parts(word):
        one = package.load([{"items": [{"word": word, "y": False}]}])
        fields = runtime(package, "blend.features").Fields
        return np.ravel(model.blend.parts(fields(model.masked(model.examples_of(one)))))

    assert parts("secret").tolist() == parts("public").tolist() != parts("a").tolist()


@pytest.mark.slow
def test_exported_models_blend(package, model, fresh, tmp_path):
    few = fresh[:50]
    model.export(path := tmp_path / "m.onnx")
    expected = model(few)

    for outputs in (
        untraced(package, model, few),
        by_onnx(path, model.export_inputs(few)),
    ):
        for name, each in expected.items():
            wanted = each.detach().numpy()
            np.testing.assert_allclose(outputs[name], wanted, 1e-5, 1e-5, strict=True)
    empty = package.load([customers(1, 0)[0] | {"note": "", "events": []}])
    assert by_onnx(path, model.export_inputs(empty))["y"] == pytest.approx(
        model(empty)["y"].item(), abs=1e-5
    )


@pytest.mark.slow
def test_explanations_are_of_the_blend(model, fresh):
    importance = model.importance(fresh)["grade"]

    assert {*sorted(importance, key=importance.get)[-3:]} == {
        "note",
        "events.at",
        "events.kind",
    }


@pytest.mark.slow
def test_the_commands(package, saved, command):
    Path("d.avro").write_bytes(container(schema_of(), customers(300, 1)))

    table = command(package, "evaluate", "d.avro", "-m", saved)[1]
    assert (
        command(package, "evaluate", "d.avro", "-m", saved, "--report", "r.html")[0]
        == 0
    )
    train = "train", "d.avro", "--epochs", 1, "--members", 1, "-o", "alone"
    assert command(package, *train, "--no-blend")[0] == 0

    assert table.split()[3:8] == ["model", "baseline", "network", "trees", "tokens"]
    assert table.splitlines()[1].count("±") == 4
    assert Path("r.html").read_text().count("Parts of the blend") == len(TARGETS)
    assert not package.Model.load("alone").blend.plan["outputs"]


def test_a_stream_blends_on_its_sample(build, tmp_path):
    (path := tmp_path / "d.avro").write_bytes(
        container(schema_of(), customers(3000, 0))
    )

    package = build.avro(
        schema_of(), "--target=y", *(f"--exclude={e}" for e in TARGETS[1:])
    )

    model = fit(package, package.Dataset(path, buffer_megabytes=0.3))

    scores = model.evaluate(package.load(customers(500, 1)))["y"]

    assert scores["auc"] > scores["parts"]["network"]["auc"] + 0.01


@pytest.mark.parametrize("count", [25, 150])
def test_a_little_more_data_keeps_what_the_parts_learned(package, model, fresh, count):
    tuned = copy.deepcopy(model)

    tuned.fit(package.load(customers(count, 5)), epochs=1, progress=False)

    before, after = (each.evaluate(fresh)["y"] for each in (model, tuned))
    assert after["parts"]["trees"] == before["parts"]["trees"]
    assert after["auc"] > before["auc"] - 0.01


def test_ctrl_c_while_blending_keeps_the_network(package, command, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("d.avro").write_bytes(container(schema_of(), customers(300, 1)))
    monkeypatch.setattr(runtime(package, "tools.blend.boosting"), "grow", interrupt)

    code, _, said = command(package, "train", "d.avro", "--epochs", 1, "-o", "m")

    assert code == 130 and "Interrupted" in said
    assert package.Model.load("m").training_state.is_fitted


def test_a_later_schema_predicts_the_same(build, model, fresh, saved):
    schema = schema_of(
        ("NEW", "HELP", "BUY", "VIEW"), ("C", "D", "A", "B"), extra=("int", 0)
    )
    schema["fields"][0] |= {"name": "remark", "aliases": ["note"]}
    schema["fields"][1]["type"]["items"] |= {"name": "Action", "aliases": ["Event"]}
    later = compiled(build, schema)
    records = [e | {"remark": e.pop("note"), "extra": 3} for e in customers(500, 1)]
    for each in records:
        each.pop("note", None)

    outputs = later.Model.load(saved).eval()(later.load(records))

    outputs["grade"] = outputs["grade"][:, [2, 3, 0]]
    torch.testing.assert_close(outputs, model(fresh))


def test_nothing_stays_of_a_field_that_is_gone(build, model, fresh, saved):
    later = compiled(build, schema_of(note=None), ["y"])
    records = [{k: v for k, v in e.items() if k != "note"} for e in customers(500, 1)]

    migrated = later.Model.load(saved, migrate=True)

    assert not len(migrated.blend.stats.linear.keys)
    assert "note" not in json.dumps(migrated.blend.plan)
    assert migrated.evaluate(later.load(records))["y"]["auc"] > 0.7


@pytest.mark.parametrize("rows", [1, 20])
def test_intervals_cover_the_truth_though_a_records_items_agree(package, rows):
    intervals = runtime(package, "tools.evaluate.intervals")
    tasks, head = runtime(package, "tools.evaluate.tasks"), package.Model().heads[0]
    rng, covered = np.random.default_rng(0), 0
    for _ in range(100):
        labels = (rng.random(200) < 0.7).repeat(rows).astype(np.int64)
        units = runtime(package, "tools.train.places").mixed(
            np.arange(200, dtype=np.uint64).repeat(rows)
        )
        jackknife = intervals.Jackknife(lambda: tasks.scorer(head))
        jackknife.add(chances := np.full((len(labels), 2), [0.1, 0.9]), labels, units)
        (scorer := tasks.scorer(head)).add(chances, labels)
        low, high = jackknife.intervals(scorer.scores())["accuracy"]
        covered += low < 0.7 < high

    assert 89 <= covered < 100


def learned(package, data, **options):
    """A model whose network has learned nothing, so that the other parts stay."""
    return fit(package, data, learning_rate=1e-7, **options)


def trees_auc(package, data):
    return learned(package, data[:400]).evaluate(data[400:])["y"]["parts"]["trees"][
        "auc"
    ]


def test_the_latest_item_is_by_the_time_that_orders_the_list(build):
    event = record("E", signup=TIME, at=TIME, x="double")
    nested = record("N", meta=record("M", at=TIME), x="double")
    schema = record(
        buys=array(event), views=array("E"), logs=array(nested), y="boolean"
    )
    package, rng = build.avro(schema, "--target=y"), random.Random(0)

    def events(count):
        days = sorted(rng.sample(range(300), count), reverse=True)
        return [
            {"signup": 0, "at": (19_000 + e) * DAY, "x": rng.random()} for e in days
        ]

    records = []
    for _ in range(600):
        logs = [{"meta": {"at": e["at"]}, "x": e["x"]} for e in events(5)]
        buys, views = events(3), events(20)
        y = buys[1]["x"] + logs[0]["x"] > 1
        records.append({"buys": buys, "views": views, "logs": logs, "y": y})

    assert trees_auc(package, package.load(records)) > 0.9


def test_one_key_of_a_map_reaches_the_trees(build):
    schema = record(m={"type": "map", "values": array("double")}, y="boolean")
    package = build.avro(schema, "--target=y", "--as=m[x]=number")
    values = np.random.default_rng(0).random((600, 4)).tolist()
    records = [
        {"m": {"x": e[: 2 + i % 3]}, "y": max(e[: 2 + i % 3]) > 0.8}
        for i, e in enumerate(values)
    ]

    assert trees_auc(package, package.load(records)) > 0.95


def test_a_long_vector_leaves_room_for_other_fields(build):
    package = build.avro(
        record(v=array("float"), x="double", y="boolean"), "--target=y"
    )
    values = np.random.default_rng(0).random((60, 1601)).tolist()
    data = package.load([{"v": e[1:], "x": e[0], "y": e[0] > 0.5} for e in values])
    masked = package.Model().calibrate(data).masked(data.examples)

    fields = runtime(package, "blend.features").Fields(masked)
    queries = runtime(package, "tools.blend.queries")
    plan, _, _ = queries.laid_out(
        queries.candidates(fields, np.arange(60), [], 500), []
    )

    assert '"R/x"' in json.dumps(plan)


def test_amounts_that_cancel_do_so_in_any_order(build):
    package = build.avro(record(lines=array("double"), y="boolean"), "--target=y")
    rng, records = random.Random(0), []
    for index in range(600):
        own = [rng.randint(1, 9999) / 100 for _ in range(3)]
        records.append(
            {"lines": own + [-e for e in own[index % 2 :]], "y": index % 2 > 0}
        )
    model = learned(package, data := package.load(records))

    shuffled = [e | {"lines": rng.sample(e["lines"], len(e["lines"]))} for e in records]

    assert model.blend.plan["outputs"]
    torch.testing.assert_close(model(package.load(shuffled)), model(data))


def test_a_number_that_gets_a_name_predicts_the_same(build, tmp_path):
    text = "message R { K k = 1; bool y = 2; } enum K { A = 0; B = 1; %s }"
    old, new = (build.proto(text % each, "--target=y") for each in ("", "C = 2;"))
    message = new.message()
    payloads = [message(k=i % 3, y=i % 3 == 2).SerializeToString() for i in range(300)]
    model = learned(old, old.load(payloads))
    model.save(tmp_path / "m")

    later = new.Model.load(tmp_path / "m")

    assert model.blend.plan["outputs"]
    torch.testing.assert_close(later(new.load(payloads)), model(old.load(payloads)))


def test_nothing_stays_of_a_target_that_is_gone(build, model, fresh, saved):
    later = build.avro(
        schema_of(), "--target=y", *(f"--exclude={e}" for e in TARGETS[1:])
    )

    migrated = later.Model.load(saved, migrate=True)

    _, trees, linear, shares = migrated.blend.stats
    own = migrated.blend.plan["outputs"]["y"]
    assert {*trees.roots[:, 1], *linear.weights.nonzero()[1]} == {own}
    assert {*shares[:, :-1].nonzero()[1]} == {own}
    assert len(trees.nodes) < len(model.blend.stats.trees.nodes) / 2
    outputs = migrated(later.load(customers(500, 1)))
    torch.testing.assert_close(outputs["y"], model(fresh)["y"])
