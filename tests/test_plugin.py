"""`protoc-gen-schemac`, under the real protoc and the real buf."""

import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from schemac.compiler.arguments import parse_plugin_options
from schemac.compiler.render import stamps

from .conftest import REPOSITORY

PROGRAMS = Path(sys.executable).parent
PROTOC = sys.executable, "-m", "grpc_tools.protoc"
MANUAL = (REPOSITORY / "docs/compiling.md").read_text().partition("## protoc and")[2]
COMMAND, TEMPLATE = re.findall(r"```\w+\n(.*?)```", MANUAL, re.DOTALL)
PROTO3 = 'syntax = "proto3";\n'

SHOP = {
    "shop/v1/user.proto": f"""{PROTO3}package shop.v1;
        import "common/money.proto";
        import "google/protobuf/any.proto";
        import "google/protobuf/struct.proto";
        import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto";
        /** Someone
         *  with an account, in Zürich. */
        message User {{
          string id = 1;  // Never reused.
          optional int32 age = 2 [json_name = "years"];
          bool churned = 3;
          repeated common.Money payments = 4;
          map<string, double> prices = 5;
          google.protobuf.Struct extra = 6;
          google.protobuf.Timestamp at = 7;
          google.protobuf.Int64Value points = 8;
          google.protobuf.Any anything = 9;
          oneof place {{ string city = 10; int64 zip = 11; }}
        }}""",
    "common/money.proto": f"""{PROTO3}package common;\r
        // An amount\r
        // of money.\r
        message Money {{ string currency = 1; int64 units = 2; }}""",
}
ORDER = f"{PROTO3}message Order {{ string id = 1; int64 at = 2; float total = 3; }}"
DIALECTS = {
    "old/old.proto": r"""syntax = "proto2"; package old;
        message Old {
          required double big = 1 [default = 1e10];
          optional float small = 2 [default = 0.00001234567891];
          optional double low = 6 [default = -inf];
          optional double exact = 7 [default = 0.30000000000000004];
          optional int32 mask = 8 [default = 0x10];
          optional bytes raw = 3 [default = "\001a'\xff"];
          repeated group Part = 4 { repeated int32 sizes = 5 [packed = true]; }
          extensions 100 to 199 [declaration = {number: 100, full_name: ".old.note", type: "string"}];
        }""",
    "old/notes.proto": """syntax = "proto2"; package old; import "old/old.proto";
        extend Old { optional string note = 100; }""",
    "new/new.proto": """edition = "2023"; package new;
        option features.field_presence = IMPLICIT;
        message New {
          int32 plain = 1;
          string loose = 2 [features.utf8_validation = NONE];
          New next = 3 [features.message_encoding = DELIMITED];
        }""",
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(PROGRAMS), prepend=os.pathsep)
    monkeypatch.setenv("BUF_CACHE_DIR", str(tmp_path / "cache"))
    Path("generated").mkdir()


def write(files, folder="."):
    for name, text in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    return [str(Path(folder, name)) for name in files]


def contents(folder):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {str(each.relative_to(folder)): each.read_bytes() for each in files}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)  # fmt: skip
    assert "Traceback" not in done.stderr
    return done.returncode, done.stderr


def protoc(files, *options):
    flags = [f"--schemac_opt={each}" for each in options]
    return run(*PROTOC, "-Iproto", "--schemac_out=generated", *flags, *files)


def buf(files, *options, flags=(), top=None, **entry):
    plugin = {"local": "protoc-gen-schemac", "out": "generated", "strategy": "all"}
    plugin = {k: v for k, v in (plugin | {"opt": [*options]} | entry).items() if v}
    template = {"version": "v2", "plugins": [plugin], **(top or {})}
    write({"buf.gen.yaml": yaml.dump(template)})
    write({"buf.yaml": "version: v2\nmodules: [{path: proto}]"})
    return run("buf", "generate", *flags)


@pytest.fixture(params=[protoc, pytest.param(buf, marks=pytest.mark.services)])
def generate(request):
    return request.param


@pytest.fixture
def check(schemac):
    """That `generated` holds what `compile` writes, given these files and options."""

    def compare(files, *options):
        flags = [f"--{each}" for each in options]
        code, _, err = schemac("compile", *files, *flags, "-o", "expected")
        assert code == 0, err
        made, expected = contents("generated"), contents("expected")
        assert made.keys() == expected.keys()
        for name in made:
            assert made[name].decode() == expected[name].decode(), name

    return compare


