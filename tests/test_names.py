"""Whatever a schema calls things, and whatever its text holds, the code must work."""

import ast
import builtins
import keyword
import warnings
from pathlib import Path

import black
import pytest
import torch

from schemac.compiler.passes.names import MODULE_ATTRIBUTES

from .conftest import as_trained, python, record

pytestmark = pytest.mark.usefixtures("formatted")

AWKWARD = [
    *keyword.kwlist,
    *keyword.softkwlist,
    *dir(torch.nn.Module()),
    *[
        "int",
        "str",
        "len",
        "torch",
        "nn",
        "self",
        "config",
        "rows",
        "batch",
        "level",
        "loader",
        "field",
        "combine",
        "items",
    ],
    *[
        "to_records",
        "table",
        "schema",
        "skipped",
        "wrapper",
        "fixed",
        "decimal",
        "enumeration",
        "mro",
        "l",
    ],
    *[
        "_size",
        "_columns",
        "_x",
        "__x",
        "x",
        "X",
        "x_",
        "x_2",
        "fooBar",
        "foo_bar",
        "_1",
    ],
]
CLASSES = "Batch Table Path Map One Model Config Encoder Tensor Rows None True UUID DATE I O Type"
HOSTILE = [
    'size in "cm"',
    "kept in C:\\users\\",
    '""" + __import__("os").getcwd() + """',
    "''' \\N{oops} \\x \"",
    "type: not a type comment",
    "fmt: off",
    "line\rraise SystemExit\u2028next\x0c\x00\u202e {{ 1 + 1 }} %s",
]


def source(package, module):
    return Path(package.__file__).with_name(f"{module}.py").read_text(encoding="utf-8")


def assert_sound(package):
    folder = Path(package.__file__).parent
    for path in folder.glob("*.py"):
        text = path.read_text(encoding="utf-8")
        assert black.format_str(text, mode=black.Mode()) == text
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            ast.parse(text, type_comments=True)
    done = python(
        "-m", "ruff", "check", "--isolated", "--select", "E4,E7,E9,F,PLE", folder
    )
    assert done.returncode == 0, done.stdout


def test_the_reserved_attributes_cover_this_torch():
    public = {name for name in dir(torch.nn.Module()) if name[0].islower()}

    assert public <= MODULE_ATTRIBUTES


def test_awkward_field_names(build):
    values = {name: index for index, name in enumerate(AWKWARD)} | {
        "a b": 1,
        "é-1": 2,
        "1": 3,
    }
    package = build.avro(record(**dict.fromkeys(values, "int")), "--target", "from")
    data, model = package.load([values]), package.Model()

    assert data.to_records() == [values]
    assert list(model.eval().type(torch.float32).predict(data)[0]) == ["from"]
    assert len(model.state_dict()) > len(values)
    assert not any(module.training for module in model.modules())
    assert_sound(package)


def test_awkward_type_names(build):
    names = [
        *CLASSES.split(),
        "self",
        "rows",
        "batch",
        "forward",
        "_x",
        "A b",
        "AB",
        "Ab",
        "ab",
        "9",
    ]
    names += [
        each for each in dir(builtins) if each in ("Exception", "len", "super", "list")
    ]
    fields = {f"f{i}": record(f"n.{name}", x="int") for i, name in enumerate(names)}
    enums = {
        f"e{i}": {"type": "enum", "name": f"n.{name}", "symbols": ["None", "mro"]}
        for i, name in enumerate(["String", "Int", "uuid"])
    }
    package = build.avro(record("n.R", **fields, **enums))
    values = {name: {"x": 1} for name in fields} | dict.fromkeys(enums, "None")

    assert package.load([values]).to_records() == [values]
    assert package.Model().embed(package.load([values])).shape == (1, 64)
    assert_sound(package)


def test_types_of_one_name_get_distinct_classes(build):
    holders = "".join(
        f"message T{i} {{ message Ext {{ int32 n = {i + 1}; }} }}" for i in range(43)
    )
    fields = "".join(f"T{i}.Ext f{i} = {i + 1};" for i in range(43))
    package = build.proto(
        f"{holders} message A {{ message B {{}} }} message AB {{}} message A_B {{}}"
        f"message M {{ {fields} A.B x = 50; AB y = 51; A_B z = 52; }}"
    )

    assert len(package.Batch.schema.types) == 47
    assert "class T42_Ext(" in source(package, "loader")
    assert package.load([{"f42": {"n": 3}}]).to_records() == [{"f42": {"n": 3}}]


@pytest.mark.parametrize(
    ("other", "entry"), [("Other", "TagsEntry"), ("TagsEntry", "M_TagsEntry")]
)
def test_a_map_of_the_root_gives_way_to_a_declared_type(build, other, entry):
    package = build.proto(
        f"message {other} {{ map<string, int32> tags = 1; }}"
        f"message M {{ map<string, int32> tags = 1; .{other} other = 2; }}"
    )

    tables = [each.__name__ for each in package.Batch.schema.types]
    assert tables == [entry, f"{other}_TagsEntry", other, "M"]


@pytest.mark.parametrize("text", HOSTILE)
def test_schema_text_stays_text(build, text):
    enum = {"type": "enum", "name": "E", "symbols": [text], "doc": text}
    schema = record(
        **{
            text: ("string", text),
            "e": enum,
            "u": ["int", record(text.replace(".", ""))],
        }
    )
    schema["doc"] = schema["fields"][0]["doc"] = text
    package = build.avro(schema, "--target", text)

    data = package.load([{"e": text, "u": 1}])
    assert data.to_records() == [{text: text, "e": text, "u": 1}]
    assert as_trained(package.Model()).calibrate(data).predict(data)[0][text] == text
    assert_sound(package)


def test_comments_survive(build):
    package = build.proto(
        'syntax = "proto2";\n// size in "cm"\nmessage M {\n// kept in C:\\users\\\n'
        'optional string a = 1 [default = "x\\ny\\"\\"\\""]; // trailing\n}'
    )

    assert package.loader.M.__doc__.strip() == 'size in "cm"'
    assert "# kept in C:\\users\\\n    # trailing\n" in source(package, "loader")
    assert_sound(package)
