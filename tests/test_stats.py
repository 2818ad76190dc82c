"""`stats`: what the data holds, the flags that it suggests, and drift."""

import json
import random
import shlex
import statistics
from collections import Counter
from pathlib import Path

import pytest

from generated import thread, user

from .conftest import array, container, record, runtime, sample, slow_but

SCHEMA = record(
    token="string", city="string", age=["null", "int"], amount="string", day="string",
    zip_code="int", point=array("float"), verdict="string", never=["null", "string"],
    visits=array(record("Visit", at="long", dwell="double")),
    rates={"type": "map", "values": "double"}, y="boolean",
)  # fmt: skip


def rows(count, seed=0, change=lambda row, rng: None):
    rng, found = random.Random(seed), []
    for _ in range(count):
        y = rng.random() < 0.5
        visits = [
            {"at": 1_700_000_000_000 + seed * 10**10 + rng.randrange(10**9), "dwell": rng.expovariate(0.1)}
            for _ in range(rng.randrange(6))
        ]  # fmt: skip
        found.append({
            "token": f"{rng.getrandbits(128):032x}", "city": rng.choice(["Oslo", "Oslo", "Lima", "Pune"]),
            "age": rng.choice([None, rng.randint(18, 80), rng.randint(18, 80)]),
            "amount": f"{rng.uniform(1, 500):.2f}", "day": f"2024-05-{rng.randint(10, 28)}",
            "zip_code": rng.choice([10115, 20095, 80331, 50667]), "point": [rng.random() for _ in range(3)],
            "verdict": "left" if y else "stayed", "never": None, "visits": visits,
            "rates": {"eur": rng.gauss(1, 0.1), "jpy": rng.gauss(150, 5)}, "y": y,
        })  # fmt: skip
        change(found[-1], rng)
    return found


@pytest.fixture(scope="module")
def package(build):
    return build.avro(SCHEMA, "--target", "y")


