"""What some JSON Schemas allow together, with allOf, anyOf and the like undone.

The result allows at least what they do: of several objects, it has all the properties.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from ...runtime.schema.errors import did_you_mean
from ..diagnostics import error
from .located_json import position_of
from .references import ANYTHING, Files, Schema

TYPES = "string", "integer", "number", "boolean", "array", "object", "null"
# None where the schemas do not say.
Types = frozenset[str] | None
OF_OBJECTS = (
    "properties",
    "additionalProperties",
    "patternProperties",
    "unevaluatedProperties",
)
_OF_ARRAYS = "items", "prefixItems"
_OF_VALUES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
}


class Shape:
    def __init__(self, files: Files, sources: Sequence[Schema]) -> None:
        self.files, self.sources = files, sources
        found = {id(each.keywords): each for each in sources}
        # All the schemas that may apply, the outermost first.
        self.members = list(found.values())
        for member in self.members:
            for other in (e for group in self._applied(member) for e in group):
                if found.setdefault(id(other.keywords), other) is other:
                    self.members.append(other)

    def _applied(self, schema: Schema) -> Iterator[list[Schema]]:
        """Groups of schemas for the same value, of which each has one that holds."""
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if reference := schema.get(keyword, str):
                yield [self.files.follow(schema, reference)]
        yield from ([schema.inner(each)] for each in schema.get("allOf", list))
        for keyword in ("anyOf", "oneOf"):
            if options := schema.get(keyword, list):
                yield list(map(schema.inner, options))
        keywords = schema.keywords
        maybe = [keywords.get("then"), keywords.get("else")]
        for keyword in ("dependentSchemas", "dependencies"):
            maybe += schema.get(keyword, dict).values()
        possible = [schema.inner(each) for each in maybe if isinstance(each, dict)]
        # OpenAPI lists a type's subtypes so.
        if isinstance(discriminator := keywords.get("discriminator"), dict):
            subtypes = schema.inner(discriminator).get("mapping", dict).values()
            possible += [
                self.files.follow(schema, e) for e in subtypes if "#/" in str(e)
            ]
        if possible:
            yield [*possible, ANYTHING]

    @functools.cached_property
    def types(self) -> Types:
        known: dict[int, Types] = {}
        stated = [t for e in self.sources if (t := self._types(e, known)) is not None]
        if not stated:
            # Keywords for objects seldom stand where anything else is meant.
            implied = {"object": OF_OBJECTS[:3], "array": _OF_ARRAYS}
            return frozenset(t for t in implied if self.having(*implied[t])) or None
        return frozenset[str]().union(*stated)

    def _types(self, schema: Schema, known: dict[int, Types]) -> Types:
        if (key := id(schema.keywords)) in known:
            return known[key]
        known[key], types = None, own_types(schema)
        for group in self._applied(schema):
            options = [self._types(each, known) for each in group]
            if any(each is not None for each in options):
                # Beside branches with a type, one without goes by its keywords.
                options = [
                    _implied(each) if own is None else own
                    for each, own in zip(group, options, strict=True)
                ]
            if None not in options:
                allowed = frozenset(name for each in options for name in each or ())
                types = allowed if types is None else _common(types, allowed)
        if types is not None and schema.keywords.get("nullable") is True:
            types |= {"null"}
        known[key] = types
        return types

    def having(self, *keywords: str) -> list[Schema]:
        return [e for e in self.members if e.keywords.keys() & keywords]

    def first(self, keyword: str) -> Any:
        return next((each.keywords[keyword] for each in self.having(keyword)), None)

    def of_type(self, name: str) -> list[Schema]:
        """The members that themselves name a type."""
        return [each for each in self.members if name in (own_types(each) or ())]

    def properties(self) -> dict[str, list[Schema]]:
        found: dict[str, list[Schema]] = {}
        for member in self.members:
            for name, value in member.get("properties", dict).items():
                found.setdefault(name, []).append(member.inner(value))
        return found

    def other_properties(self) -> list[Schema]:
        found: list[Schema] = []
        for each in self.members:
            found += map(each.inner, each.get("patternProperties", dict).values())
            for keyword in ("additionalProperties", "unevaluatedProperties"):
                if isinstance(value := each.keywords.get(keyword), dict):
                    found.append(each.inner(value))
        return found

    def items(self) -> tuple[list[list[Schema]], list[Schema]]:
        """The schemas for each of an array's first items, and those for the rest."""
        first, rest = list[list[Schema]](), []
        for each in self.members:
            listed, other = each.get("prefixItems", list), each.keywords.get("items")
            if isinstance(other, list):
                listed, other = other, each.keywords.get("additionalItems")
            first += [[] for _ in listed[len(first) :]]
            for place, value in zip(first, listed, strict=False):
                place.append(each.inner(value))
            if not isinstance(other, bool | None):
                rest.append(each.inner(other))
        return first, rest


def values_of(schema: Schema) -> list[Any] | None:
    """The only values that it allows, if it lists them."""
    if "const" in schema.keywords:
        return [schema.keywords["const"]]
    return schema.get("enum", list) or None


def own_types(schema: Schema) -> Types:
    stated = schema.keywords.get("type")
    if stated is None:
        values = values_of(schema)
        return values and frozenset(map(_type_of, values))  # type: ignore[return-value]
    # YAML reads a bare null as no value.
    names = [e or "null" for e in stated] if isinstance(stated, list) else [stated]
    for name in names:
        # Swagger has files, and early drafts have "any".
        if name in ("any", "file"):
            return None
        if name not in TYPES:
            hint = (
                did_you_mean(str(name), TYPES) or f"; the types are {', '.join(TYPES)}"
            )
            position = position_of(name) or schema.position
            raise error(position, f"unknown type '{name}'{hint}")
    return frozenset(names)


def _implied(schema: Schema) -> Types:
    keys = schema.keywords.keys()
    name = "object" if keys & OF_OBJECTS else "array" if keys & _OF_ARRAYS else None
    return frozenset([name]) if name else None


def _type_of(value: Any) -> str:
    return next(
        (n for kind, n in _OF_VALUES.items() if isinstance(value, kind)), "null"
    )


def _common(first: frozenset[str], second: frozenset[str]) -> frozenset[str]:
    """Where they contradict each other, the data is likely to follow one of them."""
    whole = (
        {"integer"}
        if all(e & {"integer", "number"} for e in (first, second))
        else set()
    )
    return (first & second | whole) or (
        first | second if first and second else frozenset()
    )
