"""Avro's encoding and schema resolution, on inputs small enough to check by eye."""

import datetime
import decimal
import io
import json

import fastavro
import pytest
import torch

from .conftest import array, container, record

MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
MICROS = {"type": "long", "logicalType": "timestamp-micros"}


def money(scale, **more):
    return {
        "type": "bytes",
        "logicalType": "decimal",
        "precision": 9,
        "scale": scale,
    } | more


@pytest.mark.parametrize(
    ("schema", "cases"),
    [
        (
            record(a=record("geo_point", x="int"), b="geo_point"),
            {"02 04": {"a": {"x": 1}, "b": {"x": 2}}},
        ),
        (
            record(p=record("a.Id", x="int"), q=record("b.Id", y="string"), r="a.Id"),
            {"02 02 7a 04": {"p": {"x": 1}, "q": {"y": "z"}, "r": {"x": 2}}},
        ),
        (
            record(a=["null", "int"], b=["int", "null"]),
            {"00 00 0e": {"a": None, "b": 7}},
        ),
        (
            record(u=[record("Buy", n="int"), record("Sell", n="int")]),
            {"00 02": {"u": ("Buy", {"n": 1})}, "02 02": {"u": ("Sell", {"n": 1})}},
        ),
        (
            record(a=array(array("int"))),
            {"04 02 02 00 00 00": {"a": [[1], []]}, "04 00 00 00": {"a": [[], []]}},
        ),
        (
            record(a=["null", array(["null", "int"])]),
            {
                "00": {"a": None},
                "02 00": {"a": []},
                "02 02 00 00": {"a": [None]},
                "02 02 02 00 00": {"a": [0]},
            },
        ),
        (
            record(a=money(12), b={"type": "int", "logicalType": "new"}),
            {"02 01 04": {"a": b"\x01", "b": 2}},
        ),
        (record(t=MILLIS), {"fe ff ff ff ff ff ff ff ff 01": {"t": 2**63 - 1}}),
        (array("string"), {"02 02 61 00": ["a"], "00": []}),
    ],
)
def test_encoding(build, schema, cases):
    package = build.avro(schema)
    data = package.load([bytes.fromhex(each) for each in cases])
    embeddings = package.Model().calibrate(data).embed(data)

    assert data.to_records() == list(cases.values())
    assert embeddings.isfinite().all()
    assert (torch.pdist(embeddings) > 0.01).all()


def test_logical_types_on_fixed(build):
    span = {"type": "fixed", "name": "D", "size": 12, "logicalType": "duration"}
    schema = record(d=span, m=money(2, type="fixed", name="M", size=8))
    file = container(
        schema, [{"d": bytes([1, 0, 0, 0] * 3), "m": decimal.Decimal("-1.25")}]
    )

    assert build.avro(schema).load(file).to_records() == list(
        fastavro.reader(io.BytesIO(file))
    )


def test_different_writers_in_one_load(build, tmp_path):
    (tmp_path / "1.avro").write_bytes(
        container(record(a="int", b="int"), [{"a": 1, "b": 2}])
    )
    (tmp_path / "2.avro").write_bytes(
        container(record(c="string", b="long"), [{"b": 3, "c": "x"}])
    )
    (tmp_path / "3.avro").write_bytes(container(record(b=["null", "int"]), [{"b": 4}]))
    package = build.avro(record(b="double", a="int"))

    with pytest.warns(package.DataWarning, match="lacks R.a; read as absent") as caught:
        data = package.load(tmp_path)

    assert len(caught) == 1
    assert data.to_records() == [
        {"b": 2, "a": 1},
        {"b": 3, "a": None},
        {"b": 4, "a": None},
    ]


def test_defaults_of_every_kind_fill_in(build):
    package = build.avro(
        record(
            a="int",
            raw=("bytes", "\u00ff\u0000"),
            inner=(record("I", x="int", y=("string", "y")), {"x": 4}),
            items=(array("I"), [{"x": 1, "y": "z"}]),
            later=(["null", "float"], 1),
        )
    )
    filled = {
        "raw": b"\xff\x00",
        "inner": {"x": 4, "y": "y"},
        "items": [{"x": 1, "y": "z"}],
        "later": 1.0,
    }

    for source in (
        container(record(a="int"), [{"a": 1}, {"a": 2}]),
        [{"a": 1}, {"a": 2}],
    ):
        assert package.load(source).to_records() == [
            {"a": 1} | filled,
            {"a": 2} | filled,
        ]


def test_a_time_is_converted_to_the_readers_unit(build):
    moment = datetime.datetime(2024, 5, 6, 7, 8, 9, 123_000, datetime.UTC)
    file = container(record(a=MILLIS, b=MICROS), [{"a": moment, "b": moment}])

    assert build.avro(record(a=MICROS, b=MILLIS)).load(file).to_records() == [
        {"a": moment, "b": moment}
    ]


