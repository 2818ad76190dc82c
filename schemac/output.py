"""Bringing an output folder in line with the rendered files."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from .diagnostics import CompileError, Diagnostic, Position, error
from .render.files import MARK
from .render.loader import SCHEMA_FILES
from .runtime.atomic import replacing


@dataclass(frozen=True)
class Change:
    path: Path
    # None for a file that is not there, or should not be.
    old: str | None
    new: str | None
    # Whether it would replace a file that schemac did not write.
    foreign: bool = False

    def report(self) -> str:
        if self.old is None or self.new is None:
            return f"{'missing' if self.old is None else 'left over'}: {self.path}\n"
        old, new = self.old.splitlines(True), self.new.splitlines(True)
        return "".join(difflib.unified_diff(old, new, str(self.path), str(self.path)))


def plan_changes(folder: Path, files: Mapping[str, str]) -> list[Change]:
    changes = []
    for name, new in files.items():
        path = folder / name
        for parent in path.parents:
            if parent.exists() and not parent.is_dir():
                raise error(None, f"{parent} is a file, where a folder is needed")
        old = _read(path)
        foreign = old is not None and not _is_ours(path)
        # The output folder may be a package of the user's own.
        if old != new and not (foreign and name == "__init__.py"):
            changes.append(Change(path, old, new, foreign))
    changes += [Change(path, _read(path), None) for path in _stale(folder, files)]
    return changes


def apply_changes(changes: list[Change], force: bool) -> None:
    message = "schemac did not write this file; move it, or replace it with --force"
    foreign = [Diagnostic(Position(str(c.path)), message) for c in changes if c.foreign]
    if foreign and not force:
        raise CompileError(*foreign)
    for change in changes:
        if change.new is None:
            change.path.unlink()
        else:
            with replacing(change.path) as stream:
                stream.write(change.new.encode())


def _stale(folder: Path, files: Mapping[str, str]) -> Iterator[Path]:
    """Our files that are no longer made, within the folders that are being written."""
    for owned in sorted({name.partition("/")[0] for name in files if "/" in name}):
        for path in sorted((folder / owned).rglob("*")):
            is_source = path.suffix == ".py" or path.name in SCHEMA_FILES.values()
            is_current = path.relative_to(folder).as_posix() in files
            if is_source and not is_current and _is_ours(path):
                yield path


def _is_ours(path: Path) -> bool:
    if path.name in SCHEMA_FILES.values():
        # JSON has no comments, so the loader that reads it vouches for it.
        loader = _read(path.with_name("loader.py")) or ""
        return loader.startswith(MARK) and f'with_name("{path.name}")' in loader
    return (_read(path) or "").startswith(MARK)


def _read(path: Path) -> str | None:
    try:
        # Universal newlines: a checkout on Windows may have changed the line endings.
        return path.read_text("utf-8", errors="replace")
    except FileNotFoundError:
        return None
