"""Arrow's layouts, against the same records as Protobuf or Avro bytes."""

import datetime
import gzip
import io
import random
import warnings
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import torch

from benchmarks.reference import comparable
from generated import thread, user, user_avro
from generated._runtime.schema.errors import DataError, DataWarning, UsageError

from . import random_avro, random_protobuf
from .conftest import array, container, record, runtime, sample
from .random_arrow import Layouts, avro_datum, inferred, parquet

pytestmark = pytest.mark.filterwarnings("ignore:.*there is no column")
UTC = datetime.UTC


def outline(data):
    """The size and type of every array, which records do not show."""

    def of(part):
        if isinstance(part, np.ndarray):
            return part.dtype, part.shape, part.flags.writeable, part.flags.c_contiguous
        # A decimal may be padded to any length.
        parts = {} if part is None else vars(part)
        return {name: of(each) for name, each in parts.items() if name != "data"}

    return list(map(of, data.examples.forest.columns))


def check_layouts(package, expected, rng, structs_in):
    for for_parquet in (False, False, True):
        structs = structs_in(Layouts(rng, for_parquet))
        table = pa.table({each.name: structs.field(each.name) for each in structs.type})
        chunked = pa.Table.from_batches(table.to_batches(17))
        source = (
            parquet(table, row_group_size=25)
            if for_parquet
            else rng.choice([table, chunked])
        )
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            data = package.load(source)
        assert comparable(data.to_records()) == comparable(expected.to_records())
        assert outline(data) == outline(expected)
    model = package.Model().calibrate(expected).eval()
    torch.testing.assert_close(
        model.embed(data), model.embed(expected), rtol=1e-3, atol=1e-3
    )


@pytest.mark.filterwarnings("ignore:.*unknown field")
@pytest.mark.parametrize(
    ("syntax", "seed"), [("proto2", 0), ("proto3", 1), ("editions", 2)]
)
def test_random_protobuf_in_random_layouts(build, syntax, seed):
    rng = random.Random(seed)
    package = build.proto(random_protobuf.random_schema(rng, syntax), "--root", "p.M")
    message = package.message()
    payloads = [random_protobuf.random_wire(rng, message.DESCRIPTOR) for _ in range(40)]
    messages = [random_protobuf.parsed(message, each) for each in payloads]

    check_layouts(
        package,
        package.load(payloads),
        rng,
        lambda to: to.messages(messages, message.DESCRIPTOR),
    )


@pytest.mark.parametrize("seed", range(4))
def test_random_avro_in_random_layouts(build, seed):
    rng = random.Random(seed)
    schema = random_avro.random_schema(rng)
    package, named = build.avro(schema), random_avro.definitions(schema)
    payloads = [random_avro.random_datum(rng, schema, named) for _ in range(40)]
    values = [avro_datum(each, schema, named) for each in payloads]

    check_layouts(
        package,
        package.load(payloads, format="raw"),
        rng,
        lambda to: to.avro(values, schema, named),
    )


@pytest.fixture(scope="module")
def users():
    records = sample(user, 300).to_records()
    return [each | {"id": f"u{i}"} for i, each in enumerate(records)]


@pytest.fixture(scope="module")
def proto(build):
    imports = "".join(
        f'import "google/{each}.proto";'
        for each in (
            "protobuf/timestamp",
            "protobuf/duration",
            "protobuf/struct",
            "type/date",
            "type/timeofday",
        )
    )
    return build.proto(f"""{imports} enum E {{ A = 0; B = 1; }}
        message M {{
          google.protobuf.Timestamp at = 1; google.protobuf.Duration span = 2;
          google.type.Date day = 3; google.type.TimeOfDay time = 4; google.protobuf.Struct json = 5;
          int32 small = 6; uint64 large = 7; float real = 8; string the_text = 9; E e = 10;
          repeated int32 list = 11; map<string, M> map = 12; oneof o {{ int32 a = 13; string b = 14; }}
        }}""")


MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
AVRO = record(
    id="int", price=(["null", MONEY], None), name=("string", "nobody"),
    point=(record("P", x="int", tags=array("string")), {"x": 3, "tags": ["a"]}),
    kind=({"type": "enum", "name": "K", "symbols": ["A", "OTHER"], "default": "OTHER"}, "A"),
    either=(["null", "int", "long", "string", "P"], None),
    at=({"type": "long", "logicalType": "timestamp-micros"}, 0),
    day=({"type": "int", "logicalType": "date"}, 0),
    wait=({"type": "fixed", "name": "D", "size": 12, "logicalType": "duration"}, "x" * 12),
)  # fmt: skip
AVRO["fields"][2]["aliases"] = ["title"]


@pytest.fixture(scope="module")
def avro(build):
    return build.avro(AVRO)


def test_inferred_types_and_recursion(users):
    threads = sample(thread, 30).to_records()

    assert user.load(inferred(users)).to_records() == users
    assert thread.load(parquet(inferred(threads))).to_records() == threads


def test_every_kind_of_source(users, tmp_path):
    table = inferred(users)
    batches, file = table.to_batches(7), parquet(table)

    class Frame:
        def __arrow_c_stream__(self, requested_schema=None):
            return table.__arrow_c_stream__(requested_schema)

    placed = io.BytesIO(b"junk" + file)
    placed.seek(4)
    sources = [
        batches,
        iter(batches),
        table.to_reader(50),
        Frame(),
        [table[:9], table[9:]],
    ]
    sources += [
        table.to_batches()[0],
        table.to_struct_array(),
        file,
        gzip.compress(file),
        placed,
    ]
    for source in sources:
        assert user.load(source).to_records() == users
    assert [len(each) for each in user.stream(table, 128)] == [128, 128, 44]
    assert len(user.load(table[:0])) == len(user.load(parquet(table[:0]))) == 0
    assert len(user.load(table, where="churned==true")) == sum(
        u["churned"] for u in users
    )
    with pytest.raises(UsageError, match="not both"):
        user.load([table, users[0]])
    with pytest.raises(UsageError, match="holds structs"):
        user.load(pa.array([b""]))


@pytest.mark.parametrize(
    ("unit", "step"), [("s", 10**9), ("ms", 10**6), ("us", 1000), ("ns", 1)]
)
def test_protobuf_times_in_any_unit(proto, unit, step):
    counts = [0, 1, -1, 1_500_000_001, -1_500_000_001]
    messages = [proto.loader.reader.message() for _ in counts]
    for message, count in zip(messages, counts, strict=True):
        message.at.FromNanoseconds(count * step)
        message.span.FromNanoseconds(count * step)
    columns = {
        "at": pa.array(counts, pa.timestamp(unit, "CET")),
        "span": pa.array(counts, pa.duration(unit)),
    }

    assert (
        proto.load(pa.table(columns)).to_records() == proto.load(messages).to_records()
    )


def test_what_spark_writes(proto):
    last = datetime.datetime(9999, 12, 31, tzinfo=UTC)
    table = pa.table(
        {"AT": [last], "span": [1_500_000], "large": [-1], "theText": ["x"]}
    )
    schema = '{"name":"span","type":"interval day to second"}'
    table = table.replace_schema_metadata(
        {"org.apache.spark.sql.parquet.row.metadata": schema}
    )
    expected = {
        "at": "9999-12-31T00:00:00Z",
        "span": "1.5s",
        "large": 2**64 - 1,
        "the_text": "x",
    }

    with pytest.warns(warning_of(proto), match="no column"):
        data = proto.load(parquet(table, use_deprecated_int96_timestamps=True))
    with pytest.raises(proto.DataError, match="-1 is out of range for uint64"):
        proto.load(pa.table({"large": [-1]}))

    assert data.to_records() == proto.load([expected]).to_records()


def warning_of(package):
    return runtime(package, "schema.errors").DataWarning


ENTRIES = pa.map_(pa.string(), pa.struct({"small": pa.int8()}))


