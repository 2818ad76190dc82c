"""`schemac infer`: schemas that fit their documents, and that keep a person's edits."""

import ast
import gzip
import json
import random
import tracemalloc
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from jsonschema import Draft202012Validator

from .conftest import python

OUT = Path("thing.schema.json")
TEXT, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


def lines(records):
    return "".join(f"{json.dumps(each)}\n" for each in records)


def bare(schema):
    """Without descriptions."""
    hook = lambda e: {k: v for k, v in e.items() if k != "description"}  # noqa: E731
    return json.loads(json.dumps(schema), object_hook=hook)


def fields(schema):
    return bare(schema)["properties"]


def array(items):
    return {"type": "array", "items": items}


def record(**properties):
    return {"type": "object", "properties": properties}


def mapping(values):
    return {"type": "object", "additionalProperties": values}


@pytest.fixture
def infer(schemac):
    """Runs twice, as the same data must change nothing. Records must be valid."""

    def run(data, *flags, name="data.jsonl", valid=True):
        if data is not None:
            Path(name).write_text(data if isinstance(data, str) else lines(data))
        code, run.out, run.err = schemac("infer", name, "-o", OUT, *flags)
        assert code == 0, run.err
        text = OUT.read_text()
        assert "nothing changed" in schemac("infer", name, "-o", OUT, *flags)[1]
        assert OUT.read_text() == text
        validator = Draft202012Validator(schema := json.loads(text))
        for each in data if valid and isinstance(data, list) else ():
            validator.validate(each)
        return schema

    return run


def test_types_formats_and_frequencies(infer):
    first = {"n": 1, "x": 1, "big": 2**70, "at": "2024-01-02T03:04:05Z", "a b": []}
    first |= {"day": "2024-01-02", "no_day": "2024-13-45", "zip": "123", "mixed": 1}
    schema = infer([first, {"n": None, "x": 0.5, "mixed": "secret", "none": None}])

    Draft202012Validator.check_schema(schema)
    assert schema["title"] == "Thing"
    assert fields(schema) == {
        "n": {"type": ["integer", "null"]},
        "x": {"type": "number"},
        "big": INTEGER | {"format": "bigint"},
        "at": TEXT | {"format": "date-time"},
        "a b": array(NULL),
        "day": TEXT | {"format": "date"},
        "no_day": TEXT,
        "zip": TEXT,
        "mixed": {"type": ["string", "integer"]},
        "none": NULL,
    }
    assert schema["properties"]["n"]["description"] == "In 50% of 2."
    assert "schemac compile thing.schema.json" in infer.out


def test_a_value_that_is_sometimes_a_list(infer):
    schema = infer([{"tag": "a", "who": {"id": 1}}, {"tag": ["b"], "who": [{"x": 2}]}])

    for name, item in (("tag", TEXT), ("who", {"$ref": "#/$defs/Who"})):
        assert fields(schema)[name] == {"anyOf": [item, array(item)], "x-always-list": True}  # fmt: skip
    assert bare(schema)["$defs"] == {"Who": record(id=INTEGER, x=INTEGER)}


@pytest.mark.parametrize(
    "key",
    [
        "{}",
        "2024-01-{:02}",
        "1.{}.0",
        "h{}.example.com",
        "/usr/lib/{}",
        "9fe3c0ffee{:02}",
    ],
)
def test_keys_that_look_like_data_make_a_map(infer, key):
    schema = infer([{"m": {key.format(i + j): i for j in (1, 2)}} for i in range(3)])

    assert fields(schema) == {"m": mapping(INTEGER)}


