"""Reading JSON, YAML and XML: values against their libraries, drift, damage and limits."""

import datetime
import gzip
import io
import json
import math
import random
import re
import struct
import warnings
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ruamel.yaml import YAML

from . import random_documents
from .conftest import runtime, slow_but

STRING, INTEGER, NUMBER = ({"type": each} for each in ("string", "integer", "number"))
SCHEMA = {
    "title": "Rule",
    "xml": {"name": "rule"},
    "properties": {
        "id": STRING | {"x-aliases": ["key"]},
        "level": INTEGER,
        "score": NUMBER,
        "on": {"type": "boolean"},
        "tags": {"type": "array", "items": STRING},
        "price": {"properties": {"unit": STRING, "#text": NUMBER}},
        "counts": {"additionalProperties": INTEGER},
        "child": {"$ref": "#"},
        "any": {},
        "secret": False,
    },
}
RECORDS = [
    {"id": "é1", "level": 3, "on": True, "tags": ["a", "b"], "child": {"score": 1.5}},
    {"id": "no", "tags": ["c"], "price": {"unit": "EUR", "#text": 2.5}},
]
TEXTS = {
    "jsonl": "".join(json.dumps(e, ensure_ascii=False) + "\n" for e in RECORDS),
    "json": json.dumps(RECORDS, ensure_ascii=False, indent=2),
    "yaml": """\
# Two rules.
id: é1
level: 3
on: true
tags: [a, b]
child: {score: 1.5}
---
id: no
tags:
  - c
price: {unit: EUR, "#text": 2.5}
""",
    "xml": """\
<?xml version="1.0" encoding="UTF-8"?>
<rules xmlns="urn:example">
  <rule id="é1" on="true"><level> 3 </level>
    <tags>a</tags><child score="1.5"/><tags><![CDATA[b]]></tags>
  </rule>
  <group><rule id="no"><tags>c</tags><price unit="EUR">2.5</price></rule></group>
</rules>
""",
}


@pytest.fixture(scope="module")
def rules(build):
    return build.documents(SCHEMA)


