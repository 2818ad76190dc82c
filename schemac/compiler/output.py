"""Bringing an output folder in line with the rendered files."""

import difflib
import re
import shutil
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from .diagnostics import CompileError, Diagnostic, Position, error
from .render import stamps
from .render.loader import DATA_FILE
from .render.runtime import FOLDER as RUNTIME
from .writing import DRAFT, write_all

_LOADER = "loader.py"


@dataclass(frozen=True)
class Change:
    path: Path
    # None for a file that is not there, or should not be.
    old: str | None
    new: str | None
    # Why it takes --force, if it does.
    objection: str | None = None

    def report(self) -> str:
        if self.old is None or self.new is None:
            return f"{'missing' if self.old is None else 'left over'}: {self.path}\n"
        old, new = (e.removesuffix("\n") + "\n" for e in (self.old, self.new))
        name = str(self.path)
        lines = difflib.unified_diff(
            old.splitlines(True), new.splitlines(True), name, name
        )
        return "".join(lines) or f"its last line break differs: {self.path}\n"


def plan_changes(folder: Path, files: Mapping[str, str]) -> list[Change]:
    changes = []
    for parent in sorted({each for name in files for each in (folder / name).parents}):
        if parent.exists() and not parent.is_dir():
            raise error(None, f"{parent} is a file, where a folder is needed")
    for name, new in files.items():
        path = folder / name
        old = _read(path)
        if old != new and not is_users_own(folder, name):
            objection = None if old is None else _objection(path, old)
            changes.append(Change(path, old, new, objection))
    changes += [Change(path, _read(path), None) for path in _stale(folder, files)]
    return changes


def is_users_own(folder: Path, name: str) -> bool:
    """The output folder may be a package of the user's, whose `__init__.py` stays."""
    old = _read(folder / name) if name == "__init__.py" else None
    return old is not None and bool(_objection(folder / name, old))


def refuse_harm(
    folder: Path, files: Mapping[str, str], changes: list[Change], force: bool
) -> None:
    problems = [
        Diagnostic(Position(str(each.path)), each.objection)
        for each in changes
        if each.objection and not force
    ]
    if any(_changes_runtime(folder, each) for each in changes):
        problems += map(_stranded, other_packages(folder, files))
    if problems:
        raise CompileError(*problems)


def apply_changes(
    folder: Path, files: Mapping[str, str], changes: list[Change], force: bool
) -> None:
    refuse_harm(folder, files, changes, force)
    # A loader comes last, so that even a killed run leaves no file looking edited.
    ordered = sorted(changes, key=lambda each: each.path.name == _LOADER)
    write_all({each.path: each.new for each in ordered})
    for removed in {each.path.parent for each in changes if each.new is None}:
        _remove_if_unused(removed, folder)


def _remove_if_unused(folder: Path, top: Path) -> None:
    """Python would take a folder that only has its bytecode left for a package."""
    while folder != top and folder.exists():
        if any(each.name != "__pycache__" for each in folder.iterdir()):
            return
        shutil.rmtree(folder, ignore_errors=True)
        folder = folder.parent


def other_packages(folder: Path, files: Container[str]) -> list[Path]:
    """The generated packages in the folder that are not being written."""
    return [
        loader.parent
        for loader in sorted(folder.glob(f"*/{_LOADER}"))
        if f"{loader.parent.name}/{_LOADER}" not in files
        and (_read(loader) or "").startswith(stamps.MARK)
    ]


def runtime_of_others(folder: Path, packages: Iterable[str]) -> list[str]:
    """The runtime's files, if the folder has packages besides these to need them."""
    if not other_packages(folder, [f"{name}/{_LOADER}" for name in packages]):
        return []
    files = (folder / RUNTIME).rglob("*.py")
    return [each.relative_to(folder / RUNTIME).as_posix() for each in files]


def changed_options(changes: list[Change]) -> Iterator[str]:
    """How each package's root and options differ from those it was last given."""
    for change in changes:
        old, new = change.old or "", change.new or ""
        roots = stamps.root_of(old), stamps.root_of(new)
        if change.path.name != _LOADER or not all(roots):
            continue
        if roots[0] != roots[1]:
            yield f"{change.path.parent} had the root {roots[0]}, and now {roots[1]}"
        before, after = _flags(old), _flags(new)
        for what, flags in (("without", before - after), ("with", after - before)):
            if flags:
                yield (
                    f"{change.path.parent} is now compiled {what} "
                    f"{' '.join(sorted(flags))}, unlike last time"
                )


def _flags(loader: str) -> set[str]:
    flags = re.split(r" (?=--[a-z-]+ )", stamps.command_of(loader))[1:]
    # These two show in the root and in the folder's name.
    return {each for each in flags if not each.startswith(("--root ", "--name "))}


def _changes_runtime(folder: Path, change: Change) -> bool:
    """Whether it is more than a repair of a file that is missing or edited."""
    if change.old is None or not change.path.is_relative_to(folder / RUNTIME):
        return False
    stamp = stamps.stamp_of(change.old)
    return stamp is not None and stamp != stamps.stamp_of(change.new or "")


def _stranded(package: Path) -> Diagnostic:
    command = stamps.command_of(_read(package / _LOADER) or "")
    return Diagnostic(
        Position(str(package / _LOADER)),
        f"this package needs the {RUNTIME}/ of another schemac, which would be "
        f"replaced; list it under [tool.schemac] and run `schemac compile`, or delete "
        f"{package} and then make it again ({command})",
    )


def _stale(folder: Path, files: Mapping[str, str]) -> Iterator[Path]:
    """Our files that are no longer made, within the folders that are being written."""
    yield from sorted(folder.glob(f".*{DRAFT}"))
    for owned in sorted({name.partition("/")[0] for name in files if "/" in name}):
        for path in sorted((folder / owned).rglob("*")):
            is_source = path.suffix == ".py" or DATA_FILE.fullmatch(path.name)
            if path.relative_to(folder).as_posix() in files or not path.is_file():
                continue
            if path.suffix == DRAFT or (
                is_source and not _objection(path, _read(path) or "")
            ):
                yield path


def _objection(path: Path, content: str) -> str | None:
    """None for a file that is as schemac wrote it."""
    if DATA_FILE.fullmatch(path.name):
        loader = _read(path.with_name(_LOADER)) or ""
        is_ours = loader.startswith(stamps.MARK) and stamps.lists(loader, path.name)
        is_intact = stamps.vouches(loader, path.name, content)
    else:
        is_ours = stamps.MARK in content
        is_intact = stamps.is_intact(path.name, content)
    if is_intact:
        return None
    if is_ours:
        return "this file was edited; move the edits, or discard them with --force"
    return "schemac did not write this file; move it, or replace it with --force"


def _read(path: Path) -> str | None:
    try:
        # Universal newlines: a checkout on Windows may have changed the line endings.
        return path.read_text("utf-8", errors="replace")
    except FileNotFoundError:
        return None