def test_rare_keys_make_a_map_only_if_their_values_are_alike(infer):
    rng, words = random.Random(0), [f"w{a}{b}" for a in "abcdefgh" for b in "stuvwxyz"]
    values = dict(zip(words, [1, "a", True, {"x": 1}] * 16, strict=True))
    schema = infer(
        [
            {
                "id": f"r{i}",
                "words": {f"w{rng.randrange(400)}x": 1, "the": 2},
                "options": {key: values[key] for key in rng.sample(words, 3)},
                "levels": {"50": 1, "99": 2},
                f"seen_{i}x": True,
            }
            for i in range(200)
        ]
    )

    assert list(schema["properties"]) == ["id", "words", "options", "levels"]
    assert schema["additionalProperties"] == {"type": "boolean"}
    assert fields(schema)["words"] == mapping(INTEGER)
    assert fields(schema)["options"]["properties"].keys() == set(words)
    assert fields(schema)["levels"] == record(**{"50": INTEGER, "99": INTEGER})


@pytest.mark.parametrize("rows", [1, 3])
def test_a_wide_table_is_a_record(infer, rows):
    schema = infer([{f"var_{i}": 0.5 for i in range(2000)}] * rows, valid=False)

    assert len(schema["properties"]) == 2000


def thread(depth):
    return {"text": "a", "by": {"text": "b"}, "replies": [thread(depth - 1)] if depth else []}  # fmt: skip


def test_recursion(infer):
    def package(depth):
        needs = {f"1.{depth}.0": {"via": package(depth - 1)}} if depth else {}
        return {"name": "a", "needs": needs}

    schema = infer([{"top": thread(4), "best": thread(0), "package": package(3)}])

    top, package = {"$ref": "#/$defs/Top"}, {"$ref": "#/$defs/Package"}
    assert fields(schema) == {"top": top, "best": top, "package": package}
    assert bare(schema)["$defs"] == {
        "Top": record(text=TEXT, by=record(text=TEXT), replies=array(top)),
        "Package": record(name=TEXT, needs=mapping(record(via=package))),
    }


def test_a_deep_tree_is_the_root_again(infer):
    schema = infer([thread(200)], valid=False)

    assert fields(schema)["replies"] == array({"$ref": "#"})
    assert schema["properties"]["text"]["description"] == "In 100% of 201."


def test_sharing_keys_is_not_recursion(infer):
    pod = {"metadata": {"name": "a"}, "spec": {"image": "b"}}
    job = {"metadata": {"name": "a"}, "spec": {"template": pod}}
    first = {"id": 1, "name": "a", "owner": {"id": 2, "name": "b"}, "job": job}

    assert "$ref" not in json.dumps(infer([first | {"data": {"data": {"x": 1}}}]))


def test_syntax_trees_give_a_small_schema(infer):
    def plain(node):
        if isinstance(node, ast.AST):
            return {"type": type(node).__name__} | {k: plain(v) for k, v in ast.iter_fields(node)}  # fmt: skip
        return list(map(plain, node)) if isinstance(node, list) else node and str(node)

    trees = map(plain, ast.parse(Path(json.decoder.__file__).read_text()).body)
    text = json.dumps(infer(list(trees)))

    assert "$ref" in text
    assert text.count('"description"') < 300


def random_value(rng, depth):
    kind = rng.random() * (1 if depth else 0.5)
    if kind < 0.5:
        return rng.choice([None, True, 1, 2**65, 0.5, 2.0, "", "a", "7", "2024-01-02"])
    if kind < 0.65:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    keys = rng.choice(["ab", "abc", "a", ["~/x", "@a", "a.b"], ["10001", "10002", "a"]])
    return {key: random_value(rng, depth - 1) for key in keys if rng.random() < 0.8}


def keeps(old, new):
    """Whether every property and map of one schema is still in the other."""
    if isinstance(old, dict) and old.keys() & {"properties", "additionalProperties"}:
        new = next((e for e in new.get("anyOf", ()) if "properties" in e), new)
        held = old.get("properties", {})
        return (
            list(new.get("properties", {}))[: len(held)] == list(held)
            and all(keeps(each, new["properties"][k]) for k, each in held.items())
            and ("additionalProperties" in old) <= ("additionalProperties" in new)
        )
    return True


