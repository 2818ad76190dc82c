"""The compiler's command line: roots, imports, options, errors and output."""

import json
import re
from pathlib import Path

import pytest

from .conftest import REPOSITORY, array, container, python, record, write_files

PROTO3 = 'syntax = "proto3";\n'
SHOP = PROTO3 + """package shop;
message User {
  string id = 1;
  Address billing = 2;
  Address shipping = 3;
  repeated Order orders = 4;
  bool churned = 5;
  repeated float scores = 6;
  oneof contact { string email = 7; string phone = 8; }
  int64 joined = 9;
}
message Address { string zip = 1; string city = 2; }
message Order { double total = 1; }
"""


def snapshot(folder):
    files = [each for each in Path(folder).rglob("*") if each.is_file()]
    return {each.relative_to(folder).as_posix(): each.read_bytes() for each in files}


@pytest.fixture
def shop(tmp_path):
    write_files(tmp_path, {"user.proto": SHOP})
    return "user.proto"


def test_it_reports_the_root_and_the_next_command(schemac, shop):
    code, out, _ = schemac("compile", shop, "-o", "generated/", "--target", "churned")

    assert code == 0
    assert "root shop.User" in out
    assert "python -m generated.user train" in out
    assert sorted(snapshot("generated/user")) == [
        "__init__.py",
        "__main__.py",
        "description.json",
        "loader.py",
        "model.py",
        "schema.json",
        "test_user.py",
    ]


@pytest.mark.parametrize(
    ("file", "messages", "root", "others"),
    [
        (
            "line_item",
            "message Big { LineItem a = 1; } message LineItem {}",
            "LineItem",
            "Big",
        ),
        ("x", "message A {} message B { C c = 1; } message C {}", "B", "A"),
        (
            "x",
            "message A { B b = 1; } message B { A a = 1; C c = 2; } message C {}",
            "A",
            "B",
        ),
        (
            "x",
            "message Doc { Part p = 1; } message Part {} message GetRequest { Doc d = 1; }"
            "service S { rpc Get(GetRequest) returns (Doc); }",
            "Doc",
            "GetRequest",
        ),
    ],
)
def test_root_discovery(schemac, tmp_path, file, messages, root, others):
    write_files(tmp_path, {f"{file}.proto": PROTO3 + messages})

    out = schemac("compile", f"{file}.proto")[1]

    assert f"root {root} (" in out
    assert f"other candidates for --root: {others}\n" in out


def test_a_file_that_another_uses_gets_no_package(schemac, tmp_path):
    files = {
        "a.proto": PROTO3 + 'import "b.proto"; message A { B b = 1; }',
        "b.proto": PROTO3 + "message B {}",
        "c-d.avsc": json.dumps(record(e="E")),
        "e.avsc": json.dumps({"type": "enum", "name": "E", "symbols": ["X"]}),
    }
    write_files(tmp_path, files)

    assert schemac("compile", *files)[0] == 0
    assert {p.parent.name for p in Path("generated").glob("*/model.py")} == {
        "a",
        "c_d",
        "_runtime",
    }


def test_imports_are_found_in_ancestors_and_with_include(schemac, tmp_path):
    imports = 'import "acme/common/b.proto"; import "far.proto"; import "google/type/money.proto";'
    write_files(
        tmp_path,
        {
            "protos/acme/v1/a.proto": PROTO3
            + imports
            + 'import "google/api/annotations.proto";'
            "message A { B b = 1; Far f = 2; google.type.Money m = 3; }",
            "protos/acme/common/b.proto": PROTO3 + "message B {}",
            "vendor/far.proto": PROTO3 + "message Far {}",
        },
    )

    code, _, err = schemac("inspect", "protos/acme/v1/a.proto")
    assert (code, err) == (
        2,
        "protos/acme/v1/a.proto:2:31: cannot find the import 'far.proto'; name its folder with -I\n"
        "protos/acme/v1/a.proto:2:143: unknown type 'Far'\n",
    )
    assert (
        "currency_code"
        in schemac("inspect", "protos/acme/v1/a.proto", "-I", "vendor")[1]
    )


def test_avro_names_are_found_in_sibling_files(schemac, tmp_path):
    write_files(
        tmp_path,
        {
            "a.avsc": json.dumps(record("n.A", b="B")),
            "z.avsc": json.dumps(record("n.B", c=array("m.C"), a=["null", "A"])),
            "other.avsc": json.dumps(record("m.C", deep="int")),
            "broken.avsc": "{",
        },
    )

    out = schemac("inspect", "a.avsc")[1]

    assert "deep: int" in out
    assert "a: optional A (recursive)" in out


@pytest.mark.parametrize("flags", [[], ["--include_imports"]])
def test_a_descriptor_set_is_a_schema(schemac, tmp_path, flags):
    arguments = [
        f"-I{REPOSITORY / 'schemas'}",
        f"-o{tmp_path / 'api.binpb'}",
        "user.proto",
    ]
    assert python("-m", "grpc_tools.protoc", *arguments, *flags).returncode == 0

    assert (
        "generated/api: root shop.User (5 types" in schemac("compile", "api.binpb")[1]
    )


