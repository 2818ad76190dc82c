"""JSON, dicts, frames and CSV, as BigQuery, Debezium, pandas, Spark and kcat write them."""

import base64
import datetime
import gzip
import io
import json
import random
import uuid
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from google.protobuf import json_format

from schemac.runtime.schema.times import parse_time

from .conftest import array, container, passes_its_tests, record, write_files

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
AT = datetime.datetime(2024, 3, 5, 10, 11, 12, 500_000, datetime.UTC)
PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2}
MICROS = {"type": "long", "logicalType": "timestamp-micros"}
TIMESTAMP = 'import "google/protobuf/timestamp.proto";'


def lines(*records):
    return "".join(f"{json.dumps(each)}\n" for each in records).encode()


def seconds(moment):
    return {"seconds": int(moment.timestamp()), "nanos": moment.microsecond * 1000}


@pytest.fixture(scope="module")
def timed(build):
    """A package in each language, with what it gives for a datetime."""
    text = TIMESTAMP + "message M { int64 n = 1; google.protobuf.Timestamp at = 2; }"
    return {
        build.proto(text): seconds,
        build.avro(record(n="long", at=MICROS)): lambda e: e,
    }


SPELLINGS = [
    *("2024-03-05 10:11:12.5 UTC", "2024-03-05 10:11:12.500", "2024-03-05t10:11:12,5z"),
    *("2024-03-05T10:11:12.500+0000", "2024-03-05 11:11:12.5+01", "20240305T101112.5Z"),
    *("2024-03-05T11:11:12.5+01:00[Europe/Paris]", "2024-03-05 11:11:12.5 +0100 CET"),
    *(
        "2024/03/05 10:11:12.5",
        "Tue, 05 Mar 2024 10:11:12.5 GMT",
        "5.3.2024 10:11:12,5",
    ),
    *("March 5th, 2024 10:11:12.5 AM", "2024-W10-2T10:11:12.5"),
]


@pytest.mark.parametrize("text", SPELLINGS)
def test_every_reader_takes_the_same_times(timed, text):
    for package, value in timed.items():
        sources = (
            lines({"n": "7", "at": text}),
            [{"n": 7, "at": text}],
            pa.table({"n": [7], "at": [text]}),
            f'n,at\n7,"{text}"\n'.encode(),
        )
        for source in sources:
            assert package.load(source).to_records() == [{"n": 7, "at": value(AT)}]
        assert len(package.load([{"n": 7, "at": AT}], where=f"at=={text}")) == 1
        labels = pd.DataFrame({"at": [text], "y": [1]})
        data = package.load([{"n": 7, "at": AT}], labels=labels, key="at", label="y")
        assert data.examples.facts["line"].tolist() == [1]


def test_events_are_ordered_by_the_same_times(build):
    package = build.avro(
        record(key="int", at="string"), "--group-by", "key", "--time", "at"
    )
    events = [{"key": 1, "at": each} for each in SPELLINGS]

    assert package.load(events, cutoff="5 March 2024 10.12").examples.facts[
        "newest"
    ] == [AT.timestamp() * 10**9]
    with pytest.raises(
        package.UsageError, match="cannot read 'at' as a time.*yesterday"
    ):
        package.load([*events, {"key": 1, "at": "yesterday"}])


def test_times_are_what_python_wrote():
    rng = random.Random(0)
    for _ in range(500):
        zone = datetime.timezone(
            datetime.timedelta(minutes=15 * rng.randrange(-48, 56))
        )
        count = rng.randrange(-(10**10), 10**11)
        moment = datetime.datetime.fromtimestamp(count, zone)
        for form in ("%Y-%m-%dT%H:%M:%S%z", "%a, %d %b %Y %H:%M:%S %z", "%B %d, %Y %I:%M:%S %p %z"):  # fmt: skip
            assert parse_time(moment.strftime(form)) == count * 10**9
        text = moment.replace(microsecond=1500).isoformat()
        assert parse_time(text) == parse_time(text.lower()) == count * 10**9 + 1_500_000
    assert parse_time("2002-05-31T24:00:00Z") == parse_time("2002-06-01")


