"""Writing shapes into a schema. It only adds, so an existing one keeps what it has."""

import itertools
import re
from collections import Counter, deque

from ...runtime.formats.documents.values import ATTRIBUTE
from ..words import camel_case
from .existing import ALWAYS_LIST, types_of
from .shapes import REST, Record, Schema, Shape, walk

_ORDER = "object", "array", "string", "number", "integer", "boolean", "null"
_TYPES = {"bigint": "integer", "bit": "integer", "whole": "number", "lone": "array"}
_FREQUENCY = re.compile(r"\bIn [<>]?\d+% of \d+(,\d{3})*\.")
# What goes with a type when it becomes one branch among several.
_OF_A_BRANCH = "$ref", "type", "format", "items", "enum", "const"


class Widener:
    def __init__(self, root: Shape) -> None:
        self._root: Schema = root.schema
        # What happened to the parts that were there, and the paths of general values.
        self.changes: list[str] = []
        self.general: list[str] = []
        self.fields = 0
        self._uses: Counter[Record | None] = Counter()
        for shape, _ in walk(root):
            self._uses[shape.record] += 1
            # Such a list's items are written twice.
            if shape.items and _is_always_list(shape):
                self._uses[shape.items.record] += 1
        self._seen: set[Shape | Record] = set()
        self._waiting = deque([(root, self._root, "")])
        while self._waiting:
            self._write(*self._waiting.popleft())

    def _write(self, shape: Shape, schema: Schema, path: str) -> None:
        if shape in self._seen or (shape.is_any and shape.schema is not None):
            return
        self._seen.add(shape)
        if shape.is_any:
            self.general.append(path)
            return
        old, new = shape.types, _new_types(shape)
        # A branch for strings would take the quoted values from the trained one.
        if shape.is_quoted and "string" in new:
            new.remove("string")
            self.changes.append(f"kept {path}: its other strings are read as absent")
        if old and new:
            self.changes.append(f"widened {path}: {', '.join(new)}")
        if "number" in new and "integer" in old:
            part = old["integer"]
            _set_types(part, [e.replace("integer", "number") for e in types_of(part)])
            new.remove("number")
        elif "integer" in old and "bigint" in shape.kinds:
            if old["integer"].get("format") != "bigint":
                self.changes.append(f"widened {path}: bigint")
            old["integer"]["format"] = "bigint"
        items: Schema = shape.items.schema if shape.items and "array" in old else {}
        if new:
            self._add_types(shape, schema, new, items, path)
        if shape.items:
            self._waiting.append((shape.items, items, path))
        if (record := shape.record) and record not in self._seen:
            self._seen.add(record)
            self._write_fields(record, path)

    def _add_types(
        self, shape: Shape, schema: Schema, new: list[str], items: Schema, path: str
    ) -> None:
        branches, record = [], shape.record
        if _is_always_list(shape) and "array" in new:
            branches = [items, {"type": "array", "items": items}]
            new.remove("array")
        elif record and "object" in new and (record.schema or self._uses[record] > 1):
            branches = [{"$ref": record.pointer or self._define(record, path)}]
            new.remove("object")
        is_choice = branches or schema.keys() & {"$ref", "anyOf", "oneOf"}
        part = {} if is_choice else schema
        if new:
            _set_types(part, types_of(part) + new)
            branches.append(part)
        if format := _format(shape, new):
            part.setdefault("format", format)
        if "array" in new:
            part["items"] = items
        if record and "object" in new:
            record.schema = part
        if is_choice:
            _add_branches(schema, branches)
        if shape.schema is None and _is_always_list(shape):
            schema[ALWAYS_LIST] = True

    def _define(self, record: Record, path: str) -> str:
        known = self._root.setdefault("$defs", {})
        words = re.sub(r"[^\w.]", "_", path.replace("[]", ""), flags=re.ASCII)
        stem = camel_case(words.rpartition(".")[2]) or "Node"
        names = (f"{stem}{n if n > 1 else ''}" for n in itertools.count(1))
        name = next(e for e in names if e not in known and e != self._root.get("title"))
        record.schema = known[name] = {"type": "object"}
        record.pointer = f"#/$defs/{name}"
        return record.pointer

    def _write_fields(self, record: Record, path: str) -> None:
        assert record.schema is not None
        is_old = bool(record.schema.keys() & {"properties", "additionalProperties"})
        is_old = is_old and (bool(path) or bool(record.schema.get("properties")))
        if list(record.fields) != [REST]:
            record.schema.setdefault("properties", {})
        elif not is_old:
            record.schema.pop("properties", None)
        for key, shape in sorted(record.fields.items(), key=lambda e: e[0] is REST):
            if key and record.is_xml and key[1:] not in record.fields:
                key = key.removeprefix(ATTRIBUTE)
            inner = f"{path}[]" if key is None else f"{path}.{key}" if path else key
            schema = shape.schema
            if schema is None:
                self.changes += [f"added {inner}"] * is_old
                if key is None:
                    schema = record.schema["additionalProperties"] = {}
                else:
                    schema = {"description": _frequency(shape, record)}
                    record.schema["properties"][key] = schema
            elif shape.count and isinstance(schema, dict) and "description" in schema:
                text = str(schema["description"])
                schema["description"] = _FREQUENCY.sub(_frequency(shape, record), text)
            self.fields += 1
            self._waiting.append((shape, schema, inner))