def test_a_data_file_is_a_schema(schemac):
    Path("part-0").write_bytes(container(record(size="long"), [{"size": 1}]))

    assert "size: long" in schemac("inspect", "part-0")[1]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "a.proto",
            PROTO3 + "message A {\n  strng s = 1;\n}",
            "3:3: unknown type 'strng'; did you mean 'string'?",
        ),
        ("a.proto", PROTO3 + "message A { int32 a = 1 }", '2:25: Expected ";".'),
        ("a.proto", PROTO3 + "enum E { Z = 0; }", "1:1: the file defines no message"),
        (
            "a.proto",
            PROTO3
            + 'import "google/protobuf/timestmp.proto";\nmessage A { google.protobuf.Timestamp t = 1; }',
            "2:1: cannot find the import 'google/protobuf/timestmp.proto'; did you mean 'google/protobuf/timestamp.proto'?\n"
            "a.proto:3:13: unknown type 'google.protobuf.Timestamp'",
        ),
        (
            "a.avsc",
            '{"type": "record", "name": "A",\n "fields": [{"name": "x", "type": "lng"}]}',
            "2:35: unknown type 'lng'; did you mean 'long'?",
        ),
        ("a.avsc", '{"type": "record"\n "name": "A"}', "2:2: expected ',' or '}'"),
        ("a.avsc", "", "1:1: the file ends too soon"),
        (
            "a.avsc",
            '{"type": "record", "name": "A", "feilds": []}',
            '1:1: "fields" is missing; is "feilds" a misspelling?',
        ),
        (
            "a.avsc",
            json.dumps(record(a=["int", "int"])),
            "1:66: the union has 'int' twice",
        ),
        (
            "a.avsc",
            json.dumps(record(a={"type": "fixed", "name": "F", "size": 0})),
            "1:66: 'F' cannot have a size of 0",
        ),
        (
            "a.avsc",
            json.dumps(record(a="R")),
            "1:44: R never ends: 'a' must be able to be null",
        ),
        (
            "a.avsc",
            json.dumps(record(a="int", b="int")).replace('"b"', '"a"'),
            "1:83: field 'a' appears twice",
        ),
        (
            "a.txt",
            "hello",
            "1:1: expected a .proto, .avsc, .avdl or .xsd file, a JSON Schema, an OpenAPI document, a descriptor set, or an Avro or Parquet data file",
        ),
    ],
)
def test_a_bad_schema_is_located(schemac, tmp_path, name, text, message):
    write_files(tmp_path, {name: text})

    assert schemac("compile", name) == (2, "", f"{name}:{message}\n")
    assert not Path("generated").exists()


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--target", "churnd", "3:1: .* no field 'churnd'; did you mean 'churned'"),
        ("--target", "orders.total", "7:3: .* inside the list 'orders'"),
        ("--target", "billing", "5:3: .* must be a scalar"),
        ("--target", "Address.zip", "13:19: .* 'billing.zip' or 'shipping.zip'"),
        ("--target", "contact", "10:19: .* name one branch: email or phone"),
        ("--target", "scores", "9:3: .* try --as FIELD=category"),
        ("--exclude", "billing.zap", "13:1: .* did you mean 'zip'"),
        ("--exclude", "Adress.zip", "3:1: .* did you mean 'Address'"),
        ("--exclude", "total", "3:1: .* did you mean 'Order.total'"),
        ("--exclude", "id.x", "4:3: .* 'id' has no fields"),
        ("--as", "id=catgory", "4:3: .* did you mean 'category'"),
        ("--as", "id", "3:1: .* expected FIELD=KIND"),
        ("--as", "id=vector:3", "4:3: .* not a list of numbers"),
        ("--as", "scores=vector", "9:3: .* needs its length"),
        ("--as", "joined=timestamp", "11:3: .* needs its unit"),
        ("--as", "joined=timestamp:weeks", "11:3: .* the units are"),
        ("--as", "billing=sequence", "5:3: .* not a list"),
        ("--root", "Usr", "1:1: .* did you mean 'User'"),
    ],
)
def test_a_bad_option_is_located(schemac, shop, option, value, message):
    code, _, err = schemac("compile", shop, option, value)

    assert code == 2
    assert re.match(f"user.proto:{message}", err), err
    assert not Path("generated").exists()


def test_every_bad_option_is_reported_at_once(schemac, shop):
    err = schemac("compile", shop, "--target", "x", "--exclude", "y", "--as", "z=text")[
        2
    ]

    assert len(err.splitlines()) == 3


def test_inspect_shows_how_each_field_is_read(schemac, shop):
    options = [
        "--target",
        "churned",
        "--exclude",
        "billing.zip",
        "--as",
        "scores=vector:3",
    ]

    out = schemac("inspect", shop, *options)[1]

    assert re.findall(r"zip: string +(\w+)", out) == ["excluded", "text"]
    assert re.search(r"churned: bool +TARGET, binary", out)
    assert re.search(r"scores: bag of float +vector:3", out)
    assert "email: string, choice contact" in out


