"""`--join` and `--with`, against pandas."""

import json
import random
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest
import torch

from . import related
from .conftest import passes_its_tests, record, rows_of, runtime, slow_but
from .related import cutoffs, day, joined, shop, tables

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SEEDS = slow_but([0, 1], range(12))
WITH_TABLE = {"key": "id", "cutoff": "as_of", "label": "y"}


def calibrated(package, data):
    torch.manual_seed(0)
    return package.Model().calibrate(data).eval()


@pytest.fixture(scope="module")
def package(build):
    return shop(build)


@pytest.fixture(scope="module")
def trained(package):
    """With trees, and with its earlier labels as inputs."""
    customers, others = tables(0, customers=150, orders=1200, reviews=60)
    options = {"forecast": "y=sum(orders.total)>60", "horizon": "14d"}
    data = package.load(customers, joins=others, **options)
    torch.manual_seed(0)
    model = package.Model(package.Config(members=2))
    model.fit(data, epochs=1, progress=False)
    assert len(model.blend.stats.trees.roots) and model.training_state.inputs
    return model


def probabilities(model, data):
    return [row["y_probabilities"]["true"] for row in model.predict(data)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("latest", [1000, 2])
def test_joins_are_those_of_pandas_at_every_hop(build, seed, latest):
    package = shop(build, *["--history=2"] * (latest == 2))
    (customers, others), by_id = (made := tables(seed)), {e["id"]: e for e in made[0]}
    table = cutoffs(seed, customers)

    whole = package.load(customers, joins=others)
    data = package.load(customers, joins=others, labels=table, **WITH_TABLE)

    assert whole.to_records() == [joined(e, others, None, latest) for e in customers]
    rows = [
        (e["id"], at)
        for e in customers
        for at in sorted(table.as_of[table.id == e["id"]])
    ]
    assert data.to_records() == [joined(by_id[n], others, at, latest) for n, at in rows]
    assert any(not each["orders"] for each in data.to_records())
    counts = [
        related.matching(others["orders"], "customer", n, at, 1)[1] for n, at in rows
    ]
    assert data.table(package.loader.Customer).orders.counts.tolist() == counts


@pytest.mark.parametrize("seed", SEEDS)
def test_no_row_after_a_cutoff_changes_a_prediction(package, trained, seed):
    rng, (customers, others) = random.Random(seed), tables(seed + 1)
    cutoff, later = (
        day(rng.randrange(30, 80)),
        tables(seed + 100, orders=200, reviews=80)[1],
    )

    def changed(name):
        past = [e for e in others[name] if not e.get("at") or e["at"] <= cutoff]
        for each in later[name]:
            if each.get("at") and each["at"] > cutoff:
                past.insert(rng.randrange(len(past)), each)
        return past

    def predicted(tables, at=cutoff):
        return probabilities(trained, package.load(customers, joins=tables, cutoff=at))

    for name in ("orders", "reviews"):
        assert predicted(others | {name: changed(name)}) == predicted(others)
        assert predicted(others | {name: changed(name)}, day(200)) != predicted(
            others, day(200)
        )


def test_a_prediction_does_not_depend_on_its_neighbours(package, trained):
    customers, others = tables(3)
    table = cutoffs(3, customers)
    data = package.load(customers, joins=others, labels=table, **WITH_TABLE)

    alone = [
        package.load([e], joins=others, cutoff=at)
        for e in customers
        for at in sorted(table.as_of[table.id == e["id"]])
    ]

    expected = [probabilities(trained, each)[0] for each in alone]
    assert probabilities(trained, data) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("cutoff", [None, "one", "many"])
def test_shared_rows_give_what_copies_would(package, cutoff):
    customers, others = tables(4)
    options = {None: {}, "one": {"cutoff": day(60)}}.get(
        cutoff, {"labels": cutoffs(4, customers), **WITH_TABLE}
    )
    data = package.load(customers, joins=others, **options)
    model = calibrated(package, data)
    copies = runtime(package, "nn.preparing").Prepared(model.masked(data.examples))

    def gradients(embedding):
        return torch.autograd.grad(
            embedding.square().sum(), model.network.product.combine.bias
        )

    shared, copied = model.embed(data), copies.embed(model.networks)
    torch.testing.assert_close(shared, copied, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(
        gradients(shared), gradients(copied), atol=1e-3, rtol=1e-3
    )


def test_a_shared_row_is_stored_once_and_encoded_once(package):
    customers, others = tables(5, customers=50, orders=500)
    data = package.load(customers, joins=others, cutoff=day(90))
    model, sizes = calibrated(package, data), []
    model.network.product.register_forward_hook(
        lambda _, __, out: sizes.append(len(out))
    )
    streamed = next(package.stream(customers, joins=others, cutoff=day(90)))

    for batch in (data, data[5:40], streamed):
        model.embed(batch)
        assert len(batch.table(package.loader.Order_Line)) > 200
        assert len(batch.table(package.loader.Product)) == sizes[-1] == 7


def test_the_model_reads_the_true_count_of_a_long_history(build):
    package = shop(build, "--history=2")
    order = {"at": day(1), "total": 1.0}
    orders = [
        order | {"customer": n}
        for n, count in enumerate([2, 9, 9])
        for _ in range(count)
    ]
    customers = [{"id": n, "since": None, "plan": "a"} for n in range(3)]
    data = package.load(
        customers, joins={"orders": orders, "product": [], "reviews": []}
    )

    few, many, same = calibrated(package, data).embed(data)

    assert not torch.allclose(few, many, atol=1e-4) and torch.allclose(many, same)


def test_keys_never_reach_the_model(package, trained):
    customers, others = tables(6)

    def renamed(value, name=None):
        if isinstance(value, dict):
            return {key: renamed(each, key) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(renamed, value))
        return (
            value + 1000
            if name in ("id", "customer")
            else f"x{value}" if name == "sku" else value
        )

    first, second = (
        probabilities(trained, package.load(a, joins=b, cutoff=day(70)))
        for a, b in [(customers, others), (renamed(customers), renamed(others))]
    )
    assert first == pytest.approx(second, abs=1e-5)


@pytest.mark.parametrize(
    ("ours", "theirs", "own", "other"),
    [
        ("long", "string", [7, 8, 0], ["007", "8.0", "0"]),
        ("double", "string", [-7.5, 1e16, 1e-5], ["-07.50", "10000000000000000", "0.00001"]),
        ("string", "string", ["a", "b ", "c"], [" a", "b", "c\t"]),
        ("double", "int", [7.0, 8.0, 0.0], [7, 8, 0]),
        ("string", "bytes", ["a", "b", "c"], [b"a", b"b", b"c"]),
        ({"type": "enum", "name": "K", "symbols": [*"cba"]}, "string", [*"abc"], [*"abc"]),
        ({"type": "int", "logicalType": "date"}, related.TIME, [day(n).date() for n in range(3)], [day(n) for n in range(3)]),
    ],
)  # fmt: skip
def test_keys_of_different_types_match_by_value(build, ours, theirs, own, other):
    table = build.write("t.avsc", json.dumps(record("T", k=theirs, n="int")))
    package = build.avro(record(k=ours), f"--join=t={table}:k")
    rows = [{"k": key, "n": n} for n, key in enumerate(other)]

    data = package.load([{"k": each} for each in own], joins={"t": rows[::-1]})

    assert [[row["n"] for row in each["t"]] for each in data.to_records()] == [
        [0],
        [1],
        [2],
    ]


def test_keys_that_never_match_are_refused_with_one_from_each_side(package):
    customers, others = tables(0)
    wrong = others | {"product": [{"sku": "SKU-1"}]}

    for load in (package.load, lambda *a, **k: next(package.stream(*a, **k))):
        with pytest.raises(
            package.DataError, match=r"'product'.*'SKU-1'.*'lines.sku'.*'p\d'"
        ):
            load(customers, joins=wrong)
    new = customers[0] | {"id": 999}
    assert package.load([new], joins=others).to_records() == [new | {"orders": []}]


def test_mistakes_in_loading_are_named(package):
    customers, others = tables(0)
    mistakes = {
        "'product' is missing: give --with product=DATA": {"joins": {"orders": []}},
        "no --join called 'order'; did you mean 'orders'": {"joins": others | {"order": []}},
        "joins is a dict": {"joins": ["orders.pb"]},
        "it is in a joined table": {"joins": others, "key": "orders.total"},
        "no row of 'orders' has a value for 'customer'": {"joins": others | {"orders": [{"total": 1}] * 3}},
        "unknown format 'yaml'": {"joins": others, "join_formats": {"orders": "yaml"}},
    }  # fmt: skip
    for message, options in mistakes.items():
        with pytest.raises(package.UsageError, match=message):
            package.load(customers, **options)


def test_a_filter_on_joined_rows_sees_them_as_of_the_cutoff(package):
    customers, others = tables(7)

    data = package.load(
        customers, joins=others, cutoff=day(20), where="orders.total>50"
    )

    expected = [joined(each, others, day(20)) for each in customers]
    expected = [e for e in expected if any(o["total"] > 50 for o in e["orders"])]
    assert data.to_records() == expected and 0 < len(data) < len(customers)


def test_a_record_exists_from_its_own_time(build):
    package, (customers, others) = shop(build, "--time=since"), tables(8)

    early = package.load(customers, joins=others, cutoff=day(10))
    own = package.load(customers, joins=others, cutoff="since")

    assert early.to_records() == [
        joined(e, others, day(10)) for e in customers if e["since"] <= day(10)
    ]
    assert own.to_records() == [
        joined(each, others, each["since"] - timedelta(seconds=1)) for each in customers
    ]


def test_training_on_rows_after_a_records_own_time_must_be_asked_for(build):
    package = shop(build, "--time=since", "--target=y=plan==a")
    customers, others = tables(8)
    model = package.Model(package.Config(members=1))

    with pytest.raises(
        package.UsageError, match="give --cutoff since, or --cutoff none"
    ):
        model.fit(package.load(customers, joins=others))
    assert model.fit(package.load(customers, joins=others, cutoff="none"), epochs=1)


def test_a_table_joined_to_itself_does_not_show_the_target(build, command):
    fields = {"card": "long", "at": related.TIME, "x": "double", "fraud": "boolean"}
    other, rng = build.write(
        "t.avsc", json.dumps(record("T", **fields))
    ), random.Random(0)
    options = "--time=at", "--time=before.at", "--target=fraud"
    package = build.avro(record(**fields), f"--join=before={other}:card", *options)
    rows = [
        {"card": n % 9, "at": day(n), "x": rng.random(), "fraud": rng.random() < 0.5}
        for n in range(60)
    ]
    data = package.load(rows, joins={"before": rows}, cutoff="at")

    model = calibrated(package, data)

    assert [*model.training_state.left_out] == ["before.fraud"]
    assert [len(each["before"]) for each in data.to_records()] == [
        n // 9 for n in range(60)
    ]
    # Any other cutoff would show a record itself, and what came after it.
    with pytest.raises(package.UsageError, match="give --cutoff at"):
        model.predict(package.load(rows, joins={"before": rows}, cutoff="now"))
    model.save("m")
    out = command(
        package, "predict", *write(package, rows, {"before": rows}), "-m", "m"
    )[1]
    assert rows_of(out) == model.predict(data)


@pytest.mark.parametrize(
    "change", [("--time=t.at", "--history=2"), ("--as=t.at=timestamp",)]
)
def test_a_checkpoint_notices_another_time_or_history(build, tmp_path, change):
    table = build.write("t.avsc", json.dumps(record("T", k="long", at=related.TIME)))
    before, after = (
        build.avro(record(k="long"), f"--join=t={table}:k", *e)
        for e in (["--time=t.at"], change)
    )
    before.Model().save(tmp_path / "m")

    with pytest.raises(after.CheckpointError, match="latest 1000 timed rows"):
        after.Model.load(tmp_path / "m")


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape", [["--group-by=customer", "--time=at"], ["--each=lines"]]
)
def test_groups_and_items_take_joins_too(build, shape):
    _, order, product, review = related.schemas(build)
    joins = (
        f"--join=product={product}:sku=lines.sku",
        f"--join=reviews={review}:sku=lines.product.sku",
    )
    package = build.files(order, *joins, "--time=lines.product.reviews.at", *shape)
    others = tables(9)[1]
    orders = others.pop("orders")

    data = package.load(orders, joins=others, cutoff=day(50))

    if "--each=lines" in shape:
        alone = [
            others | {"orders": [e | {"customer": 1, "at": day(0)}]} for e in orders
        ]
        lines = [
            line
            for e in alone
            for line in joined({"id": 1}, e, day(50))["orders"][0]["lines"]
        ]
        assert [each["lines"][0] for each in data.to_records()] == lines
    else:
        keys = dict.fromkeys(each["customer"] for each in orders if "customer" in each)
        groups = [
            joined({"id": n}, others | {"orders": orders}, day(50))["orders"]
            for n in keys
        ]
        assert [each["events"] for each in data.to_records()] == [*filter(None, groups)]
    passes_its_tests(package)


def test_a_joined_package_passes_its_own_tests(package):
    passes_its_tests(package)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--join=t", "expected NAME=SCHEMA:THEIRS"),
        ("--join=a-b=t.avsc:k", "a NAME has letters"),
        ("--join=t=gone.avsc:k", "gone.avsc"),
        ("--join=t=t.avsc:key", "T has no field 'key'"),
        ("--join=t=t.avsc:n", "R has no field 'n'"),
        ("--join=t=t.avsc:k=ks", "'ks' is a list"),
        ("--join=k=t.avsc:k", "has a field 'k' already"),
        ("--join=t=t.avsc:k --join=t=t.avsc:k", "another join has this name"),
        ("--join=t=t.avsc#U:k", "no such type"),
        (
            "--join=t=t.avsc:k --target=t.n",
            "a target cannot come from the joined table 't'",
        ),
        ("--join=t=t.avsc:k --each=t", "an example cannot come from"),
        ("--join=t=t.avsc:k --time=t.n --time=t.m", "'t' has a time"),
        ("--history=5", "add --join"),
    ],
)
def test_mistakes_in_compiling_are_named(schemac, options, message):
    Path("r.avsc").write_text(
        json.dumps(record(k="long", ks={"type": "array", "items": "long"}))
    )
    Path("t.avsc").write_text(json.dumps(record("T", k="long", n="long", m="long")))

    code, _, err = schemac("inspect", "r.avsc", *options.split())

    assert code == 2 and message in err


