"""Avro IDL and protocols, as the JSON schemas that they stand for."""

import contextlib
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from ...runtime.schema.avro import PRIMITIVES, parse
from ..diagnostics import Position, error
from . import located_json
from .located_json import known_position, located, position_of
from .sources import read_text

_PART = r"(?:`\w+`|[^\W\d]\w*)"
_TOKEN = re.compile(
    rf"""(?P<gap>\s+|//[^\n]*|/\*\*/|/\*(?!\*).*?\*/) | /\*\*(?P<doc>.*?)\*/
    | (?P<string>"(?:[^"\\\n]|\\.)*") | (?P<name>{_PART}(?:[.-]{_PART})*)
    | (?P<number>[+-]?(?:\.?\d(?:[eEpP][+-]|[\w.])*|NaN|Infinity)) | (?P<mark>/\*|.)""",
    re.DOTALL | re.VERBOSE,
)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)")
_CONSTANTS = {"true": True, "false": False, "null": None, "NaN": math.nan}
_LOGICAL = {
    "date": ("int", "date"),
    "time_ms": ("int", "time-millis"),
    "timestamp_ms": ("long", "timestamp-millis"),
    "local_timestamp_ms": ("long", "local-timestamp-millis"),
    "uuid": ("string", "uuid"),
    "decimal": ("bytes", "decimal"),
}
_HINTS = {
    "": "the end of the file",
    "/*": "a comment that is not closed",
    '"': "a string that is not closed",
}


def read_idl(path: Path, include: Sequence[Path]) -> list[Any]:
    """The file's own schema, then every type that it defines or imports."""
    file = _File(path, include, {path.resolve()})
    types = [*file.own, *file.imported]
    # An error is no likely root.
    own = [each for each in file.own if each["type"] != "error"] or file.own
    named = [each for each in file.imported if isinstance(each, dict)]
    return [file.main or own or named, *types]


def read_json(path: Path) -> Any:
    """The schema in a JSON file; or for a protocol, its types, in its namespace."""
    document = located_json.parse(str(path), read_text(path))
    if not isinstance(document, dict) or "type" in document:
        return document
    if not isinstance(name := document.get("protocol"), str):
        return document
    types = document.get("types", [])
    if not isinstance(types, list) or not all(isinstance(t, dict) for t in types):
        raise error(position_of(document), '"types" must be a list of objects')
    for each in types:
        each.setdefault(
            "namespace", name.rpartition(".")[0] or document.get("namespace")
        )
    return types


class _Tokens:
    """`text` is the next token, and `doc` the doc comment just before it."""

    def __init__(self, path: Path) -> None:
        self._rest = self._scan(str(path), read_text(path))
        self.kind, self.text, self.doc, self.position = next(self._rest)

    def _scan(self, file: str, text: str) -> Iterator[tuple[str, str, str, Position]]:
        doc, line, start = "", 1, 0
        for match in _TOKEN.finditer(text):
            if match.lastgroup == "doc":
                doc = re.sub(r"(?m)^[ \t]*\** ?|[ \t]+$", "", match["doc"]).strip()
            elif match.lastgroup != "gap":
                position = Position(file, line, match.start() - start + 1)
                yield match.lastgroup or "", match[0], doc, position
                doc = ""
            if "\n" in match[0]:
                line += match[0].count("\n")
                start = text.rfind("\n", 0, match.end()) + 1
        yield "", "", "", Position(file, line, len(text) - start + 1)

    def fail(self, expected: str) -> NoReturn:
        found = _HINTS.get(self.text, repr(self.text))
        raise error(self.position, f"expected {expected}, found {found}") from None

    def take(self) -> Any:
        token = located(self.text, self.position)
        self.kind, self.text, self.doc, self.position = next(self._rest)
        return token

    def accept(self, *texts: str) -> Any:
        return self.text in texts and self.take()

    def expect(self, *texts: str) -> Any:
        return self.accept(*texts) or self.fail(" or ".join(f"'{t}'" for t in texts))

    def within(self, opening: str, read: Callable[[], Any], closing: str) -> Any:
        self.expect(opening)
        value = read()
        self.expect(closing)
        return value

    def name(self, what: str = "a name") -> Any:
        if self.kind != "name":
            self.fail(what)
        return located(self.text.replace("`", ""), known_position(self.take()))

    def listed(self, read: Callable[[], Any], closing: str) -> list[Any]:
        items = []
        while not self.accept(closing):
            items.append(read())
            if self.expect(",", closing) == closing:
                break
        return items

    def value(self) -> Any:
        """JSON, with Java's strings and numbers."""
        position = self.position
        if self.accept("["):
            return located(self.listed(self.value, "]"), position)
        if self.accept("{"):
            return located(dict(self.listed(self._member, "}")), position)
        if self.text in _CONSTANTS:
            return _CONSTANTS[self.take()]
        if self.kind == "string":
            return self.string()
        try:
            number = _number(self.text)
        except (ValueError, OverflowError):
            self.fail("a JSON value")
        self.take()
        return number

    def string(self) -> Any:
        with contextlib.suppress(ValueError):
            if self.kind == "string":
                text = json.loads(_ESCAPE.sub(_as_json, self.text), strict=False)
                return located(text, known_position(self.take()))
        self.fail("a valid string")

    def _member(self) -> tuple[str, Any]:
        key = self.string()
        self.expect(":")
        return key, self.value()