@pytest.mark.parametrize("name", ["user.proto", "user.avsc"])
@pytest.mark.parametrize(
    ("encoding", "newline"),
    [
        ("utf-8-sig", "\n"),
        pytest.param("utf-8", "\r\n", marks=pytest.mark.slow),
        ("utf-8", "\r"),
        ("utf-16", "\r\n"),
        pytest.param("utf-16-be", "\n", marks=pytest.mark.slow),
    ],
)
def test_a_schema_may_be_saved_in_any_way(schemac, name, encoding, newline):
    text = (REPOSITORY / "schemas" / name).read_text()
    Path(name).write_text(text)
    schemac("compile", name)
    Path(name).write_text(text, encoding=encoding, newline=newline)

    assert schemac("compile", name, "--check")[0] == 0


def test_only_the_comments_of_a_proto_may_hold_stray_bytes(schemac):
    start = b'syntax = "proto2"; // caf\xe9\nmessage M { optional string s = 1'
    Path("a.proto").write_bytes(start + b"; }")
    Path("b.proto").write_bytes(start + b' [default = "caf\xe9"]; }')

    assert schemac("compile", "a.proto")[0] == 0
    assert re.search("b.proto:2:.*as UTF-8", schemac("compile", "b.proto")[2])


def test_avro_schemas_may_take_the_common_liberties(build):
    text = """/* Licence */ {"type": "record", "name": "Taxi trips", // the table
        "fields": [{"name": "fare", "type": ["null", {"type": "double"}], "default": 0},]}"""
    package = build.files(build.write("taxi.avsc", text))

    assert package.load([{}]).to_records() == [{"fare": 0.0}]


@pytest.mark.slow
def test_output_depends_on_neither_folder_nor_order(tmp_path):
    write_files(tmp_path, {"a/user.proto": SHOP})
    options = [
        ["--exclude", "billing.zip"],
        ["--exclude", "shipping.city"],
        ["--target", "churned"],
    ]
    for seed, (folder, schema) in enumerate(
        [(".", "a/user.proto"), ("a", "user.proto")]
    ):
        flags = [word for each in options[:: 1 - 2 * seed] for word in each]
        arguments = [
            "-m",
            "schemac",
            "compile",
            schema,
            "-o",
            tmp_path / f"out{seed}",
            *flags,
        ]
        assert (
            python(
                *arguments, cwd=tmp_path / folder, env={"PYTHONHASHSEED": str(seed)}
            ).returncode
            == 0
        )

    assert snapshot(tmp_path / "out0") == snapshot(tmp_path / "out1")


def test_check_shows_the_difference_and_writes_nothing(schemac, shop):
    schemac("compile", shop)
    before = snapshot("generated")
    Path(shop).write_text(
        SHOP.replace("double total = 1;", "double total = 1; bool gift = 2;")
    )

    code, out, _ = schemac("compile", shop, "--check")

    assert code == 1
    assert "+    gift: Numbers = field(BOOL, number=2)" in out
    assert snapshot("generated") == before


def test_files_of_the_users_own_are_left_alone(schemac, shop, tmp_path):
    own = {
        "out/__init__.py": "X = 1\n",
        "out/user/notes.py": "Y = 2\n",
        "out/user/model.py": "mine",
    }
    write_files(tmp_path, own)

    code, _, err = schemac("compile", shop, "-o", "out")
    assert (code, len(snapshot("out"))) == (2, 3)
    assert "out/user/model.py:1:1: schemac did not write this file" in err

    assert schemac("compile", shop, "-o", "out", "--force")[0] == 0
    assert Path("out/__init__.py").read_text() == "X = 1\n"
    assert Path("out/user/notes.py").read_text() == "Y = 2\n"


def test_its_own_stale_files_are_removed(schemac, shop, tmp_path):
    write_files(tmp_path, {"user.avsc": json.dumps(record(a="int"))})
    schemac("compile", shop)

    assert schemac("compile", "user.avsc")[0] == 0
    assert [each.name for each in Path("generated/user").glob("schema.*")] == [
        "schema.avsc"
    ]


def test_pyproject_supplies_schemas_and_options(schemac, shop, tmp_path):
    config = '[tool.schemac]\noutput = "out"\n[[tool.schemac.schemas]]\npath = "user.proto"\n'
    write_files(
        tmp_path,
        {"pyproject.toml": config + 'target = "churned"\nas.orders.total = "category"'},
    )

    assert "predicts churned" in schemac("compile")[1]
    assert "self.total = Category(config)" in Path("out/user/model.py").read_text()
    assert schemac("compile", shop, "--check")[0] == 0

    write_files(tmp_path, {"pyproject.toml": config + 'targt = "churned"'})
    assert (
        schemac("compile")[2]
        == "pyproject.toml:5:1: unknown key 'targt'; did you mean 'target'?\n"
    )


def test_compiling_imports_no_numerical_library(tmp_path):
    script = (
        "import sys; from schemac.compiler.cli import main; main(sys.argv[1:]);"
        "print(sorted({'torch', 'numpy', 'numba', 'fastavro'} & set(sys.modules)))"
    )

    assert python("-c", script, "compile", "-o", tmp_path).stdout.endswith("\n[]\n")
