"""What `predict` and `embed` write, as JSON Lines, CSV and Parquet."""

import csv
import datetime
import decimal
import errno
import gzip
import json
import os
import resource
import sys
import threading
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from generated import event, user

from .conftest import array, as_trained, container, delimited, record, rows_of, runtime

UTC = datetime.UTC
GOOD, BAD = b"\x0a\x01a", b"\x0a\x01\xff"


@pytest.fixture
def write(command):
    """Run `predict` or `embed` on the file `in`, with a model that is not trained."""

    def run(package, name, output, *flags, model=None, code=0):
        (model or as_trained(package.Model())).save("m")
        done = command(package, name, "in", "-m", "m", "-o", output, *flags)
        assert done[0] == code, done[2]
        return done[2]

    return run


@pytest.fixture
def small_batches(monkeypatch):
    stream, formats = user.loader.reader.stream, runtime(user, "tools.cli.formats")
    monkeypatch.setattr(
        user.loader.reader, "stream", lambda data, *_, **o: stream(data, 50, **o)
    )
    monkeypatch.setattr(runtime(user, "formats.decoder"), "CHUNK_BYTES", 200)
    monkeypatch.setattr(formats, "_ROWS_AT_ONCE", 50)
    monkeypatch.setattr(formats, "_ROW_GROUP_BYTES", 1)


def parquet_rows(path="out.parquet"):
    return pq.read_table(path).to_pylist(maps_as_pydicts="strict")


def keeping(names):
    return [f"--keep={each}" for each in names]


def json_lines(*records):
    Path("in").write_text("".join(f"{json.dumps(each)}\n" for each in records))


def test_vectors_in_every_format(write, command):
    command(user, "sample", "-n", 30, "-o", "in")
    model = as_trained(user.Model()).calibrate(data := user.load("in")).eval()
    ids = [each["id"] for each in data.to_records()]

    for output in ("out.jsonl", "out.csv", "out.parquet"):
        write(user, "embed", output, "--keep=id", model=model)

    header, *cells = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["id", *(f"embedding.{n}" for n in range(64))]
    assert pq.read_schema("out.parquet").types == [pa.string(), pa.list_(pa.float32())]
    rows = rows_of(Path("out.jsonl").read_text())
    assert rows == parquet_rows()
    assert rows == [{"id": r[0], "embedding": list(map(float, r[1:]))} for r in cells]
    assert [row["id"] for row in rows] == ids
    vectors = [row["embedding"] for row in rows]
    np.testing.assert_allclose(vectors, model.embed(data).detach(), atol=1e-4)


def test_parquet_has_the_predictions_of_every_task(write, command, each_package):
    command(each_package, "sample", "-n", 30, "-o", "in")
    model = each_package.Model().calibrate(data := each_package.load("in"))
    # Any field can be kept, through cycles and unions too.
    fields = [each.label for each in each_package.Batch.schema.root.fields]

    write(each_package, "predict", "out.parquet", *keeping(fields), model=model)

    for row, expected in zip(parquet_rows(), model.predict(data), strict=True):
        assert row.items() >= expected.items()


def test_rows_of_nulls_and_row_groups(write, small_batches):
    Path("in").write_bytes(delimited([GOOD] + [BAD] * 119 + [GOOD] * 80))
    flags = ["--keep=id", "--keep=age", "--on-error=skip", "--format=delimited"]

    for output in ("out.parquet", "out.jsonl", "out.csv"):
        write(user, "embed", output, *flags)

    rows, file = parquet_rows(), pq.ParquetFile("out.parquet")
    assert [row["id"] for row in rows] == ["a"] + [None] * 119 + ["a"] * 80
    assert [bool(row["error"]) for row in rows] == [not r["embedding"] for r in rows]
    assert (file.num_row_groups, file.schema_arrow.field("age").type) == (4, pa.int32())
    blank = Path("out.csv").read_text().splitlines()[2]
    assert blank == "," * 66 + f'"{rows[1]["error"]}"'


