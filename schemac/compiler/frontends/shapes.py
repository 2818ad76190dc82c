"""What some JSON Schemas allow together, with allOf, anyOf and the like undone.

Several objects become one, with all their properties. Other constraints are ignored.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...runtime.schema.errors import did_you_mean
from ..diagnostics import error
from .located_json import position_of
from .references import ANYTHING, UNFETCHED, Files, Schema

TYPES = "string", "integer", "number", "boolean", "array", "object", "null"
# None where the schemas do not say.
Types = frozenset[str] | None
OF_OBJECTS = (
    "properties",
    "additionalProperties",
    "patternProperties",
    "unevaluatedProperties",
)
OF_ARRAYS = "items", "prefixItems"
_APPLIERS = "$ref", "$dynamicRef", "$recursiveRef", "allOf", "anyOf", "oneOf"
_OF_VALUES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
}


# Among a place's schemas, it keeps the others from ruling any value out.
OPEN = replace(ANYTHING, keywords={"type": list(TYPES)})
OPEN.keywords.update(items=OPEN.keywords, additionalProperties=OPEN.keywords)


class Shape:
    def __init__(self, files: Files, sources: Sequence[Schema]) -> None:
        self.files, self.sources = files, sources
        # All the schemas that may apply, the outermost first; then their subtypes.
        self.own = self._reached(sources)
        self.members = self._reached([*self.own, *self._subtypes()])

    def _reached(self, start: Sequence[Schema], surely: bool = False) -> list[Schema]:
        found = {id(each.keywords): each for each in start}
        waiting = list(found.values())
        for member in waiting:
            for group in self._applied(member):
                for other in () if surely and group[1:] else group:
                    if id(other.keywords) not in found:
                        waiting.append(found.setdefault(id(other.keywords), other))
        return waiting

    def _applied(self, schema: Schema) -> Iterator[list[Schema]]:
        """Groups of schemas for the same value, of which each has one that holds."""
        for keyword in _APPLIERS[:3]:
            if reference := schema.get(keyword, str):
                yield [self.files.follow(schema, reference)]
        yield from ([schema.inner(each)] for each in schema.get("allOf", list))
        for keyword in ("anyOf", "oneOf"):
            if options := schema.get(keyword, list):
                yield list(map(schema.inner, options))
        maybe = [schema.keywords.get(each) for each in ("if", "then", "else")]
        for keyword in ("dependentSchemas", "dependencies"):
            maybe += schema.get(keyword, dict).values()
        if possible := [schema.inner(e) for e in maybe if isinstance(e, dict)]:
            yield [*possible, ANYTHING]

    def _subtypes(self) -> Iterator[Schema]:
        """With OpenAPI's discriminator, a type stands for those that extend it too."""
        for base in (each for each in self.own if "discriminator" in each.keywords):
            name = self.files.names.get(id(base.keywords), "")
            # Another file may have an unrelated type of this name.
            known = {
                key: each
                for own in self.files.definitions
                if name not in own or self._includes(own[name], base)
                for key, each in own.items()
            }
            found = [each for each in known.values() if _extends(each, name)]
            stated = base.keywords["discriminator"]
            mapping = stated.get("mapping") if isinstance(stated, dict) else None
            for target in mapping.values() if isinstance(mapping, dict) else ():
                if isinstance(target, str) and (target in known or "/" in target):
                    found.append(known.get(target) or self.files.follow(base, target))
            # A subtype does not stand for its siblings.
            if not {id(e.keywords) for e in found} & {id(e.keywords) for e in self.own}:
                yield from found

    def _includes(self, schema: Schema, part: Schema) -> bool:
        return any(each.keywords is part.keywords for each in self._reached([schema]))

    @functools.cached_property
    def types(self) -> Types:
        known: dict[int, Types] = {}
        sources = [each for each in self.sources if each.keywords is not OPEN.keywords]
        stated = [t for e in sources if (t := self._types(e, known)) is not None]
        if len(sources) < len(self.sources):
            is_more = Shape(self.files, sources).having("properties", *OF_ARRAYS)
            return frozenset(TYPES) if is_more else None
        # What one alternative forbids, another may describe.
        if len(stated) == len(sources) > 0 and not any(stated):
            return frozenset()
        if not any(stated):
            # Keywords for objects seldom stand where anything else is meant.
            implied = {"object": OF_OBJECTS[:3], "array": OF_ARRAYS}
            return frozenset(t for t in implied if self.having(*implied[t])) or None
        return frozenset[str]().union(*stated)

    def _types(self, schema: Schema, known: dict[int, Types]) -> Types:
        if (key := id(schema.keywords)) in known:
            return known[key]
        known[key], types = None, _own_types(schema)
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
        return [each for each in self.members if name in (_own_types(each) or ())]

    def properties(self) -> dict[str, list[Schema]]:
        found: dict[str, list[Schema]] = {}
        sure = {id(each.keywords) for each in self._reached(self.sources, surely=True)}
        settled = set()
        for member in self.members:
            for name, value in member.get("properties", dict).items():
                found.setdefault(name, []).append(own := member.inner(value))
                if id(member.keywords) in sure and not _says_nothing(own):
                    settled.add(name)
        # One that is typed only in some case may be anything in the others.
        for name in found.keys() - settled:
            found[name] += [OPEN] * any(map(_says_nothing, found[name]))
        return found

    def other_properties(self) -> list[Schema]:
        is_open = self._has_bare("object", (*OF_OBJECTS, "required"))
        found = [OPEN] * (is_open or UNFETCHED in self.members)
        for each in self.members:
            values = [*each.get("patternProperties", dict).values()]
            values += map(
                each.keywords.get, ("additionalProperties", "unevaluatedProperties")
            )
            own = [each.inner(value) for value in values if value not in (None, False)]
            found += [OPEN if _says_nothing(schema) else schema for schema in own]
        return found

    def items(self) -> tuple[list[list[Schema]], list[Schema]]:
        """The schemas for each of an array's first items, and those for the rest."""
        first, rest = list[list[Schema]](), [OPEN] * self._has_bare("array", OF_ARRAYS)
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

    def _has_bare(self, type_: str, keywords: Sequence[str]) -> bool:
        """Whether one alternative is any object, or any array."""
        return any(
            option.keywords.get("type") == type_
            and not option.keywords.keys() & {*keywords, *_APPLIERS}
            for member in self.members
            if not member.keywords.keys() & keywords
            for name in ("anyOf", "oneOf")
            for option in map(member.inner, member.get(name, list))
        )