def test_joins_are_listed_in_pyproject_and_their_files_go_with_them(
    schemac, monkeypatch
):
    Path("schemas").mkdir()
    Path("schemas/r.avsc").write_text(json.dumps(record(k="long")))
    Path("schemas/t.avsc").write_text(json.dumps(record("T", k="long", at="long")))
    plain = '[[tool.schemac.schemas]]\npath = "schemas/r.avsc"\n'
    Path("pyproject.toml").write_text(
        plain + 'join = ["t=schemas/t.avsc:k"]\ntime = ["t.at"]\nhistory = 7\n'
    )
    monkeypatch.chdir("schemas")

    assert schemac("compile")[0] == schemac("compile", "--check")[0] == 0
    loader = Path("generated/r/loader.py").read_text()
    assert (
        "--join t=t.avsc:k --history 7 --time t.at" in loader and "latest=7" in loader
    )
    assert schemac("diff", "r.avsc", "r.avsc")[0] == 0

    Path("../pyproject.toml").write_text(plain)
    assert schemac("compile")[0] == 0 and not Path("generated/r/schema.t.avsc").exists()


def test_a_model_goes_on_when_a_join_is_added(build, tmp_path):
    customer, order, *_ = related.schemas(build)
    before = build.files(
        customer,
        f"--join=orders={order}:customer=id",
        "--time=orders.at",
        "--exclude=orders.lines.sku",
    )
    customers, others = tables(0, customers=60, orders=400)
    own = {"orders": others["orders"]}
    model = before.Model(before.Config(members=1))
    model.fit(
        before.load(customers, joins=own, forecast="y=count(orders)>1", horizon="14d"),
        epochs=1,
    )
    model.save(path := tmp_path / "m")

    later = (after := shop(build)).Model.load(path)

    expected = probabilities(model, before.load(customers, joins=own, cutoff=day(80)))
    got = probabilities(later, after.load(customers, joins=others, cutoff=day(80)))
    assert got == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_an_exported_model_gives_the_same(build, tmp_path):
    import onnxruntime

    package, (customers, others) = shop(build, "--history=2"), tables(0, 60, 400)
    data = package.load(
        customers, joins=others, forecast="y=count(orders)>1", horizon="14d"
    )
    model = package.Model(package.Config(members=1))
    model.fit(data, epochs=1, progress=False)
    model.export(path := tmp_path / "m.onnx")

    got = onnxruntime.InferenceSession(path).run(None, model.export_inputs(data))[0]

    assert got.ravel().tolist() == pytest.approx(
        model(data)["y"].ravel().tolist(), abs=1e-4
    )