def test_protobuf_fields_keep_their_types(write, build):
    package = build.proto(
        """import "google/protobuf/timestamp.proto";
        import "google/protobuf/duration.proto";
        import "google/protobuf/struct.proto";
        message M {
          uint64 big = 1; bytes raw = 2; google.protobuf.Timestamp at = 3;
          google.protobuf.Duration took = 4; repeated Part parts = 5;
          map<int32, Part> by = 6; Kind kind = 7; Tree tree = 8;
          google.protobuf.Struct extra = 9; oneof pick { int32 n = 10; string s = 11; }
          Nothing nothing = 12; map<string, Floats> features = 13;
          int64 label = 14;
        }
        message Part { repeated float xs = 1; optional bool ok = 2; }
        message Tree { repeated Tree children = 1; }
        message Floats { repeated float value = 1; }
        message Nothing {}
        enum Kind { A = 0; }""",
        *["--target=label", "--as=label=category"],
    )
    part = {"xs": [0.5], "ok": None}
    json_lines(
        {},
        {
            "big": 2**64 - 1, "raw": "/wA=", "at": "0001-01-01T00:00:00.000002Z",
            "took": "-1.5s", "parts": [part], "by": {"3": part}, "kind": 9, "n": 4,
            "tree": {"children": [{}]}, "extra": {"a": [1]}, "nothing": {},
            "features": {"one": {"value": [1]}, "two": {"value": [1, 2]}},
        },
    )  # fmt: skip
    expected = {
        "big": 2**64 - 1, "raw": b"\xff\0", "at": datetime.datetime(1, 1, 1, 0, 0, 0, 2, UTC),
        "took": datetime.timedelta(seconds=-1.5), "parts": [part], "parts.xs": [[0.5]],
        "by": {3: part}, "by[3]": part, "by[3].xs": [0.5], "Part.ok": [None, None],
        "kind": "9", "pick": "4", "n": 4, "tree": '{"children": [{"children": []}]}',
        "extra": '{"a": [1.0]}', "nothing": "{}", "features[one]": [1], "features[two]": [1, 2],
    }  # fmt: skip
    model = package.Model().calibrate(package.load("in"))

    write(package, "predict", "out.parquet", *keeping(expected), model=model)

    first, second = parquet_rows()
    assert {name: second[name] for name in expected} == expected
    assert (first["at"], first["parts"], first["label"]) == (None, [], 0)


def test_avro_fields_keep_their_types(write, build):
    def logical(name, base="long", **more):
        return {"type": base, "logicalType": name, **more}

    schema = record(
        at=["null", logical("timestamp-millis")], local=logical("local-timestamp-micros"),
        day=logical("date", "int"), time=logical("time-millis", "int"),
        price=logical("decimal", "bytes", precision=9, scale=2), id=logical("uuid", "string"),
        grid=array(array(["null", "int"])), either=["null", "int", "string"],
        inner=record("Holder", choice=["int", "string"]),
    )  # fmt: skip
    values = {
        "at": datetime.datetime(2024, 5, 31, tzinfo=UTC),
        "local": datetime.datetime.fromisoformat("2024-05-31T01:02:03.000004"),
        "day": datetime.date(2024, 5, 31), "time": datetime.time(1, 2, 3),
        "price": decimal.Decimal("-12.50"), "id": uuid.UUID(int=7),
        "grid": [[1, None], []], "either": "x", "inner": {"choice": 3},
    }  # fmt: skip
    Path("in").write_bytes(container(schema, [values]))

    write(build.avro(schema), "embed", "out.parquet", *keeping(values))

    texts = {"id": str(values["id"]), "inner": {"choice": "3"}}
    (row,) = parquet_rows()
    assert {name: row[name] for name in values} == values | texts


def test_a_value_that_parquet_cannot_hold_is_refused(write):
    order = b"\x0a\x0a\x08" + b"\xff" * 8 + b"\x7f"
    Path("in").write_bytes(delimited([b"\x32" + delimited([order])]))

    err = write(user, "predict", "out.parquet", "--keep=orders.placed", code=2)

    assert "a value of 'orders.placed' does not fit" in err


