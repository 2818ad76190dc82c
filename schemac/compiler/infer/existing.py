"""An existing schema as shapes, so that new documents are counted into its places."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from ..diagnostics import CompileError, Position, error
from ..frontends.located_json import parse
from ..frontends.sources import read_text
from .shapes import REST, Record, Schema, Shape

ALWAYS_LIST = "x-always-list"
_MOST_BYTES = 32 << 20
# Where these apply, one cannot tell which part of the schema a value belongs to.
_INTRICATE = {"allOf", "$ref", "prefixItems", "patternProperties", "if", "$dynamicRef"}
_STRING = re.compile(r'"(?:\\.|[^"\\])*"')


def read_schema(path: Path) -> Schema | None:
    """None if there is nothing to lose. What is no JSON Schema is refused."""
    if not (path.is_file() and path.stat().st_size):
        return None
    here, why = Position(str(path)), ""
    try:
        text = read_text(path) if path.stat().st_size < _MOST_BYTES else "0"
        schema = json.loads(json.dumps(parse(str(path), text)))
    except CompileError as problem:
        schema, here = None, problem.diagnostics[0].position or here
        why = f" ({problem.diagnostics[0].message.partition(';')[0]})"
    if not isinstance(schema, dict) or not (
        "json-schema.org" in str(schema.get("$schema"))
        or (schema.get("type") == "object" and "properties" in schema)
    ):
        reason = f"this is not a JSON Schema in JSON{why}, so it is not replaced"
        raise error(here, f"{reason}; correct it, or give another -o")
    if "/" in _STRING.sub("", text):
        raise error(here, 'its comments would be lost; move them into "$comment"')
    return schema


def types_of(schema: Schema) -> list[str]:
    types = schema.get("type", ["object"] * ("properties" in schema))
    return [types] if isinstance(types, str) else list(types)


class Places:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        # The parts that cannot be extended, by their pointers.
        self.intricate: dict[str, Shape] = {}
        self._shapes: dict[int, Shape] = {}
        self._records: dict[int, Record] = {}
        self._waiting: list[tuple[Shape, str]] = []
        self.root = self._shape(schema, "#")
        while self._waiting:
            self._fill(*self._waiting.pop())
        # The reader does not make a list of lists from a lone value.
        for each in [e for e in self._shapes.values() if e.items and e.items.is_list]:
            each.is_list = ALWAYS_LIST in each.schema and each.items is not each

    def _shape(self, schema: Any, pointer: str) -> Shape:
        if not isinstance(schema, dict):
            return Shape(schema=bool(schema), is_any=True)
        if id(schema) not in self._shapes:
            self._shapes[id(schema)] = shape = Shape(schema=schema)
            self._waiting.append((shape, pointer))
        return self._shapes[id(schema)]

    def _fill(self, shape: Shape, pointer: str) -> None:
        places = {}
        for part, place in self._branches(shape.schema, pointer, ()):
            shape.is_any |= not types_of(part)
            for each in types_of(part):
                if each in places and each in ("object", "array"):
                    self.intricate[pointer] = shape
                shape.types[each], places[each] = part, place
            if part.keys() & _INTRICATE or isinstance(part.get("items"), list):
                self.intricate[pointer] = shape
        holder = shape.types.get("object")
        # An object that says nothing of its keys takes any.
        is_free = holder and not holder.keys() & {"properties", "additionalProperties"}
        shape.is_any |= bool(is_free) or pointer in self.intricate
        if shape.is_any:
            return
        if holder:
            shape.held = self._record(holder, places["object"])
        if array := shape.types.get("array"):
            shape.items = self._shape(array.get("items"), f"{places['array']}/items")
            shape.is_list = shape.types.keys() <= {"array", "null"}

    def _branches(
        self, schema: Any, pointer: str, above: tuple[str, ...]
    ) -> Iterator[tuple[Schema, str]]:
        """What a value may be, through local references and choices."""
        if not isinstance(schema, dict) or pointer in above:
            yield {}, pointer
            return
        above, keys = (*above, pointer), schema.keys()
        target, word = schema.get("$ref", ""), "anyOf" if "anyOf" in keys else "oneOf"
        if keys & {"properties", "items", "allOf"} or not (target or word in keys):
            yield schema, pointer
        elif target:
            found = self._resolve(target)
            yield from self._branches(found, target, above) if found else [(schema, "")]
        else:
            branches, start = schema[word], 0
            if schema.get(ALWAYS_LIST) and branches[1:] and "items" in branches[1]:
                start = 1
                # As one object, the lone value and the items are widened together.
                if branches[0] == branches[1]["items"]:
                    branches[0] = branches[1]["items"]
            for index, each in enumerate(branches[start:], start):
                yield from self._branches(each, f"{pointer}/{word}/{index}", above)

    def _resolve(self, pointer: str) -> Any:
        start, *steps = unquote(pointer).split("/")
        found: Any = self._schema if start == "#" else None
        for step in steps:
            if isinstance(found, list):
                found = {str(index): each for index, each in enumerate(found)}
            step = step.replace("~1", "/").replace("~0", "~")
            found = found.get(step) if isinstance(found, dict) else None
        return found

    def _record(self, schema: Schema, pointer: str) -> Record:
        if id(schema) in self._records:
            return self._records[id(schema)]
        self._records[id(schema)] = record = Record(schema=schema, pointer=pointer)
        for name, each in schema.get("properties", {}).items():
            step = quote(
                name.replace("~", "~0").replace("/", "~1"), "", errors="replace"
            )
            shape = self._shape(each, f"{pointer}/properties/{step}")
            record.fields[name] = shape
            for alias in each.get("x-aliases", ()) if isinstance(each, dict) else ():
                record.fields.setdefault(alias, shape)
        rest = schema.get("additionalProperties")
        if isinstance(rest, dict) or "properties" not in schema:
            record.fields[REST] = self._shape(rest, f"{pointer}/additionalProperties")
        return record
