"""An XSD, as a JSON Schema of the values that the XML reader yields."""

import contextlib
import io
import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname
from xml.parsers import expat

import xmlschema
from xmlschema.names import VC_MAX_VERSION
from xmlschema.validators import XsdAnyElement, XsdGroup, XsdList

from ..diagnostics import CompileError, Diagnostic, Position, error
from .located_json import located
from .sources import read_bytes, read_text

Json = dict[str, Any]
_XS = "{http://www.w3.org/2001/XMLSchema}"
_BUILT_IN: dict[str, Json] = {
    f"{_XS}boolean": {"type": "boolean"},
    f"{_XS}integer": {"type": "integer"},
    **{_XS + each: {"type": "number"} for each in ("decimal", "float", "double")},
    f"{_XS}dateTime": {"type": "string", "format": "date-time"},
    f"{_XS}date": {"type": "string", "format": "date"},
}
_NUMBERS = ({"type": "integer"}, {"type": "number"})
# These only forbid documents, so a fault in one changes nothing here.
_CHECKS = re.compile(r"}(pattern|assert|assertion|unique|key|keyref|selector|field)$")


def to_json_schema(path: Path, include: Sequence[Path]) -> tuple[Json, list[str]]:
    """A document, and those of its "$defs" that are global elements."""
    files = _Files(path, include)
    try:
        defs = _Defs(files.load(), files)
    except RecursionError:
        raise error(Position(str(path)), "the schema is nested too deeply") from None
    return located({"$defs": defs.defs}, Position(str(path))), defs.roots


class _Files:
    """Gives xmlschema every file that it asks for, so that it opens none itself."""

    def __init__(self, path: Path, include: Sequence[Path]) -> None:
        self.path, self._include = path, include
        self._resources: dict[Path, Any] = {}
        # The locations that led to no file, with their namespaces.
        self._missing: dict[str, str] = {}
        self.positions: dict[Any, Position] = {}

    def load(self) -> Any:
        schema, faults = self._load(xmlschema.SchemaLoader)
        if faults:
            # That took one file for each namespace, as the others are often copies.
            again = self._load(xmlschema.LocationSchemaLoader)
            schema, faults = again if len(again[1]) < len(faults) else (schema, faults)
        if faults:
            raise CompileError(*faults)
        return schema

    def _load(self, base: Any, mode: str = "lax") -> tuple[Any, list[Diagnostic]]:
        def load_schema(loader: Any, location: str, *place: Any) -> Any:
            return base.load_schema(loader, self._find(location, *place[:2]), place[0])

        loader = type("Loader", (base,), {"load_schema": load_schema})
        try:
            with warnings.catch_warnings(action="ignore"):
                schema = xmlschema.XMLSchema11(
                    self._open(self.path),
                    validation=mode,
                    loader_class=loader,
                    allow="local",
                )
        except xmlschema.XMLSchemaException as problem:
            raise CompileError(self._fault(problem)) from None
        except (AssertionError, AttributeError, TypeError):
            if mode == "strict":
                raise
            # After some faults xmlschema cannot go on. Have it stop at the first.
            return self._load(base, "strict")
        # What is only missing from it, such as a derived type, would pass unnoticed.
        for each, position in self.positions.items():
            location = each.get("schemaLocation")
            if each.tag == f"{_XS}include" and location in self._missing:
                raise error(position, f"the file is not here; {_advice(location)}")
        errors = schema.maps.all_errors
        return schema, [self._fault(e) for e in errors if not self._is_harmless(e)]

    def _find(self, location: str, namespace: str, base: str | None) -> Any:
        url, home = urlsplit(location.replace("\\", "/")), _path_of(base or "")
        name = unquote(url.path.rpartition("/")[2])
        paths = [folder / name for folder in (home, self.path.parent, *self._include)]
        if url.scheme in ("", "file") and not url.netloc:
            given = os.path.relpath(home / _path_of(url.path), home)
            paths[:0] = [folder / given for folder in (home, *self._include)]
        for path in filter(os.path.isfile, paths):
            resource = self._open(path)
            # Another namespace's file may well have the same name.
            if resource.root.get("targetNamespace", namespace) == namespace:
                return resource
        self._missing[location] = namespace
        raise FileNotFoundError(location)

    def _open(self, path: Path) -> Any:
        real = Path(os.path.abspath(path))
        if real not in self._resources:
            shown = real if self.path.is_absolute() else Path(os.path.relpath(real))
            text = _text(shown)
            positions = _positions(str(shown), text)
            # Its entities were just checked, and standard schemas have harmless ones.
            resource = xmlschema.XMLResource(
                io.StringIO(text), real.parent.as_uri(), allow="local", defuse="never"
            )
            elements = [e for e in resource.root.iter() if isinstance(e.tag, str)]
            if resource.root.tag != f"{_XS}schema":
                raise error(positions[0], f"expected an xs:schema in {_XS[1:-1]}")
            # Or a schema that is marked as 1.0 only would be read as an empty one.
            resource.root.attrib.pop(VC_MAX_VERSION, None)
            self.positions |= zip(elements, positions, strict=False)
            self._resources[real] = resource
        return self._resources[real]

    def _lacking(self, problem: Any) -> str:
        """The missing file, if any, that would have defined what a fault is about."""
        message = str(getattr(problem, "message", ""))
        if not re.search("unknown|missing|not found", message):
            return ""
        prefixes = problem.namespaces or {}
        names = re.findall(r"'(?:{(.*?)}|([\w.-]+):)?[\w.-]+'", message)
        spaces = [uri or prefixes.get(prefix, "") for uri, prefix in names]
        return next((at for at, uri in self._missing.items() if uri in spaces), "")

    def _is_harmless(self, problem: Any) -> bool:
        tag = str(getattr(problem.elem, "tag", ""))
        if isinstance(problem, xmlschema.XMLSchemaModelError) or _CHECKS.search(tag):
            return True
        # For want of a file on the web, xmlschema lets it have any value.
        is_leaf = tag in (f"{_XS}element", f"{_XS}attribute")
        return is_leaf and "://" in self._lacking(problem)

    def _fault(self, problem: Any) -> Diagnostic:
        message = str(getattr(problem, "message", problem)).strip().partition("\n")[0]
        if location := self._lacking(problem):
            message += f"; {_advice(location)}"
        element: Any = getattr(problem, "elem", None)
        if child := re.match(r"(Unexpected child .*) at position (\d+)\.", message):
            element, message = element[int(child[2]) - 1], child[1]
        position = self.positions.get(element)
        return Diagnostic(
            position or Position(str(self.path)), message.replace(_XS, "xs:")
        )