@pytest.mark.parametrize(
    "text",
    ["1701010112345", "03/04/2024", "5/3/24", "2024-03", "2024-03-05 10:11 EST", "2024-03-05 13:00 AM", "2024-02-30", ""],
)  # fmt: skip
def test_what_would_be_a_guess_is_no_time(text):
    assert parse_time(text) is None


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(
    "number", [1704067200000, "1701010112345", 1704067200, 1.7e18, -50025600000]
)
def test_a_time_in_another_unit(build, number, on_error):
    package = build.avro(record(at=["null", MICROS]))
    sources = [lines({"at": number}), f"at,x\n{number},\n".encode()]

    for source in (*sources, pa.table({"at": [int(number)]})):
        with pytest.raises(package.DataError, match="timestamp-micros.* looks like"):
            package.load(source, on_error=on_error, format="csv" if source is sources[1] else None)  # fmt: skip


def test_a_time_in_its_own_unit(timed):
    protobuf, avro = timed
    count = int(AT.timestamp() * 10**6)

    for number in (count, str(count), float(count)):
        assert avro.load(lines({"n": 1, "at": number})).to_records()[0]["at"] == AT
    early = avro.load(lines({"n": 1, "at": 1704067200000}), format="avro-json")
    assert early.to_records()[0]["at"].date() == datetime.date(1970, 1, 20)
    with pytest.raises(protobuf.DataError, match="date_format='iso'"):
        protobuf.load(lines({"at": 1704067200000}))