@pytest.mark.parametrize(
    ("name", "column", "values"),
    [
        ("day", [datetime.date(1969, 2, 28)], [{"year": 1969, "month": 2, "day": 28}]),
        ("time", [datetime.time(1, 2, 3, 4)], [{"hours": 1, "minutes": 2, "seconds": 3, "nanos": 4000}]),
        ("at", [{"seconds": 5}, None], [{"seconds": 5}, None]),
        ("small", [1.0, None], [1, 0]),
        ("small", pa.array([None], pa.string()), [0]),
        ("small", pa.RunEndEncodedArray.from_arrays([2, 3, 5], [7, None, 8])[1:], [7, 0, 8, 8]),
        ("large", pa.array([2**64 - 1], pa.decimal128(20)), [2**64 - 1]),
        ("real", [3], [3.0]),
        ("real", pa.array(np.array([1.5], "float16")), [1.5]),
        ("list", pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int8(), 2))[1:], [[], [3, 4]]),
        ("list", pa.ListViewArray.from_arrays([1, 0], [2, 2], [1, 2, 3]), [[2, 3], [1, 2]]),
        ("map", pa.array([[("k", {"small": 1}), ("j", None), ("k", {"small": 2})]], ENTRIES), [{"j": {}, "k": {"small": 2}}]),
    ],
)  # fmt: skip
def test_other_layouts_of_protobuf(proto, name, column, values):
    expected = proto.load([{name: each} for each in values])

    assert proto.load(pa.table({name: column})).to_records() == expected.to_records()


@pytest.mark.parametrize(
    ("name", "column", "values"),
    [
        ("price", [Decimal("-1.5"), Decimal("1.28"), Decimal(0)], [Decimal("-1.5"), Decimal("1.28"), Decimal(0)]),
        ("price", [12], [Decimal(12)]),
        ("either", pa.array([1, None], pa.int32()), [1, None]),
        ("either", ["x"], ["x"]),
        ("either", [{"x": 1, "tags": ["t"]}], [{"x": 1, "tags": ["t"]}]),
        ("either", [{"long": 2**40}, {"string": "x"}], [2**40, "x"]),
        ("either", pa.UnionArray.from_sparse(pa.array([1, 0], "int8"), [pa.array("ab"), pa.array([2**40] * 2)]), [2**40, "b"]),
        ("at", pa.array([-1, 1999], pa.timestamp("ns")), [-1, 1]),
        ("wait", pa.array([(1, 2, 3_000_000)], pa.month_day_nano_interval()), [b"\1\0\0\0\2\0\0\0\3\0\0\0"]),
    ],
)  # fmt: skip
def test_other_layouts_of_avro(avro, name, column, values):
    expected = avro.load(
        container(AVRO, [{"id": 1, "wait": b"x" * 12, name: each} for each in values])
    )

    data = avro.load(pa.table({"id": [1] * len(values), name: column}))

    assert data.to_records() == expected.to_records()


def test_avro_defaults_and_aliases_are_those_of_an_older_file(avro):
    kind = {"type": "enum", "name": "K", "symbols": ["A", "NEW"]}
    records = [{"title": "x", "kind": "NEW"}, {"title": "y", "kind": "A"}]
    with pytest.warns(warning_of(avro), match="lacks R.id"):
        expected = avro.load(container(record(title="string", kind=kind), records))

    with pytest.warns(warning_of(avro), match="no column for R.id; read as absent"):
        assert avro.load(inferred(records)).to_records() == expected.to_records()
    with pytest.warns(warning_of(avro), match="R.id is missing from some records"):
        assert [
            r["id"] for r in avro.load(pa.table({"id": [1, None]})).to_records()
        ] == [1, None]


def not_utf8(*values):
    return pa.array(values, pa.binary()).view(pa.string())