@pytest.mark.parametrize(
    "options",
    [
        ("target=churned", 'target=paris=city=="Paris, TX"', "exclude=id", "exclude=age", "as=prices[a,b]=category", "as=zip=timestamp:s", "name=people", "vendor=all"),
        ("root=User", "each=payments", "target=payments.units"),
        ("group-by=id", "time=at"),
        ("join=orders=order.proto#Order:id=id", "time=orders.at", "as=orders.at=timestamp:s", "history=5"),
    ],
    ids=["model", "each", "groups", "join"],
)  # fmt: skip
def test_options_give_what_compiles_flags_do(generate, check, options):
    files = write(SHOP, "proto")
    write({"order.proto": ORDER})

    assert generate(files, *options) == (0, "")

    check(files, *options)


def test_proto2_extensions_and_editions(generate, check):
    files = write(DIALECTS, "proto")

    assert generate(files) == (0, "")

    check(files)
    assert "[old.note]" in Path("generated/old/loader.py").read_text()


def test_edition_2024_keeps_no_options_that_are_for_the_source(check):
    head = 'edition = "2024"; option features.enforce_naming_style = STYLE_LEGACY;'
    part = f"{head} message part {{ int32 X = 1 [features.enforce_naming_style = STYLE_LEGACY]; extensions 5 to 9 [verification = UNVERIFIED]; }}"
    whole = f'{head} import "a/part.proto"; message Whole {{ part p = 1; }}'
    files = write({"b/whole.proto": whole, "a/part.proto": part}, "proto")[:1]

    assert protoc(files) == (0, "")

    check(files)


def test_the_manuals_command(check):
    shutil.copy(REPOSITORY / "schemas/user.proto", ".")

    assert run(*PROTOC, "-I.", *COMMAND.split()[1:]) == (0, "")

    check(["user.proto"], "target=churned", "exclude=id")


def test_listed_schemas_bring_their_options(generate, check):
    files = write(SHOP | {"order.proto": ORDER}, "proto")
    listed = '[{path = "proto/shop/v1/user.proto", target = "churned"}, {path = "proto/order.proto", target = "total"}]'
    write({"pyproject.toml": f"tool.schemac.schemas = {listed}"})

    assert generate(files) == (0, "")

    check(files)
    assert "--target total" in Path("generated/order/loader.py").read_text()


def test_a_namesake_of_a_listed_schema_does_not_get_its_options(check):
    files = write({"order.proto": ORDER}, "proto")
    write({"order.proto": ORDER}, "other")
    write({"pyproject.toml": 'tool.schemac.schemas = [{path = "other/order.proto", target = "total"}]'})  # fmt: skip

    assert protoc(files) == (0, "")

    check(files)
    assert "--target" not in Path("generated/order/loader.py").read_text()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("targt=churned", "unknown option 'targt'; did you mean 'target'?"),
        ("exclude=id,zzz", "unknown option 'zzz'; the options are vendor, force,"),
        ("history=0", "option history: must be at least 1"),
        ("vendor=some", "option vendor: invalid choice"),
        ("root", "option root: expected one argument"),
        ("check", "run `schemac compile --check`"),
        ("join=x", "expected NAME=SCHEMA:THEIRS[=OURS]"),
        ("join=x=gone.proto:id", "gone.proto:1:1: no such file"),
        ("target=churnd", "proto/shop/v1/user.proto:10:9: --target churnd"),
    ],
)
def test_a_bad_option_is_an_error_in_the_response(option, message):
    code, err = protoc(write(SHOP, "proto")[:1], option)

    assert (code, contents("generated")) == (1, {})
    assert err.startswith("--schemac_out: ")
    assert message in err


def test_an_apostrophe_opens_no_quote():
    options = parse_plugin_options("target=a=name==O'Hara,target=b=name==O'Neil, force")

    assert options.target == ["a=name==O'Hara", "b=name==O'Neil"]
    assert options.force


def test_an_option_that_fits_one_root_says_how_to_choose_it(generate, check):
    files = write(SHOP | {"order.proto": ORDER}, "proto")

    code, err = generate(files, "target=churned")

    assert code == 1
    assert "proto/order.proto:2:1: --target churned" in err
    assert "give root=TYPE" in err
    assert generate(files, "target=churned", "root=User") == (0, "")
    check(files, "target=churned", "root=User")


def test_files_that_give_one_package_are_refused(generate):
    files = {f"{e}/user.proto": f"{PROTO3}package {e}; message User {{ int32 a = 1; }}" for e in ("v1", "v2")}  # fmt: skip

    code, err = generate(write(files, "proto"))

    assert code == 1
    assert "also gives the package 'user'" in err


def test_other_packages_and_an_init_file_are_kept(generate, check, schemac):
    files = write({"order.proto": ORDER}, "proto")
    for folder in ("generated", "expected"):
        write({"__init__.py": "MINE = 1\n"}, folder)
        schemac("compile", REPOSITORY / "schemas/user.avsc", "-o", folder)

    assert generate(files) == (0, "")

    check(files)
    assert "fastavro" in Path("generated/requirements.txt").read_text()


