"""Compiling JSON Schema and OpenAPI, and what the rest of schemac does with the result."""

import json
import random
import socket
from pathlib import Path

import pytest

from .conftest import as_trained, passes_its_tests, rows_of, write_files
from .random_documents import random_schema

STRING, INTEGER, NUMBER = ({"type": each} for each in ("string", "integer", "number"))
PETS = """\
openapi: 3.0.3
paths: {}
components:
  schemas:
    Pets: {type: array, items: {$ref: "#/components/schemas/Pet"}}
    Error: {properties: {code: {type: integer}}}
    Pet:
      description: An animal for sale.
      discriminator: {propertyName: kind, mapping: {cat: "#/components/schemas/Cat"}}
      properties:
        kind: {type: string, enum: [cat, no]}
        born: {type: string, format: date}
        marks: {type: array, items: {type: number, nullable: true}}
        owner: {$ref: "people.yaml#/Person"}
    Cat:
      allOf:
        - $ref: "#/components/schemas/Pet"
        - properties: {lives: {type: integer}}
"""


def object_of(**properties):
    return {"type": "object", "properties": properties}


def lines_of(tree):
    """`inspect`'s lines, without the lines of the tree and the padding."""
    return [" ".join(e.lstrip("│├└─ ").split()) for e in tree.splitlines()[1:]]


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": ["integer", "number", "null"]}, ["x: optional double number"]),
        ({"enum": [1, 2]}, ["x: optional int64 category # One of: 1, 2."]),
        ({"oneOf": [{"const": "a"}, {"const": "b"}]}, ["x: optional string category # One of: a, b."]),
        ({"anyOf": [{"enum": ["a"]}, STRING]}, ["x: optional string text"]),
        (STRING | {"format": "date-time"}, ["x: optional string timestamp"]),
        (INTEGER | {"format": "bigint"}, ["x: optional string text"]),
        ({"allOf": [{"type": ["string", "number"]}, INTEGER]}, ["x: optional int64 number"]),
        ({"oneOf": [STRING, INTEGER]}, ["x.string: string, choice x text", "x.integer: int64, choice x number"]),
        ({"anyOf": [STRING, {"type": "array", "items": STRING}], "x-always-list": True}, ["x: optional bag of string text"]),
        (
            {"oneOf": [object_of(a=STRING), object_of(a=STRING, b=NUMBER)], "if": {}, "then": object_of(c=INTEGER)},
            ["x: optional X", "a: optional string text", "b: optional double number", "c: optional int64 number"],
        ),
        ({"items": [STRING, NUMBER]}, ["x: optional X", "0: optional string text", "1: optional double number"]),
        ({"prefixItems": [INTEGER], "items": NUMBER}, ["x: optional bag of double number"]),
        ({"patternProperties": {"^a": NUMBER}}, ["x: optional map", "key: string text", "value: optional double number"]),
        ({"type": "object", "additionalProperties": False}, ["x: optional X"]),
        ({"type": "array", "items": {"type": "null"}}, ["x: optional bag of null nothing"]),
    ],
)  # fmt: skip
def test_what_keywords_become(schemac, tmp_path, schema, expected):
    write_files(tmp_path, {"d.json": json.dumps(object_of(x=schema))})

    assert lines_of(schemac("inspect", "d.json")[1]) == expected


def test_what_has_no_exact_model_is_a_general_value(build):
    loop = {"$ref": "#/properties/loop"}
    nested = {"type": "array", "items": {"$ref": "#/properties/nested"}}
    loose = {"anyOf": [STRING, {"minimum": 3}]}
    package = build.documents(object_of(a=True, b={"not": STRING}, c=loose, d={"type": "object"}, loop=loop, nested=nested))  # fmt: skip
    record = {"a": [1, {"b": None}], "b": 2.5, "c": [3], "d": {"e": [True]}, "loop": "x", "nested": [[], [[]]]}  # fmt: skip

    assert package.load([record]).to_records() == [record]
    with pytest.warns(UserWarning, match="nested: read 1 value of another type"):
        assert package.load([{"nested": 1}]).to_records() == [{}]