@pytest.mark.parametrize(
    "seeds", [range(20), pytest.param(range(20, 400), marks=pytest.mark.slow)]
)
def test_random_documents(schemac, infer, monkeypatch, seeds):
    for seed in seeds:
        rng = random.Random(seed)
        # Folding half way through a document must lose nothing.
        early = rng.choice([10, 10**6])
        monkeypatch.setattr("schemac.compiler.infer.observing._FOLD_AFTER", early)
        old, new = (
            [{k: random_value(rng, 5) for k in "ab"} for _ in range(rng.randint(1, 12))]
            for _ in range(2)
        )
        OUT.unlink(missing_ok=True)
        before = infer(old)
        Path("new.jsonl").write_text(lines(new))
        assert schemac("infer", "new.jsonl", "-o", OUT)[0] == 0
        after = json.loads(OUT.read_text())

        assert keeps(before, after), seed
        assert all(map(Draft202012Validator(after).is_valid, old)), seed


@pytest.mark.slow
def test_memory_and_the_schema_stay_small_whatever_the_keys(schemac):
    rng = random.Random(0)

    def noise(depth):
        keys = rng.sample("abcdefghijklmnop", 2)
        return {key: noise(depth - 1) for key in keys} if depth else 1

    peaks = []
    for count in (1500, 4500):
        rows = ({"m": {f"k{i}x{j}": j for j in range(20)}, "n": noise(5)} for i in range(count))  # fmt: skip
        Path("d.jsonl").write_text(lines(rows))
        tracemalloc.start()
        code, out, _ = schemac("infer", "d.jsonl")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert code == 0
        assert out.count('"description"') <= 10_000
    assert peaks[1] < 1.3 * peaks[0]


def test_extending_only_adds(schemac, infer):
    infer([{"n": 1, "v": 1, "e": [], "o": {"a": 1}, "t": ["a"], "c": thread(0)}] * 2)
    Path("old.schema.json").write_text(OUT.read_text())
    more = {"n": 0.5, "v": [1], "e": [True], "o": {"10001": 1, "10002": 2}, "new": 1}
    schema = infer([more | {"c": thread(3)}])

    assert fields(schema) == {
        "n": {"type": "number"},
        "v": {"type": ["integer", "array"], "items": INTEGER},
        "e": array({"type": ["null", "boolean"]}),
        "o": record(a=INTEGER) | mapping(INTEGER),
        "t": array(TEXT),
        "c": record(
            text=TEXT,
            by=record(text=TEXT),
            replies=array({"anyOf": [NULL, {"$ref": "#/properties/c"}]}),
        ),
        "new": INTEGER,
    }
    assert "added new" in infer.out
    assert "widened n: number" in infer.out
    report = schemac("diff", "old.schema.json", OUT)[1]
    assert "checkpoints load unchanged" in report.splitlines()[-1]


def test_edits_are_kept(infer):
    edited = record(
        zip=TEXT | {"description": "Postal code. In 3% of 1,000. Five digits."},
        count=INTEGER | {"description": "Mine", "x-unit": "kg"},
        leak=False,
        name=TEXT | {"x-aliases": ["nom"], "enum": ["a"], "title": "Name"},
        tags=array(TEXT),
        prices=mapping({"type": "number"}),
        years=record(**{"2024-01": INTEGER}),
        home={"$ref": "#/$defs/Place"},
        pair={"type": "array", "prefixItems": [TEXT]},
        anything={},
    ) | {"$defs": {"Place": record(city=TEXT)}}
    OUT.write_bytes(json.dumps(edited, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))  # fmt: skip
    data = {"zip": 12345, "count": "3", "leak": {"a": 1}, "nom": "b", "tags": "a"}
    data |= {"prices": {"tea": 1}, "years": {"2024-01": 1}, "pair": [1], "anything": {"a": 1}}  # fmt: skip
    schema = infer([data | {"home": {"city": "a", "floor": 1}}], valid=False)

    edited["properties"]["zip"]["description"] = "Postal code. In 100% of 1. Five digits."  # fmt: skip
    edited["$defs"]["Place"]["properties"]["floor"] = {"description": "In 100% of 1."} | INTEGER  # fmt: skip
    assert json.dumps(schema) == json.dumps(edited)
    assert "#/properties/pair is too intricate" in infer.err