def _advice(location: str) -> str:
    action = (
        f"download {location} and put it" if "://" in location else f"put {location}"
    )
    return f"{action} beside the schema, or in a folder given with -I"


def _path_of(url: str) -> Path:
    return Path(url2pathname(urlsplit(url).path))


def _text(path: Path) -> str:
    """With blanks for the declaration, which may be misplaced or out of date."""
    try:
        text = read_text(path)
    except CompileError:
        data, text = read_bytes(path), ""
        if declared := re.match(rb"""\s*<\?xml[^>]*encoding\W+([\w.-]+)""", data):
            with contextlib.suppress(LookupError, UnicodeError):
                text = data.decode(declared[1].decode())
        if not text:
            raise
    return re.sub(r"\A\s*<\?xml\s[^>]*>", lambda m: re.sub(".", " ", m[0]), text)


def _positions(file: str, text: str) -> list[Position]:
    """Where each element starts, which ElementTree does not keep."""
    parser, found = expat.ParserCreate("utf-8", " "), []

    def here() -> Position:
        return Position(file, parser.CurrentLineNumber, parser.CurrentColumnNumber + 1)

    def declare(name: str, is_parameter: bool, value: str | None, *rest: Any) -> None:
        if not is_parameter and (value is None or re.search(r"&(?!amp;|lt;)\w", value)):
            reason = "is in another file or holds other entities, so it is not expanded"
            raise error(here(), f"the entity &{name}; {reason}")

    parser.StartElementHandler = lambda *_: found.append(here())
    parser.EntityDeclHandler = declare
    try:
        parser.Parse(text, True)
    except expat.ExpatError as problem:
        raise error(here(), f"invalid XML: {expat.ErrorString(problem.code)}") from None
    return found