@pytest.mark.parametrize(
    ("written", "value", "wanted", "message"),
    [
        ("string", "x", "int", "field a: the writer's string cannot be read as int"),
        (["null", "int"], None, "int", "the writer's null cannot be read as int"),
        ("long", 1, "int", "the writer's long cannot be read as int"),
        (money(2), decimal.Decimal(1), money(3), "its scale is 2"),
        (
            {"type": "enum", "name": "E", "symbols": ["A", "B"]},
            "B",
            {"type": "enum", "name": "E", "symbols": ["A"]},
            "E has no symbol B",
        ),
        (
            record("Cat", x="int"),
            {"x": 1},
            record("Dog", y="int"),
            "Cat cannot be read as Dog",
        ),
    ],
)
def test_what_cannot_be_resolved_is_refused(build, written, value, wanted, message):
    package = build.avro(record(a=wanted))

    with pytest.raises(package.DataError, match=message):
        package.load(container(record(a=written), [{"a": value}]))


def test_an_alias_vouches_for_a_record_with_few_of_the_fields(build):
    file = container(record("old.Row", a="int", b="int"), [{"a": 1, "b": 2}])
    schema = record(a="int", c=("int", 3)) | {"aliases": ["old.Row"]}

    assert build.avro(schema).load(file).to_records() == [{"a": 1, "c": 3}]


def test_both_json_forms_give_the_same_records(build):
    schema = record(
        u=["null", "int", "string", record("n.P", x="int")],
        b="bytes",
        t=MILLIS,
        m=money(2),
    )
    moment = datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)
    rest = {"b": b"\xe9", "t": moment, "m": decimal.Decimal("0.65")}
    records = [{"u": each} | rest for each in (None, 3, "3", {"x": 1})]
    tagged = io.StringIO()
    fastavro.json_writer(tagged, schema, records)
    plain = "\n".join(
        f'{{"u": {each}, "b": "\\u00e9", "t": "2024-01-02T00:00:00Z", "m": 0.65}}'
        for each in ("null", "3", '"3"', '{"x": 1}')
    )
    package = build.avro(schema)

    for text in (tagged.getvalue(), plain):
        assert package.load(text.encode()).to_records() == records


def test_a_dict_is_checked_against_the_schema(build):
    package = build.avro(record(items=array(record("I", n="int")), label="boolean"))

    with pytest.raises(
        package.DataError, match="record 2, field items.n: expected int, got 'one'"
    ):
        package.load(
            [{"items": [], "label": True}, {"items": [{"n": "one"}], "label": True}]
        )
    with pytest.warns(UserWarning) as caught:
        assert package.load([{"items": [], "lable": True}]).to_records() == [
            {"items": [], "label": None}
        ]
    assert "did you mean 'label'" in str(caught[-1].message)


def test_a_decimal_string_is_never_guessed_at(build):
    package = build.avro(record(m=money(2)))

    def read(*texts, **options):
        file = "\n".join(json.dumps({"m": each}) for each in texts).encode()
        return [str(each["m"]) for each in package.load(file, **options).to_records()]

    with pytest.raises(package.DataError, match="Avro's own bytes .* or the digits"):
        read("100")
    assert read("100", format="plain-json") == ["100.00"]
    assert read("100", format="avro-json") == ["32236.00"]
    assert read("100", "12345.5") == ["100.00", "12345.50"]
    amounts = [{"m": decimal.Decimal(n).scaleb(-2)} for n in range(48, 200)]
    file = io.StringIO()
    fastavro.json_writer(file, record(m=money(2)), amounts)
    assert package.load(file.getvalue().encode()).to_records() == amounts


def test_tagged_and_default_decimals_are_bytes_and_numbers_are_exact(build):
    wide = money(2, precision=38)
    package = build.avro(record(u=["null", wide], d=(money(2), "1.5")))
    file = b'{"u": {"bytes": "1.5"}}\n{"u": 123456789012345678901234567890.12}\n{"u": -1.500}'

    assert [(str(r["u"]), str(r["d"])) for r in package.load(file).to_records()] == [
        (each, "32230.93")
        for each in ("32230.93", "123456789012345678901234567890.12", "-1.50")
    ]
    for number in (b"1.005", b"1e999999999"):
        with pytest.raises(package.DataError, match="field u: expected"):
            package.load(b'{"u": %s}' % number)


def test_recursive_unions_of_records_take_linear_time(build):
    mul = record("Mul", l=["null", "Add", "Mul"], k="int")
    package = build.avro(record("Add", l=["null", "Add", mul], j="int"))
    plain = named = None
    for _ in range(60):
        plain, named = {"l": plain, "k": 1}, ("Mul", {"l": named, "k": 1})

    assert package.load([{"l": plain, "j": 2}]).to_records() == [{"l": named, "j": 2}]


def test_a_unions_default_is_of_its_first_branch(build):
    package = build.avro(
        record(a="int", b=(["bytes", "string"], "x"), d=(["double", "long"], 1))
    )

    for source in ([{"a": 1}], container(record(a="int"), [{"a": 1}])):
        (found,) = package.load(source).to_records()
        assert (found["b"], repr(found["d"])) == (b"x", "1.0")


def test_an_iso_time_keeps_its_nanoseconds(build):
    package = build.avro(record(t={"type": "long", "logicalType": "timestamp-nanos"}))

    data = package.load([{"t": "1970-01-01T00:00:01.123456789Z"}])

    assert data.to_records() == [{"t": 1_123_456_789}]


def test_a_null_duration_is_none(build):
    span = {"type": "fixed", "name": "D", "size": 12, "logicalType": "duration"}
    schema = record(span=["null", span])

    found = build.avro(schema).load(container(schema, [{"span": None}]))

    assert found.to_records() == [{"span": None}]