def read(package, source, **options):
    """The records, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        source = source.encode() if isinstance(source, str) else source
        records = package.load(source, **options).to_records()
    return records, [str(each.message) for each in caught]


def refusal(package, source, **options):
    with pytest.raises(package.DataError) as caught:
        read(package, source, **options)
    return str(caught.value)


@pytest.mark.parametrize("seed", slow_but([0, 1], range(12)))
def test_random_documents_load_as_json_and_yaml_read_them(build, seed):
    rng = random.Random(seed)
    package = build.documents(schema := random_documents.random_schema(rng))
    records = [random_documents.random_value(rng, schema, schema) for _ in range(150)]
    lines = "\n".join(random_documents.spelled(rng, each) for each in records)
    writer = YAML(typ="safe", pure=True)
    writer.dump_all(records[:30], as_yaml := io.BytesIO())

    assert read(package, lines) == (records, [])
    assert read(package, json.dumps(records, indent=1)) == (records, [])
    assert read(package, records) == (records, [])
    expected = list(writer.load_all(as_yaml.getvalue()))
    assert read(package, as_yaml.getvalue(), format="yaml") == (expected, [])


def test_sound_lines_need_no_python(rules, monkeypatch):
    monkeypatch.delattr(
        runtime(rules, "formats.documents.conforming").Conformer, "line"
    )
    line = r'{"tags": "\u00e9", "score": 1, "any": [{"a": null}], "secret": [{}], "on": null}'

    expected = {"score": 1.0, "tags": ["é"], "any": [{"a": None}]}
    assert read(rules, f"{line}\r\n\r\n{line}") == ([expected] * 2, [])


def test_numbers_are_rounded_as_python_rounds_them(rules):
    rng = random.Random(0)
    texts = ["0.0", "-0.0", "1e999", "-1e-999", "5e-324", "2.4703282292062327e-324", "2.4703282292062328e-324"]  # fmt: skip
    texts += ["2.2250738585072011e-308", "1.7976931348623158e308", "1.7976931348623159e308", "1e23", "1" + "0" * 400]  # fmt: skip
    texts += ["9007199254740993", "9007199254740993.0", "0." + "3" * 40, "-Infinity", "18446744073709551617.0"]  # fmt: skip
    for _ in range(4000):
        digits = rng.randrange(10 ** rng.randint(1, 18))
        texts.append(f"{digits}e{rng.randint(-345, 310)}")
        # Halfway between two doubles.
        half = Decimal(2 * rng.randrange(2**52, 2**53) + 1) * Decimal(2) ** rng.randint(-3, 8)  # fmt: skip
        texts += [f"{half}e0", repr(random_documents.scalar(rng, "number"))]

    records, _ = read(rules, "".join(f'{{"score": {each}}}\n' for each in texts))

    bits = struct.Struct("d").pack
    assert [t for t, r in zip(texts, records, strict=True) if bits(r["score"]) != bits(float(t))] == []  # fmt: skip
    assert math.isnan(read(rules, '{"score": NaN}\n{}')[0][0]["score"])


@pytest.mark.parametrize("suffix", TEXTS)
def test_files_as_people_save_them(rules, tmp_path, suffix):
    text, path = TEXTS[suffix], tmp_path / f"rules.{suffix}"
    forms = [
        text.encode(),
        text.rstrip().encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode("utf-16"),
        text.replace("\n", "\r").encode(),
        f"\n\n{text}\n \n\x1a".replace("\n", "\r\n").encode("utf-8-sig"),
        gzip.compress(text.encode()),
    ]
    if suffix == "xml":
        forms += [text.replace("UTF-8", e).encode(e) for e in ("cp1252", "gb18030")]
        forms.append(text.replace("UTF-8", "utf-16").encode())

    for data in forms:
        path.write_bytes(data)
        assert read(rules, path) == read(rules, data) == (RECORDS, []), data[:40]


def test_a_folder_of_several_formats_with_partitions(rules, tmp_path):
    for suffix, text in TEXTS.items():
        (folder := tmp_path / "score=0.5").mkdir(exist_ok=True)
        (folder / f"rules.{suffix}").write_text(text, encoding="utf-8")

    assert read(rules, tmp_path) == ([e | {"score": 0.5} for e in RECORDS] * 4, [])

    (tmp_path / "README.md").write_text("# Rules\n\nNote: they are made up.")
    assert "README.md: not JSON, YAML, XML" in refusal(rules, tmp_path)


@pytest.mark.parametrize("as_lines", [True, False])
def test_drift_is_converted_or_counted(rules, as_lines):
    cases = {
        '{"id": 1.10, "level": "12", "score": "1e3", "on": "True"}': {"id": "1.10", "level": 12, "score": 1000, "on": True},
        '{"key": true, "level": 3.0, "tags": "a", "on": 0}': {"id": "true", "level": 3, "tags": ["a"], "on": False},
        '{"id": ["x"], "level": "", "child": [], "tags": [1]}': {"id": "x", "tags": ["1"]},
        '{"level": 1.5, "tags": [{}, "a"], "child": "none", "new": 1}': {"tags": ["a"]},
        '{"level": 9223372036854775808, "counts": {"a": "n/a", "b": 1}}': {"counts": {"a": None, "b": 1}},
        '{"id": "a", "id": "b", "tags": ["a"], "tags": ["b"], "level": NaN}': {"id": "b", "tags": ["b"]},
        '{"id": "cut \\ud83d", "on": true, "new": {"a": [1]}, "gone": null, "secret": 1}': {"id": "cut \ufffd", "on": True},
    }  # fmt: skip
    text = "\n".join(cases) if as_lines else f"[{','.join(cases)}]"

    records, warned = read(rules, text)

    assert records == list(cases.values())
    assert warned == [
        "input: ignored 2 unknown fields, such as 'new'",
        "input: Rule.level: read 2 values of another type as absent",
        "input: Rule.tags: read 1 value of another type as absent",
        "input: Rule.child: read 1 value of another type as absent",
        "input: Rule.counts.value: read 1 value of another type as absent",
    ]


def test_a_folders_drift_is_summed(rules, tmp_path):
    for number in range(5):
        (tmp_path / f"{number}.yaml").write_text(f"level: high\nnew{number}: 1")

    assert read(rules, tmp_path)[1] == [
        f"{tmp_path}/0.yaml and 4 other files: ignored 5 unknown fields, such as 'new0', 'new1', 'new2'",
        f"{tmp_path}/0.yaml and 4 other files: Rule.level: read 5 values of another type as absent",
    ]


def test_new_keys_are_counted_across_chunks(rules):
    line = json.dumps({"id": "x" * 500, "child": {"levle": 1}}) + "\n"

    records, warned = read(rules, line * 6000)

    assert len(records) == 6000
    assert warned == ["input: ignored 6,000 unknown fields, such as 'levle'; did you mean 'level'?"]  # fmt: skip


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"id": "a"}\n\n{"id": }\n{"id": "b"}', "record 2, line 3: invalid JSON at column 8"),
        ('{"id": "a"}\n{"other": 1}\n{"id": "b"}', "record 2, line 2: none of the names, such as 'other', is in Rule"),
        ('{"id": "a"}\n7\n{"id": "b"}', "record 2, line 2: expected a Rule, got 7"),
        ('{"id": "a"}\n{"id": "\udcff"}\n{"id": "b"}', "record 2, line 2: the text is not valid"),
        ("id: a\n---\nid: [\n---\nid: b", "record 2, line 4: invalid YAML"),
        ("id: a\n---\nid: c\nid: d\n---\nid: b", "record 2, line 4: the key 'id' appears twice"),
        ("id: a\n---\nany: &x [*x]\n---\nid: b", "record 2, line 3: the alias *x is undefined"),
        ("id: a\n---\nid: \udcff\n---\nid: b", "record 2, line 3: the text is not valid"),
        ('<a><rule id="a"/>\n<rule other="1"/><rule id="b"/></a>', "record 2, line 2: none of the names"),
    ],
)  # fmt: skip
def test_a_bad_record_costs_only_itself(rules, text, reason):
    data = text.encode(errors="surrogateescape")

    assert reason in refusal(rules, data)
    records, (warning,) = read(rules, data, on_error="skip")
    assert records == [{"id": "a"}, {"id": "b"}]
    assert "skipped 1 bad record of 3" in warning


@pytest.mark.parametrize(
    "text", ['<a><rule id="a"/><rule></a><rule id="b"/>', "- id: a\n- id: [}\n- id: b"]
)
def test_damage_that_hides_records_is_never_skipped(rules, text):
    assert "they are not skipped" in refusal(rules, text, on_error="skip")


@pytest.mark.parametrize("suffix", TEXTS)
def test_a_compressed_file_that_is_cut_is_noticed(rules, suffix):
    data = gzip.compress(TEXTS[suffix].encode(), compresslevel=0)[:-20]

    assert re.search("cut short|invalid JSON", refusal(rules, data))
    assert read(rules, data, on_error="skip")[0] == RECORDS[: 1 + (suffix == "xml")]


def test_limits(rules):
    texts = '{}\n{"child": {"child": {"child": {}}}, "tags": ["a", "b", "c"]}', "{}\n---\nchild: {child: {child: {}}}\ntags: [a, b, c]", "<rule><child><child><child/></child></child><tags/><tags/><tags/></rule>"  # fmt: skip
    limits = {"depth": (3, "depth of nesting"), "items": (2, "number of items"), "record_bytes": (30, "record's size")}  # fmt: skip

    for text, name in zip(texts, ("json", "yaml", "xml"), strict=True):
        assert read(rules, text, format=name, limits=rules.Limits(depth=4, items=3))[0]
        for limit, (most, reason) in limits.items():
            options = {"format": name, "limits": rules.Limits(**{limit: most})}
            assert reason in refusal(rules, text, **options)
    assert "nest" in refusal(rules, '{}\n{"any": ' + "[" * 10**5 + "]" * 10**5 + "}")


def test_yaml_follows_version_1_2(rules):
    text = """\
