"""Items, groups, keys and tests, against plain Python over the same records."""

import copy
import importlib
import json
import operator
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import torch

from schemac.runtime.tools.evaluate import metrics

from .conftest import (
    as_trained,
    container,
    differ,
    embed,
    passes_its_tests,
    record,
    rows_of,
    same,
)
from .scores import scores_of

SHOP = """
enum Code { UNSET = 0; OK = 1; ERROR = 2; }
message Status { Code code = 1; string text = 2; }
message Item { int32 n = 1; Status status = 2; repeated string tags = 3; }
message Order { optional float total = 1; repeated Item items = 2; Item gift = 3; }
message M { string id = 1; repeated Order orders = 2; optional int64 at_ms = 3; }"""
EXAMPLE = """
message Floats { repeated float value = 1; }
message Ints { repeated int64 value = 1; }
message Texts { repeated bytes value = 1; }
message Feature { oneof kind { Texts texts = 1; Floats floats = 2; Ints ints = 3; } }
message M { map<string, Feature> feature = 1; }"""
PAIRS = """
message Any { oneof value { string text = 1; bool flag = 2; double real = 3; Pairs nested = 4; } }
message Pair { string key = 1; Any value = 2; }
message Pairs { repeated Pair values = 1; }
message M { repeated Pair attributes = 1; }"""


def shop_records(seed, count=30):
    rng = random.Random(seed)

    def some(**fields):
        return {name: value for name, value in fields.items() if rng.random() < 0.75}

    def item():
        status = {"code": rng.choice(["UNSET", "OK", "ERROR"]), "text": ""}
        tags = rng.sample("abc", rng.randrange(3))
        return {"n": rng.randrange(4), "tags": tags} | some(status=status)

    def order():
        items = [item() for _ in range(rng.randrange(4))]
        return {"items": items} | some(total=rng.randrange(5) / 2, gift=item())

    return [
        {"id": rng.choice("pqrs"), "orders": [order() for _ in range(rng.randrange(4))]}
        | some(at_ms=1_700_000_000_000 + rng.randrange(10**9))
        for _ in range(count)
    ]


def features(**values):
    def feature(value):
        items = value if isinstance(value, list) else [value]
        kind = {bytes: "texts", float: "floats", int: "ints"}[type(items[0])]
        return {kind: {"value": items}}

    return {"feature": {k: {} if v is None else feature(v) for k, v in values.items()}}


@pytest.fixture(scope="module")
def shop(build):
    return build.proto(SHOP)


@pytest.fixture(scope="module")
def items(build):
    return build.proto(
        SHOP, "--each", "orders.items", "--target", "bad=status.code==ERROR"
    )


@pytest.fixture(scope="module")
def groups(build):
    return build.proto(SHOP, "--group-by", "id", "--time", "at_ms")


@pytest.mark.parametrize("seed", range(5))
def test_each_item_is_an_example_with_its_context(items, seed):
    records = shop_records(seed)
    expected = [
        ((r, [o, i]), record | {"orders": [order | {"items": [item]}]})
        for r, record in enumerate(records)
        for o, order in enumerate(record["orders"])
        for i, item in enumerate(order["items"])
    ]

    data = items.load(records)
    rows = as_trained(items.Model()).predict(data)

    assert data.to_records() == [example for _, example in expected]
    assert [(row["record"], row["item_path"]) for row in rows] == [
        e[0] for e in expected
    ]
    assert [
        r for b in items.stream(records, 7) for r in b.to_records()
    ] == data.to_records()
    assert pickle.loads(pickle.dumps(data)).to_records() == data.to_records()
    for index in range(len(records)):
        own = [row["item"] for row in rows if row["record"] == index]
        assert own == list(range(len(own)))


def test_an_item_sees_its_ancestors_but_not_its_siblings(items):
    def first(id="a", total=1, siblings=()):
        orders = [{"total": total, "items": [{"n": 1}, *siblings]}]
        return {"id": id, "orders": orders}

    everything = [first(), first(siblings=[{"n": 2}]), first(id="b"), first(total=2)]
    embeddings = embed(items, everything)[[0, 1, 3, 4]]

    assert same(embeddings[:2])
    assert differ(embeddings[1:])


def test_a_derived_target_is_false_where_its_field_is_absent(items):
    statuses = [
        {},
        {"status": {}},
        {"status": {"code": "OK"}},
        {"status": {"code": "ERROR"}},
    ]
    records = [{"orders": [{"items": statuses}]}]

    report = items.Model().evaluate(items.load(records))["bad"]

    assert (report["records"], report["baseline"]["accuracy"]) == (4, 0.75)
    assert same(embed(items, records))


