"""`score_dataframe`, on a local Spark session."""

import io
import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import fastavro
import pytest
from google.protobuf import proto

from benchmarks.packages import compile_and_import
from generated import event, user, user_avro

from . import related, test_forecast
from .conftest import REPOSITORY, as_trained, message_of, record, runtime, sample

services = pytest.mark.services
BAD = b"\x0a\x01\xff"
# Appended to a package's model.py, to log each load in a worker.
SPY = """
import os, torch
def _load(cls, path):
    with open({log!r}, "a") as log:
        print(os.getpid(), torch.get_num_threads(), file=log)
    return super(Model, cls).load(path)
Model.load = classmethod(_load)
"""


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "7",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        # So that the workers have more threads, unless they are told otherwise.
        patch.setenv("OMP_NUM_THREADS", "2")
        builder = SparkSession.builder.master("local[2]").config(map=settings)
        with builder.getOrCreate() as session:
            yield session


@pytest.fixture(scope="module")
def users():
    data = sample(user, 40)
    model, build = user.Model(user.Config(members=1)), message_of
    model.fit(sample(user, 600, 1), epochs=1, progress=False)
    assert len(model.blend.stats.trees.roots)
    values = [build(each).SerializeToString() for each in data.to_records()]
    return SimpleNamespace(
        data=data, model=model, values=values, expected=model.predict(data)
    )


def frame_of(spark, values, partitions=2):
    """It is made in the JVM, so that only scoring takes Python workers."""
    import pyarrow as pa

    table = pa.table({"n": range(len(values)), "value": pa.array(values, pa.binary())})
    return spark.createDataFrame(table).repartition(partitions)


def collected(frame):
    return sorted(frame.collect(), key=lambda row: row[0])


def assert_predicts(rows, expected):
    assert [row["churned"] for row in rows] == [each["churned"] for each in expected]
    assert [row["churned_probabilities"] for row in rows] == [
        pytest.approx(each["churned_probabilities"], abs=1e-5) for each in expected
    ]


@services
def test_predictions_are_added_to_the_other_columns(spark, users):
    frame = frame_of(spark, [*users.values, None]).selectExpr(
        "n", "value", "named_struct('at', timestamp_seconds(n)) AS `a.b`", "n"
    )

    scored = user.score_dataframe(users.model, frame, keep="id")

    assert scored.dtypes == [
        *frame.dtypes,
        ("id", "string"),
        ("churned", "boolean"),
        ("churned_probabilities", "map<string,double>"),
    ]
    rows = collected(scored)
    assert [row[:4] for row in rows] == [tuple(row) for row in collected(frame)]
    assert [row.id for row in rows[:-1]] == [r["id"] for r in users.data.to_records()]
    assert_predicts(rows[:-1], users.expected)
    assert rows[-1][4:] == (None, None, None)


@services
def test_workers_need_no_files_and_load_the_model_once(spark, users, tmp_path):
    folder, log = tmp_path / "shipped", tmp_path / "loads"
    options = ["--target=churned", "--exclude=id"]
    package = compile_and_import(folder, REPOSITORY / "schemas/user.proto", *options)
    source = Path(package.model.__file__)
    source.write_text(source.read_text() + SPY.format(log=str(log)))
    users.model.save(folder / "m")
    model = package.Model.load(folder / "m")
    frame = frame_of(spark, users.values, partitions=12)

    first, second = (package.score_dataframe(model, frame) for _ in range(2))
    shutil.rmtree(folder)

    assert_predicts(collected(first), users.expected)
    assert_predicts(collected(second), users.expected)
    loads = [line.split() for line in log.read_text().splitlines()]
    assert len(loads) == len({pid for pid, _ in loads}) <= 4
    assert {threads for _, threads in loads} == {"1"}


@services
def test_empty_partitions_and_frames(spark, users):
    one, none = frame_of(spark, users.values[:1], 4), frame_of(spark, [b""]).limit(0)

    rows = collected(user.score_dataframe(users.model, one))

    assert_predicts(rows, users.expected[:1])
    assert user.score_dataframe(users.model, none).collect() == []


