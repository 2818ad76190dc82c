"""Several named schemas whose imports or type names collide."""

import json
from pathlib import Path

import pytest

from .conftest import python, record, write_files


def write_protos(files):
    write_files(Path(), {k: f'syntax = "proto2";\n{v}' for k, v in files.items()})


def message(name, type_, field="c"):
    return f"message {name} {{ optional {type_} {field} = 1; }}"


def importer(name, file="common.proto", type_="Common"):
    return f'import "{file}"; {message(name, type_)}'


def packages():
    """Each package that was written, with the telling words in its loader."""
    words = ("apples", "pears", "extra")
    return {
        each.parent.name: [word for word in words if word in each.read_text()]
        for each in Path("generated").glob("[!_]*/loader.py")
    }


def descriptor_set(folder, name, *flags):
    arguments = [f"-I{folder}", f"-o{name}.binpb", f"{name}.proto", *flags]
    assert python("-m", "grpc_tools.protoc", *arguments, cwd=Path()).returncode == 0
    return f"{name}.binpb"


@pytest.fixture
def twins(schemac):
    write_protos(
        {
            "a/common.proto": message("Common", "int32", "apples"),
            "a/x.proto": importer("X"),
            "b/common.proto": message("Common", "string", "pears"),
            "b/y.proto": importer("Y"),
        }
    )
    return "a/x.proto", "b/y.proto"


@pytest.mark.parametrize("more", [[], ["a/common.proto", "b/common.proto"]])
def test_each_schema_gets_its_own_import(schemac, twins, more):
    assert schemac("compile", *twins, *more)[0] == 0
    assert packages() == {"x": ["apples"], "y": ["pears"]}


def test_one_package_cannot_hold_two_imports_of_one_name(schemac, twins):
    code, _, err = schemac("compile", *twins, "--root", "Y")

    assert code == 2
    assert "'common.proto' means b/common.proto here, but a/common.proto" in err
    assert schemac("compile", *twins, "--root", "Y", "-I", "b")[0] == 0
    assert packages() == {"y": ["pears"]}


def test_equal_copies_do_not_clash_but_their_imports_may(schemac, twins):
    for folder in "ab":
        write_protos({f"{folder}/same.proto": importer("Same")})
    write_protos(
        {
            "a/x.proto": importer("X", "same.proto", "Same"),
            "b/y.proto": importer("Y", "same.proto", "Same"),
        }
    )

    assert schemac("compile", *twins)[0] == 0
    assert packages() == {"x": ["apples"], "y": ["pears"]}
    Path("b/common.proto").write_text(Path("a/common.proto").read_text())
    assert schemac("compile", *twins, "b/same.proto", "--root", "Y")[0] == 0


def test_descriptor_sets_keep_their_own_files(schemac, twins):
    x = descriptor_set("a", "x", "--include_imports")
    y = descriptor_set("b", "y", "--include_imports")

    for files in ((x, y), (x, "b/y.proto")):
        assert schemac("compile", *files)[0] == 0
        assert packages() == {"x": ["apples"], "y": ["pears"]}
        code, _, err = schemac("compile", *files, "--root", "X")
        assert code == 2
        assert "this 'common.proto' differs from " in err


def test_a_descriptor_set_takes_what_it_lacks_from_another(schemac, twins):
    write_protos({"c/z.proto": message("X", "int32", "pears")})
    sets = descriptor_set("a", "x"), descriptor_set("a", "common")

    assert schemac("compile", *sets, "c/z.proto")[0] == 0
    assert packages() == {"x": ["apples"], "z": ["pears"]}


@pytest.mark.parametrize("is_own", [False, True])
def test_googles_files_are_carried_only_if_they_differ(schemac, build, is_own):
    file, held = "google/protobuf/empty.proto", {"apples": 1} if is_own else {}
    write_protos({"a.proto": importer("A", file, "google.protobuf.Empty")})
    if is_own:
        write_protos({file: f"package google.protobuf; {message('Empty', 'int32', 'apples')}"})  # fmt: skip
    package = build.files("a.proto", "-I", ".")
    carried = json.loads(package.loader.reader.schema_file.read_text())["file"]

    assert (file in [each["name"] for each in carried]) == is_own
    assert package.load([{"c": held}]).to_records() == [{"c": held}]


def test_unrelated_files_may_define_one_name(schemac):
    write_protos(
        {
            "x.proto": message("Item", "int32", "apples"),
            "y.proto": message("Item", "int32", "pears"),
        }
    )
    files = "x.proto", "y.proto"

    assert schemac("compile", *files)[0] == 0
    assert packages() == {"x": ["apples"], "y": ["pears"]}
    for named in (files, ("x.proto", descriptor_set(".", "y"))):
        err = schemac("compile", *named, "--root", "Item")[2]
        assert "'Item' is also defined in x.proto" in err


def test_extensions_reach_the_schema_that_they_fit(schemac, twins):
    write_protos(
        {
            "a/common.proto": "message Common { extensions 5 to 9; }",
            "a/more.proto": 'import "common.proto";'
            "extend Common { optional int32 extra = 5; }",
        }
    )

    assert schemac("compile", *twins, "a/more.proto")[0] == 0
    assert packages() == {"x": ["extra"], "y": ["pears"]}


def test_a_real_fault_is_reported_without_the_clash(schemac, twins):
    write_protos({"b/y.proto": importer("Y", type_="Comon")})

    code, _, err = schemac("compile", *twins)

    assert code == 2
    assert err == "b/y.proto:2:45: unknown type 'Comon'; did you mean 'Common'?\n"


