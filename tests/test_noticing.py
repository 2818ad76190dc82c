"""What calibration notices about a field, and the flags that it suggests."""

import base64
import logging
import random
import re
import shlex
import uuid

import numpy as np
import pytest

from schemac.runtime.data.columns import Strings
from schemac.runtime.leaves.noticing import epoch_unit, is_serial, opaque_kind

from .conftest import array, differ, embed, record, same

NOW = 1_700_000_000
WORDS = ["books", "games", "music", "tools", "shoes", "lamps", "pizza", "hotel"]


def token(rng):
    return str(uuid.UUID(int=rng.getrandbits(128)))


def words(rng, count, separator=" "):
    return separator.join(rng.choices(WORDS, k=count))


def digits(rng, count=8):
    return rng.randrange(10 ** (count - 1), 10**count)


def kind_of(name, make, count=400):
    rng = random.Random(0)
    values = [make(rng) for _ in range(count)]
    column = Strings.of([e if isinstance(e, bytes) else e.encode() for e in values])
    return opaque_kind(column, np.arange(count), name)


OPAQUE = {
    "uuid": token,
    "template": lambda r: f"user-{r.randrange(10**6)}",
    "short hex": lambda r: r.randbytes(4).hex(),
    "digest": lambda r: r.randbytes(32).hex(),
    "prefixed token": lambda r: b"cus_" + base64.b32encode(r.randbytes(15)),
    "raw trace id": lambda r: r.randbytes(16),
    "raw span id": lambda r: r.randbytes(8),
    "blob": lambda r: r.randbytes(r.randint(500, 900)),
    "base64": lambda r: base64.b64encode(r.randbytes(r.randint(500, 900))),
}
TELLING = {
    "sentences": lambda r: words(r, 9),
    "sentences of one length": lambda r: f"{words(r, 3)} {digits(r)}",
    "Chinese": lambda r: "".join(chr(0x4E00 + r.randrange(999)) for _ in range(99)),
    "Latin-1": lambda r: f"café {words(r, 9)}".encode("latin-1"),
    "Windows-1251": lambda r: f"заказ номер {digits(r)}".encode("cp1251"),
    "URLs": lambda r: f"https://shop.example/{words(r, 1)}/{digits(r)}",
    "URLs of one form": lambda r: f"https://shop.example/item/{digits(r)}",
    "paths": lambda r: f"/{words(r, 2, '/')}/{digits(r)}",
    "slugs": lambda r: f"top-10-{words(r, 12, '-')}",
    "domains": lambda r: f"{r.randbytes(8).hex()}.{r.choice(['ru', 'de'])}",
    "e-mail": lambda r: f"user{digits(r)}@example.com",
    "IP addresses": lambda r: ".".join(str(r.randrange(256)) for _ in range(4)),
    "amounts": lambda r: f"{r.uniform(0, 1e5):.2f}",
    "whole amounts": lambda r: str(r.randrange(-(10**6), 10**6)),
    "amounts with a unit": lambda r: f"{r.randrange(10**6)}ms",
    "a rare prefix": lambda r: f"{'x' if r.random() < 0.03 else 'u'}-{digits(r)}",
    "a rare word": lambda r: token(r) if r.random() < 0.97 else "guest",
    "recurring uuids": lambda r: token(random.Random(r.randrange(100))),
}


@pytest.mark.parametrize("case", OPAQUE)
def test_opaque_values_are_recognised_whatever_their_name(case):
    assert kind_of("x", OPAQUE[case])
    assert not kind_of("x", OPAQUE[case], count=20)


@pytest.mark.parametrize("case", TELLING)
def test_values_whose_parts_mean_something_are_not_opaque(case):
    assert not kind_of("x", TELLING[case])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("id", True), ("orderId", True), ("id.long", True), ("paid", False)],
)
def test_plain_numbers_are_identifiers_only_by_name(name, expected):
    rows = np.arange(100)

    assert is_serial(rows + 1, rows, name) == expected
    assert bool(kind_of(name, lambda rng: str(digits(rng)))) == expected
    assert not is_serial(rows % 20 + 1, rows, name)


@pytest.mark.parametrize(
    ("name", "scale", "unit"),
    [
        ("start_time_unix_nano", 10**9, "ns"),
        ("createdAt", 1, "s"),
        ("last_modified", 1, "s"),
        ("price_updated_at", 1, "s"),
        ("ts", 10**6, "us"),
        ("x", 10**3, "ms"),
        ("x", 1, None),
        ("from_id", 1, None),
        ("bytes_used", 1, None),
        ("disk_size", 10**3, None),
        ("cpu_time_ns", 1, None),
        ("elapsed", 1, None),
        ("time", 10, None),
    ],
)
def test_epoch_times_are_told_by_name_and_size(name, scale, unit):
    values = (NOW + 9999 * np.arange(100)) * scale * (np.arange(100) % 2)

    assert epoch_unit(values, name) == unit


@pytest.fixture
def flags(caplog):
    """The `--as` values that calibrating on some records suggests."""

    def calibrate(package, records):
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            package.Model().calibrate(package.load(records))
        found = [re.search(r"--as (.*)", each) for each in caplog.messages]
        return sorted(shlex.split(each[1])[0] for each in found if each)

    return calibrate