@services
def test_confluent_avro_in_a_stream(spark, tmp_path):
    schema = json.loads((REPOSITORY / "schemas/user.avsc").read_text())
    writer = schema | {"fields": [*schema["fields"][1:], schema["fields"][0]]}
    data = sample(user_avro, 9)
    model, values = user_avro.Model().calibrate(data), []
    for each in data.to_records():
        fastavro.schemaless_writer(body := io.BytesIO(), writer, each)
        values.append(b"\0\0\0\0\x07" + body.getvalue())
    frame = frame_of(spark, [*values, None, b"\0\0\0\0\x08"], 1)
    frame.write.parquet(topic := str(tmp_path / "topic"))

    scored = user_avro.score_dataframe(
        model,
        spark.readStream.schema(frame.schema).parquet(topic),
        format="confluent",
        writer_schema=lambda identifier: {7: writer}.get(identifier),
        on_error="skip",
        limits=user_avro.Limits(depth=50),
    )

    query = scored.writeStream.format("memory").queryName("scored")
    query = query.option("checkpointLocation", str(tmp_path / "state"))
    query.trigger(availableNow=True).start().awaitTermination()
    rows = collected(spark.table("scored"))
    assert_predicts(rows[:9], model.predict(data))
    unknown = "byte 1: no writer schema is known for id 8"
    assert [row.error for row in rows] == [None] * 10 + [unknown]


@services
def test_a_row_for_each_item_in_sparks_own_types(spark, build):
    package = build.proto(
        """import "google/protobuf/timestamp.proto";
        message M { map<uint32, Item> items = 1; Head head = 2; }
        message Head { repeated uint64 ids = 1; google.protobuf.Timestamp at = 2; }
        message Item { float x = 1; }""",
        "--each=items",
    )
    head = {"ids": [2**64 - 1], "at": {"seconds": 86_400}}
    record = package.message()(items={2**32 - 1: {"x": 1}, 5: {"x": 2}}, head=head)
    values = [b"", record.SerializeToString(), BAD]
    model = as_trained(package.Model()).eval()

    scored = package.score_dataframe(
        model, frame_of(spark, values, 1), keep=["head"], on_error="skip", prefix="m_"
    )

    assert scored.dtypes[2:] == [
        ("m_item", "bigint"),
        ("m_items.key", "bigint"),
        ("m_head", "struct<ids:array<decimal(20,0)>,at:timestamp>"),
        ("m_embedding", "array<float>"),
        ("m_error", "string"),
    ]
    empty, *items, bad = collected(scored)
    assert (empty[2:], bad.m_item, bool(bad.m_error)) == ((None,) * 5, None, True)
    expected = model.predict(package.load(values[1:2]))
    for row, own in zip(items, expected, strict=True):
        assert (row.n, row.m_item, row["m_items.key"]) == (1, own["item"], own["items.key"])  # fmt: skip
        assert row.m_embedding == pytest.approx(own["embedding"], abs=1e-5)
        assert (row.m_head.ids, row.m_head.at.timestamp()) == ([2**64 - 1], 86_400)


@services
def test_a_kept_local_time_is_not_moved(spark, build):
    local = {"type": "long", "logicalType": "local-timestamp-millis"}
    package = build.avro(record(at=local))
    frame = frame_of(spark, [b"\0"], 1)

    scored = package.score_dataframe(as_trained(package.Model()), frame, keep="at")

    assert dict(scored.dtypes)["at"] == "timestamp_ntz"
    assert scored.first().at.isoformat() == "1970-01-01T00:00:00"


