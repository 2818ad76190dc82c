"""Writers' schemas from a registry, where one may use types that others define."""

import json
from contextlib import suppress
from typing import Any

from ...schema.avro import Parser, SchemaError, dump
from ..registry import not_a_schema, registered, schema_in


def writer_schema(identifier: int | str, hook: Any) -> str | bytes:
    """Its text, with the definitions of all the types that it uses."""
    answer = registered(identifier, hook)
    text, asked = _text(answer), set[str]()

    def add(answer: Any) -> None:
        parser.add(json.loads(_text(answer)))
        references = getattr(getattr(answer, "schema", answer), "references", None)
        for each in references or () if hasattr(hook, "get_version") else ():
            if (name := f"{each.subject} {each.version}") not in asked:
                asked.add(name)
                add(hook.get_version(each.subject, each.version))

    def find(name: str) -> None:
        # A function that was written for ids may fail in any way on a name.
        if not hasattr(hook, "get_version"):
            with suppress(Exception):
                add(registered(name, hook))

    parser = Parser(find)
    # Whatever is wrong with it is reported when it is used.
    with suppress(ValueError, SchemaError, RecursionError):
        add(answer)
        return json.dumps(dump(parser.read(json.loads(text))))
    return text


def _text(answer: Any) -> str | bytes:
    if isinstance(schema := schema_in(answer), str | bytes):
        return schema
    try:
        return json.dumps(schema)
    except (TypeError, ValueError):
        raise not_a_schema(schema, "its text or parsed JSON") from None
