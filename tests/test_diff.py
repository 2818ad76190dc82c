"""`schemac diff`: the verdicts on checkpoints and stored records."""

import json
from pathlib import Path

import pytest

from .conftest import array, record, write_files

PROTO3 = 'syntax = "proto3";\n'


def enum(*symbols, **more):
    return {"type": "enum", "name": "E", "symbols": list(symbols), **more}


def time(unit):
    return {"type": "long", "logicalType": f"timestamp-{unit}"}


@pytest.fixture
def diff(schemac):
    """The exit code, and each change's verdicts by its subject."""

    def run(old, new, *options):
        suffix = ".proto" if isinstance(old, str) else ".avsc"
        for name, each in (("old", old), ("new", new)):
            text = PROTO3 + each if suffix == ".proto" else json.dumps(each)
            Path(name + suffix).write_text(text)
        code, out, err = schemac(
            "diff", f"old{suffix}", f"new{suffix}", "--json", *options
        )
        assert code < 2, err
        changes = json.loads(out)["changes"]
        return code, {
            e["subject"]: f"{e['checkpoints']} {e['records']}" for e in changes
        }

    return run


def test_protobuf(diff):
    changes = {
        "M.added": ("", "string added = 1;", "loads read"),
        "M.after": ("int32 before = 2;", "int32 after = 2;", "loads read"),
        "M.wider": ("int32 wider = 3;", "int64 wider = 3;", "loads read"),
        "M.real": ("float real = 4;", "double real = 4;", "loads misread"),
        "M.zigzag": ("int32 zigzag = 5;", "sint32 zigzag = 5;", "loads misread"),
        "M.narrow": ("int64 narrow = 6;", "int32 narrow = 6;", "migrate misread"),
        "M.gone": ("string gone = 7;", "", "migrate read"),
        "M.reuser": ("", "int32 reuser = 7;", "loads misread"),
        "M.revived": ("reserved 8;", "bool revived = 8;", "loads misread"),
        "M.moved": ("bool moved = 9;", "bool moved = 10;", "migrate misread"),
        "M.list": ("string list = 11;", "repeated string list = 11;", "migrate read"),
        "M.maybe": (
            "int32 maybe = 12;",
            "optional int32 maybe = 12;",
            "migrate misread",
        ),
        "M.x": ("optional bool x = 13;", "oneof o { bool x = 13;", "loads misread"),
        "M.y": ("optional bool y = 14;", "bool y = 14; }", "loads misread"),
        "M.swapped": (
            "enum S { Z = 0; A = 1; B = 2; } S swapped = 15;",
            "enum S { Z = 0; B = 1; A = 2; } S swapped = 15;",
            "migrate misread",
        ),
        "M.other": (
            "message P { int32 n = 1; } P other = 16;",
            "message Q { string s = 1; } Q other = 16;",
            "migrate misread",
        ),
        "M.merged": (
            "message U { bool u = 1; } message V { bool u = 1; } V merged = 17; U u = 18;",
            "message U { bool u = 1; } U merged = 17; U u = 18;",
            "migrate read",
        ),
        "M.hidden": ("bool hidden = 19;", "", "loads read"),
    }
    old, new = (
        f"message M {{ {' '.join(c[i] for c in changes.values())} }}" for i in (0, 1)
    )

    found = diff(old, new, "--exclude", "hidden")

    assert found == (1, {subject: each[2] for subject, each in changes.items()})


@pytest.mark.parametrize(
    ("old", "new", "verdicts"),
    [
        ("int", "double", "loads read"),
        ("int", ["null", "int"], "loads read"),
        ("string", "bytes", "loads read"),
        (time("millis"), time("micros"), "loads read"),
        (enum("A", "B"), enum("C", "B", "A"), "loads read"),
        (["null", "int"], "int", "loads misread"),
        ("long", "int", "migrate misread"),
        ("long", "float", "migrate misread"),
        ("long", time("millis"), "migrate read"),
        (time("micros"), time("millis"), "migrate misread"),
        (enum("A", "B"), enum("A", default="A"), "migrate misread"),
        (array("int"), array("string"), "migrate misread"),
        (array("int"), array(["int", "string"]), "migrate read"),
    ],
)
def test_avro(diff, old, new, verdicts):
    found = diff(record(a=old), record(a=new))

    assert found == (verdicts != "loads read", {"R.a": verdicts})


def test_an_avro_branch_is_matched_by_its_type(diff):
    old, new = record(a=["int", "string"]), record(a=["boolean", "long"])

    assert diff(old, new)[1] == {
        "R.a.long": "loads read",
        "R.a.boolean": "loads read",
        "R.a.string": "migrate misread",
    }


def test_options_may_use_the_names_of_either_side(diff):
    old = record(y="int", n="int", gone="int")
    new = record(z="int", n="int", new="int")
    new["fields"][0]["aliases"] = ["y"]
    options = ["--exclude", "gone", "--as", "new=category"]

    for target in "yz":
        code, changes = diff(old, new, "--target", target, *options)
        assert (code, changes["--target z"]) == (0, "loads read")
    assert diff(old, new, "--target", "new")[1]["--target new"] == "retrain read"
    assert diff(old, new, "--group-by", "new")[1]["--group-by"] == "retrain read"
    assert diff(old, record("Other", b="int")) == (1, {"the root": "retrain misread"})


def test_it_takes_a_listed_schemas_options_and_imports(schemac, tmp_path):
    user = (
        PROTO3
        + 'import "b.proto"; message User { B b = 1; %s } message Big { User u = 1; }'
    )
    files = {
        "pyproject.toml": '[[tool.schemac.schemas]]\npath = "s/user.proto"\ntarget = "y"',
        "s/b.proto": PROTO3 + "message B {}",
        "s/user.proto": user % "string y = 2; int32 n = 3;",
        "old.proto": user % "bool y = 2; string s = 3;",
    }
    write_files(tmp_path, files)

    code, out, _ = schemac("diff", "old.proto", "s/user.proto")

    assert code == 1
    assert out.startswith(
        "--target y: its type or task changed\n  checkpoints need retraining"
    )
    assert "misread: it reuses number 3, in which they hold s\n" in out


def test_a_bad_option_is_an_error(schemac):
    Path("a.avsc").write_text(json.dumps(record(size="int")))

    code, _, err = schemac("diff", "a.avsc", "a.avsc", "--target", "sise")

    assert (code, "did you mean 'size'" in err) == (2, True)