def test_the_holder_of_a_target_does_not_tell_labelled_from_unlabelled(build):
    package = build.proto(
        "message In { optional float y = 1; float x = 2; } message Out { In in = 1; } message M { Out out = 1; }",
        *("--target", "out.in.y"),
    )
    alike = [{}, {"out": {}}, {"out": {"in": {}}}, {"out": {"in": {"y": 3}}}]

    assert same(embed(package, alike))
    assert differ(embed(package, [{}, {"out": {"in": {"x": 1}}}]))


OPERATORS = {"==": operator.eq, "<": operator.lt, ">=": operator.ge, ">": operator.gt}


@pytest.mark.parametrize("symbol", [*OPERATORS, "!=", ""])
@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("orders.total", 1),
        ("orders.items.n", 2),
        ("orders.gift.tags", "b"),
        ("id", "q"),
        ("at_ms", 1_700_500_000_000),
    ],
)
def test_where_agrees_with_python(shop, path, value, symbol):
    def passes(record):
        values = [record]
        for name in path.split("."):
            values = [each[name] for each in values if name in each]
            values = [v for e in values for v in (e if isinstance(e, list) else [e])]
        if not symbol:
            return any(values) if path.endswith(".n") else bool(values)
        if symbol == "!=":
            return bool(values) and value not in values
        return any(OPERATORS[symbol](each, value) for each in values)

    records = shop_records(0, 60)
    data = shop.load(records, where=f"{path} {symbol} {value}" if symbol else path)

    assert data.to_records() == list(filter(passes, records))
    assert [row["record"] for row in as_trained(shop.Model()).predict(data)] == [
        index for index, each in enumerate(records) if passes(each)
    ]


def test_where_reads_times_types_and_several_tests(shop):
    records = [
        {"id": "a", "at_ms": 1_704_067_200_000, "orders": [{"gift": {"n": 5}}]},
        {"id": "b", "at_ms": 1_704_067_199_999, "orders": [{"items": [{"n": 5}]}]},
    ]

    def kept(*tests):
        return [each["id"] for each in shop.load(records, where=tests).to_records()]

    assert kept("at_ms>=2024-01-01") == ["a"]
    assert kept("Item.n==5") == ["a", "b"]
    assert kept("Item.n==5", "id!='a'") == ["b"]


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("id=a", "is not a test"),
        ("id==a and at_ms>3", "one operator"),
        ("orders.totl>1", "did you mean 'total'"),
        ("orders.total>much", "expected a number"),
        ("orders.gift>1", "it is a record"),
        ("orders.gift.status.code==EROR", "did you mean 'ERROR'"),
        ("id[a]", "not a map"),
        ("__import__('os').system('touch x')", "has no field"),
    ],
)
def test_a_bad_test_is_refused_before_any_data(shop, test, message):
    with pytest.raises(shop.UsageError, match=message):
        shop.load("no such file", where=test)


@pytest.mark.parametrize("seed", range(3))
def test_groups_gather_events_across_files(groups, tmp_path, seed):
    records = shop_records(seed)
    for index in range(3):
        lines = map(json.dumps, records[10 * index :][:10])
        (tmp_path / f"{index}.jsonl").write_text("\n".join(lines))
    expected = {each["id"]: [] for each in records}
    for each in sorted(records, key=lambda each: each.get("at_ms", 0)):
        expected[each["id"]].append(each)

    data = groups.load(tmp_path)

    assert data.to_records() == [{"events": events} for events in expected.values()]
    assert [row["id"] for row in as_trained(groups.Model()).predict(data)] == list(
        expected
    )
    assert [len(batch) for batch in groups.stream(tmp_path, 3)] == [3, 1]


def test_a_groups_key_is_not_seen_and_a_missing_one_is_counted(groups):
    assert same(embed(groups, [{"id": "a"}, {"id": "b"}]))
    with pytest.warns(
        groups.DataWarning, match="left out 1 event with no value for 'id'"
    ):
        assert len(groups.load([{"id": "a"}, {}])) == 1


def test_items_can_be_grouped(build):
    package = build.proto(SHOP, "--each", "orders.items", "--group-by", "n")
    records = shop_records(0)
    counts = [i["n"] for r in records for o in r["orders"] for i in o["items"]]

    data = package.load(records)
    keys = [row["n"] for row in as_trained(package.Model()).predict(data)]

    assert keys == list(dict.fromkeys(counts))
    assert [len(each["events"]) for each in data.to_records()] == list(
        map(counts.count, keys)
    )