def write(package, customers, others):
    """The command line's words for them."""
    readers, written = (
        package.loader.reader.readers,
        runtime(package, "testing").written,
    )
    for name, rows in ({"": customers} | others).items():
        Path(name or "customers").write_bytes(written(readers[name], rows))
    return ["customers", *(f"--with={name}={name}" for name in others)]


@pytest.mark.parametrize(
    "name",
    slow_but(["predict"], ["predict", "embed", "stats", "explain", "record", "report"]),
)
def test_the_commands_take_joined_tables(package, trained, command, name):
    customers, others = tables(1)
    words = [*write(package, customers, others), "-m", "m"]
    trained.save("m")
    own = {
        "record": ["explain", "--record=0"],
        "report": ["evaluate", "--report=r.html"],
    }.get(name, [name])

    code, out, err = command(package, *own, *words, "--cutoff", "2024-03-01")

    assert code == 0, err
    if name in ("predict", "embed"):
        assert [row["id"] for row in rows_of(out)] == [each["id"] for each in customers]
        assert command(package, name, *words, "--cutoff=now", "-o", "orders")[0] == 2
    else:
        assert {"report": "auc", "record": "y"}.get(name, "orders") in out


def test_samples_of_the_tables_fit_together(package, command):
    for name in ("", "orders", "product", "reviews"):
        assert command(package, "sample", "--table", name, "-o", name or "own")[0] == 0

    data = package.load("own", joins={e: e for e in ("orders", "product", "reviews")})

    assert len(data) == 100 and len(data.table(package.loader.Review))
    assert "no --join called 'order'" in command(package, "sample", "--table=order")[2]