def test_muted_values_change_nothing_but_their_presence_does(build):
    schema = """message Span { bytes trace = 1; }
        message M { string ref = 1; int64 id = 2; fixed64 h = 3; repeated Span spans = 4; }"""
    rng = random.Random(0)

    def make(n):
        spans = [{"trace": rng.randbytes(16)}] * 3
        return {"ref": token(rng), "id": n, "h": rng.getrandbits(64), "spans": spans}

    seen, package = [make(n + 1) for n in range(60)], build.proto(schema)
    fresh = [make(1000 + n) for n in range(3)]

    assert same(embed(package, seen[:3] + fresh, seen))
    assert differ(embed(package, [seen[0], seen[0] | {"ref": ""}], seen))

    kinds = "ref=text", "id=number", "h=number", "spans.trace=text"
    told = build.proto(schema, *(f"--as={each}" for each in kinds))
    changed = [seen[0] | {name: seen[30][name]} for name in seen[0]]
    assert differ(embed(told, [seen[0], *changed], seen))


def test_an_absent_identifier_is_not_a_muted_one(build):
    package = build.proto("message M { optional int64 id = 1; }")
    seen = [{"id": n} for n in range(1, 60)]

    assert differ(embed(package, [{"id": 5}, {}], seen))


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [([3] * 12, 3), ([3, 0] * 12, 3)]
    + [(each, None) for each in ([3] * 12 + [2], [1] * 12, [3] * 4)],
)
def test_a_list_of_constant_length_is_a_vector_too(numbers, lengths, expected):
    model = numbers.Model().calibrate(
        numbers.load([{"xs": [0.5] * n} for n in lengths])
    )

    second = model.network.r.xs.second
    assert (second and second.length) == expected


@pytest.fixture(scope="module")
def numbers(build):
    return build.avro(record(xs=array("float")))


PROTO = """package shop;
message Tag { string ref = 1; map<string, string> refs = 2; int32 n = 3; }
message Item { string ref = 1; Tag tag = 2; repeated float xs = 3; repeated Item parts = 4; }
message M { string who = 1; int64 at = 2; string day = 3; Tag tag = 4; repeated Item items = 5;
            map<string, int64> seen = 6; oneof by { int64 user_id = 7; bool guest = 8; } }"""


def shop(rng, n):
    def tag():
        return {"ref": token(rng), "refs": {"a": token(rng)}}

    def item(*parts):
        return {"ref": token(rng), "tag": tag(), "xs": [1, n], "parts": list(parts)}

    return {
        "who": f"c{n // 2}",
        "at": NOW + n,
        "day": f"2024-05-{n % 20 + 10}",
        "tag": tag(),
        "items": [item(item())],
        "seen": {"a": 1000 * NOW + n},
        "user_id": n + 1,
    }


@pytest.mark.parametrize(
    "options",
    [
        [],
        pytest.param(
            ["--as=tag.n=category", "--as=items.tag.ref=category"],
            marks=pytest.mark.slow,
        ),
        ["--group-by=who", "--time=at", "--as=at=timestamp:s"],
        pytest.param(["--each=items"], marks=pytest.mark.slow),
    ],
)
def test_suggested_flags_compile_and_settle_the_matter(build, flags, options):
    rng = random.Random(0)
    records = [shop(rng, n) for n in range(80)]

    found = flags(build.proto(PROTO, *options), records)

    assert {"seen.value=number", "user_id=number"} < set(found)
    assert {each.rpartition(".")[2] for each in found} > {"ref=text"}
    told = build.proto(PROTO, *options, *(f"--as={each}" for each in found))
    assert not flags(told, records)


def test_suggested_flags_compile_for_avro(build, flags):
    texts = {"type": "map", "values": "string"}
    schema = record(
        "shop.R",
        id=["long", "string"],
        pay=["null", record("Card", ref="string", more=texts), "int"],
        spare=["null", "Card"],
        a=texts,
        b=texts,
        grid=array(array("double")),
        rows={"type": "map", "values": array("float")},
        mixed=array(["string", "int"]),
    )
    rng = random.Random(0)

    def make(n):
        return {
            "id": n + 1,
            "pay": {"ref": token(rng), "more": {"k": token(rng)}},
            "spare": None,
            "a": {"k": token(rng)},
            "b": {"k": "plain"},
            "grid": [[1.0, n]],
            "rows": {"k": [1.0, 2.0, n]},
            "mixed": [token(rng)],
        }

    records = [make(n) for n in range(40)]

    found = flags(build.avro(schema), records)

    assert len(found) == 5, found
    assert not flags(build.avro(schema, *(f"--as={each}" for each in found)), records)


def test_train_says_what_it_muted(build, command, tmp_path):
    package = build.avro(record(ref="string", y="boolean"), "--target=y")
    lines = [
        f'{{"ref": "user-{n}", "y": {str(n % 3 == 0).lower()}}}' for n in range(60)
    ]
    (tmp_path / "d.jsonl").write_text("\n".join(lines))

    code, _, errors = command(
        package, "train", "d.jsonl", "-o", "m", "--epochs=1", "-q"
    )

    assert code == 0
    assert errors.count("'ref' looks like an identifier, so it is muted") == 1
    assert "--as ref=text" in errors
