"""`protoc-gen-schemac`: `schemac compile` as a plugin of protoc and buf."""

import argparse
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from google.protobuf.compiler.plugin_pb2 import (
    CodeGeneratorRequest,
    CodeGeneratorResponse,
)
from google.protobuf.descriptor_pb2 import EDITION_2024, EDITION_PROTO2
from google.protobuf.message import DecodeError

from ..runtime.schema.errors import counted
from .arguments import parse_plugin_options
from .caller import Caller, find_caller
from .cli import FAILURES, explain, plan, plan_output, warn
from .diagnostics import CompileError, Diagnostic, error
from .frontends.parsed import Parsed
from .output import is_users_own, refuse_harm
from .package import Package
from .project import Project, find_project
from .render.files import render

_USAGE = """\
protoc-gen-schemac is `schemac compile` as a plugin, for protoc or buf to run:

  protoc --schemac_out=generated --schemac_opt=target=churned user.proto

Its options are the flags of `schemac compile --help`, without the dashes."""
_UNSEEN = (
    "cannot tell where the output goes, so other packages and edits there could be "
    "lost; name the folder with output=DIR, and give buf `strategy: all`"
)
_SPLIT = (
    "buf compiles each folder apart, and then drops files of the same name; "
    "give this plugin `strategy: all` in buf.gen.yaml"
)
_SEVERAL = (
    "the options apply to every file that no other uses; for one package, give "
    "root=TYPE, or list each schema with its own options under [tool.schemac]"
)


def main() -> int:
    request = _read_request()
    if request is None:
        print(_USAGE, file=sys.stderr)
        return 0 if sys.argv[1:] in (["-h"], ["--help"]) else 2
    response = CodeGeneratorResponse(
        supported_features=CodeGeneratorResponse.FEATURE_PROTO3_OPTIONAL
        | CodeGeneratorResponse.FEATURE_SUPPORTS_EDITIONS,
        minimum_edition=EDITION_PROTO2,
        maximum_edition=EDITION_2024,
    )
    try:
        for name, content in _generate(request).items():
            response.file.add(name=name, content=content)
    except FAILURES as problem:
        response.error = explain(problem)
    sys.stdout.buffer.write(response.SerializeToString())
    return 0


def _read_request() -> CodeGeneratorRequest | None:
    if sys.argv[1:] or sys.stdin.isatty():
        return None
    try:
        request = CodeGeneratorRequest.FromString(sys.stdin.buffer.read())
    except DecodeError:
        return None
    return request if request.file_to_generate else None


def _generate(request: CodeGeneratorRequest) -> dict[str, str]:
    if isinstance(request.parameter, bytes):
        raise error(None, "the options are not valid UTF-8")
    arguments, project = parse_plugin_options(request.parameter), find_project()
    caller = find_caller(request.parameter)
    if not caller and not arguments.output:
        raise error(None, _UNSEEN)
    caller = caller or Caller(None, [Path()])
    if caller.splits:
        folders = {f.parent.resolve() for e in caller.roots for f in e.rglob("*.proto")}
        if len(folders) != 1:
            raise error(None, _SPLIT)

    files = {file.name: file for file in request.proto_file}
    roots = [*(arguments.include or ()), *caller.roots]
    parsed = Parsed(files, _locate(files, roots, project))
    arguments.files = [*map(parsed.path, _own_files(request.file_to_generate, parsed))]
    packages = _plan(arguments, project, parsed)
    vendors_all = (arguments.vendor or project.vendor) == "all"
    if folder := arguments.output or caller.output:
        return _fit_into(folder, packages, vendors_all, arguments.force)
    return render(packages, vendors_all)


def _locate(
    names: Iterable[str], roots: Sequence[Path], project: Project
) -> dict[str, Path]:
    """Under a root; or failing that, it is the listed schema whose path ends so."""
    listed = [file for each in project.schemas for file in each.files]
    found = {}
    for name in names:
        paths = [root / name for root in roots]
        paths += [each for each in listed if f"/{each.as_posix()}".endswith(f"/{name}")]
        if path := next(filter(Path.is_file, paths), None):
            found[name] = path
    return found


def _own_files(names: Sequence[str], parsed: Parsed) -> list[str]:
    """Without the libraries that buf's `include_imports` adds to the user's files."""
    imported = parsed.imports_of([name for name in names if name in parsed.on_disk])
    return [name for name in names if name in parsed.on_disk or name not in imported]


def _plan(
    arguments: argparse.Namespace, project: Project, parsed: Parsed
) -> list[Package]:
    try:
        return plan(arguments, project, parsed)
    except CompileError as problem:
        blames_option = any(e.message.startswith("--") for e in problem.diagnostics)
        if blames_option and arguments.files[1:] and not arguments.root:
            hint = Diagnostic(None, _SEVERAL)
            raise CompileError(*problem.diagnostics, hint) from None
        raise


def _fit_into(
    folder: Path, packages: list[Package], vendors_all: bool, force: bool
) -> dict[str, str]:
    files, changes = plan_output(packages, folder, vendors_all)
    refuse_harm(folder, files, changes, force)
    if stale := [str(each.path) for each in changes if each.new is None]:
        count = counted(len(stale), "left-over file")
        warn(f"a plugin cannot remove files; delete {count}: {' '.join(stale)}")
    return {k: v for k, v in files.items() if not is_users_own(folder, k)}
