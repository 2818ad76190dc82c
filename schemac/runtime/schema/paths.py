"""Resolving FIELD, in the compiler's tree and in a loader's tables alike."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

from .errors import UsageError, did_you_mean
from .literals import parse_value
from .scalars import Scalar, as_wrapped

# A field or a type of either side. They have the attributes of those in tables.py.
F = TypeVar("F", bound=Any)
AnyType = Any
_KEY = re.compile(
    r"""\[(?:"([^"]*)"|'([^']*)'|([^\]]*))\](?:\.(.+)|(\[.+))?""", re.DOTALL
)


class PathError(UsageError):
    def __init__(self, reason: str, place: Any) -> None:
        super().__init__(reason)
        # The type or field at which the path went wrong.
        self.place = place


@dataclass(frozen=True)
class Step(Generic[F]):
    field: F
    # With a key, the step leads to that one entry.
    key: str | None = None


@dataclass(frozen=True)
class Route(Generic[F]):
    steps: tuple[Step[F], ...] = ()
    # The type whose every row it starts from; None to start from each record.
    start: AnyType = None
    # Whether it goes on beyond what was written, to the scalar in a wrapper.
    is_unwrapped: bool = False

    @property
    def field(self) -> F:
        return self.steps[-1].field

    @property
    def scalar(self) -> Scalar:
        scalar: Scalar = self.field.scalar
        return as_wrapped(scalar) if self.is_unwrapped else scalar

    def then(self, field: F, key: str | None = None) -> Self:
        return replace(self, steps=(*self.steps, Step(field, key)))


class Path(Generic[F]):
    def __init__(self, text: str, routes: Iterator[Route[F]]) -> None:
        self.text = text
        # What it names: several routes for a choice, or for a type that has copies.
        self.named = list(routes)
        # The scalars that it stands for, of which a row has at most one.
        self.scalars = [found for route in self.named for found in _unwrap(route)]


def resolve(
    text: str,
    root: AnyType,
    types: Sequence[AnyType] = (),
    item: Route[Any] | None = None,
    within: AnyType = None,
) -> Path[Any]:
    """A path from the root, or else from the `item` of `--each`, or `Type.field`."""
    if within:
        return Path(text, _follow(Route((), within), within, text))
    errors, first = [], _first_name(text)
    for origin in filter(None, (Route[Any](), item)):
        type_ = origin.field.child if origin.steps else root
        try:
            return Path(text, _follow(origin, type_, text))
        except PathError as error:
            starts_well = any(_first_name(f.label) == first for f in type_.fields)
            errors.append((starts_well, "did you mean" in str(error), error))
    if routes := _by_type(text, types):
        return Path(text, iter(routes))
    starts_well, _, likeliest = max(errors, key=lambda each: each[:2])
    if "." in text and first[:1].isupper() and not starts_well:
        hint = did_you_mean(first, (short_name(each.name) for each in types))
        raise PathError(f"{root.name} reaches no type '{first}'{hint}", root)
    raise likeliest


def key_field(item: AnyType) -> Any:
    """The key of a map's entry, or of an item in a list of key/value pairs; or None."""
    fields = {f.label: f for f in item.fields if f.scalar and not f.repeated}
    return fields.get("key") or fields.get("name")


def is_pair(item: AnyType) -> bool:
    """Whether the type is a key with a value, and the key says what the value means."""
    key = key_field(item)
    others = {each.choice_name or each.label for each in item.fields if each is not key}
    has_value = bool(others & {"value", "#text"})
    return bool(key) and (has_value or (key.label, len(others)) == ("key", 1))


def short_name(name: object) -> str:
    return str(name).rpartition(".")[2]


def _by_type(text: str, types: Sequence[AnyType]) -> list[Route[Any]]:
    parts = text.partition("[")[0].split(".")
    for cut in range(len(parts) - 1, 0, -1):
        name = ".".join(parts[:cut])
        found = [each for each in types if str(each.name) == name.lstrip(".")]
        found = found or [each for each in types if str(each.name).endswith(f".{name}")]
        if len(names := sorted({str(each.name) for each in found})) > 1:
            raise PathError(f"'{name}' could be {' or '.join(names)}", found[0])
        if found:
            rest = text[len(name) + 1 :]
            starts = [Route[Any]((), each) for each in found]
            return [r for each in starts for r in _follow(each, each.start, rest)]
    return []