class _Defs:
    def __init__(self, schema: Any, files: _Files) -> None:
        self._positions, self._home = files.positions, Position(str(files.path))
        self.defs: Json = {}
        self._keys: dict[Any, str] = {}
        self._elements: dict[tuple[str, Any], str] = {}
        self._unfilled: list[Any] = []
        self._derived = defaultdict(list)
        types = [each for each in schema.maps.types.values() if each.is_complex()]
        for type_ in types:
            for base in _bases(type_):
                self._derived[base].append(type_)
        elements = [
            each
            for each in schema.maps.elements.values()
            if each.elem in self._positions
            and not each.abstract
            and self._is_record(each.type)
        ]
        own = [e for e in elements if e.target_namespace == schema.target_namespace]
        # An element has the first claim to its name, as that is what users see.
        self._reserved = {each.local_name for each in own or elements}
        self.roots = [self._element_key(each, "") for each in own or elements]
        for type_ in types:
            is_own = type_.target_namespace == schema.target_namespace
            if is_own and self._is_record(type_):
                self._type_key(type_)
        for type_ in self._unfilled:
            self.defs[self._keys[type_]] |= self._object(type_)

    def _is_record(self, type_: Any) -> bool:
        if type_.is_simple() or type_.name == f"{_XS}anyType":
            return False
        variants = [type_, *self._derived[type_]]
        return any(
            each.attributes or not each.has_simple_content() for each in variants
        )

    def _define(self, name: str, parent: str, component: Any) -> str:
        key = name
        if parent and (key in self.defs or key in self._reserved):
            key = f"{parent}_{name}"
        while key in self.defs:
            key += "_"
        self.defs[key] = self._located({}, component)
        return key

    def _type_key(self, type_: Any, key: str = "") -> str:
        if type_ not in self._keys:
            name = type_.local_name or "alternative"
            name += "Type" * (name in self._reserved)
            self._keys[type_] = key or self._define(name, "", type_)
            self._unfilled.append(type_)
        return self._keys[type_]

    def _element_key(self, element: Any, parent: str) -> str:
        name, type_ = element.local_name, element.type
        if (name, type_) not in self._elements:
            is_own = type_.local_name in (None, name)
            key = self._keys.get(type_, "") if type_.local_name == name else ""
            key = self._elements[name, type_] = key or self._define(
                name, parent, element
            )
            self.defs[key] |= {"xml": {"name": name}}
            if (target := self._type_key(type_, key * is_own)) != key:
                self.defs[key]["$ref"] = f"#/$defs/{target}"
        return self._elements[name, type_]

    def _object(self, type_: Any) -> Json:
        variants = [type_, *self._derived[type_]]
        attributes, children = defaultdict(list), defaultdict[str, list[Any]](list)
        texts, counts, is_open = [], Counter[Any](), False
        for variant in variants:
            is_open |= None in variant.attributes or bool(variant.open_content)
            for each in variant.attributes.values():
                if each.name and each.use != "prohibited":
                    attributes[each.local_name].append(each)
            if variant.has_simple_content():
                texts.append(_simple(variant.content))
            else:
                texts += [{"type": "string"}] * variant.mixed
                counts |= _count(variant.content, children)
        properties, key = {}, self._keys[type_]
        for name, found in attributes.items():
            value = self._value(found, key) | {"xml": {"attribute": True}}
            if len(found) < len(variants):
                # It is not for an element of another type to get this default.
                value.pop("x-fill", None)
            properties["@" * (name in children) + name] = self._located(value, found[0])
        if variants[1:]:
            properties["xsi:type"] = self._located({"type": "string"}, type_)
        if texts:
            properties["#text"] = self._located(_merged(texts), type_)
        for name, found in children.items():
            value = self._value(found, key)
            if counts[name] > 1:
                items = self._located(value, found[0], with_text=False)
                value = {"type": "array", "items": items}
            properties[name] = self._located(value, found[0])
        schema: Json = {"type": "object", "properties": properties}
        if is_open or None in counts:
            schema["additionalProperties"] = {}
        return schema | _described(type_)

    def _value(self, declarations: list[Any], parent: str) -> Json:
        """For the elements or the attributes of one name."""
        values: list[Json] = []
        for each in dict.fromkeys(declarations):
            if self._is_record(each.type):
                self._element_key(each, parent)
            others = [other.type for other in getattr(each, "alternatives", ())]
            values += map(self._type, [each.type, *others])
        value = _merged(values)
        first, *rest = (each.value_constraint for each in declarations)
        if first is not None and {*rest} <= {first}:
            value |= {"default": _typed(first, value), "x-fill": True}
        if value and any(getattr(each, "nillable", False) for each in declarations):
            return {"anyOf": [value, {"type": "null"}]}
        return value

    def _type(self, type_: Any) -> Json:
        if self._is_record(type_):
            return {"$ref": f"#/$defs/{self._type_key(type_)}"}
        if type_.name == f"{_XS}anyType":
            return {}
        return _simple(type_ if type_.is_simple() else type_.content)

    def _located(self, schema: Json, component: Any, with_text: bool = True) -> Any:
        schema = schema | _described(component) if with_text else schema
        return located(schema, self._positions.get(component.elem, self._home))