def test_any_format_serves_as_a_table(package, tmp_path):
    customers, others = tables(2)
    frames = {name: pd.DataFrame(others[name]) for name in ("product", "reviews")}
    frames["product"].to_csv(products := tmp_path / "p.csv", index=False)
    frames["reviews"].to_parquet(reviews := tmp_path / "r.parquet")
    expected = package.load(customers, joins=others).to_records()

    for own in (frames, {"product": products, "reviews": reviews}):
        assert package.load(customers, joins=others | own).to_records() == expected


def test_tables_may_have_types_of_one_name(build):
    def schema(*symbols):
        return record(k="long", e={"type": "enum", "name": "E", "symbols": symbols})

    table = build.write("t.avsc", json.dumps(schema("B", "C")))
    package = build.avro(schema("A", "B"), f"--join=t={table}:k")
    data = package.load([{"k": 1, "e": "A"}], joins={"t": [{"k": 1, "e": "C"}]})

    described = runtime(package, "checkpoint").describe(package.Model())

    assert data.to_records() == [{"k": 1, "e": "A", "t": [{"k": 1, "e": "C"}]}]
    assert sorted(e["symbols"][0][0] for e in described["enums"].values()) == ["A", "B"]


def test_a_key_that_records_share_is_not_taken_for_the_label_tables(package):
    customers, others = tables(0)
    options = {"joins": others, "labels": cutoffs(0, customers), "cutoff": "as_of"}

    with pytest.raises(package.UsageError, match="the same 'id'.*--key FIELD"):
        package.load(customers * 2, **options)
    assert len(package.load(customers * 2, key="id", **options)) == 2 * len(
        options["labels"]
    )


def test_a_table_whose_times_would_pass_every_cutoff_is_refused(package):
    customers, others = tables(0)
    # A spreadsheet's day numbers, where the schema has milliseconds.
    reviews = [each | {"at": 45_400} for each in others["reviews"]]

    with pytest.raises(package.UsageError, match="reviews.at' reads as 1970"):
        package.load(customers, joins=others | {"reviews": reviews}, cutoff=day(50))