@services
def test_mistakes_are_found_on_the_driver(spark, users):
    frame = frame_of(spark, users.values)
    registry = SimpleNamespace(get_schema=print)
    mistakes = {
        "did you mean 'value'": {"column": "values"},
        "'n' must be binary, not bigint": {"column": "n"},
        "did you mean 'id'": {"keep": "ids"},
        "unknown option 'where'": {"where": "age>1"},
        "unknown format": {"format": "kafka"},
        "a registry client cannot be sent": {"writer_schema": registry},
        "already has a column 'churned'": {"frame": frame.toDF("Churned", "value")},
        "no --join called 'orders'": {"joins": {"orders": frame}},
        "subclass": {"model": type("Own", (user.Model,), {})()},
    }
    for message, given in mistakes.items():
        with pytest.raises(user.UsageError, match=message):
            user.score_dataframe(**{"model": users.model, "frame": frame} | given)


@services
def test_a_bad_record_fails_the_job(spark, users):
    scored = user.score_dataframe(users.model, frame_of(spark, [b"", BAD], 1))

    with pytest.raises(
        Exception, match="column 'value': .*id: the string is not valid"
    ):
        scored.collect()


def test_without_pyspark_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark.sql.types", None)

    with pytest.raises(user.UsageError, match=r"pip install 'pyspark\[sql\]'"):
        user.score_dataframe(user.Model(), None)


def chances(rows):
    return [row["y_probabilities"]["true"] for row in rows]


@services
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_groups_are_scored_whole(spark):
    rows = test_forecast.events()
    model = event.Model(event.Config(members=1))
    model.fit(event.load(rows, **test_forecast.CHURN), epochs=1, progress=False)
    values = [message.SerializeToString() for message in messages_of(event, rows)]
    expected = model.predict(event.load(rows, cutoff="2024-01-05"))
    expected.sort(key=lambda row: row["customer_id"])

    scored = event.score_dataframe(
        model, frame_of(spark, [*values, BAD], 3), cutoff="2024-01-05", on_error="skip"
    )

    got = collected(scored)
    assert scored.columns == ["customer_id", "cutoff", "y", "y_probabilities"]
    assert [row.customer_id for row in got] == [row["customer_id"] for row in expected]
    assert chances(got) == pytest.approx(chances(expected), abs=1e-5)
    with pytest.raises(event.UsageError, match="give cutoff="):
        event.score_dataframe(model, frame_of(spark, values))


def messages_of(package, rows):
    reader = package.loader.reader
    reader = reader.readers.get("orders", reader)
    reader.write(rows, stream := io.BytesIO(), False)
    stream.seek(0)
    kind = runtime(package, "formats.protobuf.messages").message_class(
        reader.schema_file, reader.schema.root.name
    )
    return list(iter(lambda: proto.parse_length_prefixed(kind, stream), None))


@services
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_joined_tables_are_scored_through_every_hop(spark, build):
    import pyarrow as pa

    package, (customers, others) = related.shop(build), related.tables(0, 40, 300)
    model = package.Model(package.Config(members=1))
    options = {"forecast": "y=count(orders)>1", "horizon": "14d"}
    model.fit(
        package.load(customers, joins=others, **options), epochs=1, progress=False
    )
    customers.sort(key=lambda each: each["id"])
    expected = model.predict(package.load(customers, joins=others, cutoff="2024-03-01"))
    # The orders are bytes, and the other tables are columns.
    own, product, reviews = (
        spark.createDataFrame(pa.Table.from_pylist(each))
        for each in (customers, others["product"], others["reviews"])
    )
    orders = [
        each.SerializeToString() for each in messages_of(package, others["orders"])
    ]
    joins = {"orders": frame_of(spark, orders), "product": product, "reviews": reviews}

    scored = package.score_dataframe(model, own, joins=joins, cutoff="2024-03-01")

    assert scored.columns == [*own.columns, "cutoff", "y", "y_probabilities"]
    assert chances(collected(scored)) == pytest.approx(chances(expected), abs=1e-5)
    wrong = joins | {"product": product.withColumn("sku", product.sku.substr(2, 9))}
    with pytest.raises(package.DataError, match="no row of 'product' matches"):
        package.score_dataframe(model, own, joins=wrong, cutoff="now")
