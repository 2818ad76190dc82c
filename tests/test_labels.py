"""Label tables, cutoffs, and the guards on labels."""

import datetime
import json
import random
import warnings
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
import torch

from generated import event

from .conftest import as_trained, differ, rows_of, same

PLAIN = """enum Plan { FREE = 0; PAID = 1; }
message M { string id = 1; int64 number = 2; float x = 3; optional Plan plan = 4;
            map<string, float> m = 5; repeated string tags = 6; optional string note = 7; }"""
IDS = ["007", "a", "b"]
RECORDS = [{"id": each, "number": 1000 + index} for index, each in enumerate(IDS)]


@pytest.fixture(scope="module")
def plain(build):
    return build.proto(PLAIN)


@pytest.fixture
def table(tmp_path):
    def write(content):
        path = tmp_path / "labels.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def labels_of(package, path, key="id", label="y", records=RECORDS):
    """Each record's label, as its head would learn it."""
    data = package.load(records, labels=path, key=key, label=label)
    (head,) = package.Model().calibrate(data).heads
    places, values = head.labels(data.examples)
    found = dict(zip(places.tolist(), values.tolist(), strict=True))
    if hasattr(head, "classes"):
        found = {place: head.classes[index] for place, index in found.items()}
    return [found.get(index) for index in range(len(records))]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,y\n007,true\na,false\nb,\n", [1, 0, None]),
        ("\ufeffid;y\r\n007;TRUE\r\na;no\r\nb;Yes\r\n;\r\n", [1, 0, 1]),
        ("id\ty\n007\t1\na\t0\nb\tNA\n".encode("utf-16"), [1, 0, None]),
        (
            "Churn, May;;\n\n ID ;other; Y\n007;;1,5\na;;-2\nb;;1.234,25\n",
            [1.5, -2, 1234.25],
        ),
        ('sep=,\nid,y\n="007","$1,234.50"\na,(3)\nb,1e3\n', [1234.5, -3, 1000]),
        ("y|id\rx|007\r3|a\r03|b\r", ["x", 3, "03"]),
        ("id,y\n007,none\na,some\nb,\n", ["none", "some", None]),
    ],
)
def test_a_table_reads_as_a_spreadsheet_saves_it(plain, table, content, expected):
    assert labels_of(plain, table(content)) == expected


def test_kinds_keys_and_encodings(plain, table):
    path = table('code,y\n"1,000",1\n1001.0,0\n001002,1\n')

    assert labels_of(plain, path, "number=code", "y:category") == [1, 0, 1]
    with pytest.warns(
        plain.DataWarning, match="1 key as numbers, ignoring leading zeros"
    ):
        assert labels_of(plain, table("id,y\n7,5\na,6\nb,7")) == [5, 6, 7]
    with pytest.warns(plain.DataWarning, match="Windows-1252"):
        assert labels_of(plain, table(b"id,y\n007,caf\xe9\na,x\nb,x")) == [
            "café",
            "x",
            "x",
        ]


@pytest.mark.filterwarnings("ignore:.*Windows-1252")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-32", "cp1252"])
def test_a_short_table_is_not_taken_for_another_code_page(plain, table, encoding):
    for word in ("naïve", "Größe", "São", "€uro"):
        path = table(f"id,y\n007,{word}\na,x\nb,x\n".encode(encoding))

        assert labels_of(plain, path) == [word, "x", "x"]


@pytest.mark.parametrize(
    ("first", "second"), [("03/05/2024", "13/05/2024"), ("05/03/2024", "05/13/2024")]
)
def test_one_date_settles_the_order_of_its_column(table, first, second):
    path = table(f"customer_id,t\na,{first}\na,{second}")

    rows = as_trained(event.Model()).predict(
        event.load(visits("a", 1), labels=path, cutoff="t")
    )

    assert [row["cutoff"][:10] for row in rows] == ["2024-05-03", "2024-05-13"]