def _says_nothing(schema: Schema) -> bool:
    typing = {"type", "enum", "const", *OF_OBJECTS, *OF_ARRAYS, *_APPLIERS}
    return not schema.keywords.keys() & typing


def _extends(schema: Schema, name: str) -> bool:
    parts = [schema.keywords, *schema.get("allOf", list)]
    references = [str(each.get("$ref")) for each in parts if isinstance(each, dict)]
    is_more = schema.keywords.keys() & {"allOf", "properties"}
    return bool(is_more) and any(each.endswith(f"/{name}") for each in references)


def values_of(schema: Schema) -> list[Any] | None:
    """The only values that it allows, if it lists them."""
    if "const" in schema.keywords:
        return [schema.keywords["const"]]
    return schema.get("enum", list) or None


def _own_types(schema: Schema) -> Types:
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
    name = "object" if keys & OF_OBJECTS else "array" if keys & OF_ARRAYS else None
    return frozenset([name]) if name else None


def _type_of(value: Any) -> str:
    return next(
        (n for kind, n in _OF_VALUES.items() if isinstance(value, kind)), "null"
    )


def _common(first: frozenset[str], second: frozenset[str]) -> frozenset[str]:
    """Where they contradict each other, the data is likely to follow one of them."""
    common = first & second
    if all(each & {"integer", "number"} for each in (first, second)):
        common |= {"integer"}
    return first | second if first and second and not common else common