@pytest.fixture(scope="module")
def checkpoint(package, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m"
    package.Model().calibrate(package.load(rows(1500))).save(path)
    return path


@pytest.fixture
def stats(command):
    def run(package, records, *flags, schema=SCHEMA):
        Path("a.avro").write_bytes(container(schema, records))
        code, out, error = command(package, "stats", "a.avro", *flags)
        assert code == 0, error
        return json.loads(out) if "--json" in flags else out

    return run


def test_the_figures_are_those_of_the_records(package, stats):
    records = rows(400)

    fields = {
        each["path"]: each for each in stats(package, records, "--json")["fields"]
    }

    ages = [each["age"] for each in records if each["age"] is not None]
    assert fields["age"]["present"] == len(ages) / 400
    assert fields["age"]["range"] == {"min": min(ages), "max": max(ages), "median": pytest.approx(statistics.median(ages), abs=1)}  # fmt: skip
    city, count = Counter(each["city"] for each in records).most_common(1)[0]
    assert fields["city"]["frequent"][0] == {"value": city, "share": count / 400}
    assert fields["visits"]["lengths"]["max"] == 5
    assert fields["visits.dwell"]["values"] == sum(len(e["visits"]) for e in records)
    assert fields["visits.at"]["range"]["min"].startswith("2023-11-1")
    assert fields["never"]["present"] == 0
    readings = {"visits.at": "time in ms", "token": "muted", "y": "target", "point": "bag of number and vector:3"}  # fmt: skip
    assert {path: fields[path]["reading"] for path in readings} == readings


def test_the_tree_shows_each_key_on_a_line(package, stats):
    lines = stats(package, rows(400)).splitlines()

    assert lines[0] == "R: 400 examples"
    assert any("[jpy]" in line and "median 1" in line for line in lines)
    assert "└── never set: never" in lines


def test_the_suggestions_can_be_pasted(build, package, stats):
    flags = shlex.split(stats(package, rows(400)).splitlines()[-1])

    assert set(zip(flags[::2], flags[1::2], strict=True)) == {
        ("--exclude", "token"),
        ("--exclude", "verdict"),
        ("--as", "zip_code=category"),
    }
    better = build.avro(SCHEMA, "--target", "y", *flags)
    assert stats(better, rows(400), "--json")["suggestions"] == []


@pytest.mark.parametrize("count", slow_but([5, 300], [5, 40, 300, 2000]))
def test_data_like_the_training_data_has_not_drifted(package, checkpoint, stats, count):
    for seed in (1, 2, 3):
        assert (
            stats(package, rows(count, seed), "-m", checkpoint, "--json")["drift"] == []
        )


def longer_dwells(row, rng):
    for each in row["visits"]:
        each["dwell"] *= 3


@pytest.mark.parametrize(
    ("path", "words", "change"),
    [
        ("visits.dwell", "median 2", longer_dwells),
        ("age", "present in 0%, was 6", lambda row, rng: row.update(age=None)),
        ("city", '"Kyiv" in 100%, was rare or unseen', lambda row, rng: row.update(city="Kyiv")),
        ("visits", "median length 6, was", lambda row, rng: row.update(visits=(row["visits"] * 6)[:6])),
        ("rates[jpy]", "median 1.5", lambda row, rng: row["rates"].update(jpy=row["rates"]["jpy"] / 100 + 0.05)),
        ("rates[eur]", "not a number in 100%", lambda row, rng: row["rates"].update(eur=float("nan"))),
        ("y", "100%, was", lambda row, rng: row.update(y=True)),
    ],
)  # fmt: skip
def test_drift_is_found_where_it_is(package, checkpoint, stats, path, words, change):
    records = rows(500, 1, change)

    (found,) = stats(package, records, "-m", checkpoint, "--json")["drift"]

    assert found["path"] == path
    assert words in found["change"]
    assert stats(package, records, "-m", checkpoint).count("DRIFTED") == 1


def test_keys_that_come_and_go_are_drift(package, checkpoint, stats):
    records = rows(
        300, 1, lambda row, _: row["rates"].update(usd=row["rates"].pop("eur"))
    )

    found = stats(package, records, "-m", checkpoint, "--json")["drift"]

    assert {each["path"]: each["change"] for each in found} == {
        "rates[eur]": "a lost key, which was in 100%",
        "rates[usd]": "a new key, which is in 100%",
    }


def test_drift_follows_a_renamed_field(build, checkpoint, stats):
    schema = json.loads(json.dumps(SCHEMA))
    visits = next(each for each in schema["fields"] if each["name"] == "visits")
    visits |= {"name": "stays", "aliases": ["visits"]}
    records = [e | {"stays": e["visits"]} for e in rows(500, 1, longer_dwells)]
    renamed = build.avro(schema, "--target", "y")

    found = stats(renamed, records, "-m", checkpoint, "--json", schema=schema)["drift"]

    assert [each["path"] for each in found] == ["stays.dwell"]


def trained(package, records):
    package.Model().calibrate(package.load(records)).save("m")
    return "-m", "m", "--json"


def test_drift_follows_a_renamed_map(build, checkpoint, stats):
    schema = json.loads(json.dumps(SCHEMA))
    rates = next(each for each in schema["fields"] if each["name"] == "rates")
    rates |= {"name": "prices", "aliases": ["rates"]}
    records = [e | {"prices": e["rates"] | {"eur": 9.0}} for e in rows(300, 1)]
    renamed = build.avro(schema, "--target", "y")

    found = stats(renamed, records, "-m", checkpoint, "--json", schema=schema)["drift"]

    assert [each["path"] for each in found] == ["prices[eur]"]


def test_what_the_model_does_not_read_is_no_drift(build, stats):
    package = build.avro(SCHEMA, "--target", "y", "--exclude", "rates[usd]")
    flags = trained(package, rows(500))

    def unlabelled_with_a_key(row, rng):
        row.update(y=False, rates=row["rates"] | {"usd": 1.0})

    assert stats(package, rows(500, 1, unlabelled_with_a_key), *flags)["drift"] == []


def test_the_items_of_a_record_are_one_observation(build, stats):
    package = build.avro(SCHEMA, "--each", "visits", "--target", "long=dwell>10")

    def busy(row, rng):
        row["visits"] = [{"at": 0, "dwell": rng.expovariate(0.1)} for _ in range(60)]

    flags = trained(package, rows(80, 0, busy))

    for seed in (1, 2, 3):
        assert stats(package, rows(15, seed, busy), *flags)["drift"] == []


def test_a_keys_share_is_that_of_its_value(build, stats):
    schema = record(m={"type": "map", "values": ["null", "double"]})
    package = build.avro(schema)
    records = [
        {"m": [{}, {"a": None}, {"a": None}, {"a": n}][n % 4]} for n in range(40)
    ]

    fields = stats(package, records, "--json", schema=schema)["fields"]

    assert [each["present"] for each in fields if each["path"] == "m[a]"] == [0.25]
    assert "[a]      25%" in stats(package, records, schema=schema)


def test_a_checkpoint_holds_no_rare_key(package, tmp_path):
    records = rows(30)
    records[0]["rates"]["ann@example.org"] = 1.0

    package.Model().calibrate(package.load(records)).save(tmp_path / "m")

    assert b"example.org" not in (tmp_path / "m").read_bytes()


def test_migrating_forgets_a_field_that_is_now_excluded(build, checkpoint):
    package = build.avro(
        SCHEMA, "--target", "y", "--exclude", "age", "--exclude", "visits"
    )

    profile = package.Model.load(checkpoint, migrate=True).provenance["profile"]

    assert {"city", "y", "rates.value"} <= profile.keys()
    assert not {"age", "visits", "visits.dwell"} & profile.keys()


def test_a_checkpoint_holds_no_strings_and_nothing_excluded(checkpoint):
    model = user.Model().calibrate(sample(user, 50))

    assert b"Oslo" not in checkpoint.read_bytes()
    assert "country" in model.provenance["profile"]
    assert "id" not in model.provenance["profile"]


def test_large_data_is_sampled(package, stats, monkeypatch):
    monkeypatch.setattr(runtime(package, "tools.cli.sampling"), "_ROOM", 50_000)
    records = [each | {"age": n} for n, each in enumerate(rows(3000))]

    found = stats(package, records, "--json")

    assert 100 <= found["sampled"] < 600 < found["examples"] == 3000
    ages = next(each for each in found["fields"] if each["path"] == "age")["range"]
    assert ages["median"] == pytest.approx(1500, abs=300)


def test_values_cannot_steer_the_terminal(package, stats):
    hostile = {"city": "\x1b[2J\x9b\u202e", "rates": {"a\x1b\nb": 1.0}}

    out = stats(package, [each | hostile for each in rows(50)])

    assert all(line.isprintable() for line in out.split("\n"))
    assert r"[a\x1b\nb]" in out


def test_no_examples_is_an_error(package, command):
    Path("a.avro").write_bytes(container(SCHEMA, []))

    assert command(package, "stats", "a.avro")[::2] == (2, "error: the data has no examples\n")  # fmt: skip


def test_a_recursive_type_counts_at_its_first_place():
    leaf = {"text": "c"}
    data = thread.load([{"comments": [{"replies": [leaf, {"replies": [leaf]}]}]}, {}])

    assert repr(data).splitlines() == [
        "Batch of 2 forum.Thread records (title, outcome)",
        "└── comments: 4 Comment (text, votes)",
        "    └── replies: counted above",
    ]


def test_a_models_tree_adds_up_to_its_parameters(each_package):
    model = each_package.Model().calibrate(sample(each_package, 50))

    title, *lines = repr(model).splitlines()

    tops = [line.split()[-1] for line in lines if line[0] in "├└"]
    total = sum(each.numel() for each in model.parameters())
    assert sum(int(each.replace(",", "")) for each in tops) == total
    assert title.endswith(f": {total:,} parameters")
    assert len(lines) < 25


def test_a_table_lines_up_wide_characters_and_leaves_cells_as_they_are():
    rows = [["日本語", "007"], ["across all columns"], ["  a\n", "1e3"]]

    lines = runtime(user, "tools.display.text").table(rows, "<>")

    assert lines == ["日本語  007", "across all columns", "  a\\n   1e3"]