def as_connect(price):
    cents = int(price * 100)
    return base64.b64encode(cents.to_bytes(cents.bit_length() // 8 + 1, signed=True)).decode()  # fmt: skip


def test_debeziums_decimals(build):
    package = build.avro(record(price=PRICE))
    prices = [Decimal(n * 1234).scaleb(-2) for n in range(-20, 200)]

    def load(*records, **options):
        return [
            e["price"] for e in package.load(lines(*records), **options).to_records()
        ]

    with pytest.raises(package.DataError, match="base64, as Debezium.*connect-json"):
        load({"price": "BNI="})
    assert load({"price": "BNI="}, format="connect-json") == [Decimal("12.34")]
    assert load(*({"price": as_connect(each)} for each in prices)) == prices
    for junk in ("N/A", "$5"):
        with pytest.raises(package.DataError, match="could be"):
            load({"price": junk})


def test_connects_envelope_says_what_its_values_mean(build):
    clock = {"type": "long", "logicalType": "time-micros"}
    package = build.avro(record(price=PRICE, clock=clock, at=MICROS, raw="long"))
    name = "org.apache.kafka.connect.data."
    fields = [
        {"field": "price", "type": "bytes", "name": f"{name}Decimal", "parameters": {"scale": "4"}},
        {"field": "clock", "type": "int32", "name": f"{name}Time"},
        *({"field": e, "type": "int64", "name": f"{name}Timestamp"} for e in ("at", "raw")),
    ]  # fmt: skip
    millis = int(AT.timestamp() * 1000)
    payload = {"price": "AeII", "clock": 36_000_000, "at": millis, "raw": millis}

    data = package.load(lines({"schema": {"type": "struct", "fields": fields}, "payload": payload}))  # fmt: skip

    assert data.to_records() == [
        {"price": Decimal("12.34"), "clock": datetime.time(10), "at": AT, "raw": millis}
    ]


def test_a_date_near_1970_is_believed_among_others(build):
    package = build.avro(record(at={"type": "long", "logicalType": "timestamp-millis"}))
    births = [{"at": 1_641_600_000}, {"at": 631_152_000_000}]

    for source in (lines(*births), pa.Table.from_pylist(births)):
        assert [e["at"].year for e in package.load(source).to_records()] == [1970, 1990]
    assert package.load([{"at": "20240305101112"}]).to_records() == [
        {"at": AT.replace(microsecond=0)}
    ]
    with pytest.raises(package.DataError, match="to_timestamp"):
        package.load(
            pd.DataFrame({"at": pd.period_range("2024-03", periods=2, freq="M")})
        )


def test_an_index_that_parquet_keeps_as_a_range(build, tmp_path):
    sales = build.avro(record(n="long", note="string"))
    frame = pd.DataFrame({"note": list("abc")}, pd.RangeIndex(5, 11, 2, name="n"))
    frame.to_parquet(tmp_path / "file", row_group_size=2)

    assert [each["n"] for each in sales.load(tmp_path / "file").to_records()] == [
        5,
        7,
        9,
    ]


@pytest.mark.parametrize(
    ("text", "name", "values"),
    [
        ("n\n1\n\n2\n", "n", [1, None, 2]),
        ("x,n\nNaN,1\n  \n", "x", ["nan"]),
        ("s,n\n'99,1\n", "s", ["'99"]),
        ('s,n\n"say \\"hi\\" now",1\n', "s", ['say "hi" now']),
        ("b,n\nb'a\\xff',1\nYf8=,2\n", "b", [b"a\xff"] * 2),
        ("l,n\n[ 1.  -2.5],1\n", "l", [[1.0, -2.5]]),
    ],
)
def test_the_csv_of_other_writers(build, text, name, values):
    package = build.proto(
        "message M { optional int32 n = 1; double x = 2; string s = 3; bytes b = 4;"
        " repeated double l = 5; }"
    )

    read = [e.get(name) for e in package.load(text.encode(), format="csv").to_records()]

    assert (list(map(str, read)) if name == "x" else read) == values


def test_bigquerys_rows(build):
    tags = {"type": "map", "values": "long"}
    package = build.avro(record(n=["null", "long"], x="double", price=PRICE, raw="bytes", tags=["null", tags]))  # fmt: skip
    raws = [bytes([n, 255]) for n in range(5)]
    row = {"n": "7", "x": "1.5", "price": "12.34", "tags": [{"key": "a", "value": "1"}]}

    data = package.load(
        lines(*(row | {"raw": base64.b64encode(e).decode()} for e in raws))
    )

    values = {"n": 7, "x": 1.5, "price": Decimal("12.34"), "tags": {"a": 1}}
    assert data.to_records() == [values | {"raw": each} for each in raws]


def test_the_envelopes_of_kafka_connect_and_kcat(timed):
    inner = {"n": 7, "at": AT.isoformat()}
    kcat = {"topic": "t", "partition": 0, "offset": 5, "ts": 1, "key": None}
    connect = {"schema": {"type": "struct"}, "payload": inner}
    wrapped = connect, *(kcat | {"payload": json.dumps(e)} for e in (inner, connect))

    for package, value in timed.items():
        data = package.load(lines(*wrapped))
        assert data.to_records() == [{"n": 7, "at": value(AT)}] * 3


def test_names_in_another_case(build):
    fields = "message M { int32 user_id = 1; int32 n = 2; }"

    for package in (build.proto(fields), build.avro(record(user_id="int", n="int"))):
        for source in (lines({"USERID": 1, "N": 2}), b"User ID,N\n1,2\n"):
            assert package.load(source).to_records() == [{"user_id": 1, "n": 2}]
        with pytest.warns(package.DataWarning, match="'N'"):
            data = package.load([{"user_id": 1, "n": 2, "N": 3}])
        assert data.to_records() == [{"user_id": 1, "n": 2}]


def test_a_new_enum_name_is_left_out_as_protobuf_does(build):
    package = build.proto(
        "enum E { Z = 0; A = 1; }"
        "message M { optional E e = 1; repeated E l = 2; map<string, E> m = 3; }"
    )
    given = {"e": "NEW", "l": ["A", "NEW"], "m": {"a": "A", "b": "NEW"}}
    message = json_format.ParseDict(
        given, package.message()(), ignore_unknown_fields=True
    )

    data = package.load(lines(given), allow_unknown_fields=True)

    assert data.to_records() == package.load([message]).to_records()
    assert data.to_records() == [{"l": ["A"], "m": {"a": "A"}}]


def test_avros_newer_logical_types(build):
    big = {"type": "bytes", "logicalType": "big-decimal"}
    packed = {"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"}
    package = build.avro(record(x=big, id=packed))
    plain = record(x="bytes", id={"type": "fixed", "name": "U", "size": 16})
    value = {"x": Decimal("12.34"), "id": uuid.UUID(int=2**100)}
    text = {name: str(each) for name, each in value.items()}
    # The length of 1234's bytes, those, and the scale.
    stored = {"x": b"\4\4\xd2\4", "id": value["id"].bytes}

    for source in (container(plain, [stored]), [value], lines(text), pa.table({"x": [value["x"]], "id": [text["id"]]})):  # fmt: skip
        assert package.load(source).to_records() == [value]
    assert (
        len(package.load([value], where=["x>12.3", "x<12.4", f"id=={value['id']}"]))
        == 1
    )
    passes_its_tests(package)
    assert type(package.Model().network.r.x).__name__ == "Number"


def test_a_filter_matches_keys_as_a_table_does(build):
    package = build.avro(
        record(raw="bytes", id={"type": "string", "logicalType": "uuid"})
    )
    own = uuid.UUID(int=0xABC)
    records = [{"raw": b"\xff\1", "id": own}, {"raw": b"", "id": uuid.UUID(int=1)}]

    for name, text in (("raw", "ff01"), ("raw", "/wE="), ("id", str(own).upper())):
        assert (
            package.load(records, where=f"{name}=={text}").to_records() == records[:1]
        )
        assert (
            package.load(records, where=f"{name}!={text}").to_records() == records[1:]
        )
        labels = pa.table({name: [text], "y": [1]})
        data = package.load(records[:1], labels=labels, key=name, label="y")
        assert data.examples.facts["line"].tolist() == [1]


@pytest.fixture(scope="module", params=["proto", "avro"])
def people(request, build):
    if request.param == "proto":
        return build.proto(
            TIMESTAMP + "message Home { string city = 1; optional int32 floor = 2; }"
            "message M { int64 id = 1; optional string name = 2; optional int32 age = 3;"
            " double score = 4; optional bool vip = 5; google.protobuf.Timestamp at = 6;"
            " repeated string tags = 7; Home home = 8; }"
        )
    home = record("Home", city="string", floor=["null", "int"])
    return build.avro(
        record(
            id="long", name=["null", "string"], age=["null", "int"], score="double",
            vip=["null", "boolean"], at=["null", MICROS], tags=array("string"),
            home=["null", home],
        )
    )  # fmt: skip


ROWS = [
    {"id": 1, "name": "Zoë, \"Z\"\nSmith", "age": 30, "score": 0.1, "vip": True, "at": AT, "tags": ["a", "b'"], "home": {"city": "Oslo", "floor": 2}},
    {"id": 2, "name": "dropped", "age": 1, "score": 1.0, "vip": True, "at": AT, "tags": [], "home": None},
    {"id": 2**60 + 1, "name": None, "age": None, "score": -1e-7, "vip": None, "at": None, "tags": [], "home": None},
    {"id": 4, "name": " NA", "age": 0, "score": 1234.5, "vip": False, "at": AT, "tags": ["c"], "home": {"city": "007", "floor": None}},
]  # fmt: skip


def test_a_frame_in_all_its_forms(people, tmp_path):
    frame = pd.DataFrame(ROWS).query("name != 'dropped'")
    flat = pd.json_normalize(ROWS).query("name != 'dropped'")
    frame.to_parquet(parquet := tmp_path / "frame")
    expected = people.load([ROWS[0], *ROWS[2:]]).to_records()
    forms = {
        "frame": frame,
        "nullable types": frame.convert_dtypes(),
        "indexed": frame.set_index("id"),
        "flattened": flat,
        "parquet": parquet,
        "dicts": frame.to_dict("records"),
        "dicts of Arrow's": pd.read_parquet(parquet).to_dict("records"),
        "flat dicts": flat.to_dict("records"),
        "csv of Arrow's": pd.read_parquet(parquet).to_csv().encode(),
        "json": frame.to_json(orient="records", lines=True, date_format="iso").encode(),
        "csv": frame.to_csv().encode(),
        "flat csv": gzip.compress(flat.to_csv(index=False).encode()),
        "german csv": frame.to_csv(sep=";", decimal=",").encode("cp1252"),
        "excel's text": frame.to_csv(sep="\t", lineterminator="\r\n").encode("utf-16"),
    }

    for name, source in forms.items():
        with (
            pytest.warns(match="cp1252|1252") if name == "german csv" else io.StringIO()
        ):
            assert people.load(source).to_records() == expected, name


def test_a_frame_as_a_label_table(people):
    labels = pd.DataFrame({"id": [4, 9, 1], "y": [0.5, 1.5, None]}).query("id != 9")

    for table in (labels, labels.set_index("id"), pa.table(labels)):
        data = people.load([ROWS[0], ROWS[3]], labels=table, key="id", label="y")
        assert data.examples.facts["line"].tolist() == [2, 1]
        assert data.examples.facts["cell:y"].tolist() == ["", "0.5"]


@pytest.fixture(scope="module")
def sales(build):
    day = {"type": "int", "logicalType": "date"}
    return build.avro(record(n="long", price=PRICE, day=day, note="string"))


def test_csv_as_people_type_it(sales, tmp_path):
    text = 'Sales in May\n\nN ; Price ; Day ; Note\n1.234.567 ; 1.234,50 € ; 03/05/2024 ; a b \n2 ; 0,5 ; 31/05/2024 ; ="007"\n;;;\n\n'
    (path := tmp_path / "sales.csv").write_text(text, encoding="utf-8-sig")

    assert [list(each.values()) for each in sales.load(path).to_records()] == [
        [1234567, Decimal("1234.5"), datetime.date(2024, 5, 3), "a b"],
        [2, Decimal("0.5"), datetime.date(2024, 5, 31), "007"],
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("x,1,2024-05-31,a", "field n: expected long"),
        ("1,1.005,2024-05-31,a", "field price"),
        ("1,1,2024-05-31,a,b", "5 cells and the header 4"),
        ("1,1", "2 cells and the header 4"),
    ],
)
def test_a_bad_row_costs_only_itself(sales, row, message):
    good = "1,1.50,2024-05-31,a"
    data = f"n,price,day,note\n{good}\n{row}\n{good}\n".encode()

    with pytest.raises(sales.DataError, match=f"record 2, line 3.*{message}"):
        sales.load(data)
    with pytest.warns(sales.DataWarning, match="skipped 1 bad record of 3"):
        assert len(sales.load(data, on_error="skip")) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n,day\n1,03/04/2024\n", "line 2, field day: .* day or month first"),
        ('n,price\n1,"1,234"\n', "could be 1234 or 1.234"),
        ('n,note\n1,"a\n2,b\n', "quote is not closed"),
        ("n,N,note\n1,2,a\n", "several columns are called 'n'"),
        ("n\n1.23457E+15\n", "rounded by a spreadsheet"),
        ("a,1\nb,2\nnote,3\nc,4\n", "none of the names"),
        ("note,n\na,1\nb,2\nTotal,3\n", "line 4: .* totals"),
        ("a,b\n1,2\n", "none of the names"),
    ],
)
def test_csv_that_cannot_be_settled(sales, text, message):
    with pytest.raises(sales.DataError, match=message):
        sales.load(text.encode(), format="csv", on_error="skip")


def test_a_long_csv_keeps_the_habits_of_its_start(sales, tmp_path):
    rows = ["1;0,5;31/05/2024;a", *[f"2;1.234;03/04/2024;{'b' * 3000}"] * 1000]
    (path := tmp_path / "sales.csv").write_text("\n".join(["n;price;day;note", *rows]))

    last = sales.load(path).to_records()[-1]

    assert (last["price"], last["day"]) == (1234, datetime.date(2024, 4, 3))
    assert sum(map(len, sales.Dataset(path))) == 1001


def test_sparks_partition_folders_in_any_format(sales, tmp_path):
    rest = {"price": Decimal("1.50"), "note": "a"}
    folder = tmp_path / "day=2024-05-31" / "n=7"
    write_files(
        folder, {"a.json": '{"price": 1.5, "note": "a"}', "b.csv": "price,note\n1.5,a"}
    )
    (folder / "c.avro").write_bytes(
        container(record(price=PRICE, note="string"), [rest])
    )
    pd.DataFrame([rest]).to_parquet(folder / "d.parquet")

    data = sales.load(tmp_path)

    assert data.to_records() == [rest | {"n": 7, "day": datetime.date(2024, 5, 31)}] * 4
