"""The files that paths, folders, globs and URLs stand for."""

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from ..imports import need
from ..schema.errors import DataError, did_you_mean
from ..storage import is_url, remote
from .files import STANDARD_INPUT

# As in Hadoop and Spark, whose _SUCCESS and .crc files hold no records.
_HIDDEN = re.compile(r"\.|_[^=]*$")
# What marks a folder as a table, whose files keep rows that were deleted since.
_TABLES = {
    "Delta Lake": "_delta_log",
    "Iceberg": "metadata/*.metadata.json*",
    "Hudi": ".hoodie",
    "Paimon": "schema/schema-0",
}
TABLE_FILE = re.compile(r"(\.(parquet|avro|orc)|/[^./]+)$")
_STEP = re.compile(r"(?<=[^:/])(/|$)")


def find_all(patterns: Iterable[Any]) -> list[Any]:
    """Each file once, however often and by whatever names it is given."""
    files: dict[Any, Any] = {}
    for file in (file for each in patterns for file in find_files(each)):
        path = file.removeprefix("file://") if isinstance(file, str) else None
        files.setdefault(_real(path) if path and not is_url(path) else file, file)
    return list(files.values())


def find_files(pattern: Any) -> list[Any]:
    """The files that a path, URL, folder, glob or open file stands for, in order."""
    if not isinstance(pattern, str | os.PathLike) or hasattr(pattern, "listed_size"):
        if isinstance(name := getattr(pattern, "name", None), str):
            live_files([name], [], _real, glob.glob)
        return [pattern]
    if is_url(pattern):
        return list(remote().find_files(pattern))
    if (path := os.path.expanduser(pattern)) == STANDARD_INPUT:
        return [path]
    is_there = os.path.exists(path)
    matches = [path] if is_there else unhidden(glob.glob(path, recursive=True), path)
    if files := [file for match in sorted(matches) for file in _files_in(match)]:
        return live_files(list(dict.fromkeys(files)), matches, _real, glob.glob)
    if matches or glob.has_magic(path):
        raise DataError("no files here" if matches else "no file matches", path)
    neighbours = map(str, Path(path).parent.glob("*"))
    raise DataError(f"no such file{did_you_mean(path, neighbours)}", path)


def _files_in(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    names = sorted(os.listdir(path))
    inner = [os.path.join(path, name) for name in names if not _HIDDEN.match(name)]
    return [file for each in inner for file in _files_in(each)]


def unhidden(paths: Collection[str], pattern: str) -> list[str]:
    """Those with no hidden name on their way, but for one that the pattern spells."""
    hidden = {n for path in paths for n in Path(path).parts if _HIDDEN.match(n)}
    for part in (each for each in Path(pattern).parts if _HIDDEN.match(each)):
        hidden -= {part, *fnmatch.filter(hidden, part)}
    return [path for path in paths if hidden.isdisjoint(Path(path).parts)]


def live_files(
    files: list[str], named: list[str], real: Callable[[str], str], search: Any
) -> list[str]:
    """With a table in the place of its files. `real` gives a path's one spelling."""
    leaves = {e.rpartition("/")[0] for e in map(real, files) if TABLE_FILE.search(e)}
    folders = {e[: end.start()] for e in leaves for end in _STEP.finditer(e)}
    tables = {
        folder: name
        for folder in folders
        for name, sign in _TABLES.items()
        if search(f"{glob.escape(folder)}/{sign}")
    }
    for name in tables.values():
        lakes = need("tools.connect.lakes", f"a table of {name}")
        return list(lakes.with_tables(files, tables, named, real))
    return files


def _real(path: str) -> str:
    return os.path.realpath(path).replace(os.sep, "/")


def size_of(file: Any) -> int:
    """A guess at a file's size; 0 where there is none."""
    is_local = isinstance(file, str) and os.path.isfile(file)
    return os.path.getsize(file) if is_local else getattr(file, "listed_size", 0)
