"""Finding the files that `.proto` files import."""

import importlib.util
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ...runtime.schema.errors import did_you_mean
from ..diagnostics import Collector, Diagnostic, Position, error, position_in
from .buf import module_folders
from .sources import read_text

_STRING = r""""((?:\\.|[^"\\\n])*)"|'((?:\\.|[^'\\\n])*)'"""
_GAP = r"(?:\s|//[^\n]*\n|/\*.*?\*/)*"
# Comments and other strings are matched only to be passed over.
_IMPORT = re.compile(
    rf"//[^\n]*|/\*.*?\*/|\bimport\b{_GAP}(?:(?:public|weak|option)\b{_GAP})?"
    rf"(?:{_STRING})|{_STRING}",
    re.DOTALL,
)


@dataclass(frozen=True)
class ProtoFile:
    path: Path
    text: str


class Imports:
    """The files that protoc needs, by the names under which they are imported."""

    def __init__(self, named: Sequence[Path], include: Sequence[Path]) -> None:
        self.files: dict[str, ProtoFile] = {}
        self._missing: dict[str, Diagnostic] = {}
        self._include = include
        self._named = named
        # For each file's real path, the name under which protoc gets its text.
        self._names: dict[Path, str] = {}
        self._problems = Collector()

    def add_named(self, paths: Sequence[Path]) -> list[str]:
        """Take in the user's files and all that they import, and return their names."""
        files = [ProtoFile(path, read_text(path)) for path in paths]
        for file in files:
            if file.path.resolve() not in self._names:
                self._follow(file, [])
        self._problems.raise_any()
        return [self._name(file) for file in files]

    def add_import(self, name: str, importer: Path, position: Position) -> None:
        self._add(name, importer, position, [])
        self._problems.raise_any()

    def unfound(self) -> dict[str, Diagnostic]:
        """Imports that are not on disk. They may give only options, which go unread."""
        return {n: each for n, each in self._missing.items() if n not in self.files}

    def _follow(self, file: ProtoFile, home: list[Path]) -> None:
        for match in _IMPORT.finditer(file.text):
            if name := match[1] or match[2]:
                position = position_in(str(file.path), file.text, match.start())
                self._add(name, file.path, position, home)

    def _add(
        self, name: str, importer: Path, position: Position, home: list[Path]
    ) -> None:
        with self._problems.catching():
            parts = name.split("/")
            if "\\" in name or {"", ".", ".."} & set(parts) or ":" in parts[0]:
                message = "must be relative, with forward slashes and no '.' or '..'"
                raise error(position, f"the import '{name}' {message}")
            folders = list(self._folders(importer, home))
            found = [each for each in folders if (each / name).is_file()]
            # A file may import another of its own name from a folder above it.
            found.sort(key=lambda folder: (folder / name).samefile(importer))
            # A file that one importer found serves those that have none of their own.
            if name in self.files and (not found or is_library(name)):
                return
            if not found:
                hint = _nearest_file(name, folders) or "; name its folder with -I"
                message = f"cannot find the import '{name}'{hint}"
                self._missing.setdefault(name, Diagnostic(position, message))
                return
            self._take(name, found[0], position)

    def _take(self, name: str, folder: Path, position: Position) -> None:
        path = folder / name
        real, held = path.resolve(), self.files.get(name)
        if held and self._names.get(real) == self._names[held.path.resolve()]:
            return
        file = ProtoFile(path, read_text(path))
        if held and held.text != file.text:
            raise error(
                position,
                f"the import '{name}' means {path} here, but {held.path} elsewhere; "
                "one package cannot hold both, so choose a folder with -I",
            )
        if real in self._names:
            # protoc would take one file under two names for two that clash.
            alias = f'syntax = "proto3"; import public "{self._names[real]}";'
            self.files.setdefault(name, ProtoFile(path, alias))
            return
        self._names[real] = name
        self.files.setdefault(name, file)
        self._follow(file, [folder])

    def _folders(self, importer: Path, home: list[Path]) -> Iterator[Path]:
        """Where to look: `home` is the folder under which the importer was found."""
        yield from self._include
        yield from home
        yield from module_folders(importer)
        for file in (importer, *self._named):
            yield from file.parents
            yield from file.resolve().parents
        yield from bundled_folders()

    def _name(self, file: ProtoFile) -> str:
        """The name under which it is imported; or else, the least of its path."""
        if name := self._names.get(file.path.resolve()):
            return name
        name = least_name(file.path, self.files)
        self.files[name], self._names[file.path.resolve()] = file, name
        return name


def least_name(path: Path, taken: Container[str]) -> str:
    """The shortest end of the path that names no other file."""
    parts = path.resolve().parts[1:]
    names = ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]
    return next((each for each in names if each not in taken), f"_/{names[-1]}")


def is_library(name: str) -> bool:
    """Whether it is one of Google's files, whose many copies differ only by age."""
    return name.startswith("google/")


def bundled_folders() -> Iterator[Path]:
    """Where google/protobuf, google/api, google/type and the like are installed."""
    for package, relative in (("grpc_tools", "_proto"), ("google.api", "../..")):
        spec = importlib.util.find_spec(package)
        for location in (spec and spec.submodule_search_locations) or ():
            yield (Path(location) / relative).resolve()


def _nearest_file(name: str, folders: Sequence[Path]) -> str:
    parent = PurePosixPath(name).parent
    nearby = [file for folder in folders for file in (folder / parent).glob("*.proto")]
    hint = did_you_mean(PurePosixPath(name).stem, [file.stem for file in nearby])
    prefix = "" if parent == PurePosixPath() else f"{parent}/"
    return re.sub("'(.*)'", lambda match: f"'{prefix}{match[1]}.proto'", hint)