def test_another_schemacs_package_is_not_stranded(generate, schemac):
    schemac("compile", REPOSITORY / "schemas/user.avsc")
    older = stamps.stamped("version.py", f'{stamps.MARK}.\nVERSION = "0"\n')
    write({"generated/_runtime/version.py": older})
    before = contents("generated")

    code, err = generate(write({"order.proto": ORDER}, "proto"), "force")

    assert (code, contents("generated")) == (1, before)
    assert "needs the _runtime/ of another schemac" in err


def test_edits_take_force_and_left_overs_are_named():
    files = write({"order.proto": ORDER}, "proto")
    protoc(files, "target=total", "group-by=id")
    protoc(files, "group-by=id")
    model = Path("generated/order/model.py")
    model.write_text(model.read_text() + "# Mine.\n")

    code, err = protoc(files)
    assert code == 1
    assert "this file was edited" in err

    code, err = protoc(files, "force")
    assert code == 0
    assert "# Mine." not in model.read_text()
    assert "warning: generated/order is now compiled without --group-by id" in err
    assert re.search("left-over files: .*generated/_runtime/data/assembly.py", err)


def test_a_folder_that_cannot_be_found_is_refused_until_it_is_named(schemac):
    write({"order.proto": ORDER, "flags": "-I.\n--schemac_out=generated\norder.proto"})
    code, err = run(*PROTOC, "@flags")
    assert code == 1
    assert "output=DIR" in err
    assert not contents("generated")

    schemac("compile", REPOSITORY / "schemas/user.avsc")
    assert run(*PROTOC, "@flags", "--schemac_opt=output=generated") == (0, "")
    assert "fastavro" in Path("generated/requirements.txt").read_text()


def test_by_hand_it_says_what_it_is_for():
    ours, terminal = pty.openpty()
    with open(ours), open(terminal):
        on_terminal = run("protoc-gen-schemac", stdin=terminal, timeout=60)

    assert on_terminal == run("protoc-gen-schemac", input="hello")
    assert on_terminal[0] == 2
    assert "protoc --schemac_out=" in on_terminal[1]


def test_it_imports_no_torch(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")

    code, imports = protoc(write({"order.proto": ORDER}, "proto"))

    assert code == 0
    assert "schemac.compiler.caller" in imports
    assert not re.search(r"\| +(torch|numpy)\n", imports)


@pytest.mark.services
def test_the_manuals_template(check):
    files = write(SHOP | {"order.proto": ORDER})
    write({"buf.gen.yaml": TEMPLATE})

    assert run("buf", "generate") == (0, "")

    check(files, "root=User", "target=churned", "exclude=id")


@pytest.mark.services
def test_bufs_default_strategy_serves_one_folder_and_is_refused_for_more(check):
    files = write({"order.proto": ORDER}, "proto/v1")
    assert buf(files, strategy=None) == (0, "")
    check(files)

    write({"order.proto": ORDER.replace("message", "package v2; message")}, "proto/v2")
    code, err = buf(files, strategy=None)
    assert code == 1
    assert "`strategy: all`" in err


@pytest.mark.services
def test_managed_mode_and_included_libraries_change_nothing(check):
    rule = 'import "google/protobuf/descriptor.proto"; extend google.protobuf.FieldOptions { string rule = 5000 [retention = RETENTION_SOURCE]; }'
    text = f"{ORDER}{rule}".replace("id = 1", 'id = 1 [(rule) = "x"]')
    files = write({"order.proto": text}, "proto")
    override = [{"field_option": "jstype", "value": "JS_STRING"}]
    managed = {"managed": {"enabled": True, "override": override}}

    assert buf(files, top=managed, include_imports=True, include_wkt=True) == (0, "")

    check(files)


@pytest.mark.services
def test_clean_starts_from_an_empty_folder(check, schemac):
    schemac("compile", REPOSITORY / "schemas/user.avsc")
    files = write(SHOP, "proto")[:1]

    assert buf(files, top={"clean": True}, flags=["--path", *files]) == (0, "")

    check(files)


@pytest.mark.services
def test_bufs_flags_and_first_version_lead_to_the_folder(schemac):
    schemac("compile", REPOSITORY / "schemas/user.avsc", "-o", "base/gen")
    write({"order.proto": ORDER, "buf.yaml": "version: v1"}, "proto")
    template = '{"version": "v1", "plugins": [{"plugin": "schemac", "out": "gen"}]}'

    assert run("buf", "generate", "-o", "base", "--template", template, "proto") == (0, "")  # fmt: skip

    assert Path("base/gen/order/model.py").exists()
    assert "fastavro" in Path("base/gen/requirements.txt").read_text()