def test_no_rows_have_the_same_columns(write, build):
    items = build.proto(
        "message M { uint32 id = 1; repeated A all = 2; }"
        "message A { map<string, B> by = 1; } message B { float x = 1; }",
        "--each=all.by",
    )
    hit = {"customer_id": "a", "at": "2024-05-01T00:00:00Z"}
    cutoff = datetime.datetime(2024, 6, 1, tzinfo=UTC)
    cases = [
        (user, {"id": "a"}, ["--where=id", "--key=id"], {"record": 0, "id": "a"}),
        (event, hit, ["--cutoff=2024-06-01", "--keep=Event.customer_id"],
         {"customer_id": "a", "cutoff": cutoff, "Event.customer_id": ["a"]}),
        (items, {"id": 5, "all": [{}, {"by": {"k": {"x": 2}}}]}, ["--keep=all.by", "--keep=M.id"],
         {"record": 0, "item": 0, "item_path": [1, 0], "all.by.key": "k",
          "all.by": {"key": "k", "value": {"x": 2}}, "M.id": 5}),
    ]  # fmt: skip
    for package, one, flags, expected in cases:
        json_lines(one)
        write(package, "embed", "some.parquet", *flags)
        json_lines()
        write(package, "embed", "none.parquet", *flags)

        (row,) = parquet_rows("some.parquet")
        assert row == expected | {"embedding": row["embedding"]}
        assert pq.read_table("none.parquet") == pq.read_table("some.parquet")[:0]


def test_what_parquet_needs_is_checked_before_the_work(command, monkeypatch):
    arguments = ["embed", "no.pb", "-m", "no.safetensors", "-o"]
    assert "leave out .gz" in command(user, *arguments, "out.parquet.gz")[2]
    monkeypatch.setitem(sys.modules, "pyarrow", None)

    code, _, err = command(user, *arguments, "out.parquet")

    assert code == 2
    assert err == "error: writing Parquet needs pyarrow. Run: pip install pyarrow\n"


@pytest.fixture(params=["bad record", "Ctrl-C", "full disk"])
def failing(request, command, monkeypatch, small_batches):
    """Run `embed` so that it fails after some batches have been written."""
    records = [json.dumps({"id": str(n), "age": n}) for n in range(400)]
    if request.param == "bad record":
        records[-1] = '{"age": "old"}'
    Path("in").write_text("\n".join(records))
    as_trained(user.Model()).save("m")
    infer, calls = user.Model.infer, []
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def interrupted(*arguments, **options):
        calls.append(None)
        if len(calls) == 4 and request.param == "Ctrl-C":
            raise KeyboardInterrupt
        if len(calls) == 4 and request.param == "full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        return infer(*arguments, **options)

    def run(output):
        monkeypatch.setattr(user.Model, "infer", interrupted)
        try:
            code, _, err = command(user, "embed", "in", "-m", "m", "-o", output)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert len(calls) >= 4
        assert (code, err.strip()[:34]) == {
            "bad record": (2, "error: in: record 400, line 400, f"),
            "Ctrl-C": (130, ""),
            "full disk": (
                2,
                f"error: {output}: {os.strerror(errno.EFBIG).lower()}"[:34],
            ),
        }[request.param]

    return run


@pytest.mark.parametrize("output", ["o.jsonl", "o.csv.gz", "o.parquet"])
def test_a_failure_leaves_the_earlier_output(failing, output):
    Path(output).write_text("earlier")

    failing(output)

    assert Path(output).read_text() == "earlier"
    assert sorted(os.listdir()) == ["in", "m", output]


@pytest.mark.parametrize("failing", ["bad record"], indirect=True)
@pytest.mark.parametrize("output", ["o.jsonl.gz", "o.parquet"])
def test_a_failure_sends_no_footer_down_a_pipe(failing, output):
    os.mkfifo(output)
    received = []
    reader = threading.Thread(
        target=lambda: received.append(Path(output).read_bytes()), daemon=True
    )
    reader.start()

    failing(output)

    reader.join()
    assert len(received[0]) > 1000
    with pytest.raises((EOFError, pa.ArrowInvalid)):
        if output.endswith(".gz"):
            gzip.decompress(received[0])
        else:
            pq.read_table(pa.BufferReader(received[0]))