def test_a_lone_value_is_a_list_of_one_at_any_depth(build):
    numbers = {"type": "array", "items": NUMBER}
    package = build.documents(object_of(a={"type": "array", "items": numbers}))

    assert package.load([{"a": 1}]).to_records() == [{"a": [[1]]}]
    assert package.load(b"<r><a>1 2</a></r>").to_records() == [{"a": [[1, 2]]}]


def test_openapi_components(schemac, tmp_path):
    write_files(tmp_path, {"api.yaml": PETS, "people.yaml": "Person: {properties: {age: {type: integer}}}"})  # fmt: skip

    code, out, _ = schemac("inspect", "api.yaml", "--root", "Pet")

    assert code == 0
    assert lines_of(out) == [
        "kind: optional string category # One of: cat, no.",
        "born: optional string timestamp",
        "marks: optional bag of double number",
        "owner: optional Person",
        "age: optional int64 number",
        "lives: optional int64 number",
    ]
    assert lines_of(schemac("inspect", "api.yaml", "--root", "Pets")[1]) == lines_of(
        out
    )
    assert "did you mean 'Pet'" in schemac("inspect", "api.yaml", "--root", "Pett")[2]


@pytest.mark.parametrize("api", ["a.json", "z.json"])
def test_xml_names_fields_only_in_an_api_whatever_is_compiled_with_it(schemac, api):
    pet = object_of(tags=STRING | {"xml": {"name": "tag"}})
    document = {"openapi": "3.1.0", "components": {"schemas": {"Pet": pet}}}
    write_files(Path(), {api: json.dumps(document), "plain.json": json.dumps(pet)})

    assert schemac("compile", api, "plain.json", "-o", "out")[0] == 0

    assert "aliases=" in Path("out", api[0], "loader.py").read_text()
    assert "aliases=" not in Path("out/plain/loader.py").read_text()


def test_a_type_has_no_subtypes_of_its_namesake_in_another_file(schemac):
    def api(field):
        pet = object_of(kind=STRING) | {"discriminator": {"propertyName": "kind"}}
        cat = {"allOf": [{"$ref": "#/$defs/Pet"}, object_of(**{field: INTEGER})]}
        top = object_of(pet={"$ref": "#/$defs/Pet"})
        return json.dumps(top | {"$defs": {"Pet": pet, "Cat": cat}})

    write_files(Path(), {"a.json": api("lives"), "b.json": api("whiskers")})

    assert schemac("compile", "a.json", "b.json", "-o", "out")[0] == 0

    texts = [Path("out", each, "loader.py").read_text() for each in "ab"]
    found = [("lives" in each, "whiskers" in each) for each in texts]
    assert found == [(True, False), (False, True)]


def test_subtypes_and_openapis_xml(build):
    pet = {"$ref": "#/components/schemas/Pet"}
    tags = {"type": "array", "items": STRING, "xml": {"name": "tag", "wrapped": True}}
    schemas = {
        "Pet": object_of(tags=tags) | {"discriminator": {"propertyName": "kind", "mapping": {"cat": "Cat", "x": {}}}},
        "Cat": pet | object_of(lives=INTEGER),
        "Dog": {"allOf": [pet, object_of(bark=STRING)]},
        "Owner": object_of(pet=pet, cat={"$ref": "#/components/schemas/Cat"}),
        "Broken": {"$ref": "missing.json"},
    }  # fmt: skip
    package = build.documents({"openapi": "3.1.0", "components": {"schemas": schemas}}, "--root", "Owner")  # fmt: skip
    text = b"<o><pet><tag><tag>a</tag><tag>b</tag></tag><bark>x</bark><lives>9</lives></pet></o>"

    assert package.load(text).to_records() == [{"pet": {"tags": ["a", "b"], "bark": "x", "lives": 9}}]  # fmt: skip
    assert hasattr(package.loader.Pet, "bark") > hasattr(package.loader.Cat, "bark")


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        (object_of(v={}) | {"if": object_of(k={"const": 1}), "then": object_of(v=object_of(a=INTEGER))}, [{"k": 1, "v": {"a": 1, "b": "x"}}, {"v": "x"}]),
        ({"anyOf": [object_of(a=INTEGER), object_of(a={})]}, [{"a": 1}, {"a": ["x"]}]),
        ({"anyOf": [object_of(a=INTEGER), {"type": "object"}]}, [{"a": 1, "b": [2]}]),
        ({"anyOf": [{"type": "array", "items": INTEGER}, {"type": "array"}]}, [[1, "a", {"b": 2}]]),
        ({"anyOf": [object_of(a=False), object_of(a={"properties": {"b": STRING}})]}, [{"a": {"b": "c"}}]),
        ({"patternProperties": {"^x-": True, "^a": INTEGER}}, [{"a": 1, "x-b": ["c"]}]),
        ({"allOf": [object_of(a=INTEGER), {"$ref": "https://example.invalid/b"}]}, [{"a": 1, "b": "c"}]),
        (object_of(a=INTEGER) | {"additionalProperties": True}, [{"a": 1, "b": {"c": "d"}}]),
    ],
)  # fmt: skip
def test_an_open_alternative_loses_no_value(build, schema, values):
    records = [{"x": each} for each in values]

    assert build.documents(object_of(x=schema)).load(records).to_records() == records