any:
  - [no, Yes, on, y, 010, 0o17, 0x1F, 1:30, 1e3, .5, -.inf, ~, Null, True, "1", !!str 2, !!int "3"]
  - &base {a: 1, b: 2}
  - {<<: *base, b: 3}
  - |
    two
    lines
"""
    expected = YAML(typ="safe", pure=True).load(text)

    assert read(rules, text) == ([expected], [])
    assert expected["any"][0][:5] == ["no", "Yes", "on", "y", 10]
    # Where a string is expected, a number is its text. A key always is.
    assert read(rules, "tags: [010, 1.10, 2024-01-05]\ncounts: {010: 1, true: 2}")[
        0
    ] == [{"tags": ["010", "1.10", "2024-01-05"], "counts": {"010": 1, "true": 2}}]


def test_a_yaml_tag_is_only_data(rules, tmp_path):
    tag = "tag:yaml.org,2002:python/object/apply:os.mkdir"
    text = f"any: [!Ref x, !<{tag}> ['{tmp_path}/made']]"

    assert read(rules, text)[0] == [
        {"any": [{"!Ref": "x"}, {tag: [f"{tmp_path}/made"]}]}
    ]
    assert not (tmp_path / "made").exists()


def test_aliases_and_entities_cannot_expand_or_read_files(rules, tmp_path):
    levels = [f"  - &a{i + 1} [{f'*a{i}, ' * 9}]" for i in range(12)]
    assert "aliases repeat" in refusal(rules, "\n".join(["any:\n  - &a0 x", *levels]))

    (other := tmp_path / "other.dtd").write_text('<!ENTITY e "secret">')
    cases = {
        f'[<!ENTITY e SYSTEM "{other.as_uri()}">]': "in another file",
        f'[<!ENTITY % p SYSTEM "{other.as_uri()}"> %p;]': "in another file",
        f'SYSTEM "{other.as_uri()}"': "in another file",
        '[<!ENTITY d "ha"><!ENTITY e "&d;&d;">]': "holds other entities",
        f'[<!ENTITY e "{"a" * 1000}">]': "over 256 characters",
    }
    for declaration, reason in cases.items():
        for body in ("<rule><id>&e;</id></rule>", '<rule id="&e;"/>'):
            assert reason in refusal(rules, f"<!DOCTYPE rule {declaration}>{body}")
    text = '<!DOCTYPE rule [<!ENTITY e "&#233;">]><rule id="&e;&amp;"/>'
    assert read(rules, text)[0] == [{"id": "é&"}]


def test_xml_elements_take_the_shape_of_their_fields(rules):
    text = """<rule xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:schemaLocation="x">
        <id lang="en">007</id><level xsi:nil="true"/><score/><price>2</price><child/>
        <counts a="1"><b>2</b></counts><any k="v">one <b>2</b> two<b>x</b></any></rule>"""

    assert read(rules, text) == (
        [{"id": "007", "price": {"#text": 2}, "child": {}, "counts": {"a": 1, "b": 2}, "any": {"k": "v", "b": [2, "x"], "#text": "one two"}}],
        ["input: ignored 1 unknown field, such as '@lang'"],
    )  # fmt: skip
    for text in ("<other><a/></other>", '<other id="1"/>', "<other>denied</other>"):
        assert "there is no <rule> in this <other>" in refusal(rules, text)
    assert read(rules, "<rules>\n</rules>") == ([], [])


def test_messages_tables_and_envelopes(rules, tmp_path):
    lines = [json.dumps(each).encode() for each in RECORDS]
    envelopes = [{"topic": "t", "partition": 0, "offset": 1, "payload": e.decode()} for e in lines]  # fmt: skip
    table = pa.Table.from_struct_array(pa.array(RECORDS))
    pq.write_table(table, tmp_path / "rules.parquet")
    (tmp_path / "rules.csv").write_text(
        'id;level;on;tags;child.score;price.unit;price.#text\né1;3;TRUE;"[""a"",""b""]";1,5;;\nno;;;"[""c""]";;EUR;2,5\n',
        encoding="utf-8",
    )

    assert read(rules, lines) == (RECORDS, [])
    assert read(rules, [b"\0\0\0\0\1" + each for each in lines]) == (RECORDS, [])
    assert read(rules, "\n".join(map(json.dumps, envelopes))) == (RECORDS, [])
    assert read(rules, table) == (RECORDS, [])
    assert read(rules, pd.json_normalize(RECORDS).to_dict("records")) == (RECORDS, [])
    assert read(rules, pd.json_normalize(RECORDS)) == (RECORDS, [])
    assert read(rules, tmp_path) == (RECORDS * 2, [])
    assert read(rules, pd.DataFrame({"id": [10115, None]}))[0] == [{"id": "10115"}, {}]

    time = datetime.datetime(2024, 5, 31, 12, tzinfo=datetime.UTC)
    counts = pa.array([None, [(1, 2)]], pa.map_(pa.int8(), pa.int8()))
    table = pa.table({"tags": [None, [time]], "score": [None, Decimal("1.25")], "counts": counts})  # fmt: skip
    assert read(rules, table[1:])[0] == [
        {"tags": ["2024-05-31T12:00:00.000000Z"], "score": 1.25, "counts": {"1": 2}}
    ]
