"""`[tool.schemac]` in pyproject.toml: the schemas of a project, with their options."""

import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..runtime.schema.errors import did_you_mean
from .arguments import VENDORED
from .diagnostics import CompileError, Position, error, position_in
from .frontends.sources import read_text
from .options import JoinOption, Options

_KEYS = ("output", "vendor", "schemas")
_SCHEMA_KEYS = (
    *("path", "include", "root", "name", "target", "exclude", "as"),
    *("each", "group-by", "time", "join", "history"),
)


@dataclass(frozen=True)
class Project:
    output: Path | None = None
    schemas: tuple[Options, ...] = ()
    vendor: str | None = None


def find_project() -> Project:
    """Read the nearest pyproject.toml, from the working folder up."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "pyproject.toml").is_file():
            return _Reader(Path(os.path.relpath(folder / "pyproject.toml"))).project()
    return Project()


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = read_text(path)

    def project(self) -> Project:
        if "schemac" not in self.text:
            return Project()
        try:
            tools = tomllib.loads(self.text).get("tool")
        except tomllib.TOMLDecodeError as problem:
            message, _, place = str(problem).partition(" (at ")
            position = Position(str(self.path), *map(int, re.findall(r"\d+", place)))
            raise error(position, message) from None
        settings = tools.get("schemac", {}) if isinstance(tools, dict) else {}
        self._check_keys(settings, _KEYS, "schemac")
        schemas = settings.get("schemas", [])
        if not isinstance(schemas, list):
            raise self._error(
                "schemas", "write each schema as [[tool.schemac.schemas]]"
            )
        output = self._string(settings, "output")
        folder = None if output is None else self.path.parent / output
        if (vendor := self._string(settings, "vendor")) not in (None, *VENDORED):
            raise self._error(
                "vendor", f"'vendor' is {' or '.join(map(repr, VENDORED))}"
            )
        return Project(folder, tuple(map(self._options, schemas)), vendor)

    def _options(self, entry: Any) -> Options:
        entry = {"path": entry} if isinstance(entry, str) else entry
        self._check_keys(entry, _SCHEMA_KEYS, "schemas")
        if not entry.get("path"):
            raise self._error("schemas", "each schema needs a 'path'")
        for key in ("as", "join"):
            if isinstance(entry.get(key), dict):
                entry = entry | {key: _assignments(entry[key])}
        history = entry.get("history")
        if history is not None and (type(history) is not int or history < 1):
            raise self._error("history", "'history' must be a whole number, at least 1")
        return Options(
            tuple(self.path.parent / each for each in self._strings(entry, "path")),
            tuple(self.path.parent / each for each in self._strings(entry, "include")),
            self._string(entry, "root"),
            self._string(entry, "name"),
            self._strings(entry, "target"),
            self._strings(entry, "exclude"),
            self._strings(entry, "as"),
            self._string(entry, "each"),
            self._string(entry, "group-by"),
            self._strings(entry, "time"),
            tuple(map(self._join, self._strings(entry, "join"))),
            history,
        )

    def _join(self, text: str) -> JoinOption:
        option = JoinOption.parse(text)
        return option._replace(schema=self.path.parent / option.schema)

    def _check_keys(self, table: Any, known: tuple[str, ...], name: str) -> None:
        if not isinstance(table, dict):
            raise self._error(name, f"'{name}' must hold a table")
        for key in table:
            if key not in known:
                hint = did_you_mean(key, known) or f"; the keys are {', '.join(known)}"
                raise self._error(key, f"unknown key '{key}'{hint}")

    def _string(self, table: dict[str, Any], key: str) -> str | None:
        value = table.get(key)
        if value is not None and not isinstance(value, str):
            raise self._error(key, f"'{key}' must be a string")
        return value

    def _strings(self, table: dict[str, Any], key: str) -> tuple[str, ...]:
        value = table.get(key, [])
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(each, str) for each in values):
            raise self._error(key, f"'{key}' must be a string or a list of strings")
        return tuple(values)

    def _error(self, key: str, message: str) -> CompileError:
        # tomllib keeps no positions, so this is the key's first use in our section.
        section = max(self.text.find("tool.schemac"), 0)
        use = re.compile(rf"\b{re.escape(key)}\b[\"']?\s*[=\]]").search(
            self.text, section
        )
        offset = use.start() if use else section
        return error(position_in(str(self.path), self.text, offset), message)


def _assignments(table: dict[str, Any], prefix: str = "") -> list[str]:
    """FIELD=KIND for each entry. TOML reads a dotted key as nested tables."""
    found = []
    for key, value in table.items():
        if isinstance(value, dict):
            found += _assignments(value, f"{prefix}{key}.")
        else:
            found.append(f"{prefix}{key}={value}")
    return found