def test_parquet(plain, tmp_path):
    columns = {"id": IDS, "y": [True, None, False], "z": [1.234, 2.5, None]}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "t")

    assert labels_of(plain, tmp_path / "t") == [1, None, 0]
    assert labels_of(plain, tmp_path / "t", label="z") == [1.234, 2.5, None]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the table is empty"),
        ("id,y\n", "no rows"),
        ("id,yy\na,1", "no column 'y'; did you mean 'yy'"),
        ("customer,y\na,1", "FIELD=COLUMN"),
        ("id,y,y\na,1,2", "several columns"),
        ("id,y\na,1,5", "line 2: the row has 3 cells"),
        ('id,y\na,"1\nb,2', "line 2: a quote is not closed"),
        ("id;y\na;1,234\nb;2,500", "line 2: '1,234' in column 'y' could be"),
        ("id,y\nx,1\nz,0", "none of its keys, such as 'x', .* such as '007'"),
        ("id,y\na,1\n1.23457E+15,0", "line 3: a spreadsheet rounded"),
        (b"PK\x03\x04...", "save it as CSV"),
        (b"PAR1...", "damaged"),
        (b"id,y\na,\x81\n", "save it as UTF-8"),
    ],
)
def test_a_table_that_cannot_be_trusted_names_the_cause(plain, table, content, message):
    with pytest.raises(plain.DataError, match=f"labels.csv: .*{message}"):
        labels_of(plain, table(content))


def test_unmatched_and_duplicate_rows_are_reported(plain, table):
    path = table("id,y\na,2\na,2.0\nb,3\nb,4\nz,5\n")

    with pytest.warns(plain.DataWarning) as caught:
        assert labels_of(plain, path) == [None, 2, None]

    said = " ".join(str(each.message) for each in caught)
    assert "1 of 5 rows unmatched by any example, such as 'z' on line 6" in said
    assert "2 duplicate rows, such as 'a' on line 3; no label for 1 key" in said
    assert "no row for 2 of 3 examples" in said


@pytest.mark.slow
def test_a_package_with_no_flags_learns_from_a_table(plain, command):
    rng = random.Random(0)
    xs = [rng.gauss(0, 1) for _ in range(300)]
    Path("in").write_text(
        "\n".join(json.dumps({"id": f"u{i}", "x": x}) for i, x in enumerate(xs))
    )
    noisy = [x + rng.gauss(0, 0.4) for x in xs]
    lines = [f"u{i},{x > 0},{10 * x},{'ab'[x > 1]}" for i, x in enumerate(noisy)]
    Path("t.csv").write_text("\n".join(["Who,up,size,sort", *reversed(lines)]))
    labels = ("--label", "up", "--label", "size", "--label", "sort")

    assert (
        command(
            plain,
            "train",
            "in",
            "-o",
            "m",
            "--labels",
            "t.csv",
            "--key",
            "id=who",
            *labels,
            "--epochs",
            8,
        )[0]
        == 0
    )
    report = json.loads(
        command(plain, "evaluate", "in", "-m", "m", "--labels", "t.csv", "--json")[1]
    )
    row = rows_of(command(plain, "predict", "in", "-m", "m")[1])[5]

    assert (
        min(report["up"]["accuracy"], report["size"]["r2"], report["sort"]["accuracy"])
        > 0.75
    )
    assert (row["id"], type(row["up"]), type(row["size"]), type(row["sort"])) == (
        "u5",
        bool,
        float,
        str,
    )
    assert "--labels FILE" in command(plain, "evaluate", "in", "-m", "m")[2]
    assert same(
        plain.Model.load("m").embed(plain.load([{"id": "u1"}, {"id": "u2"}, {}]))
    )


def test_a_column_can_supply_a_compiled_target(build, table):
    package = build.proto(PLAIN, "--target", "plan")
    path = table("id,plan\n007,PAID\na,FREE\nb,\n")

    assert labels_of(package, path, label="plan") == ["PAID", "FREE", None]
    with pytest.raises(
        package.DataError, match="line 2: 'paid' .* did you mean 'PAID'"
    ):
        labels_of(package, table("id,plan\n007,paid\na,\nb,"), label="plan")


def visits(name, *days):
    return [{"customer_id": name, "at": f"2024-05-{day:02}T00:00:00Z"} for day in days]


@pytest.mark.parametrize(
    "cutoff",
    [
        "2024-05-13",
        "13.05.2024",
        "5/13/2024 12:00 AM",
        "13/05/2024 00:00",
        '"May 13th, 2024"',
        "Mon 13-May-2024",
        "2024/5/13",
        "2024-05-13 02.30+02:30",
        "13.5.2024 2.00 UTC+02:00",
        "20240513",
        "2024-05-13T02:00:00+02:00",
        "1715558400",
        "1715558400000",
    ],
)
@pytest.mark.filterwarnings("error:.*Windows-1252")
def test_a_cutoff_drops_later_events(table, cutoff):
    path = table(f"customer_id,t\na,{cutoff}")

    data = event.load(visits("a", 14, 13, 12), labels=path, cutoff="t")

    assert len(data.to_records()[0]["events"]) == 2
    assert (
        as_trained(event.Model()).predict(data)[0]["cutoff"] == "2024-05-13T00:00:00Z"
    )


