"""Protobuf's rules, on inputs small enough to check by eye."""

import datetime
import random
import struct
import timeit

import pytest
import torch

from .conftest import varint

IMPORTS = "".join(
    f'import "google/protobuf/{name}.proto";'
    for name in ("timestamp", "duration", "wrappers", "struct", "any")
)
PROTO2 = 'syntax = "proto2";'
ENUM = "enum E { Z = 0; N = -1; }"


@pytest.mark.filterwarnings("ignore:.*unknown field")
@pytest.mark.parametrize(
    ("schema", "cases"),
    [
        (
            "message M { int32 from = 1; int32 int = 2; int32 torch = 3; }",
            {"08 01 18 03": {"from": 1, "int": 0, "torch": 3}},
        ),
        (
            "message M { M next = 1; int32 v = 2; }",
            {"0a 02 10 05": {"next": {"v": 5}, "v": 0}},
        ),
        (
            "message M { int32 a = 1; optional int32 b = 2; }",
            {"": {"a": 0}, "10 00": {"a": 0, "b": 0}},
        ),
        (
            ENUM + "message M { E e = 1; }",
            {"08" + " ff" * 9 + " 01": {"e": "N"}, "08 07": {"e": 7}},
        ),
        (
            PROTO2 + ENUM + "message M { optional E e = 1; repeated E r = 2; }",
            {"08 00 08 07 12 03 00 07 00": {"e": "Z", "r": ["Z", "Z"]}},
        ),
        (
            "message M { repeated int32 n = 1; }",
            {"0a 02 01 02 08 03 0a 01 04": {"n": [1, 2, 3, 4]}},
        ),
        (
            "message M { map<string, int32> m = 1; }",
            {
                "0a 02 10 05 0a 03 0a 01 6b": {"m": {"": 5, "k": 0}},
                "0a 02 10 01 0a 02 10 02": {"m": {"": 2}},
            },
        ),
        (
            "message P { int32 a = 1; } message M { map<int32, P> m = 1; }",
            {"0a 02 08 01": {"m": {1: {"a": 0}}}},
        ),
        (
            "message P { int32 a = 1; repeated int32 b = 2; } message M { oneof o { P p = 1; int32 n = 2; } }",
            {
                "0a 04 08 01 10 01 0a 02 10 02": {"p": {"a": 1, "b": [1, 2]}},
                "0a 04 08 01 10 01 10 09 0a 02 10 02": {"p": {"a": 0, "b": [2]}},
            },
        ),
        (
            PROTO2
            + "message M { optional int32 a = 1 [default = 7]; required string s = 2; }",
            {"12 01 ff": {"s": b"\xff"}, "": {}},
        ),
        (
            PROTO2 + "message M { repeated group G = 1 { optional int32 a = 2; } }",
            {"0b 10 01 0c 0b 0c": {"g": [{"a": 1}, {}]}},
        ),
    ],
)
def test_wire_rules(build, schema, cases):
    package = build.proto(schema, "--root", "M")
    data = package.load([bytes.fromhex(each) for each in cases])

    assert data.to_records() == list(cases.values())
    assert package.Model().calibrate(data).embed(data).isfinite().all()


def test_empty_messages_are_told_from_absent_ones(build):
    package = build.proto(
        "message Ping {} message M { Ping p = 1; repeated Ping q = 2; }"
    )
    data = package.load(
        [b"", bytes.fromhex("0a 00 12 00 12 00"), b"\x0a\x00", b"\x12\x00"]
    )

    assert data.to_records()[:2] == [{"q": []}, {"p": {}, "q": [{}, {}]}]
    assert torch.pdist(package.Model().embed(data)).min() > 0.01


def test_integers_stay_exact(build):
    package = build.proto("message M { uint64 u = 1; sfixed64 s = 2; }")
    data = package.load(
        [b"\x08" + varint(2**64 - 1) + b"\x11" + struct.pack("<q", -(2**63))]
    )

    assert data.table(package.loader.M).u.values.tolist() == [2**64 - 1]
    assert data.to_records() == [{"u": 2**64 - 1, "s": -(2**63)}]


def test_well_known_types_take_every_notation(build):
    package = build.proto(
        IMPORTS
        + "message M { google.protobuf.Timestamp t = 1; google.protobuf.Duration d = 2;"
        "google.protobuf.Int64Value i = 3; google.protobuf.Struct s = 4; }"
    )
    extra = {"a": [1.5, None, {"b": True}], "c": "text"}
    exact = {
        "t": {"seconds": 60, "nanos": 500_000_000},
        "d": {"seconds": 2, "nanos": 0},
        "i": 0,
        "s": extra,
    }
    as_json = {"t": "1970-01-01T00:01:00.5Z", "d": "2s", "i": "0", "s": extra}
    moment = datetime.datetime(1970, 1, 1, 0, 1, 0, 500_000, datetime.UTC)
    as_python = exact | {"t": moment, "d": datetime.timedelta(seconds=2)}

    assert package.load([exact, as_json, as_python]).to_records() == [exact] * 3