def test_many_extensions_of_one_type_stay_within_bounds(schemac, tmp_path):
    parts = {
        f"p{n}": {"$ref": "#"} | object_of(**{f"own{n}": STRING}) for n in range(300)
    }
    write_files(tmp_path, {"d.json": json.dumps(object_of(**parts))})

    title = schemac("inspect", "d.json")[1].partition("\n")[0]

    assert int(title.split(" fields")[0].split()[-1].replace(",", "")) < 4000


def test_references_stay_on_this_machine(schemac, tmp_path, monkeypatch):
    monkeypatch.delattr(socket.socket, "__init__")
    base = "https://example.invalid/schemas"
    references = {
        "relative": "parts/a.json#/definitions/A",
        "by_id": "urn:example:b",
        "anchor": "#named",
        "remote": "https://example.invalid/elsewhere.json#/C",
    }
    main = object_of(**{name: {"$ref": each} for name, each in references.items()})
    main |= {
        "$id": f"{base}/main.json",
        "$defs": {"a b/c": NUMBER | {"$anchor": "named"}},
    }
    part = {"definitions": {"A": {"$ref": "../main.json#/$defs/a%20b~1c"}}}
    files = {"main.json": main, "parts/a.json": part, "any.json": INTEGER | {"$id": "urn:example:b"}}  # fmt: skip
    write_files(tmp_path, {name: json.dumps(each) for name, each in files.items()})

    code, out, errors = schemac("inspect", "main.json")

    assert code == 0, errors
    assert lines_of(out)[:4] == [
        "relative: optional double number",
        "by_id: optional int64 number",
        "anchor: optional double number",
        "remote: optional values",
    ]
    assert "elsewhere.json is not fetched" in errors


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("d.json", '{"properties": {\n "a": {"type": "strnig"}}}', "d.json:2:16: unknown type 'strnig'; did you mean 'string'?"),
        ("d.json", '{"properties": {\n "a": "string"}}', 'd.json:2:7: a schema must be an object, true or false; write {"type": "string"}'),
        ("d.json", '{"type": "object",\n "properties": []}', 'd.json:2:16: "properties" must be an object'),
        ("d.json", '{"properties": {\n "a": {"$ref": "#/$defs/A"}}}', "d.json:2:16: $ref '#/$defs/A': the schema has no such part"),
        ("d.json", '{"properties": {\n "a": {"$ref": "b.json"}}}', "d.json:2:16: $ref 'b.json': no such file"),
        ("d.json", '{"properties": {\n "a" {}}}', "d.json:2:6: expected ':'"),
        ("d.yaml", "type: object\nproperties:\n  a: {type: text}", "d.yaml:3:13: unknown type 'text'"),
        ("d.yaml", "type: object\nproperties: [", "d.yaml:3:1: invalid YAML"),
        ("d.yaml", "openapi: 3.0.0\npaths: {}", "d.yaml:1:1: it has no components.schemas"),
        ("d.json", '{"event": "click", "properties": {"a": 1}}', "this is data, not a schema"),
        ("train.jsonl", '{"type": "object"}', "run: schemac infer train.jsonl -o train.schema.json"),
        ("d.json", '{"a": 1}\n{"a": 2}', "this is data, not a schema"),
        ("d.json", '[{"type": "Feature", "properties": {}}]', "this is data, not a schema"),
        ("d.yml", "title: A rule\nlevel: high", "this is data, not a schema"),
        ("d.xml", "<log/>", "this is data, not a schema"),
    ],
)  # fmt: skip
def test_errors_say_where(schemac, tmp_path, name, text, message):
    write_files(tmp_path, {name: text})

    code, _, errors = schemac("compile", name)

    assert code == 2
    assert message in errors