XML = """<?xml version="1.0"?><log>
<order id="007" n="1"><n>2.5</n><item>a</item><item>b</item><paid>true</paid>
  <note>x</note><age></age><ref>12345678901234567890123</ref></order>
<order id="8"><item>c</item><note lang="en">y</note><age> 3 </age>
  <part no="1"><part no="2"><part no="3"/><part no="4"/></part></part></order>
</log>"""


def test_xml(schemac, infer):
    Path("d.xml").write_text(XML)
    code, _, err = schemac("infer", "d.xml")
    assert code == 2
    assert "--record order" in err

    schema = infer(None, "--record", "order", name="d.xml")
    part = {"$ref": "#/$defs/Part"}
    assert (schema["title"], schema["xml"]) == ("Order", {"name": "order"})
    assert fields(schema) == {
        "id": TEXT,
        "@n": INTEGER,
        "n": {"type": "number"},
        "item": array(TEXT),
        "paid": {"type": "boolean"},
        "note": record(**{"lang": TEXT, "#text": TEXT}),
        "age": {"type": ["integer", "null"]},
        "ref": TEXT,
        "part": part,
    }
    assert bare(schema)["$defs"] == {"Part": record(no=INTEGER, part=array(part))}
    assert infer(None, name="d.xml") == schema
    assert schemac("infer", "d.xml", "--record", "item", "-o", OUT)[0] == 2


def test_csv(infer):
    text = ';zip;n;price;ok;a.b;tags;day\n0;007;1;1,5;TRUE;x;"[""a""]";2024-01-02\n1;8;NA;2;false;;[];\n'

    assert fields(infer(text, name="d.csv")) == {
        "zip": TEXT,
        "n": {"type": ["integer", "null"]},
        "price": {"type": "number"},
        "ok": {"type": "boolean"},
        "a.b": {"type": ["string", "null"]},
        "tags": array(TEXT),
        "day": {"type": ["string", "null"], "format": "date"},
    }
    edited = record(a=record(b=INTEGER), is_new={"type": "boolean"})
    OUT.write_text(json.dumps(edited))
    assert infer("a.b,Is new\n1,yes\n", name="d.csv") == edited


def test_a_table_with_no_header_is_refused(schemac, infer):
    Path("d.csv").write_text("1.5,tea\n2.5,milk\n")

    code, _, errors = schemac("infer", "d.csv", "-o", OUT)

    assert (code, OUT.exists()) == (2, False)
    assert "does it lack a header?" in errors
    years = infer("2023,2024\n1,2\n", "--format", "csv", name="d.csv")
    assert [*fields(years)] == ["2023", "2024"]
    assert infer(None, name="d.csv") == years


def test_parquet_in_partitions(infer):
    Path("d/year=2024").mkdir(parents=True)
    columns = {
        "at": pa.array([1, None], pa.timestamp("ns", "UTC")),
        "s": [{"day": date(2024, 1, 2), "cost": [Decimal("1.50")]}] * 2,
        "m": pa.array([[("tea", 1)], []], pa.map_(pa.string(), pa.int8())),
    }
    pq.write_table(pa.table(columns), "d/year=2024/0.parquet")

    assert fields(infer(None, name="d")) == {
        "at": {"type": ["string", "null"], "format": "date-time"},
        "s": record(day=TEXT | {"format": "date"}, cost=array({"type": "number"})),
        "m": mapping(INTEGER),
        "year": INTEGER,
    }


