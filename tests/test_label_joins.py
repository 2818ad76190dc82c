"""Keys of every type, doubtful classes, and cutoffs that could let the future in."""

import datetime
import json
import warnings
from decimal import Decimal
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from generated import event

from .conftest import record
from .test_labels import labels_of, visits

EVENTS = "message M { string id = 1; int64 t = 2; string when = 3; }"
NOW = 1_715_558_400


def logical(base, name, /, **more):
    return {"type": base, "logicalType": name, **more}


KEYS = {
    # As bytes, the decimal 49 is the text "1".
    "whole": (logical("bytes", "decimal", precision=9), [49, 50, 1], ["49", "50", "1"]),
    "cents": (
        logical("fixed", "decimal", name="F", size=8, precision=9, scale=2),
        ["1.50", "-2", "0.49"],
        ["1.5", "-2.00", "0.49"],
    ),
    "day": (
        logical("int", "date"),
        [datetime.date(2024, 5, day) for day in (1, 2, 3)],
        ["2024-05-01", "2024-05-02T00:00", "20240503"],
    ),
    "raw": ("bytes", [b"\xc8\1\2", b"\xc9\1", b"id"], ["yAEC", "C901", "id"]),
    "real": ("float", [0.1, 1000, -2.5], ["0.1", '"1,000"', "-2.5"]),
    "small": ("int", [-1, 0, 1], ["-1", "0", "1"]),
}


@pytest.fixture(scope="module")
def keyed(build):
    return build.avro(record(**{n: (["null", k[0]], None) for n, k in KEYS.items()}))


@pytest.fixture(scope="module")
def numbered(build):
    return build.proto(EVENTS, "--group-by", "id", "--time", "t")


@pytest.fixture
def table(tmp_path):
    def write(*lines):
        (tmp_path / "t.csv").write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / "t.csv"

    return write


def sizes(data):
    return [len(each["events"]) for each in data.to_records()]


@pytest.mark.parametrize("key", KEYS)
def test_a_key_joins_by_its_value(keyed, table, key):
    _, values, texts = KEYS[key]
    if key in ("whole", "cents"):
        values = map(Decimal, values)
    path = table(f"{key},y", *(f"{texts[i]},{i + 5}" for i in (2, 0, 1)))

    found = labels_of(keyed, path, key, records=[{key: each} for each in values])

    assert found == [5, 6, 7]


def test_a_timestamp_is_a_key(build, table):
    package = build.proto(
        'import "google/protobuf/timestamp.proto"; message M { google.protobuf.Timestamp at = 1; }'
    )
    path = table("at,y", "2024-05-13 02:00:00.5+02:00,5", f"{NOW},6")
    records = [{"at": "2024-05-13T00:00:00Z"}, {"at": "2024-05-13T00:00:00.5Z"}]

    assert labels_of(package, path, "at", records=records) == [6, 5]


@pytest.mark.filterwarnings("ignore")
def test_keys_and_labels_that_only_look_alike_are_kept_apart(numbered, table):
    records = [{"id": each} for each in ("007", "8", "a")]
    path = table("id,y", "07,5", "008,6", "a,-1", "a,")

    assert labels_of(numbered, path, records=records) == [None, 6, None]


def read_column(package, table, cells, label="y"):
    path = table("id,y", *(f"k{i},{cell}" for i, cell in enumerate(cells)))
    records = [{"id": f"k{i}"} for i in range(len(cells))]
    return labels_of(package, path, label=label, records=records)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["yes", "no"] * 5 + ["yse"], "line 12: 'yse' is not true or false"),
        ([f"{n} kg" for n in range(30)], "line 2: '0 kg' is not a number"),
    ],
)
def test_classes_that_may_be_slips_are_reported(numbered, table, cells, message):
    with pytest.warns(numbered.DataWarning, match=message):
        assert read_column(numbered, table, cells) == cells


@pytest.mark.parametrize("cells", [["basic", "BASIC"], ["caf\xe9", "cafe\u0301"]])
def test_two_spellings_of_a_class_are_refused(numbered, table, cells):
    with pytest.raises(numbered.DataError, match="may be one class"):
        read_column(numbered, table, cells)
    assert read_column(numbered, table, cells, "y:category") == cells