def test_a_key_that_is_a_target_or_excluded_leaves_its_bag(build):
    package = build.proto(EXAMPLE, "--target", "feature[y]", "--exclude", "feature[id]")
    alike = [features(x=1.0), features(x=1.0, y=2.0), features(x=1.0, y=None, id=b"7")]

    assert same(embed(package, alike))
    assert differ(
        embed(package, [features(x=1.0), features(x=1.0, z=1.0), features(x=2.0)])
    )


@pytest.mark.parametrize(
    ("labels", "options", "kind"),
    [
        ([1.5, 2.5], (), float),
        ([1, 2], (), int),
        ([1, 2], ("--as", "feature[y]=number"), float),
        ([b"cat", b"dog"], (), str),
        ([1, 2], ("--as", "feature[y]=category"), int),
        ([[b"a", b"b"], [b"c"]], (), list),
    ],
)
def test_a_keyed_target_unwraps_and_its_data_picks_the_task(
    build, tmp_path, labels, options, kind
):
    package = build.proto(EXAMPLE, "--target", "feature[y]", *options)
    rng = random.Random(0)
    records = [
        features(x=i % 2 + rng.gauss(0, 0.3), y=labels[i % 2]) for i in range(60)
    ]
    data = package.load([*records, features(x=0.0, y=None), features(x=0.0)])
    model = package.Model()
    model.fit(data, epochs=2, progress=False)
    model.save(tmp_path / "m")

    rows = package.Model.load(tmp_path / "m").predict(data)

    assert rows == model.predict(data)
    assert {type(row["feature[y]"]) for row in rows} == {kind}
    assert model.evaluate(data)["feature[y]"]["records"] == 60


def test_a_key_can_be_read_its_own_way(build):
    package = build.proto(
        EXAMPLE, "--as", "feature[v]=vector:2", "--as", "feature[zip]=category"
    )
    codes = [features(zip=each) for each in (1, 1, 2, 2)]

    assert differ(
        embed(package, [features(v=[1.0, 2.0]), features(v=[2.0, 1.0]), features()])
    )
    assert same(embed(package, [features(zip=50), features(zip=-70)], codes))
    assert differ(
        embed(package, [features(zip=1), features(zip=2), features(zip=3)], codes)
    )


def test_values_are_scaled_per_key_in_a_list_of_pairs(build):
    package = build.proto(PAIRS)

    def records(scale):
        return [
            {
                "attributes": [
                    {"key": k, "value": {"real": n * s}}
                    for k, s in (("a", 1), ("b", scale))
                ]
            }
            for n in range(40)
        ]

    torch.testing.assert_close(
        embed(package, records(1)), embed(package, records(1024))
    )


def test_keys_in_pairs_avro_maps_and_nested_maps(build, command):
    pairs = build.proto(PAIRS, "--target", "on=attributes[a.b].nested.values[c]==true")
    inner = {"nested": {"values": [{"key": "c", "value": {"flag": True}}]}}
    twice = [{"key": "x]", "value": {"text": t}} for t in ("old", "new")]
    Path("in.json").write_text(
        json.dumps({"attributes": [{"key": "a.b", "value": inner}, *twice]})
    )
    pairs.Model().save("m")
    keep = ("--keep", 'attributes["x]"]', "--keep", "attributes[none]")

    (row,) = rows_of(command(pairs, "predict", "in.json", "-m", "m", *keep)[1])

    assert (row['attributes["x]"]'], row["attributes[none]"]) == ("new", None)
    assert (
        pairs.Model().evaluate(pairs.load("in.json"))["on"]["baseline"]["accuracy"] == 0
    )

    values = {
        "type": "map",
        "values": {"type": "map", "values": ["null", "int", "string"]},
    }
    avro = build.avro(record(m=values), "--exclude", "m[a][b]")
    records = [{"m": {"a": {"b": 1}}}, {"m": {"a": {"b": "x"}}}, {"m": {"a": {}}}]
    assert same(embed(avro, records))
    assert avro.load(records, where="m[a][b]==x").to_records() == records[1:2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target orders.items.n", "add --each orders.items"),
        ("--target big=orders.total>3", "add --each orders"),
        ("--each orders --target items.n", "use --each orders.items"),
        ("--each id", "not a list"),
        ("--each orders.items.tags", "try --each orders.items"),
        ("--each orders.items --exclude orders", "'orders' is excluded"),
        ("--time at_ms", "add --group-by"),
        ("--group-by orders.total", "cannot be a key"),
        ("--each orders.items --group-by id --time status.code", "not a time"),
        ("--target at_ms>3", "needs a name"),
        ("--target a=at_ms>soon", "expected a number"),
        ("--target a=id --target a=at_ms", "another target has this name"),
        ("--exclude orders[a]", "not a map"),
    ],
)
def test_bad_options_are_refused(schemac, options, message):
    Path("m.proto").write_text(f'syntax = "proto3"; {SHOP}')

    code, _, err = schemac("compile", "m.proto", *options.split())

    assert (code, Path("generated").exists()) == (2, False)
    assert message in err


