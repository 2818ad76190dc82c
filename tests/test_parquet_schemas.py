"""A Parquet file as its own schema, against pyarrow's reading of it."""

import datetime as dt
import sys
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from schemac.compiler.diagnostics import CompileError
from schemac.compiler.frontends.parquet import to_avro

WHEN = dt.datetime(2024, 5, 31, 12, 30, 15)
PAIR = pa.struct({"a": pa.int8(), "b": pa.list_(pa.string())})
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
COLUMNS = [
    *(([np.iinfo(each).min, np.iinfo(each).max], each) for each in INTEGERS),
    ([np.float16(1.5)], pa.float16()), ([0.25], pa.float32()), ([0.1], pa.float64()),
    ([True, False], pa.bool_()), ([], pa.null()),
    ([Decimal("-1.25")], pa.decimal128(5, 2)), ([Decimal(10**50)], pa.decimal256(60, 0)),
    *(([WHEN], pa.timestamp(unit, zone)) for unit in ("s", "ms", "us") for zone in (None, "Asia/Tokyo")),
    ([WHEN.date()], pa.date32()), ([WHEN.date()], pa.date64()),
    *(([WHEN.time()], each) for each in (pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns"))),
    (["é", ""], pa.string()), (["a"], pa.large_string()), ([b"\xff"], pa.binary()),
    ([b"a"], pa.large_binary()), ([b"abc"], pa.binary(3)),
    (["a", "b"], pa.dictionary(pa.int8(), pa.string())),
    ([[1, None], []], pa.list_(pa.int64())), ([[[1.0], None]], pa.large_list(pa.list_(pa.float32()))),
    ([{"a": 1, "b": ["x"]}, {}], PAIR), ([[{"a": 1}, None]], pa.list_(PAIR)),
    ([[("k", {"a": 1}), ("l", None)], []], pa.map_(pa.string(), PAIR)),
]  # fmt: skip


def table_of(columns):
    arrays = [pa.array([*v, *[None] * (3 - len(v))], type_) for v, type_ in columns]
    return pa.table(arrays, [f"c{index}" for index in range(len(arrays))])


@pytest.fixture
def loaded(build, tmp_path):
    def load(table, name="my-rows.parquet", **options):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, path, **options)
        return build.files(path).load(path).to_records()

    return load


def test_every_type_and_name_loads_as_pyarrow_reads_it(loaded, tmp_path):
    table = table_of(COLUMNS)
    for name in [
        "a b",
        "a_b",
        "aB",
        "A_B",
        "class",
        "1st",
        "c0.x",
        "日本",
        "%",
        'a"\\',
    ]:
        table = table.append_column(name, pa.array([{"in": name}, None, {"in": "x"}]))

    rows = loaded(table)

    path = tmp_path / "my-rows.parquet"
    assert to_avro(path)["name"] == "MyRows"
    assert rows == pq.read_table(path).to_pylist(maps_as_pydicts="strict")


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 25, reason="cannot write them")
def test_newer_layouts_and_extensions(loaded):
    table = table_of(
        [
            (["a"], pa.string_view()), ([b"a"], pa.binary_view()),
            ([[1]], pa.list_view(pa.int8())), ([[1]], pa.large_list_view(pa.int8())),
            ([[1, 2]] * 3, pa.list_(pa.int8(), 2)), ([Decimal("1.5")], pa.decimal32(3, 1)),
            ([uuid.UUID(int=7).bytes], pa.uuid()), (['{"a": 1}'], pa.json_()),
        ]
    )  # fmt: skip

    assert loaded(table) == table.to_pylist()


def test_what_avro_has_in_another_form(loaded):
    columns = [
        ([[(1, "a"), (1, "b")]], pa.map_(pa.int32(), pa.string())),
        ([2**60 + 1], pa.timestamp("ns")),
        ([7], pa.int8()),
    ]
    table = table_of(columns).rename_columns(["pairs", "nanos", ""])

    row = loaded(table, "day=2024-05%2F1/part-0.parquet")[0]

    assert row["pairs"] == [{"key": 1, "value": "a"}, {"key": 1, "value": "b"}]
    assert (row["nanos"], row["unnamed column"]) == (2**60 + 1, 7)
    assert row["day"] == "2024-05/1"


def test_int96_reaches_beyond_nanoseconds(loaded):
    table = pa.table({"at": [WHEN.replace(year=9999), WHEN]})

    assert loaded(table, use_deprecated_int96_timestamps=True) == table.to_pylist()


def test_a_duration_is_in_seconds(loaded):
    table = table_of([([-1500], pa.duration(unit)) for unit in ("s", "ms", "us")])

    assert loaded(table)[0] == {"c0": -1500, "c1": -1.5, "c2": -0.0015}


@pytest.mark.parametrize("index", [pd.RangeIndex(2), pd.Index(["b", "a"])])
@pytest.mark.parametrize("name", [None, "id"])
def test_an_index_is_a_column_if_it_has_a_name(tmp_path, index, name):
    pd.DataFrame({"x": [1, 2]}, index.rename(name)).to_parquet(tmp_path / "t.parquet")

    fields = to_avro(tmp_path / "t.parquet")["fields"]

    assert [each["name"] for each in fields] == ["x", name][: 1 + bool(name)]


@pytest.mark.slow
def test_it_trains_and_scores_a_file_with_no_label(build, command, tmp_path):
    table = pa.concat_tables([table_of(COLUMNS)] * 40)
    labels = pa.array([True, False, False] * 40)
    pq.write_table(table.append_column("is sold", labels), "train.parquet")
    pq.write_table(table, "new.parquet")
    package = build.files(tmp_path / "train.parquet", "--target", "is sold")

    assert (
        command(
            package, "train", "train.parquet", "--epochs", 1, "-o", "m.safetensors"
        )[0]
        == 0
    )
    code, out, _ = command(package, "predict", "new.parquet", "-m", "m.safetensors")

    assert (code, len(out.splitlines())) == (0, 120)


def test_a_bad_file_is_refused_with_the_cause(tmp_path, monkeypatch):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table([[1], [2]], ["a", "a"]), path)
    with pytest.raises(CompileError, match="several columns are called 'a'"):
        to_avro(path)

    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(CompileError, match="damaged or cut short"):
        to_avro(path)

    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(CompileError, match="pip install pyarrow$"):
        to_avro(path)