def _is_always_list(shape: Shape) -> bool:
    if shape.schema is None:
        return shape.is_list and not shape.is_xml
    return shape.is_list and ALWAYS_LIST in shape.schema


def _new_types(shape: Shape) -> list[str]:
    """Those that it needs, but for what the reader converts to a type that it has."""
    old, fits = shape.types.keys(), shape.fits or frozenset()
    kinds = shape.kinds.keys() - {"string", "text", "blank"}
    is_converted = any(f"as {each}" in fits for each in old)
    if shape.kinds.keys() & {"string", "text"} and not is_converted:
        typed = [e for e in ("boolean", "integer", "number") if e in fits]
        is_text = "string" not in shape.kinds and "string" not in old
        kinds.add(typed[0] if typed and is_text else "string")
    if "blank" in shape.kinds and "string" not in kinds | old:
        kinds.add("null" if (kinds | old) - {"null"} else "string")
    if "integer" in old:
        kinds.discard("whole")
    if old - {"null"} == {"boolean"} and kinds <= {"boolean", "bit", "null"}:
        kinds.discard("bit")
    types = {_TYPES.get(each, each) for each in kinds}
    if "number" in types | old:
        types.discard("integer")
    if "string" in old and "integer" not in old:
        types -= {"integer", "number", "boolean"}
    return [e for e in _ORDER if e in types - old] or ["null"] * (not old)


def _format(shape: Shape, types: list[str]) -> str | None:
    if "integer" in types and "bigint" in shape.kinds:
        return "bigint"
    fits = (shape.fits or ()) if shape.times and "string" in types else ()
    return next((each for each in ("date", "date-time") if each in fits), None)


def _set_types(schema: Schema, types: list[str]) -> None:
    schema["type"] = types if len(types) > 1 else types[0]


def _add_branches(schema: Schema, branches: list[Schema]) -> None:
    word = "oneOf" if "oneOf" in schema else "anyOf"
    if word in schema:
        schema[word] += branches
        return
    if old := {key: schema.pop(key) for key in _OF_A_BRANCH if key in schema}:
        branches = [old, *branches]
    schema.update({word: branches} if branches[1:] else branches[0])


def _frequency(shape: Shape, record: Record) -> str:
    count = min(shape.count - shape.kinds.get("null", 0), record.count)
    share = str(round(100 * count / max(record.count, 1)))
    if 0 < count < record.count:
        share = {"0": "<1", "100": ">99"}.get(share, share)
    return f"In {share}% of {record.count:,}."