@pytest.mark.parametrize(
    "options",
    [
        "--each orders.items --target bad=status.code!=OK --target n",
        "--each orders.gift --target tagged=tags --exclude Order.items.n",
        "--group-by id --time at_ms --target late=at_ms>2024-01-01",
    ],
)
def test_shaped_packages_pass_their_own_tests(build, options):
    passes_its_tests(build.proto(SHOP, *options.split()))


def validation_of(package):
    return importlib.import_module(
        ".._runtime.tools.train.validation", package.__name__
    )


def test_validation_splits_no_record_or_key(items):
    records = shop_records(0, 200)
    for index, each in enumerate(records):
        each["id"] = str(index // 3) if index % 5 else ""
    examples = items.load(records, key="id").examples
    validation = validation_of(items)

    (kept, held), (_, other) = validation.by_place(
        examples, np.arange(len(examples)), validation.Placing(), 0.1, 2
    )

    owners = [set(examples.facts["record"][part]) for part in (kept, held)]
    keys = [{records[index]["id"] for index in part} - {""} for part in owners]
    assert not owners[0] & owners[1]
    assert not keys[0] & keys[1]
    assert not set(held) & set(other)
    assert 0.04 < len(held) / len(examples) < 0.2


def test_validation_by_time_holds_out_the_latest(shop):
    times = random.Random(0).sample(range(100), 100)
    examples = shop.load([{"at_ms": time} for time in times]).examples

    _, held = validation_of(shop).by_time(examples, np.arange(100), "at_ms")

    assert sorted(times[index] for index in held) == list(range(90, 100))


def test_ndcg_agrees_with_its_definition():
    rng = np.random.default_rng(0)
    lists = rng.permutation(np.arange(6).repeat(15))
    relevance, scores = rng.integers(0, 4, 90) * (lists > 0), rng.random(90)

    def dcg(own, by, depth):
        ranked = relevance[own][np.argsort(-by[own])][:depth]
        return sum((2**r - 1) / np.log2(i + 2) for i, r in enumerate(ranked))

    def mean(depth):
        return np.mean(
            [
                dcg(lists == n, scores, depth) / dcg(lists == n, relevance, depth)
                for n in range(1, 6)
            ]
        )

    assert scores_of(metrics.Ranking(), scores, relevance, lists) == pytest.approx(
        {"ndcg": mean(99), "ndcg@10": mean(10)}
    )
    tied = scores_of(metrics.Ranking(), np.zeros(2), np.array([1, 0]), np.zeros(2, int))
    assert tied["ndcg"] == pytest.approx((1 + 1 / np.log2(3)) / 2)


def test_tombstones_are_skipped_and_counted(build, command):
    schema = record(a="int")
    package = build.avro(schema)
    as_trained(package.Model()).save("m")
    Path("in").write_bytes(
        container(["null", schema], [None, {"a": 1}, None, None, {"a": 2}])
    )

    code, out, err = command(package, "predict", "in", "-m", "m", "--keep", "a")

    assert (code, [row["a"] for row in rows_of(out)]) == (0, [None, 1, None, None, 2])
    assert "skipped 3 tombstones among 5 messages" in err
    for source in ([b"", b"\2", None], b'null\n{"a": 1}\nnull'):
        with pytest.warns(package.DataWarning, match="2 tombstones"):
            data = package.load(source)
        assert data.to_records() == [{"a": 1}]
        assert [each.index for each in copy.deepcopy(data).skipped] == [0, 2]


def test_empty_protobuf_bytes_are_a_tombstone_only_in_kafkas_framing(shop):
    with pytest.warns(shop.DataWarning, match="1 tombstone among 2"):
        assert len(shop.load([b"", None])) == 1
    with pytest.warns(shop.DataWarning, match="1 tombstone among 1"):
        assert len(shop.load([b""], format="confluent")) == 0
