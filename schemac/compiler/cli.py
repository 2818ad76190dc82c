"""The `schemac` command."""

import argparse
import json
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from ..runtime.schema.errors import UsageError, counted
from .arguments import DEFAULT_OUTPUT, parse_arguments
from .diagnostics import Collector, CompileError, error
from .diff.report import compare
from .diff.sides import plan_sides
from .frontends import read_schemas
from .frontends.parsed import Parsed
from .options import Options
from .output import (
    Change,
    apply_changes,
    changed_options,
    other_packages,
    plan_changes,
    runtime_of_others,
)
from .package import Package, plan_packages
from .passes.roots import find_roots
from .project import Project, find_project
from .render.descriptions import example_of
from .render.files import render
from .render.outline import outline, summary

_SUFFIXES = {"protobuf": ".pb", "avro": ".avro", "documents": ".jsonl"}
# What a bad schema, option or file can raise.
FAILURES = CompileError, UsageError, OSError, RecursionError


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parse_arguments(argv)
        if arguments.command == "infer":
            return _infer(arguments)
        project = find_project()
        if arguments.command == "diff":
            return _diff(arguments, project)
        packages = plan(arguments, project)
        if arguments.command == "inspect":
            _print("\n\n".join(map(outline, packages)))
            return 0
        folder = arguments.output or project.output or DEFAULT_OUTPUT
        arguments.vendor = arguments.vendor or project.vendor
        return _compile(packages, folder, arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except FAILURES as problem:
        print(explain(problem), file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 2


def explain(problem: Exception) -> str:
    if isinstance(problem, OSError):
        return f"schemac: {problem.filename}: {problem.strerror}"
    if isinstance(problem, RecursionError):
        return "schemac: the schema is nested too deeply"
    return str(problem) if isinstance(problem, CompileError) else f"schemac: {problem}"


def warn(warning: str) -> None:
    print(f"warning: {warning}", file=sys.stderr)


def _infer(arguments: argparse.Namespace) -> int:
    # It needs NumPy, which compiling does without.
    from .infer.command import infer

    report = "\n".join(infer(arguments))
    if arguments.output:
        _print(report)
    else:
        print(report, file=sys.stderr)
    return 0


def _requests(
    files: Sequence[Path],
    arguments: argparse.Namespace,
    project: Project,
    parsed: Parsed | None = None,
) -> list[Options]:
    """A listed schema brings its options; a flag replaces the one of its name."""
    flags: dict[str, Any] = {
        each.name: tuple(value) if isinstance(value, list) else value
        for each in fields(Options)
        if each.name != "files" and (value := getattr(arguments, each.name)) is not None
    }
    if not files:
        if not project.schemas:
            raise error(None, "name a schema, or list some under [tool.schemac]")
        if flags.keys() - {"include"}:
            raise error(None, "name the schema that these options are for")
        return [replace(each, **flags) for each in project.schemas]

    named = {file.resolve(): file for file in files}
    listed = [
        each
        for each in project.schemas
        if {file.resolve() for file in each.files} <= named.keys()
    ]
    if "name" in flags and any(each.name == flags["name"] for each in listed):
        listed = [each for each in listed if each.name == flags["name"]]
    elif "name" in flags and len(listed) > 1:
        listed = []
    if "root" in flags:
        # One package, with the listed options only if they are for that root.
        whole = [each for each in listed if len(each.files) == len(named)]
        listed = [each for each in whole if _has_root(each, flags["root"], parsed)]
        listed = listed or [Options(tuple(named.values()))]
    else:
        covered = {file.resolve() for each in listed for file in each.files}
        if others := [file for real, file in named.items() if real not in covered]:
            listed.append(Options(tuple(others)))
    return [replace(each, **flags) for each in listed]


def _has_root(options: Options, name: str, parsed: Parsed | None) -> bool:
    schemas = read_schemas(options.files, options.include, options.root is None, parsed)
    roots = find_roots(schemas, options.root)
    return any(root.product is find_roots(schemas, name)[0].product for root in roots)


def plan(
    arguments: argparse.Namespace, project: Project, parsed: Parsed | None = None
) -> list[Package]:
    packages, problems = [], Collector()
    for options in _requests(arguments.files, arguments, project, parsed):
        with problems.catching():
            packages += plan_packages(options, parsed)
    problems.raise_any()
    for warning in dict.fromkeys(w for each in packages for w in each.warnings):
        warn(warning)
    return packages


def _diff(arguments: argparse.Namespace, project: Project) -> int:
    old, new = arguments.old, arguments.new
    # Either may be the listed one, and it may be listed among others.
    listed = [
        replace(each, files=(new,))
        for each in project.schemas
        if {old.resolve(), new.resolve()} & {file.resolve() for file in each.files}
    ]
    first, *others = _requests([new], arguments, Project(schemas=tuple(listed)))
    if others:
        raise error(
            None, f"several packages are listed for {new}; pick one with --name"
        )
    report = compare(*plan_sides(old, new, first))
    _print(json.dumps(report.as_json(), indent=2) if arguments.json else str(report))
    return int(report.is_breaking)


def plan_output(
    packages: list[Package], folder: Path, vendors_all: bool
) -> tuple[dict[str, str], list[Change]]:
    kept = runtime_of_others(folder, [each.name for each in packages])
    files = render(packages, vendors_all, kept)
    changes = plan_changes(folder, files)
    for warning in changed_options(changes):
        warn(warning)
    return files, changes


def _compile(
    packages: list[Package], folder: Path, arguments: argparse.Namespace
) -> int:
    files, changes = plan_output(packages, folder, arguments.vendor == "all")
    if not arguments.files:
        for unlisted in other_packages(folder, files):
            warn(f"{unlisted} is not listed under [tool.schemac]")
    if arguments.check:
        report = "".join(change.report() for change in changes)
        _print(report or f"{folder} is up to date.")
        return 1 if changes else 0
    apply_changes(folder, files, changes, arguments.force)
    for package in packages:
        _print(_describe(package, folder / package.name))
    _print(f"{counted(len(changes), 'file')} changed. Next:")
    _print("\n".join(f"  {step}" for step in _next_steps(packages[0], folder)))
    return 0


def _describe(package: Package, path: Path) -> str:
    lines = [f"{path}: root {package.record.name} ({summary(package)})"]
    if package.alternatives:
        names = [each.name.short for each in package.alternatives]
        more = f", and {len(names) - 6} more" * (len(names) > 6)
        lines.append(f"  other candidates for --root: {', '.join(names[:6])}{more}")
    if package.each or package.grouping:
        lines.append(f"  an example is {example_of(package)}")
    targets = ", ".join(target.name for target in package.targets)
    lines.append(
        f"  predicts {targets}"
        if targets
        else "  no --target: pretrain learns without one, for anomalies and neighbours"
    )
    return "\n".join(lines)


def _next_steps(package: Package, folder: Path) -> list[str]:
    here, there = Path.cwd(), folder.resolve()
    parts = there.relative_to(here).parts if there.is_relative_to(here) else ()
    prefix = ""
    if "." in there.name:
        reason = "Python cannot import a folder with a dot in its name"
        return [f"rename {folder}: {reason}"]
    if not parts or any("." in part for part in parts):
        parts, prefix = (there.name,), f"PYTHONPATH={shlex.quote(str(there.parent))} "
    run = f"{prefix}python -m {shlex.quote('.'.join([*parts, package.name]))}"
    data = f"sample{_SUFFIXES[package.language]}"
    steps = [
        f"pip install -r {shlex.quote(str(folder / 'requirements.txt'))}",
        f"{run} sample -n 1000 -o {data}",
    ]
    for name, source in package.joined_sources.items():
        file = f"{name}{_SUFFIXES[source.language]}"
        steps.append(f"{run} sample -n 1000 --table {name} -o {file}")
        data += f" --with {name}={file}"
    command = "train" if package.targets else "pretrain"
    return [*steps, f"{run} {command} {data} -o model.safetensors"]


def _print(text: str) -> None:
    """Print what the terminal's encoding can show."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.rstrip("\n").encode(encoding, "replace").decode(encoding), flush=True)
