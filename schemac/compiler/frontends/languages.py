"""Which language a file is in, or that it is data."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

from ...runtime.formats.avro.header import MAGIC
from ...runtime.formats.files import PARQUET
from ...runtime.schema.avro import NAMED, PRIMITIVES
from ..diagnostics import CompileError, Position, error
from ..tree import Language
from . import located_yaml
from .sources import is_descriptor_set, read_bytes, read_text

_BY_SUFFIX: dict[str, Language] = {
    **dict.fromkeys([".avsc", ".avdl", ".avpr"], "avro"),
    ".proto": "protobuf",
    ".xsd": "documents",
}
_DATA_SUFFIXES = ".jsonl", ".ndjson", ".csv", ".tsv", ".gz", ".zst", ".xml"
_LARGEST_SCHEMA = 64 * 2**20
APIS = {"openapi", "swagger", "asyncapi"}
_ONLY_IN_SCHEMAS = {*APIS, "$defs", "definitions", "$ref"}
_UNTYPED = {"properties", "patternProperties", "allOf", "anyOf", "oneOf", "prefixItems"}
_JSON_TYPES = "object", "array", "string", "number", "integer", "boolean", "null"


def language_of(path: Path) -> Language:
    if path.is_dir():
        raise _is_data(path, "a folder")
    head, suffix = read_bytes(path, 4096), path.suffix.lower()
    if head.startswith((MAGIC, PARQUET)):
        return "avro"
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if is_descriptor_set(path):
        return "protobuf"
    if is_xsd(path):
        return "documents"
    if suffix in _DATA_SUFFIXES or path.stat().st_size > _LARGEST_SCHEMA:
        raise _is_data(path)
    text = head.decode(json.detect_encoding(head), "replace").lstrip()
    if located_yaml.is_yaml(path):
        return _language_of_value(path, located_yaml.parse(path, first_only=True))
    if re.match(r"(\s|//.*\n|/\*[\s\S]*?\*/)*[{\[\"]", text):
        return _language_of_json(path)
    if re.search(r"""\b(syntax|edition)\s*=\s*["']""", text):
        return "protobuf"
    if text.startswith("<"):
        raise _is_data(path)
    raise error(
        Position(str(path)),
        "expected a .proto, .avsc, .avdl or .xsd file, a JSON Schema, an OpenAPI "
        "document, a descriptor set, or an Avro or Parquet data file",
    )


def is_xsd(path: Path) -> bool:
    head = read_bytes(path, 4096).replace(b"\0", b"")
    starts_so = re.search(rb"<(\w+:)?schema\s[^>]*/2001/XMLSchema[\"']", head)
    is_xml = path.suffix.lower() not in (".json", ".yaml", ".yml")
    return path.suffix.lower() == ".xsd" or bool(starts_so and is_xml)


def _language_of_json(path: Path) -> Language:
    text = read_text(path).lstrip()
    try:
        value, end = json.JSONDecoder().raw_decode(text)
    except ValueError:
        # The language's own parser allows comments, and says where a fault is.
        is_json_schema = re.search(r'"(\$schema|properties|openapi)"\s*:', text)
        return "documents" if is_json_schema else "avro"
    if text[end:].lstrip().startswith("{") and not _is_avro(value):
        raise _is_data(path)
    return _language_of_value(path, value)


def _language_of_value(path: Path, value: Any) -> Language:
    if _is_json_schema(value):
        return "documents"
    if _is_avro(value) and not located_yaml.is_yaml(path):
        return "avro"
    raise _is_data(path)


def _is_json_schema(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if (
        "json-schema.org" in str(value.get("$schema"))
        or value.keys() & _ONLY_IN_SCHEMAS
    ):
        return True
    kind = value.get("type")
    if kind == "array":
        return not _is_avro(value)
    if isinstance(kind, list):
        return all(each in _JSON_TYPES for each in kind)
    if kind:
        return bool(kind == "object")
    # Events often have "properties" too, but beside keys that are no keywords.
    keywords = {
        *_UNTYPED,
        "title",
        "description",
        "required",
        "additionalProperties",
        "xml",
    }
    others = [key for key in value.keys() - keywords if not key.startswith(("$", "x-"))]
    return bool(value.keys() & _UNTYPED) and not others


def _is_avro(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_avro, value))
    if not isinstance(value, dict):
        return isinstance(value, str)
    kind = value.get("type")
    if kind == "array":
        return _is_avro(value.get("items"))
    is_named = "name" in value and ("fields" in value or kind in (*NAMED, "error"))
    is_protocol = "protocol" in value and "types" in value
    return is_named or is_protocol or kind in ("map", *PRIMITIVES)


def _is_data(path: Path, what: str = "data") -> CompileError:
    name = re.sub(r"\W+", "_", path.resolve().name.partition(".")[0]) or "data"
    command = f"schemac infer {shlex.quote(str(path))} -o {name}.schema.json"
    reason = f"this is {what}, not a schema. To make a schema for it, run: {command}"
    return error(Position(str(path)), reason)