def test_a_schemas_text_stays_text(build, formatted):
    keys = ['"""', "\\", "\n", "class", "Object", "_value", "", "*", "import os"]
    schema = object_of(**{key: {"enum": [key], "description": key} for key in keys})
    package = build.documents(schema | {"title": "Object", "description": '"""\\'})
    record = {key: key for key in keys}

    assert package.load([record]).to_records() == [record]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_packages_pass_their_own_tests(build, formatted, seed):
    passes_its_tests(build.documents(random_schema(random.Random(seed))))


EVENT = object_of(
    user=STRING,
    at=STRING | {"format": "date-time"},
    steps={"type": "array", "items": object_of(ms=INTEGER, slow={"type": "boolean"})},
    gone={"type": "boolean"},
)


def events(count):
    rng = random.Random(0)
    for index in range(count):
        times = [rng.randrange(100) for _ in range(3)]
        yield {
            "user": f"u{index % 40}",
            "at": f"2024-05-{index % 28 + 1:02}T10:00:00Z",
            "steps": [{"ms": each, "slow": each > 50} for each in times],
            "gone": max(times) > 80,
        }


@pytest.mark.filterwarnings("ignore:left out 34")
def test_items_and_groups(build):
    each = build.documents(EVENT, "--each", "steps", "--target", "steps.slow")
    grouped = build.documents(EVENT, "--group-by", "user", "--time", "at")

    assert len(as_trained(each.Model()).predict(each.load(list(events(10))))) == 30
    data = grouped.load(list(events(80)), cutoff="2024-05-02T12:00")
    assert sorted(e["at"][8:10] for own in data.to_records() for e in own["events"]) == ["01"] * 3 + ["02"] * 3  # fmt: skip


def test_strings_that_are_no_time_are_reported(build):
    package = build.documents(EVENT, "--target", "gone")

    with pytest.warns(UserWarning, match="'at' has strings that are no time"):
        as_trained(package.Model()).predict(package.load([{"at": "the third week"}]))


LATER = json.loads(json.dumps(EVENT))
LATER["properties"]["steps"]["items"]["properties"] |= {"ms": {"type": ["number", "string"]}, "new": {}}  # fmt: skip


def test_a_model_is_trained_explained_and_carried_over(build, command, tmp_path):
    old, new = (build.documents(each, "--target", "gone") for each in (EVENT, LATER))
    write_files(tmp_path, {"a.jsonl": "\n".join(map(json.dumps, events(400)))})

    assert command(old, "train", "a.jsonl", "-o", "m", "--epochs", 4)[0] == 0
    before, after = (rows_of(command(each, "predict", "a.jsonl", "-m", "m")[1]) for each in (old, new))  # fmt: skip

    right = [a["gone"] == b["gone"] for a, b in zip(before, events(400), strict=True)]
    assert sum(right) > 360
    for a, b in zip(before, after, strict=True):
        assert a["gone_probabilities"] == pytest.approx(
            b["gone_probabilities"], abs=1e-5
        )
    assert "steps.ms" in command(old, "explain", "a.jsonl", "-m", "m")[1]


def test_diff(schemac, tmp_path):
    write_files(tmp_path, {"old.json": json.dumps(EVENT | {"title": "Event"}), "new.json": json.dumps(LATER | {"title": "Event"})})  # fmt: skip

    code, out, _ = schemac("diff", "old.json", "new.json", "--target", "gone")
    assert (code, "Steps.new: added" in out) == (0, True)
    code, out, _ = schemac("diff", "new.json", "old.json", "--target", "gone")
    assert (code, "their double may be read as absent" in out) == (1, True)