class _File(_Tokens):
    def __init__(self, path: Path, include: Sequence[Path], seen: set[Path]) -> None:
        super().__init__(path)
        self._path, self._include, self._seen = path, include, seen
        self.own: list[Any] = []
        self.imported: list[Any] = []
        self.main: Any = None
        self._namespace, self._in_protocol = "", False
        try:
            if self.text == "namespace":
                self._namespace = self.within("namespace", self.name, ";")
            if self.text == "schema":
                read = partial(self._type, self._namespace)
                self.main = self.within("schema", read, ";")
            while self.text:
                self._declaration()
        except RecursionError:
            raise error(self.position, "the schema is nested too deeply") from None

    def _declaration(self) -> None:
        if self.accept("import"):
            return self._import()
        doc, schema = self.doc, self._annotations()
        if self._in_protocol and self.text not in ("record", "error", "enum", "fixed"):
            return self._message()
        kind = self.expect("record", "error", "enum", "fixed", "protocol")
        name = self.name()
        schema = {"namespace": self._namespace} | schema | {"type": kind, "name": name}
        if kind == "protocol":
            self._namespace = name.rpartition(".")[0] or schema["namespace"]
            self._in_protocol = True
            self.expect("{")
            while not self.accept("}"):
                self._declaration()
            return self.fail(_HINTS[""]) if self.text else None
        if kind == "fixed":
            schema["size"] = self.within("(", self.value, ")")
            self.expect(";")
        elif self.expect("{") and kind == "enum":
            schema["symbols"] = self.listed(self._symbol, "}")
            if self.text == "=":
                schema["default"] = self.within("=", self.name, ";")
        else:
            schema["fields"] = []
            while not self.accept("}"):
                schema["fields"] += self._fields()
        self.own.append(located(schema | {"doc": doc}, known_position(name)))

    def _import(self) -> None:
        kind, name = self.expect("idl", "schema", "protocol"), self.string()
        self.expect(";")
        # Java's class path is what -I is here.
        relative = re.sub("^classpath:/*", "", name)
        paths = [folder / relative for folder in (self._path.parent, *self._include)]
        path = next(filter(os.path.isfile, paths), None)
        if path is None:
            reason = "is not beside this file; add its folder with -I"
            raise error(position_of(name), f"'{name}' {reason}")
        if path.resolve() in self._seen:
            return
        self._seen.add(path.resolve())
        if kind == "idl":
            file = _File(path, self._include, self._seen)
            self.imported += [*file.own, *file.imported]
        else:
            types = read_json(path)
            self.imported += types if isinstance(types, list) else [types]

    def _annotations(self) -> dict[str, Any]:
        found = {}
        while self.accept("@"):
            name = self.name()
            found[name] = self.within("(", self.value, ")")
        return found

    def _symbol(self) -> Any:
        self._annotations()
        return self.name()

    def _message(self) -> None:
        self._type()
        self.name()
        self.expect("(")
        self.listed(lambda: self._variable(self._type(), ""), ")")
        if self.accept("throws"):
            self.listed(self.name, ";")
        else:
            self.accept("oneway")
            self.expect(";")

    def _fields(self) -> list[Any]:
        doc, type_ = self.doc, self._type()
        fields = [self._variable(type_, doc)]
        while self.expect(";", ",") == ",":
            fields.append(self._variable(type_, doc))
        return fields

    def _variable(self, type_: Any, doc: str) -> Any:
        doc, field, name = self.doc or doc, self._annotations(), self.name()
        if self.accept("="):
            field["default"] = self.value()
            if isinstance(type_, _Optional) and field["default"] is not None:
                type_ = type_[::-1]
        field |= {"name": name, "type": type_, "doc": doc}
        return located(field, known_position(name))

    def _type(self, namespace: str = "") -> Any:
        """`namespace` is for names that no record is around."""
        position, extras = self.position, self._annotations()
        word, name = self.text, self.name("a type")
        type_: Any = {"type": word}
        if word == "union":
            self.expect("{")
            return located(self.listed(partial(self._type, namespace), "}"), position)
        if word in ("array", "map"):
            inner = self.within("<", partial(self._type, namespace), ">")
            type_["items" if word == "array" else "values"] = inner
        elif word in _LOGICAL:
            type_["type"], type_["logicalType"] = _LOGICAL[word]
            if word == "decimal" and self.expect("("):
                sizes = self.listed(self.value, ")")
                type_ |= zip(("precision", "scale"), sizes, strict=False)
                # In JSON, a bad one would be read as plain bytes.
                if len(sizes) > 2 or parse(type_).scalar == PRIMITIVES["bytes"]:
                    reason = "precision must be positive, and at least its scale"
                    raise error(position, f"a decimal's {reason}")
        elif word not in PRIMITIVES:
            type_ = f"{namespace}.{name}" if namespace and "." not in name else name
        if isinstance(type_, dict):
            type_ = extras | type_
        type_ = located(type_, position)
        return _Optional(["null", type_]) if self.accept("?") else type_


class _Optional(list[Any]):
    """`T?`, whose null goes last if the default is another value."""


def _as_json(escape: re.Match[str]) -> str:
    if escape[1][0] in "01234567":
        return f"\\u{int(escape[1], 8):04x}"
    return "'" if escape[1] == "'" else escape[0]


def _number(text: str) -> float:
    if whole := re.fullmatch(r"([+-]?(?:(0x)[\da-f]+|(0)?\d+))l?", text.lower()):
        return int(whole[1], 16 if whole[2] else 8 if whole[3] else 10)
    text = re.sub("(?i)(?<=[\\d.])[fd]$", "", text)
    return float.fromhex(text) if "x" in text.lower() else float(text)