def test_files_of_one_stem_do_not_overwrite_each_other(schemac, twins):
    code, _, err = schemac("compile", "a/common.proto", "b/common.proto")

    assert (code, packages()) == (2, {})
    assert "common" in err


@pytest.mark.parametrize("more", [[], ["a/common.proto"]])
def test_one_file_may_be_imported_under_two_names(schemac, build, twins, more):
    write_protos(
        {
            "top.proto": 'import "a/common.proto"; import "a/x.proto"; import "z.proto";'
            "message Top { optional Common c = 1; optional X x = 2; optional Z z = 3; }",
            "a/z.proto": importer("Z"),
        }
    )
    package = build.files("top.proto", *more, "-I", "a")
    records = [{"c": {"apples": 1}, "z": {"c": {"apples": 2}}}]

    assert package.load(records).to_records() == records


@pytest.mark.parametrize("more", [[], ["a/common.avsc", "b/common.avsc"]])
def test_avro_schemas_keep_their_own_names(schemac, more):
    schemas = {
        "a/common.avsc": record("Common", apples="int"),
        "a/x.avsc": record("X", c="Common", f="Far"),
        "b/common.avsc": record("Common", pears="int"),
        "b/y.avsc": record("Y", c="Common"),
        "c/far.avsc": record("Far", extra="int"),
    }
    write_files(Path(), {name: json.dumps(each) for name, each in schemas.items()})
    files = "a/x.avsc", "b/y.avsc", "c/far.avsc", *more

    assert schemac("compile", *files)[0] == 0
    assert packages() == {"x": ["apples", "extra"], "y": ["pears"]}
    assert "'Common' is defined twice" in schemac("compile", *files, "--root", "X")[2]


WITH_OPTIONS = """syntax = "proto2";
IMPORT
option (file_rule) = true; option java_package = "a";
// An order.
message A {
  option (message_rule).(inner).text = "a; b] (c)";
  // How many.
  optional int32 n = 1 [(rule).int32 = {gt: 0, in: [1, 2]}, default = 7];
  repeated int32 codes = 2 [packed = true, (rule) = -1.5, (other) = inf]; // As sent.
  optional string s = 3 [(rule) = {cel: {expression: "}"}}, /* , */ (other) = 'x'];
  oneof choice {
    option (oneof_rule) = true;
    E e = 4 [
      (rule) = 1
    ];
  }
  extensions 100 to 200 [(range_rule) = 1];
}
enum E { option (enum_rule) = false; Z = 0 [(name) = "z"]; }
service S { rpc Get (A) returns (A) { option (http) = { get: "/a" }; } }
"""
WITHOUT_OPTIONS = """syntax = "proto2";
// An order.
message A {
  // How many.
  optional int32 n = 1 [default = 7];
  repeated int32 codes = 2 [packed = true]; // As sent.
  optional string s = 3;
  oneof choice { E e = 4; }
  extensions 100 to 200;
}
enum E { Z = 0; }
"""


def test_an_import_that_gives_only_options_need_not_be_on_disk(schemac):
    imports = 'import "buf/validate/validate.proto"; import "gogoproto/gogo.proto";'
    outputs = []
    for text in (WITH_OPTIONS.replace("IMPORT", imports), WITHOUT_OPTIONS):
        Path("a.proto").write_text(text)
        assert schemac("compile", "a.proto", "-o", "generated")[0] == 0
        outputs.append({f: f.read_text() for f in Path("generated/a").glob("*.*")})

    assert outputs[0] == outputs[1]
    assert "As sent." in outputs[0][Path("generated/a/loader.py")]


@pytest.mark.parametrize("type_", ["int32", "Rule"])
def test_a_descriptor_set_may_lack_the_imports_whose_types_it_does_not_use(
    schemac, type_
):
    rules = "message Rule {} extend google.protobuf.FieldOptions { optional int32 low = 5000; }"
    write_protos(
        {
            "in/rules.proto": f'import "google/protobuf/descriptor.proto"; {rules}',
            "in/a.proto": f'import "rules.proto"; message A {{ optional {type_} n = 1 [(low) = 1]; }}',
        }
    )

    code, _, err = schemac("inspect", descriptor_set("in", "a"))

    assert (code, "cannot find the import 'rules.proto'" in err) == (
        (0, False) if type_ == "int32" else (2, True)
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("buf.yaml", "version: v2\nmodules:\n  - path: api\n  - path: third/protos\n"),
        ("buf.work.yaml", "version: v1\ndirectories: [api, third/protos]\n"),
        ("buf.yaml", "version: v1beta1\nbuild:\n  roots: [api, third/protos]\n"),
    ],
)
def test_imports_are_found_in_the_modules_of_a_buf_workspace(schemac, name, settings):
    write_protos(
        {
            "api/shop/a.proto": importer("A", "money/common.proto"),
            "third/protos/money/common.proto": message("Common", "int32", "apples"),
            "money/common.proto": message("Common", "int32", "pears"),
        }
    )
    Path(name).write_text(settings)

    assert schemac("compile", "api/shop/a.proto", "-o", "generated")[0] == 0
    assert packages() == {"a": ["apples"]}

    Path(name).write_text("modules:\n  - path: [api\n")
    assert (
        f"{name}:3:1: this is not valid YAML"
        in schemac("inspect", "api/shop/a.proto")[2]
    )
