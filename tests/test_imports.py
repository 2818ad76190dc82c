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
