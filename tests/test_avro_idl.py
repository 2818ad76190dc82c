"""Avro IDL, against the JSON that its specification gives for each construct."""

import json
import math

import pytest

from schemac.compiler.diagnostics import CompileError
from schemac.compiler.frontends.avro import read_avro
from schemac.compiler.passes.roots import find_roots

from .conftest import array, container, record, write_files

SHOP = """/** A licence. */
@namespace("shop") @version({"major": 1, "tags": []})
protocol Orders {
  error Refused { string reason; string detail; }
  /**
   * What was bought,
   * and when.
   */
  @aliases(["Purchase"]) record Order {
    /** Both. */ long id, /** Its own. */ @aliases(["n"]) @order("ignore") count = 0x1L;
    string? note; string? `record` = null; int? `error` = -1;
    union { null, stock.Hash, array<map<double?>> } extra = null;
    Size size = "M";  // Defined below.
    decimal(9, 2) price; date date; time_ms at; timestamp_ms paid; uuid key;
    local_timestamp_ms seen; @logicalType("timestamp-micros") long? sent;
  }
  enum Size { /** Small. */ S, M } = M;
  @namespace("stock") fixed Hash(2);
  Order get(long id, /** How. */ string? mode = null) throws Refused, shop.Refused;
  @idempotent(true) void ping() oneway; /**/
}
"""


def logical(kind, name, **rest):
    return {"type": kind, "logicalType": name, **rest}


ORDER = record(
    "shop.Order", id="long", count=("long", 1), note=["null", "string"],
    record=(["null", "string"], None), error=(["int", "null"], -1),
    extra=(["null", {"type": "fixed", "name": "stock.Hash", "size": 2},
            array({"type": "map", "values": ["null", "double"]})], None),
    size=({"type": "enum", "name": "shop.Size", "symbols": ["S", "M"], "default": "M"}, "M"),
    price=logical("bytes", "decimal", precision=9, scale=2), date=logical("int", "date"),
    at=logical("int", "time-millis"), paid=logical("long", "timestamp-millis"),
    key=logical("string", "uuid"), seen=logical("long", "local-timestamp-millis"),
    sent=["null", logical("long", "timestamp-micros")],
) | {"aliases": ["Purchase"]}  # fmt: skip
ORDER["fields"][1]["aliases"] = ["n"]


def root_of(path, *include):
    """The root, and the schema that its package would ship."""
    (root,) = find_roots([read_avro([path], include)], None)
    return root.product, root.schemas.as_data(root.product.name)


def test_a_protocol_is_the_json_that_it_stands_for(build):
    root, schema = root_of(build.write("m.avdl", SHOP))

    assert schema == ORDER
    assert root.doc == "What was bought,\nand when."
    assert [each.doc for each in root.fields[:3]] == ["Both.", "Its own.", ""]
    assert (root.fields[1].position.line, root.fields[1].position.column) == (10, 76)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_from_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "m.AVDL").write_text(SHOP, encoding, newline="\r\n")

    assert root_of(tmp_path / "m.AVDL")[1] == ORDER


def test_the_package_reads_avro_files_and_fills_defaults(build):
    text = "schema A; record A { int n; double x = NaN; A? next = null; }"
    package = build.files(build.write("a.avdl", text))

    (row,) = package.load(container(record("A", n="int"), [{"n": 3}])).to_records()

    assert row["n"] == 3 and math.isnan(row["x"])


def test_the_main_schema_is_the_root(build):
    types = "record Big { Small a; } record Small { int b; }"
    small = record("n.Small", b="int")

    for main, expected in [("Small", small), ("array<Small>", array(small))]:
        path = build.write("big.avdl", f"namespace n; schema {main}; {types}")
        assert root_of(path)[1] == expected


@pytest.mark.parametrize(
    "text, value",
    [
        ("010", 8), ("-0x1f", -31), ("7L", 7), ("1.5e-2f", 0.015), (".5", 0.5), ("2d", 2),
        ("0x1.8p1", 3), ("-Infinity", -math.inf), ("Infinity", math.inf), ("0", 0),
        (r'"\'\101\u00e9\\n//"', "'Aé\\n//"), ('{"a": [true, null]}', {"a": [True, None]}),
    ],
)  # fmt: skip
def test_literals_are_javas(build, text, value):
    path = build.write("r.avdl", f"record R {{ double x = {text}; }}")

    assert root_of(path)[1]["fields"][0]["default"] == value


def test_imports_may_repeat_and_form_a_cycle(tmp_path):
    protocol = {"protocol": "P", "namespace": "p", "types": [record("C", x="int")]}
    write_files(
        tmp_path,
        {
            "a.avdl": """protocol A { import idl "sub/b.avdl"; import schema "sub/d.avsc";
                import protocol "classpath:/c.avpr"; record A { b.B b; p.C c; } }""",
            "sub/b.avdl": """namespace b; import idl "../a.avdl"; import schema "d.avsc";
                record B { d.D d; } record Larger { B b; A a; }""",
            "sub/d.avsc": json.dumps(record("d.D", y="int")),
            "lib/c.avpr": json.dumps(protocol),
        },
    )

    root, schema = root_of(tmp_path / "a.avdl", tmp_path / "lib")

    b, c = record("b.B", d=record("d.D", y="int")), record("p.C", x="int")
    assert schema == record("A", b=b, c=c)
    assert next(root.children()).position.file == str(tmp_path / "sub/b.avdl")
    assert root_of(tmp_path / "lib/c.avpr")[1] == c


@pytest.mark.parametrize(
    "text, message",
    [
        ("record R {\n  int a\n}", "3:1: expected ';' or ',', found '}'"),
        ("record R {\n  strng a; }", "2:3: unknown type 'strng'; did you mean 'string'"),
        ("record R { int a; long a; }", "1:24: field 'a' appears twice"),
        ("record R { int a = 09; }", "1:20: expected a JSON value"),
        ('record R { string a = "b; }', "1:23: .* a string that is not closed"),
        ("record R {} /** ", "1:13: .* a comment that is not closed"),
        ("record R { union { int?, long } a; }", "1:12: a union cannot hold another"),
        ("record R { decimal(2, 9) a; }", "1:12: a decimal's"),
        ("protocol P { record R { int a; }", "1:33: .* found the end of the file"),
        ("protocol P {} record R {}", "1:15: expected the end of the file"),
        ('import idl "http://localhost/b.avdl";', "1:12: .* is not beside this file"),
        ("@namespace(3) record R {}", '1:22: "namespace" must be a string'),
        ("record R { " + "array<" * 2000, "nested too deeply"),
        ("", "1:1: the file defines no record"),
    ],
    ids=lambda each: each[:20],
)  # fmt: skip
def test_an_error_has_its_position(build, text, message):
    with pytest.raises(CompileError, match=message):
        root_of(build.write("r.avdl", text))