@pytest.mark.parametrize(
    ("package", "columns", "message"),
    [
        ("proto", {"small": [0, 2**31, 0]}, "small: 2147483648 is out of range for int32"),
        ("proto", {"small": [0, 1.5, 0]}, "small: 1.5 is not an exact whole number"),
        ("proto", {"large": [0, 2.0**60, 0]}, "large: .* is not an exact whole number"),
        ("proto", {"large": pa.array([0, -1, 0], "int8")}, "large: -1 is out of range"),
        ("proto", {"real": [0, 1e39, float("inf")]}, "real: 1e.39 is out of range"),
        ("proto", {"the_text": not_utf8(b"\xc3\xa9", b"\xc3", b"")}, "the_text: .* not valid UTF-8"),
        ("proto", {"e": ["A", "C", "B"]}, "e: E has no symbol 'C'"),
        ("proto", {"list": [[1, 2], [3, None], []]}, "list: the list has a null item"),
        ("proto", {"a": [1, 0, None], "b": [None, "", "x"]}, "the oneof 'o' has several values"),
        ("proto", {"map": [None, {"k": {"list": [1, 2**40]}}, {"j": {"list": [1]}}]}, "map.*list: .* out of range"),
        ("avro", {"price": [Decimal(1), Decimal("0.001"), None]}, "price: .* more decimal places"),
        ("avro", {"price": [1, 10**4, None]}, "price: .* more than 6 digits"),
        ("avro", {"kind": [0, 2, 1]}, "kind: K has no number 2"),
        ("avro", {"at": pa.array([0, 2**62, 0], pa.timestamp("ms"))}, "at: .* out of range"),
        ("avro", {"day": pa.array([0, 1, 0], pa.timestamp("ms"))}, "day: expected a date"),
        ("avro", {"wait": [bytes(12), b"short", bytes(12)]}, "wait: expected 12 bytes, got 5"),
        ("avro", {"either": [None, {"member0": 1, "member2": ""}, None]}, "either: several branches"),
    ],
)  # fmt: skip
def test_a_bad_value_costs_its_record(request, tmp_path, package, columns, message):
    package, table = request.getfixturevalue(package), pa.table(columns)
    errors = runtime(package, "schema.errors")
    (tmp_path / "f").write_bytes(parquet(table, row_group_size=1))

    with pytest.raises(errors.DataError, match=f"/f: record 2[,:] (field )?{message}"):
        package.load(tmp_path / "f")
    with pytest.warns(errors.DataWarning, match="skipped 1 bad record of 3"):
        data = package.load(table, on_error="skip")

    assert [(each.index, each.count) for each in data.skipped] == [(1, 1)]
    assert data.to_records() == package.load([table[:1], table[2:]]).to_records()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"small": [None, "1"]}, "record 2, field small: expected int32, but the column holds string"),
        ({"small": [True]}, "expected int32"),
        ({"small": [datetime.date.min]}, "expected int32"),
        ({"the_text": [1]}, "expected string"),
        ({"at": [5]}, "expected a timestamp with a unit"),
        ({"at": [{"millis": 5}]}, "expected timestamp"),
        ({"list": [1]}, "expected a list"),
        ({"map": [[1]]}, "expected entries"),
        ({"day": ["x"]}, "expected a struct for google.type.Date"),
        ({"json": [{"a": 1}]}, "expected the fields of google.protobuf.Struct"),
        ({"smal": [1]}, "none of the names, such as 'smal', is in M; did you mean 'small'"),
    ],
)  # fmt: skip
def test_a_wrong_column_is_never_skipped(proto, columns, message):
    for source in (pa.table(columns), parquet(pa.table(columns))):
        with pytest.raises(runtime(proto, "schema.errors").DataError, match=message):
            proto.load(source, on_error="skip")


def test_junk_beneath_a_null_is_not_looked_at():
    mask = pa.array([True, False])
    cards = pa.StructArray.from_arrays(
        [not_utf8(b"\xff", b"visa")], ["network"], mask=mask
    )
    orders = pa.ListArray.from_arrays(
        [0, 2], pa.StructArray.from_arrays([cards], ["card"])
    )
    (expected,) = user.load(
        [{"orders": [{}, {"card": {"network": "visa"}}]}]
    ).to_records()

    (found,) = user.load(pa.table({"orders": orders})).to_records()
    assert found["orders"] == expected["orders"]


def test_columns_that_are_extra_missing_or_doubled():
    table = inferred([{"id": "a", "agee": 1, "orders": [{"tip": 1}, {"tip": 2}]}])

    for source in (table, parquet(table)):
        with pytest.warns(DataWarning) as caught:
            user.load(source)
        missing, extra = (str(each.message) for each in caught)
        assert "no column for User.country, " in missing and "User.age" not in missing
        assert (
            "ignored 3 unknown fields, such as 'agee', 'tip'; did you mean 'age'"
            in extra
        )
    with pytest.raises(DataError, match="several columns are called 'id'"):
        user.load(table.append_column("id", table["id"]))


def test_null_structs_are_tombstones():
    with pytest.warns(DataWarning, match="1 tombstone"):
        data = user_avro.load(pa.array([{"id": "a"}, None, {"id": "b"}]))

    assert [each["id"] for each in data.to_records()] == ["a", "b"]
