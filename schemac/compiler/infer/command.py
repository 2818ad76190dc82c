"""The `infer` command: from its arguments to the schema's file, and a summary."""

import argparse
import json
import os
import shlex
import sys
import warnings
from pathlib import Path

from ...runtime.formats.finding import find_all
from ...runtime.formats.options import Limits, ReadOptions
from ...runtime.schema.errors import UsageError, counted
from ...runtime.storage import replacing
from ..diagnostics import Position, error
from ..words import camel_case
from .existing import Places, read_schema
from .folding import fold
from .observing import Observer
from .reading import Documents
from .shapes import Schema
from .widening import Widener

_DRAFT = "https://json-schema.org/draft/2020-12/schema"
_MOST_LISTED = 20


def infer(arguments: argparse.Namespace) -> list[str]:
    """Write the schema, and return the summary's lines."""
    output: Path | None = arguments.output
    limits = Limits(**dict(arguments.limit))
    options = ReadOptions(arguments.format, arguments.on_error, limits)
    old = read_schema(output) if output else None
    schema = old or _empty(output)
    before = _text(schema)
    places, element = _places(schema, arguments.record, output)
    assert places.root.record

    documents = Documents(places.root.record, options, element)
    observer = Observer(places.root)
    files = [each for each in find_all(arguments.data) if not _is_same(each, output)]
    with warnings.catch_warnings(record=True) as caught:
        for document in documents.read(files):
            observer.add(document)
    notes = [str(each.message) for each in caught[:_MOST_LISTED]]
    if documents.skipped:
        skipped = counted(documents.skipped, "bad record")
        notes.append(f"skipped {skipped}; the first: {documents.first_skipped}")
    if not (count := places.root.count):
        raise UsageError("; ".join(["there are no records", *notes]))
    if arguments.record and not documents.elements:
        raise UsageError("--record names an XML element, but no file is XML")

    if len(documents.elements) == 1 and (arguments.record or not old):
        (name,) = documents.elements
        schema["xml"] = schema.get("xml", {}) | {"name": name}
        if not old:
            schema["title"] = camel_case(name) or schema["title"]
            schema["properties"] = schema.pop("properties")
    fold(places.root)
    result = Widener(places.root)
    notes += [
        f"{pointer} is too intricate to extend, and is left as it is"
        for pointer, shape in places.intricate.items()
        if shape.count
    ]
    if result.general:
        paths = f"{counted(len(result.general), 'field')}, such as {result.general[0]}"
        notes.append(f"to keep the model small, general JSON values stand for {paths}")
    if count == 1 and not old:
        notes.append("there is only one record; to learn from a list in it, see --each")
    for note in notes:
        print(f"warning: {note}", file=sys.stderr)

    text = _text(schema)
    summary = f"{counted(result.fields, 'field')}, from {counted(count, 'record')}"
    summary += f" in {counted(len(files), 'file')}"
    if not output:
        sys.stdout.buffer.write(text)
        sys.stdout.flush()
        return [f"{summary}. Save the schema with -o NAME.schema.json"]
    if text != before or not old:
        with replacing(output) as stream:
            stream.write(text)
    changes = _listed(result.changes, text != before) if old else []
    return [
        f"{output}: {summary}",
        *(f"  {each}" for each in changes),
        "Review it, and set a property to false to leave it out. Next:",
        f"  schemac compile {shlex.quote(str(output))} --target FIELD",
    ]


def _empty(output: Path | None) -> Schema:
    title = camel_case(output.name.partition(".")[0]) if output else ""
    head = {"$schema": _DRAFT, "title": title or "Record"}
    return {**head, "type": "object", "properties": {}}


def _places(
    schema: Schema, record: str | None, output: Path | None
) -> tuple[Places, str | None]:
    """With the XML element that is a record."""
    here = Position(str(output))
    try:
        places, known = Places(schema), schema.get("xml", {}).get("name")
    except (AttributeError, LookupError, TypeError):
        reason = "the schema is not valid; `schemac inspect` says where"
        raise error(here, reason) from None
    if not places.root.record:
        raise error(here, "only a schema whose root is a plain object can be extended")
    if record and known and record != known:
        raise error(here, f"its records are <{known}>; give another -o for <{record}>")
    return places, record or known


def _is_same(file: object, output: Path | None) -> bool:
    if not (output and output.exists() and isinstance(file, str)):
        return False
    return os.path.exists(file) and output.samefile(file)


def _text(schema: Schema) -> bytes:
    text = json.dumps(schema, indent=2, ensure_ascii=False) + "\n"
    # Half a surrogate pair becomes its JSON escape.
    return text.encode(errors="backslashreplace")


def _listed(changes: list[str], differs: bool) -> list[str]:
    more = len(changes) - _MOST_LISTED
    changes = changes[:_MOST_LISTED] + [f"and {more:,} more"] * (more > 0)
    return changes or ["only frequencies changed" if differs else "nothing changed"]