@pytest.mark.parametrize(
    ("cutoff", "message"),
    [
        ("03/04/2024", "day or month first"),
        ("45425", "day number"),
        ("5/13/24", "four-digit year"),
        ("", "not a date"),
        ("May 2024", "not a date"),
        ("13 May", "not a date"),
        ("2024/13/5", "not a date"),
        ("5/13/2024 10:00 EST", "not a date"),
        ("5/13/2024 13:00 AM", "not a date"),
    ],
)
def test_a_doubtful_cutoff_is_refused(table, cutoff, message):
    with pytest.raises(event.DataError, match=f"line 2: .*{message}"):
        event.load(
            visits("a", 1), labels=table(f"customer_id,t\na,{cutoff}"), cutoff="t"
        )


def test_each_cutoff_is_an_example_and_anchors_recency(tmp_path):
    days = [datetime.date(2024, 5, day) for day in (3, 10, 25, 1)]
    columns = {"customer_id": ["a", "a", "a", "b"], "t": days}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "t")
    with pytest.warns(event.DataWarning, match="1 example with no event before"):
        data = event.load(
            visits("a", 2, 20) + visits("b", 5), labels=tmp_path / "t", cutoff="t"
        )
    torch.manual_seed(0)
    model = event.Model().calibrate(data)

    assert [len(each["events"]) for each in data.to_records()] == [1, 1, 2]
    assert differ(model.embed(data))
    alone = event.load(visits("a", 2), cutoff=days[1])
    assert same(torch.cat([model.embed(alone), model.embed(data[1])]))
    with pytest.raises(event.UsageError, match="--cutoff now"):
        model.embed(event.load(visits("a", 2)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "y"}, "needs a table"),
        ({"labels": "t", "label": "y"}, "needs --key"),
        ({"labels": "t", "key": "id"}, "needs --label"),
        ({"labels": "t", "key": "id", "label": "y:numbr"}, "did you mean 'number'"),
        ({"labels": "t", "key": "id", "label": "y"}, "no such file"),
        ({"cutoff": "t"}, "--time FIELD, and --group-by or --join"),
        ({"key": "tags"}, "an example has several"),
    ],
)
def test_bad_options_are_refused(plain, options, message):
    with pytest.raises(plain.UsageError, match=message):
        plain.load([{"tags": ["a", "b"]}], **options)


def test_a_constant_or_absent_target_is_refused(build):
    package = build.proto(PLAIN, "--target", "plan", "--target", "big=x>5")

    for records, message in (
        ([{"x": 1}, {"x": 9}], "no example .* has a value for 'plan'"),
        ([{"x": 1, "plan": 1}, {"x": 9, "plan": 1}], "'plan' is constant"),
        ([{"plan": 0}, {"plan": 1}], r"'big' is constant.*\(x>5 is never true\)"),
    ):
        with pytest.raises(package.UsageError, match=message):
            package.Model().fit(package.load(records))


@pytest.fixture(scope="module")
def leaky(build):
    return build.proto(PLAIN, "--target", "plan")


def leak_warnings(package, make, **options):
    rng = random.Random(0)
    data = package.load([make(rng, rng.randrange(2)) for _ in range(400)], **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        package.Model().fit(data, epochs=1, progress=False)
    return [str(each.message).split("'")[1] for each in caught]


@pytest.mark.parametrize(
    ("clue", "expected"),
    [
        (lambda rng, y: {"x": y + rng.random()}, ["x"]),
        (lambda rng, y: {"id": rng.choice(["ac", "bd"][y])}, ["id"]),
        (lambda rng, y: {"note": "same"} if y else {}, ["note"]),
        (lambda rng, y: {"m": {"a": rng.random(), "b": y}}, ["m[b]"]),
        (lambda rng, y: {"tags": rng.sample(["a", "b", "xy"[y]], 3)}, ["tags"]),
        (lambda rng, y: {"x": rng.gauss(2 * y, 1), "id": str(rng.random())}, []),
    ],
)
def test_one_field_that_gives_the_target_away_is_named(leaky, clue, expected):
    assert leak_warnings(leaky, lambda rng, y: {"plan": y} | clue(rng, y)) == expected


def test_a_number_is_given_away_by_its_twin_but_not_by_a_shared_context(build):
    schema = "message I { float y = 1; float z = 2; } message M { string id = 1; repeated I items = 2; }"
    package = build.proto(schema, "--each", "items", "--target", "y")

    def make(rng, _):
        y = rng.random()
        return {"id": str(rng.random()), "items": [{"y": y, "z": -(y**3)}] * 5}

    assert leak_warnings(package, make) == ["items.z"]