def _bases(type_: Any) -> Iterator[Any]:
    while (type_ := type_.base_type) is not None:
        yield type_


def _count(particle: Any, found: dict[str, list[Any]]) -> Counter[Any]:
    """How often each name may occur, with None for any. Elements go to `found`."""
    counts = Counter[Any]()
    if particle.max_occurs == 0:
        return counts
    if isinstance(particle, XsdGroup):
        for each in particle:
            inner = _count(each, found)
            counts = counts | inner if particle.model == "choice" else counts + inner
    elif isinstance(particle, XsdAnyElement):
        counts[None] = 1
    else:
        for each in [particle, *particle.iter_substitutes()]:
            if not each.abstract:
                found[each.local_name].append(each)
                counts[each.local_name] = 1
    return counts if particle.max_occurs == 1 else counts + counts


def _simple(type_: Any) -> Json:
    schema, listed = {"type": "string"}, None
    for each in [type_, *_bases(type_)]:
        facet = getattr(each, "facets", {}).get(f"{_XS}enumeration")
        listed = listed or facet
        if known := _BUILT_IN.get(each.name):
            schema = known
        elif members := getattr(each, "member_types", None):
            schema = _merged(list(map(_simple, members)))
        elif isinstance(each, XsdList):
            item = {"type": _simple(each.item_type)["type"]}
            return {"type": "array", "items": item} if item in _NUMBERS else schema
        else:
            continue
        break
    if listed and "format" not in schema:
        values = [_typed(each.get("value"), schema) for each in listed]
        return schema | {"enum": list(dict.fromkeys(values))}
    return dict(schema)


def _merged(schemas: list[Json]) -> Json:
    """One schema for the values of several."""
    distinct = [each for i, each in enumerate(schemas) if each not in schemas[:i]]
    if len(distinct) == 1 or {} in distinct:
        return {} if distinct[1:] else dict(distinct[0])
    if any("$ref" in each for each in distinct):
        return {"anyOf": distinct}
    kinds = {each["type"] for each in distinct}
    if kinds == {"integer", "number"}:
        return {"type": "number"}
    if len(kinds) > 1 or "array" in kinds:
        return {"type": "string"}
    merged = {"type": kinds.pop()}
    if all("enum" in each for each in distinct):
        merged["enum"] = list(dict.fromkeys(v for e in distinct for v in e["enum"]))
    return merged


def _typed(text: str, schema: Json) -> Any:
    if (kind := schema.get("type", "string")) == "array":
        return [_typed(each, schema["items"]) for each in text.split()]
    if kind == "boolean":
        return text.strip() in ("true", "1")
    return {"integer": int, "number": float}.get(kind, str)(text)


def _described(component: Any) -> Json:
    for each in (component, getattr(component, "ref", None) or component):
        notes = each.elem.findall(f"{_XS}annotation/{_XS}documentation")
        if words := [w for e in notes for text in e.itertext() for w in text.split()]:
            return {"description": " ".join(words)}
    return {}