def test_every_way_to_save_documents_gives_one_schema(schemac):
    records = [thread(2), {"text": "no", "n": 1.5}]
    kcat = [{"topic": "t", "partition": 0, "offset": 0, "payload": json.dumps(e)} for e in records]  # fmt: skip
    files = {
        "a.jsonl": lines(records).encode(),
        "b.json": json.dumps(records, indent=2).replace("\n", "\r\n").encode("utf-16"),
        "c.yaml.gz": gzip.compress(yaml.dump_all(records, sort_keys=False).encode()),
        "d.jsonl": lines(kcat).encode(),
    }
    for name, content in files.items():
        Path(name).write_bytes(content)

    ((code, out),) = {schemac("infer", name)[:2] for name in files}
    assert code == 0
    assert json.loads(out)["title"] == "Record"


def test_the_schema_is_not_read_as_data(infer):
    Path("a.json").write_text('{"a": 1}')

    assert fields(infer(None, name=".")) == {"a": INTEGER}


@pytest.mark.parametrize(
    ("data", "output", "flags", "message"),
    [
        ('{"a":1}\n{"a":\n{"a":2}\n', None, [], "d.json: line 2: invalid JSON"),
        ('{"a":1}\n3\n{"a":2}\n', None, [], "line 2: a record must be an object"),
        ("\n", None, [], "there are no records"),
        ('{"a":1}', None, ["--record", "a"], "no file is XML"),
        ("a: [[[1]]]", None, ["--limit", "depth=2"], "over the limit of 2"),
        ('{"a":1}', '{"a": 1}', [], "not a JSON Schema"),
        ('{"a":1}', '{"a": 1}\n{"a": 2}', [], "not a JSON Schema"),
        ('{"a":1}', '{"type": "object", /* a */ "properties": {}}', [], "comments"),
        ('{"a":1}', '{"type": "object", "properties": 3}', [], "not valid"),
    ],
)
def test_refusals_leave_the_output_alone(schemac, data, output, flags, message):
    Path("d.json").write_text(data)
    if output:
        OUT.write_text(output)
    code, _, err = schemac("infer", "d.json", "-o", OUT, *flags)

    assert code == 2
    assert message in err
    assert OUT.read_text() == output if output else not OUT.exists()


def test_bad_records_can_be_skipped(infer):
    assert fields(infer('{"a":1}\n{"b":\n{"a":2}\n', "--on-error", "skip")) == {"a": INTEGER}  # fmt: skip
    assert "skipped 1 bad record; the first: data.jsonl: line 2" in infer.err


def test_it_needs_neither_torch_nor_numba_nor_pyarrow(tmp_path):
    (tmp_path / "d.csv").write_text("a,b\n1,2\n")
    (tmp_path / "d.parquet").write_bytes(b"PAR1")
    script = """
import sys
sys.modules.update(torch=None, numba=None, pyarrow=None)
from schemac.compiler.cli import main
assert "numpy" not in sys.modules
assert [main(["infer", name]) for name in ("d.csv", "d.parquet")] == [0, 2]
"""
    result = python("-c", script, cwd=tmp_path)

    assert result.returncode == 0, result.stderr
    assert "pip install pyarrow" in result.stderr


def test_the_depth_of_lists_within_lists_is_kept(infer):
    line = [[1.5, 2.5], [3.5, 4.5]]

    assert "x-always-list" not in json.dumps(infer([{"at": line}, {"at": [line]}]))


def test_only_real_envelopes_are_opened(infer):
    kcat = {"topic": "t", "partition": 0, "offset": 1, "payload": {"a": 1}}
    others = [{"schema": "click/1", "payload": {"a": 1}}, kcat | {"label": True}]

    assert {*fields(infer([kcat], valid=False))} == {"a"}
    OUT.unlink()
    assert {*fields(infer(others))} == {"schema", "label", *kcat}


def test_an_extension_leaves_converted_values_where_they_were(schemac, infer):
    infer([{"n": 1, "o": {"k": 1.5}}])
    Path("more.jsonl").write_text(lines([{"n": "8", "o": [{"k": 1}]}, {"n": "n/a"}]))

    assert "kept n" in schemac("infer", "more.jsonl", "-o", OUT)[1]
    found = fields(json.loads(OUT.read_text()))
    assert (found["n"], found["o"]["items"]) == (INTEGER, {"$ref": "#/properties/o"})
