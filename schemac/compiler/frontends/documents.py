"""The roots in a JSON Schema, in an OpenAPI document, or in an XSD.

Such a file may define thousands. So each is only an outline until it is chosen.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..diagnostics import Position, error
from ..tree import Field, Product, Reference, SchemaFile, Schemas
from .json_schema import lower, name_of
from .languages import APIS, is_xsd
from .references import Files, Schema
from .shapes import OF_OBJECTS, Shape


def read_documents(paths: Sequence[Path], include: Sequence[Path]) -> Schemas:
    files, outlines = Files(include), dict[Product, Callable[[], Product]]()
    named = [_file(path, files, include, outlines) for path in paths]
    complete = functools.cache(lambda outline: outlines[outline]())
    return Schemas(
        "documents", named, [*outlines], lambda _: None, files.warnings, complete
    )


def _file(
    path: Path,
    files: Files,
    include: Sequence[Path],
    outlines: dict[Product, Callable[[], Product]],
) -> SchemaFile:
    document, elements = None, None
    if is_xsd(path):
        from .xsd import to_json_schema

        document, elements = to_json_schema(path, include)
    top = files.open(path, document)
    is_api = bool(top.keywords.keys() & APIS)
    schemas = _definitions(top, files)
    files.definitions.append(dict(schemas))
    files.names |= {id(each.keywords): name for name, each in schemas.items()}
    if is_api and not schemas:
        raise error(
            top.position, "it has no components.schemas; move the record's there"
        )

    own = None
    if elements is None and not is_api and (not schemas or Shape(files, [top]).types):
        own = files.names[id(top.keywords)]
        schemas[own] = top
    found = {n: Product(name_of(n), each.position) for n, each in schemas.items()}
    for name, outline in found.items():
        outlines[outline] = functools.partial(
            lower, files, schemas[name], outline.name, name != own, is_api
        )
        for reference in dict.fromkeys(_references(schemas[name].keywords)):
            file, _, pointer = map(unquote, reference.partition("#"))
            held = found.get(pointer.rpartition("/")[2])
            if file:
                held = Product(name_of(file), Position(str(path.parent / file)))
            if held:
                outline.fields.append(Field("", Reference(held), outline.position, ""))
    objects = [name for name, each in schemas.items() if _is_object(each)]
    roots = elements or ([own] if own else objects or [*found])
    return SchemaFile(path, [found[name] for name in roots])


def _definitions(top: Schema, files: Files) -> dict[str, Schema]:
    components = top.inner(top.get("components", dict))
    found: dict[str, Schema] = {}
    for holder, keyword in (
        (components, "schemas"),
        (top, "definitions"),
        (top, "$defs"),
    ):
        listed = holder.inner(holder.get(keyword, dict))
        # Large APIs keep the list in a file of its own.
        if isinstance(reference := listed.keywords.get("$ref"), str):
            listed = files.follow(listed, reference)
        pairs = listed.keywords.items()
        found |= {n: listed.inner(e) for n, e in pairs if isinstance(e, dict)}
    return found


def _is_object(schema: Schema) -> bool:
    keys = {*OF_OBJECTS, "allOf", "anyOf", "oneOf", "$ref"} & schema.keywords.keys()
    return "object" in str(schema.keywords.get("type", "object" if keys else ""))


def _references(schema: dict[str, Any]) -> Iterator[str]:
    waiting: list[Any] = [schema]
    for each in waiting:
        if isinstance(each, dict) and isinstance(each.get("$ref"), str):
            yield each["$ref"]
        if isinstance(each, dict | list):
            waiting += each.values() if isinstance(each, dict) else each