def test_any_gives_its_type_and_payload(build):
    package = build.proto(
        IMPORTS + "message M { google.protobuf.Any a = 1; int32 n = 2; }"
    )
    data = package.load(
        [{"a": {"@type": "x/M", "n": 1}}, {"a": {"@type": "x/Other", "n": 1}}]
    )

    assert [each["a"] for each in data.to_records()] == [
        {"type_url": "x/M", "value": b"\x10\x01"},
        {"type_url": "x/Other", "value": b'{"n": 1}'},
    ]


def test_extensions_come_from_the_named_files(build):
    base = build.write("base.proto", PROTO2 + "message Base { extensions 10 to 20; }")
    more = base.with_name("more.proto")
    more.write_text(
        PROTO2
        + 'package x; import "base.proto"; extend Base { optional int32 n = 10; }'
    )

    package = build.files(base, more, "--target", "[x.n]")

    assert package.load([b"\x50\x03", {"[x.n]": 4}]).to_records() == [
        {"[x.n]": 3},
        {"[x.n]": 4},
    ]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (
            {"items": [{"n": "x"}]},
            "record 1, field items.n: expected a number, got 'x'",
        ),
        ({"items": [{"n": 2**31}]}, "field items.n: .*range"),
        ({"items": [{"n": 1.5}]}, "field items.n: expected a whole number"),
        ({"items": {"n": 1}}, "field items: expected a list"),
        ({"e": "NN"}, "field e: E has no value 'NN'; did you mean 'N'"),
        (
            {"itms": []},
            "none of the names, such as 'itms', is in M; did you mean 'items'",
        ),
        (7, "expected a M, got 7"),
    ],
)
def test_a_bad_dict_names_its_field(small, record, message):
    with pytest.raises(small.DataError, match=message):
        small.load([record])


def test_a_message_object_of_another_type_is_refused(build, small):
    other = build.proto("message Other {}").message()

    with pytest.raises(small.DataError, match="expected M, got Other"):
        small.load([other()])


@pytest.fixture(scope="module")
def small(build):
    return build.proto(
        ENUM + "message I { int32 n = 1; } message M { repeated I items = 1; E e = 2; }"
    )


def test_a_bad_any_or_float_is_refused(build):
    package = build.proto(
        IMPORTS
        + "message M { google.protobuf.Any a = 1; float f = 2; google.protobuf.Timestamp t = 3; }"
    )

    for bad, message in (
        ({"a": {"@type": "x/google.protobuf.Timestamp"}}, "field a: .* needs 'value'"),
        ({"a": {"@type": "x/M", "f": "x"}}, "field a: .*float"),
        ({"a": {"@type": 5}}, "field a: expected a URL"),
        ({"f": "1e999"}, "field f: .* out of range"),
        ({"f": 1e39}, "field f: .* out of range for a float"),
    ):
        with pytest.raises(package.DataError, match=message):
            package.load([bad])
    with pytest.warns(package.DataWarning, match="1 unknown field, such as 'new'"):
        data = package.load([{"a": {"@type": "x/M", "new": 1, "f": 2}}])
    assert data.to_records()[0]["a"]["value"] == b"\x15\0\0\0\x40"
    assert package.load([{"f": 3.4028235e38}]).to_records() == [
        {"f": (2 - 2**-23) * 2**127}
    ]


@pytest.mark.parametrize(
    ("key", "keys"),
    [
        ("int32", [0, -1, 2**31 - 1, -(2**31), *range(1, 3000)]),
        ("sfixed32", [0, -1, 7]),
        ("sint32", [0, -1, 1, -(2**31)]),
        ("int64", [-1, 2**32 - 1, *range(0, 2**42, 2**32)]),
        ("uint64", [0, 2**63, 2**64 - 1]),
        ("bool", [False, True]),
        ("string", ["", "é", "a" * 40, "a" * 39 + "b", *map(str, range(3000))]),
    ],
)
def test_a_key_sent_again_replaces_its_value(build, key, keys):
    package = build.proto(
        f"message P {{ map<{key}, int32> m = 1; }} message M {{ P a = 1; P b = 2; }}",
        *("--root", "M"),
    )
    message, rng = package.load.__self__.message, random.Random(0)

    def entry():
        holder = {"m": {rng.choice(keys): rng.randrange(100)}}
        return message(**{rng.choice("ab"): holder}).SerializeToString()

    # Joined messages are merged, so the entries of the two maps come interleaved.
    payloads = [b"".join(entry() for _ in range(n)) for n in (1, 2, 9000, 50, 9)]

    records = package.load(payloads, format="single").to_records()

    for record, payload in zip(records, payloads, strict=True):
        fields = message.FromString(payload).ListFields()
        assert record == {field.name: {"m": dict(p.m)} for field, p in fields}
    pairs = sum(len(each["m"]) for record in records for each in record.values())
    assert len(package.load(payloads).table(package.loader.P).m.rows) == pairs


def test_regular_keys_cost_no_more_than_others(build):
    package = build.proto("message M { map<uint64, bool> m = 1; }")

    def seconds(step):
        entries = (b"\x08" + varint(key) for key in range(0, 2**16 * step, step))
        payload = b"".join(b"\x0a" + varint(len(each)) + each for each in entries)
        return min(timeit.repeat(lambda: package.load([payload]), number=1, repeat=3))

    assert max(map(seconds, [2**32, 2**32 + 1, 2**48])) < 10 * seconds(1)
