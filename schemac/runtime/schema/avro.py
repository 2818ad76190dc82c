"""Avro schemas as a graph of types. The compiler reads `.avsc` files with this too."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import avro_scalars, scalars
from .errors import did_you_mean
from .scalars import Scalar

PRIMITIVES = {
    "null": avro_scalars.NULL,
    "boolean": avro_scalars.BOOLEAN,
    "int": avro_scalars.INT,
    "long": avro_scalars.LONG,
    "float": scalars.FLOAT,
    "double": scalars.DOUBLE,
    "bytes": scalars.BYTES,
    "string": scalars.STRING,
}
_LOGICAL = {
    ("string", "uuid"): avro_scalars.UUID,
    ("bytes", "big-decimal"): avro_scalars.BIG_DECIMAL,
    ("int", "date"): avro_scalars.DATE,
    ("int", "time-millis"): avro_scalars.TIME_MILLIS,
    ("long", "time-micros"): avro_scalars.TIME_MICROS,
    ("long", "timestamp-millis"): avro_scalars.TIMESTAMP_MILLIS,
    ("long", "timestamp-micros"): avro_scalars.TIMESTAMP_MICROS,
    ("long", "timestamp-nanos"): avro_scalars.TIMESTAMP_NANOS,
    ("long", "local-timestamp-millis"): avro_scalars.LOCAL_TIMESTAMP_MILLIS,
    ("long", "local-timestamp-micros"): avro_scalars.LOCAL_TIMESTAMP_MICROS,
    ("long", "local-timestamp-nanos"): avro_scalars.LOCAL_TIMESTAMP_NANOS,
}
_TIMES_OF_DAY = {"time-millis": "ms", "time-micros": "us"}
_DIGITS_PER_BIT = 0.30102999566398
NAMED = ("record", "enum", "fixed")


class SchemaError(Exception):
    """A fault in a schema. `near` is the piece of JSON that shows it."""

    def __init__(self, message: str, near: Any) -> None:
        super().__init__(message)
        self.near = near


@dataclass(eq=False)
class AvroField:
    name: str
    type: AvroType
    aliases: list[str]
    source: dict[str, Any]


@dataclass(eq=False)
class AvroType:
    # A primitive's name, or record, enum, fixed, array, map or union.
    kind: str
    # The full name of a named type.
    name: str = ""
    aliases: list[str] = field(default_factory=list)
    # How a leaf is held; None for the other kinds.
    scalar: Scalar | None = None
    fields: list[AvroField] = field(default_factory=list)
    symbols: list[str] = field(default_factory=list)
    size: int = 0
    # A union's branches, or the one type that an array or map holds.
    parts: list[AvroType] = field(default_factory=list)
    source: Any = None

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2] or self.kind

    @property
    def branches(self) -> list[AvroType]:
        return self.parts if self.kind == "union" else [self]

    def __str__(self) -> str:
        if self.kind == "union":
            return " | ".join(map(str, self.parts))
        if self.parts:
            return f"{self.kind}<{self.parts[0]}>"
        if self.scalar and not self.name:
            return self.scalar.name
        return self.short_name


class Parser:
    """Reads schemas that may use each other's names, in any order.

    `missing` is called with a name that is not defined, and may `add` more schemas.
    """

    def __init__(self, missing: Callable[[str], None] = lambda name: None) -> None:
        self.named: dict[str, AvroType] = {}
        # Files that might have defined a missing name, had they been valid.
        self.unreadable: list[str] = []
        self._missing = missing
        self._unread: dict[str, str] = {}

    def add(self, schema: Any, namespace: str = "") -> None:
        """Note the names that a schema defines."""
        if isinstance(schema, list):
            for branch in schema:
                self.add(branch, namespace)
        elif isinstance(schema, dict):
            if _kind(schema) in NAMED:
                name = self._define(schema, namespace)
                namespace = name.rpartition(".")[0]
            for key in ("type", "items", "values"):
                self.add(schema.get(key), namespace)
            if _kind(schema) == "record":
                for each in _member(schema, "fields", list):
                    if isinstance(each, dict):
                        self.add(each.get("type"), namespace)

    def read(self, schema: Any) -> AvroType:
        """The type of a schema that was added, with all that it reaches."""
        top = self._type(schema, "", schema)
        while self._unread:
            name = next(iter(self._unread))
            self._read_fields(self.named[name], self._unread.pop(name))
        return top

    def _define(self, schema: dict[str, Any], namespace: str) -> str:
        name = _full_name(schema, namespace)
        if name in self.named:
            # Files that stand alone often each define a type that they share.
            if _essence(self.named[name].source) != _essence(schema):
                raise SchemaError(f"'{name}' is defined twice, differently", schema)
            return name
        type_ = AvroType(_kind(schema), name, _names(schema, "aliases"), source=schema)
        self.named[name] = type_
        if type_.kind == "record":
            self._unread[name] = name.rpartition(".")[0]
        elif type_.kind == "enum":
            _member(schema, "symbols", list)
            type_.symbols = _names(schema, "symbols")
            _refuse_repeats(type_.symbols, "symbol")
            type_.scalar = avro_scalars.enumeration(name, type_.symbols)
        else:
            size = schema.get("size")
            type_.size = _whole(size)
            if type_.size < 0:
                type_.size = _member(schema, "size", int)
            if not 0 < type_.size < 2**31:
                raise SchemaError(f"'{name}' cannot have a size of {size}", schema)
            type_.scalar = _logical(schema, "fixed", type_.size)
        return name

    def _read_fields(self, record: AvroType, namespace: str) -> None:
        for each in record.source["fields"]:
            if not isinstance(each, dict):
                message = f"each field of '{record.name}' must be an object"
                raise SchemaError(message, record.source)
            name = _member(each, "name", str)
            if "type" not in each:
                raise SchemaError(f"field '{name}' has no \"type\"", each)
            type_ = self._type(each["type"], namespace, each)
            record.fields.append(AvroField(name, type_, _names(each, "aliases"), each))
        _refuse_repeats([each.name for each in record.fields], "field")

    def _type(self, schema: Any, namespace: str, parent: Any) -> AvroType:
        if isinstance(schema, str):
            if schema in PRIMITIVES:
                return AvroType(schema, scalar=PRIMITIVES[schema], source=schema)
            return self._find(schema, namespace)
        if isinstance(schema, list):
            return self._union(schema, namespace)
        if not isinstance(schema, dict):
            hint = '; the null type is written "null"' if schema is None else ""
            raise SchemaError(f"a type must be a name, list or object{hint}", parent)

        kind = _kind(schema)
        if kind in NAMED:
            return self.named[_full_name(schema, namespace)]
        if kind in PRIMITIVES:
            return AvroType(kind, scalar=_logical(schema, kind), source=schema)
        key = {"array": "items", "map": "values"}.get(kind, "type")
        if key not in schema:
            raise SchemaError(f'"{key}" is missing', schema)
        inner = self._type(schema[key], namespace, schema)
        return inner if key == "type" else AvroType(kind, parts=[inner], source=schema)

    def _union(self, schema: list[Any], namespace: str) -> AvroType:
        parts = [self._type(branch, namespace, schema) for branch in schema]
        if any(part.kind == "union" for part in parts):
            raise SchemaError("a union cannot hold another union directly", schema)
        names = [part.name or part.kind for part in parts]
        for name in names:
            if names.count(name) > 1:
                raise SchemaError(f"the union has '{name}' twice", schema)
        return AvroType("union", parts=parts, source=schema)

    def _find(self, name: str, namespace: str) -> AvroType:
        full = f"{namespace}.{name}" if namespace and "." not in name else name
        for candidate in (full, name.lstrip(".")):
            if candidate not in self.named:
                self._missing(candidate)
            if candidate in self.named:
                return self.named[candidate]
        if name in ("array", "map", *NAMED):
            hint = f'; write it as an object: {{"type": "{name}", ...}}'
        else:
            hint = did_you_mean(name, PRIMITIVES) or did_you_mean(full, self.named)
        if self.unreadable:
            hint += f" (these files are invalid: {', '.join(self.unreadable)})"
        raise SchemaError(f"unknown type '{name}'{hint}", name)


def parse(schema: Any) -> AvroType:
    parser = Parser()
    parser.add(schema)
    return parser.read(schema)


def dump(type_: AvroType, defaults: bool = True) -> Any:
    """A schema that stands alone, with only what reading and writing need."""
    defined: set[str] = set()

    def extras(source: dict[str, Any], aliases: list[str]) -> dict[str, Any]:
        kept: dict[str, Any] = {"aliases": aliases} if aliases else {}
        if defaults and "default" in source:
            kept["default"] = source["default"]
        return kept

    def write(type_: AvroType, namespace: str) -> Any:
        if type_.kind == "union":
            return [write(part, namespace) for part in type_.parts]
        if type_.name in defined:
            return type_.name
        schema: dict[str, Any] = {"type": type_.kind}
        if type_.name:
            defined.add(type_.name)
            schema["name"] = type_.name
            if namespace and "." not in type_.name:
                schema["namespace"] = ""
            namespace = type_.name.rpartition(".")[0]
            schema |= extras(type_.source, type_.aliases)
        if type_.kind == "record":
            schema["fields"] = [
                {"name": each.name, "type": write(each.type, namespace)}
                | extras(each.source, each.aliases)
                for each in type_.fields
            ]
        elif type_.kind == "enum":
            schema["symbols"] = type_.symbols
        elif type_.kind == "fixed":
            schema["size"] = type_.size
        elif type_.parts:
            key = "items" if type_.kind == "array" else "values"
            schema[key] = write(type_.parts[0], namespace)
        schema |= logical_attributes(type_)
        return schema if len(schema) > 1 else type_.kind

    return write(type_, "")


def logical_attributes(type_: AvroType) -> dict[str, Any]:
    scalar = type_.scalar
    if scalar is None or type_.kind in ("enum", scalar.name):
        return {}
    attributes = {"logicalType": type_.source["logicalType"]}
    if scalar.precision:
        attributes |= {"precision": scalar.precision, "scale": scalar.scale}
    return attributes


def time_unit(scalar: Scalar) -> str | None:
    """The unit of a date, a timestamp or a time of day."""
    return scalar.unit or _TIMES_OF_DAY.get(scalar.name)


def _logical(schema: dict[str, Any], kind: str, size: int | None = None) -> Scalar:
    """By the specification, an unknown or invalid logical type is ignored."""
    name = str(schema.get("logicalType"))
    if name == "decimal" and kind in ("bytes", "fixed"):
        precision = _whole(schema.get("precision"))
        scale = _whole(schema.get("scale", 0))
        fits = size is None or precision <= int((8 * size - 1) * _DIGITS_PER_BIT)
        if precision > 0 and 0 <= scale <= precision and fits:
            return avro_scalars.decimal(precision, scale)
    if size is None:
        return _LOGICAL.get((kind, name), PRIMITIVES[kind])
    if name == "duration" and size == 12:
        return avro_scalars.CALENDAR_DURATION
    if name == "uuid" and size == 16:
        return avro_scalars.FIXED_UUID
    return avro_scalars.fixed(size)


def _whole(value: Any) -> int:
    """A count, which some writers put in quotes; -1 for anything else."""
    text = str(value)
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else -1


def _kind(schema: dict[str, Any]) -> str:
    kind = schema.get("type")
    return "" if not isinstance(kind, str) else "record" if kind == "error" else kind


def _full_name(schema: dict[str, Any], namespace: str) -> str:
    name: str = _member(schema, "name", str)
    if schema.get("namespace") is not None:
        namespace = _member(schema, "namespace", str)
    full = f"{namespace}.{name}" if namespace and "." not in name else name.lstrip(".")
    if full in PRIMITIVES or not full.rpartition(".")[2]:
        raise SchemaError(f"a type cannot be named '{name}'", name)
    return full


def _member(schema: dict[str, Any], key: str, kind: type) -> Any:
    if key not in schema:
        hint = "".join(
            f'; is "{other}" a misspelling?'
            for other in schema
            if did_you_mean(other, [key]) and other not in ("type", "name", "namespace")
        )
        raise SchemaError(f'"{key}" is missing{hint}', schema)
    if not isinstance(schema[key], kind):
        wanted = {str: "a string", list: "a list", int: "a whole number"}[kind]
        raise SchemaError(f'"{key}" must be {wanted}', schema)
    return schema[key]


def _names(schema: dict[str, Any], key: str) -> list[str]:
    names = schema.get(key) or []
    if not isinstance(names, list) or not all(isinstance(n, str) for n in names):
        raise SchemaError(f'"{key}" must be a list of strings', schema)
    return names


def _refuse_repeats(names: list[str], noun: str) -> None:
    seen = set()
    for name in names:
        if name in seen or not name:
            problem = f"'{name}' appears twice" if name else "name is empty"
            raise SchemaError(f"{noun} {problem}", name)
        seen.add(name)


def _essence(schema: Any) -> Any:
    """A definition without its prose, and with nested definitions as their names."""

    def strip(part: Any, top: bool = False) -> Any:
        if isinstance(part, list):
            return [strip(each) for each in part]
        if isinstance(part, dict) and (top or _kind(part) not in NAMED):
            return {
                k: strip(v) for k, v in part.items() if k not in ("doc", "namespace")
            }
        name = part.get("name") if isinstance(part, dict) else part
        return name.rpartition(".")[2] if isinstance(name, str) else name

    return strip(schema, top=True)