def _follow(route: Route[F], type_: AnyType, rest: str) -> Iterator[Route[F]]:
    if fields := _named(type_, rest):
        return map(route.then, fields)
    # Names of extensions and union branches have dots, so the longest match wins.
    starts = [f for f in type_.fields if re.match(rf"{re.escape(f.label)}[.[]", rest)]
    if starts:
        field = max(starts, key=lambda each: len(each.label))
        rest = rest[len(field.label) :]
    elif type_.is_boxed and len(type_.fields) == 1 and type_.fields[0].child:
        field, rest = type_.fields[0], rest if rest.startswith("[") else f".{rest}"
    else:
        raise _no_such_field(type_, _first_name(rest) or rest)

    if rest.startswith("["):
        return _follow_key(route, field, rest)
    if field.child is None:
        raise PathError(f"'{field.label}' has no fields", field)
    return _follow(route.then(field), field.child, rest[1:])


def _follow_key(route: Route[F], field: F, rest: str) -> Iterator[Route[F]]:
    item = field.child
    if not (item and field.repeated and key_field(item)):
        reason = f"'{field.label}' is not a map or a list of key/value pairs"
        raise PathError(reason, field)
    if not (match := _KEY.fullmatch(rest)):
        raise PathError(f"expected a key in square brackets at '{rest}'", field)
    key, rest = match[1] or match[2] or match[3] or "", match[4] or match[5]
    try:
        parse_value(key, key_field(item).scalar)
    except UsageError as error:
        raise PathError(str(error), field) from None
    if not rest:
        return iter([route.then(field, key)])
    # What follows a key is in the value, unless only the pair itself has it.
    name, values = _first_name(rest), _named(item, "value")
    in_value = any(each.child and _named(each.child, name) for each in values)
    if values and (not _named(item, name) or (item.is_entry and in_value)):
        rest = f"value{rest}" if rest.startswith("[") else f"value.{rest}"
    return _follow(route.then(field, key), item, rest)


def _named(type_: AnyType, name: str) -> list[Any]:
    exact = [each for each in type_.fields if each.label == name]
    return exact or [each for each in type_.fields if each.choice_name == name]


def _first_name(text: str) -> str:
    return text.partition(".")[0].partition("[")[0]


def _no_such_field(type_: AnyType, name: str) -> PathError:
    if branches := " or ".join(each.label for each in _named(type_, name)):
        return PathError(f"'{name}' is a choice; go through {branches}", type_)
    names = [n for each in type_.fields for n in (each.label, each.choice_name) if n]
    hint, reached = did_you_mean(name, names), [type_]
    for owner in reached:
        if _named(owner, name) and not (owner.is_entry or owner.is_boxed):
            hint = f"; did you mean '{short_name(owner.name)}.{name}'?"
            break
        children = dict.fromkeys(each.child for each in owner.fields)
        reached += [each for each in children if each and each not in reached]
    return PathError(f"{type_.name} has no field '{name}'{hint}", type_)


def _unwrap(route: Route[F], passed: Sequence[F] = ()) -> Iterator[Route[F]]:
    """Go on through an entry's value, and through types that only hold one value."""
    if not (child := route.field.child):
        if route.scalar.meaning != "null":
            yield route
        return
    fields = child.fields
    if route.steps[-1].key is not None:
        key = key_field(child)
        fields = _named(child, "value") or [each for each in fields if each is not key]
    elif route.field.repeated or all(each.key is None for each in route.steps):
        return
    is_one_value = len({each.choice_name or each.label for each in fields}) == 1
    if is_one_value and not any(each in passed for each in fields):
        for each in fields:
            longer = replace(route.then(each), is_unwrapped=True)
            yield from _unwrap(longer, (*passed, each))