def test_plain_classes_and_flags_are_read_in_silence(numbered, table):
    with warnings.catch_warnings():
        warnings.simplefilter("error", numbered.DataWarning)
        read_column(numbered, table, ["A+", "A-", "yes"])
        read_column(numbered, table, ["yes", "no"] * 5 + ["maybe"], "y:category")
        flags = read_column(numbered, table, ["1.00E+00", "0.00E+00"])

    assert list(map(repr, flags)) == ["1", "0"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["TRUE", "#REF!"], "a spreadsheet's error"), (["2", "1e999"], "too large")],
)
def test_a_broken_cell_is_no_label(numbered, table, cells, message):
    with pytest.raises(numbered.DataError, match=f"line 3: .*{message}"):
        read_column(numbered, table, cells)


def test_parquet_as_pandas_writes_it(numbered, tmp_path):
    columns = {
        "id": [1.0, 2.0, 3.0],
        "y": [1.0, float("nan"), 2.0],
        "wait": pyarrow.array([1_500_000_000, None, 5], pyarrow.duration("ns")),
        "far": pyarrow.array([2**62] * 3, pyarrow.timestamp("us")),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "t")

    def read(label):
        records = [{"id": each} for each in "123"]
        return labels_of(numbered, tmp_path / "t", label=label, records=records)

    assert read("y:category") == [1, None, 2]
    assert read("wait") == [1.5, None, 5e-9]
    with pytest.raises(numbered.DataError, match="'far' .* out of range"):
        read("far")


def test_an_unset_time_does_not_pass_a_cutoff(numbered):
    with pytest.warns(numbered.DataWarning, match="1 event with no time"):
        data = numbered.load([{"id": "a", "t": NOW}, {"id": "a"}], cutoff=NOW)
    unset = {"customer_id": "a", "at": "0001-01-01T00:00:00Z"}
    with pytest.warns(event.DataWarning, match="1 event with no time"):
        stamped = event.load([*visits("a", 1), unset], cutoff=NOW)
    steps = numbered.load([{"id": "a", "t": t} for t in (0, 5, 6)], cutoff=5)

    assert (sizes(data), sizes(stamped), sizes(steps)) == ([1], [1], [2])


@pytest.mark.parametrize(
    ("time", "cutoff", "message"),
    [
        (20240701, "2024-06-01", "reads as 1970-08-23"),
        (202407011200, "2024-06-01", "reads as 1976"),
        (30, "2024-06-01", "give cutoffs as numbers like its own"),
        (20240701120000, "20240601000000", "too large for a time"),
        (NOW, "1.71556E+09", "rounded"),
    ],
)
def test_a_cutoff_in_other_units_is_refused(numbered, table, time, cutoff, message):
    with pytest.raises(numbered.UsageError, match=message):
        numbered.load(
            [{"id": "a", "t": time}], labels=table("id,c", f"a,{cutoff}"), cutoff="c"
        )


def test_a_cutoff_long_after_every_event_is_reported(numbered):
    with pytest.warns(numbered.DataWarning, match="reads as 2001.*check their units"):
        numbered.load([{"id": "a", "t": 10**9}], cutoff="2024-06-01")


def test_one_cutoff_serves_a_whole_table(table):
    path = table("customer_id,y", "a,1", "b,0")
    events = visits("a", 1, 2, 20) + visits("b", 3, 21)

    data = event.load(events, labels=path, label="y", cutoff="2024-05-10")

    assert sizes(data) == [2, 1]


@pytest.mark.parametrize("flag", ["--cutoff", "--labels", "--key"])
def test_an_empty_flag_is_not_ignored(numbered, command, flag):
    Path("in").write_text(json.dumps({"id": "a", "t": NOW}))
    numbered.Model().save("m")

    code, out, _ = command(numbered, "predict", "in", "-m", "m", flag, "")

    assert (code, out) == (2, "")
