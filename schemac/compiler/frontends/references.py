"""JSON Schema's files, and what a `$ref` leads to. Nothing is fetched."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from referencing import Registry, Resource, Specification
from referencing.exceptions import NoSuchResource, Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from ..diagnostics import CompileError, Position, error
from . import located_json, located_yaml
from .located_json import position_of
from .sources import read_bytes, read_text

# What `referencing` raises for a schema with a part of the wrong type.
_MALFORMED = AttributeError, TypeError, ValueError


@dataclass(frozen=True, eq=False)
class Schema:
    """One schema or subschema, known by the `id` of its keywords."""

    keywords: dict[str, Any]
    resolver: Any
    dialect: Specification[Any]

    @property
    def position(self) -> Position:
        return position_of(self.keywords) or Position("")

    def get(self, keyword: str, kind: Any) -> Any:
        """A keyword's value, or an empty one."""
        if (value := self.keywords.get(keyword)) is None:
            return kind()
        if not isinstance(value, kind):
            wanted = {str: "a string", list: "a list", dict: "an object"}[kind]
            position = position_of(value) or self.position
            raise error(position, f'"{keyword}" must be {wanted}')
        return value

    def inner(self, value: Any) -> "Schema":
        if isinstance(value, bool | None):
            return NOTHING if value is False else ANYTHING
        if not isinstance(value, dict):
            hint = f'; write {{"type": "{value}"}}' if isinstance(value, str) else ""
            position = position_of(value) or self.position
            raise error(position, f"a schema must be an object, true or false{hint}")
        resolver = self.resolver
        with suppress(*_MALFORMED):
            resolver = resolver.in_subresource(self.dialect.create_resource(value))
        return Schema(value, resolver, self.dialect)


ANYTHING = Schema({}, None, DRAFT202012)
UNFETCHED = Schema({}, None, DRAFT202012)
NOTHING = Schema({"type": []}, None, DRAFT202012)


class Files:
    def __init__(self, include: Sequence[Path]) -> None:
        self.warnings: list[str] = []
        # A name for each schema that is a file, or that a reference leads to.
        self.names: dict[int, str] = {}
        # The definitions and components of each file that was named.
        self.definitions: list[dict[str, Schema]] = []
        self._folders = dict.fromkeys(include)
        self._resources: dict[Path, Resource[Any]] = {}
        self._targets: dict[tuple[int, str], Schema] = {}
        self._registry: Registry[Any] = Registry(retrieve=self._retrieve)  # type: ignore[call-arg]

    def open(self, path: Path, document: Any = None) -> Schema:
        resource, uri = self._resource(path, document), path.resolve().as_uri()
        self._registry = self._registry.with_resource(uri, resource)
        with suppress(*_MALFORMED):
            self._registry = self._registry.crawl()
        dialect = _dialect(resource.contents)
        outer = Schema(resource.contents, self._registry.resolver(uri), dialect)
        return outer.inner(resource.contents)

    def follow(self, schema: Schema, reference: str) -> Schema:
        if (key := (id(schema.keywords), reference)) not in self._targets:
            self._targets[key] = self._look_up(schema, reference)
        return self._targets[key]

    def _look_up(self, schema: Schema, reference: str) -> Schema:
        position = position_of(reference) or schema.position
        try:
            found = schema.resolver.lookup(reference)
        except (Unresolvable, *_MALFORMED) as problem:
            cause: BaseException | None = problem
            while cause and not isinstance(cause, CompileError | NoSuchResource):
                cause = cause.__cause__ or cause.__context__
            if isinstance(cause, CompileError):
                raise cause from None
            if isinstance(cause, NoSuchResource) and urlsplit(url := cause.ref).netloc:
                self.warnings.append(
                    f"{url} is not fetched, so what it describes is read as any JSON "
                    "value; to use it, save it beside the schema"
                )
                return UNFETCHED
            reason = "no such file" if cause else "the schema has no such part"
            raise error(position, f"$ref '{reference}': {reason}") from None
        fragment = unquote(reference.partition("#")[2])
        if name := fragment.rpartition("/")[2]:
            self.names.setdefault(id(found.contents), name)
        if fragment and isinstance(found.contents, dict):
            # The way there has already passed its `$id`.
            return Schema(found.contents, found.resolver, schema.dialect)
        return replace(schema, resolver=found.resolver).inner(found.contents)

    def _resource(self, path: Path, document: Any = None) -> Resource[Any]:
        if (real := path.resolve()) not in self._resources:
            document = _document(path) if document is None else document
            self._resources[real] = _dialect(document).create_resource(document)
            self._folders[path.parent] = None
            title = document.get("title")
            is_name = isinstance(title, str) and 0 < len(title.split()) <= 3
            stem = path.stem.removesuffix(".schema") or path.stem
            self.names[id(document)] = title if is_name else stem
        return self._resources[real]

    def _retrieve(self, uri: str) -> Resource[Any]:
        for path in self._candidates(uri):
            if path.is_file():
                return self._resource(path)
        raise NoSuchResource(uri)

    def _candidates(self, uri: str) -> Iterator[Path]:
        """Where on disk a URI may be, the likeliest first."""
        wanted = urlsplit(uri)
        if wanted.scheme == "file" and not wanted.netloc:
            yield _shortened(Path(url2pathname(wanted.path)))
        # Files may have the same relative paths as their `$id`s.
        for path, resource in list(self._resources.items()):
            own = urlsplit(
                str(resource.contents.get("$id") or resource.contents.get("id"))
            )
            if wanted.netloc and own.netloc == wanted.netloc:
                way = posixpath.relpath(
                    wanted.path or "/", posixpath.dirname(own.path) or "/"
                )
                yield _shortened(path.parent / unquote(way))
        for folder in list(self._folders):
            for path in [*sorted(folder.glob("*")), *sorted(folder.glob("*/*"))[:1000]]:
                if _identifier(path) in (uri, f"{uri}#"):
                    yield path
        name = unquote(posixpath.basename(wanted.path))
        for path in (folder / name for folder in list(self._folders)):
            # One that is open already is another schema, with the same name.
            if not wanted.netloc or path.resolve() not in self._resources:
                yield path


def _shortened(path: Path) -> Path:
    path, here = path.resolve(), Path.cwd()
    return path.relative_to(here) if path.is_relative_to(here) else path


def _document(path: Path) -> dict[str, Any]:
    if located_yaml.is_yaml(path):
        document = located_yaml.parse(path)
    else:
        document = located_json.parse(str(path), read_text(path))
    if not isinstance(document, dict):
        raise error(Position(str(path)), "a schema must be an object")
    return document


def _identifier(path: Path) -> Any:
    """The `$id` of a neighbour, which need not be a schema."""
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        with suppress(CompileError, RecursionError):
            if b"$id" in read_bytes(path, 4096):
                return _document(path).get("$id")
    return None


def _dialect(document: dict[str, Any]) -> Specification[Any]:
    return specification_with(str(document.get("$schema")), default=DRAFT202012)
