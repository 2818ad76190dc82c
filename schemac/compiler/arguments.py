"""The arguments of the `schemac` command, and its help."""

import argparse
import re
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import NoReturn

from ..runtime.formats.documents import FORMATS
from ..runtime.schema.errors import did_you_mean
from ..runtime.tools.cli.arguments import add_limit, positive
from .diagnostics import error
from .options import JoinOption
from .passes.joins import HISTORY, NESTED_HISTORY

DEFAULT_OUTPUT = Path("generated")
VENDORED = ("core", "all")
_EXAMPLES = """\
examples:
  schemac inspect user.proto
  schemac compile user.proto -o generated/ --target churned --exclude id
  schemac diff old.proto user.proto
  schemac infer orders/ -o order.schema.json

`schemac COMMAND --help` lists a command's options."""
_FIELD = (
    "FIELD is a dotted path from the root, such as orders.total, or Type.field for "
    "every place of that type; field[key] is one key of a map. -I, --target, "
    "--exclude, --as, --join and --time can be given several times."
)
# A comma ends a plugin's option, unless it is in a map's [key] or a test's "value".
_PLUGIN_OPTION = re.compile(r"""(?:\[[^\]]*\]|[=<>]\s*(?:"[^"]*"|'[^']*')|[^,])+""")


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "schemac",
        description="Compile a schema to a PyTorch model and loader. It reads\n"
        "Protobuf, Avro, Avro IDL, JSON Schema, OpenAPI, XSD and Parquet.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    version = metadata.version("schemac")
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", required=True
    )

    compile_ = commands.add_parser(
        "compile",
        help="write a package for each schema",
        description="Write a Python package for each schema, with a model of its "
        "records, a loader for them, and a command line to train and predict.",
        epilog=_FIELD,
    )
    _add_schemas(compile_)
    _add_output_options(compile_)
    _add_schema_options(compile_)

    inspect = commands.add_parser(
        "inspect",
        help="print the tree as the compiler sees it",
        description="Print a schema's fields, and how the model would read each.",
        epilog=_FIELD,
    )
    _add_schemas(inspect)
    _add_schema_options(inspect)

    diff = commands.add_parser(
        "diff",
        help="say what a change does to checkpoints and stored records",
        description="Say what a change of schema does to checkpoints and stored "
        "records, and exit with 1 if it breaks either. The options apply to both "
        "schemas.",
        epilog=_FIELD,
    )
    diff.add_argument("old", type=Path, metavar="OLD", help="the schema as it was")
    diff.add_argument("new", type=Path, metavar="NEW", help="the schema as it is")
    diff.add_argument("--json", action="store_true", help="print JSON")
    _add_schema_options(diff)

    infer = commands.add_parser(
        "infer",
        help="write a JSON Schema for documents that have none",
        description="Write a JSON Schema for JSON, YAML, XML, CSV or Parquet data. An "
        "existing one is extended, and keeps your edits.",
    )
    _add_infer_options(infer)
    return parser.parse_args(argv)


class _PluginParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise error(None, message.replace("argument --", "option ", 1))


def parse_plugin_options(parameter: str) -> argparse.Namespace:
    """`target=a,force` means `--target=a --force`."""
    parser = _PluginParser(add_help=False, allow_abbrev=False)
    _add_output_options(parser)
    _add_schema_options(parser)
    known = re.findall(r"--([\w-]+)", parser.format_help())
    options = [*filter(None, map(str.strip, _PLUGIN_OPTION.findall(parameter)))]
    for name in (each.partition("=")[0] for each in options):
        if name == "check":
            parser.error("a plugin cannot check; run `schemac compile --check`")
        if name not in known:
            names = [each for each in dict.fromkeys(known) if each != "check"]
            hint = did_you_mean(name, names) or f"; the options are {', '.join(names)}"
            parser.error(f"unknown option '{name}'{hint}")
    return parser.parse_args([f"--{each}" for each in options])


def _add_infer_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA", help="files, folders, globs, URLs or -")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="the schema to write or extend; default: standard output",
    )
    add(
        "--record",
        metavar="ELEMENT",
        help="the XML element that is one record; default: each file's root",
    )
    add("--format", choices=FORMATS, help="default: from the content")
    add(
        "--on-error",
        choices=["raise", "skip"],
        default="raise",
        help="stop at a bad record (the default), or skip and count it",
    )
    add_limit(add)


def _add_schemas(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        metavar="SCHEMA",
        help="Protobuf (.proto or a descriptor set), Avro (.avsc, .avdl or a data "
        "file), JSON Schema, OpenAPI, XSD or a Parquet file; "
        "default: those under [tool.schemac] in pyproject.toml",
    )


def _add_output_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help=f"the folder for the packages; default: {DEFAULT_OUTPUT}",
    )
    add(
        "--vendor",
        choices=VENDORED,
        help="what to copy into _runtime/: the core that these schemas use (the "
        "default), or all, to train and run commands where schemac is not installed",
    )
    add("--check", action="store_true", help="write nothing; exit with 1 if outdated")
    add("--force", action="store_true", help="replace edited files, and foreign ones")


def _add_schema_options(parser: argparse.ArgumentParser) -> None:
    """These fill the fields of `Options` that have their names."""
    add = parser.add_argument_group("the schema").add_argument
    add(
        "-I",
        "--include",
        action="append",
        type=Path,
        metavar="DIR",
        help="look for imports here first",
    )
    add(
        "--root",
        metavar="TYPE",
        help="the type of one record; default: the one named like the file, or else "
        "the one that reaches the most others",
    )
    add("--name", metavar="PACKAGE", help="the package; default: the file's stem")

    add = parser.add_argument_group("the model").add_argument
    add(
        "--target",
        action="append",
        metavar="TARGET",
        help="a FIELD to predict; or NAME=TEST, such as 'late=delay>300'. With none, "
        "pretrain learns from the records alone",
    )
    add(
        "--exclude",
        action="append",
        metavar="FIELD",
        help="a field that the model must not see",
    )
    add(
        "--as",
        dest="kinds",
        action="append",
        metavar="FIELD=KIND",
        help="read a field as number, category, text, timestamp:UNIT, vector:LENGTH "
        "or sequence",
    )

    add = parser.add_argument_group("what one example is, if not a record").add_argument
    add("--each", metavar="FIELD", help="each item of this list")
    add("--group-by", metavar="FIELD", help="all the records with one value of this")

    add = parser.add_argument_group("related tables").add_argument
    add(
        "--join",
        action="append",
        type=JoinOption.parse,
        metavar="NAME=SCHEMA:THEIRS[=OURS]",
        help="add a field NAME beside OURS: the other table's rows whose THEIRS equals "
        "it. SCHEMA#TYPE names their type",
    )
    add(
        "--time",
        action="append",
        metavar="FIELD",
        help="with --group-by or --join: when a row happened; once for each table",
    )
    add(
        "--history",
        type=positive,
        metavar="N",
        help=f"the latest rows that a join keeps; default: {HISTORY:,}, or "
        f"{NESTED_HISTORY} within another",
    )
