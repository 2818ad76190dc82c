"""Resolving FIELD, in the compiler's tree and in a loader's tables alike. No NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, TypeVar

from .errors import UsageError, did_you_mean
from .scalars import Scalar, as_wrapped
from .syntax import Test, bracketed, parse_value, split_key

_KEY_NAMES = ("key", "name")


class FieldLike(Protocol):
    @property
    def label(self) -> str: ...
    @property
    def choice_name(self) -> str | None: ...
    @property
    def repeated(self) -> bool: ...
    @property
    def scalar(self) -> Scalar | None: ...
    @property
    def child(self) -> TypeLike[Any] | None: ...


F = TypeVar("F", bound=FieldLike)
F_co = TypeVar("F_co", bound=FieldLike, covariant=True)


class TypeLike(Protocol[F_co]):
    @property
    def name(self) -> object: ...
    @property
    def fields(self) -> Sequence[F_co]: ...
    @property
    def is_entry(self) -> bool: ...
    @property
    def is_boxed(self) -> bool: ...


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
    start: Any = None
    # Whether it goes on beyond what was written, to the scalar in a wrapper.
    is_unwrapped: bool = False

    @property
    def field(self) -> F:
        return self.steps[-1].field

    @property
    def scalar(self) -> Scalar:
        scalar = self.field.scalar
        assert scalar is not None
        return as_wrapped(scalar) if self.is_unwrapped else scalar

    def then(self, step: Step[F]) -> Route[F]:
        return replace(self, steps=(*self.steps, step))


@dataclass(frozen=True)
class Path(Generic[F]):
    text: str
    # What it names: several routes for a choice, or for a type that has copies.
    named: Sequence[Route[F]]
    # The scalars that it stands for, of which a row has at most one.
    scalars: Sequence[Route[F]]

    def check(self, test: Test) -> None:
        """Refuse a comparison with a value that none of the scalars can have."""
        if test.operator is None:
            return
        reason = "it is a record; name one of its fields"
        for route in self.scalars:
            try:
                parse_value(test.value, route.scalar)
                return
            except UsageError as error:
                reason = str(error)
        raise PathError(reason, self.named[0].field)


def resolve(
    text: str,
    root: TypeLike[F],
    types: Sequence[TypeLike[F]],
    item: Route[F] | None = None,
) -> Path[F]:
    """A path from the root, or else from the `item` of `--each`, or `Type.field`."""
    origins = [(Route[F](), root)]
    if item and item.field.child:
        origins.append((item, item.field.child))
    errors = []
    for origin, type_ in origins:
        try:
            return _path(text, _follow(origin, type_, text))
        except PathError as error:
            errors.append(error)
    if routes := _by_type(text, types):
        return _path(text, iter(routes))

    first = _first_name(text)
    for (_, type_), problem in zip(origins, errors, strict=True):
        if any(_first_name(each.label) == first for each in type_.fields):
            raise problem
    if "." in text and first[:1].isupper():
        hint = did_you_mean(first, map(_short_name, types))
        raise PathError(f"{root.name} reaches no type '{first}'{hint}", root)
    raise next((each for each in errors if "did you mean" in str(each)), errors[0])


def resolve_within(text: str, type_: TypeLike[F]) -> Path[F]:
    return _path(text, _follow(Route((), type_), type_, text))


def key_field(item: TypeLike[F] | None) -> F | None:
    """The key of a map's entry, or of an item in a list of key/value pairs."""
    fields = [f for f in item.fields if f.scalar and not f.repeated] if item else []
    return next((f for name in _KEY_NAMES for f in fields if f.label == name), None)


def is_pair(item: TypeLike[F]) -> bool:
    """Whether the type is a key with a value, and the key says what the value means."""
    key = key_field(item)
    others = {each.choice_name or each.label for each in item.fields if each is not key}
    return key is not None and (
        "value" in others or (key.label == "key" and len(others) == 1)
    )


def spell(steps: Sequence[Step[F]]) -> str:
    """The steps as a user would write them."""
    text, in_entry = "", False
    for step in steps:
        name = step.field.label
        if in_entry:
            name = name.removeprefix("value").lstrip(".")
        text += f".{name}" if text and name else name
        text += "" if step.key is None else bracketed(step.key)
        child = step.field.child
        in_entry = step.key is not None and child is not None and child.is_entry
    return text


def _by_type(text: str, types: Sequence[TypeLike[F]]) -> list[Route[F]]:
    parts = text.partition("[")[0].split(".")
    for cut in range(len(parts) - 1, 0, -1):
        name = ".".join(parts[:cut])
        found = [each for each in types if str(each.name) == name.lstrip(".")]
        found = found or [each for each in types if str(each.name).endswith(f".{name}")]
        if len(names := sorted({str(each.name) for each in found})) > 1:
            raise PathError(f"'{name}' could be {' or '.join(names)}", found[0])
        if found:
            rest = text[len(name) + 1 :]
            return [r for each in found for r in _follow(Route((), each), each, rest)]
    return []


def _follow(route: Route[F], type_: TypeLike[F], rest: str) -> Iterator[Route[F]]:
    if fields := _named(type_, rest):
        yield from (route.then(Step(each)) for each in fields)
        return
    # Names of extensions and union branches have dots, so the longest match wins.
    starts = [
        f for f in type_.fields if rest.startswith((f"{f.label}.", f"{f.label}["))
    ]
    if starts:
        field = max(starts, key=lambda each: len(each.label))
        rest = rest[len(field.label) :]
    elif type_.is_boxed and len(type_.fields) == 1 and type_.fields[0].child:
        field, rest = type_.fields[0], rest if rest.startswith("[") else f".{rest}"
    else:
        raise _no_such_field(type_, _first_name(rest) or rest)

    if rest.startswith("["):
        yield from _follow_key(route, field, rest)
    elif field.child is None:
        raise PathError(f"'{field.label}' has no fields", field)
    else:
        yield from _follow(route.then(Step(field)), field.child, rest[1:])


def _follow_key(route: Route[F], field: F, rest: str) -> Iterator[Route[F]]:
    item = field.child
    keys = key_field(item) if field.repeated else None
    if item is None or keys is None:
        reason = f"'{field.label}' is not a map or a list of key/value pairs"
        raise PathError(reason, field)
    try:
        key, rest = split_key(rest)
        parse_value(key, keys.scalar)
    except UsageError as error:
        raise PathError(str(error), field) from None
    route = route.then(Step(field, key))
    if not rest:
        yield route
        return
    # What follows a key is in the value, unless only the pair itself has it.
    name, values = _first_name(rest), _named(item, "value")
    in_value = any(each.child and _named(each.child, name) for each in values)
    if values and (not _named(item, name) or (item.is_entry and in_value)):
        rest = f"value{rest}" if rest.startswith("[") else f"value.{rest}"
    yield from _follow(route, item, rest)


def _named(type_: TypeLike[F], name: str) -> list[F]:
    exact = [each for each in type_.fields if each.label == name]
    return exact or [each for each in type_.fields if each.choice_name == name]


def _first_name(text: str) -> str:
    return text.partition(".")[0].partition("[")[0]


def _short_name(type_: TypeLike[F]) -> str:
    return str(type_.name).rpartition(".")[2]


def _no_such_field(type_: TypeLike[F], name: str) -> PathError:
    if branches := [each.label for each in _named(type_, name)]:
        reason = f"'{name}' is a choice; go through {' or '.join(branches)}"
        return PathError(reason, type_)
    names = [each.label for each in type_.fields]
    names += [each.choice_name for each in type_.fields if each.choice_name]
    hint = did_you_mean(name, names)
    reached = [type_]
    for owner in reached:
        is_record = not (owner.is_entry or owner.is_boxed)
        if is_record and _named(owner, name):
            hint = f"; did you mean '{_short_name(owner)}.{name}'?"
            break
        children = dict.fromkeys(each.child for each in owner.fields)
        reached += [each for each in children if each and each not in reached]
    return PathError(f"{type_.name} has no field '{name}'{hint}", type_)


def _path(text: str, routes: Iterator[Route[F]]) -> Path[F]:
    named = list(routes)
    return Path(text, named, [found for route in named for found in _unwrap(route)])


def _unwrap(route: Route[F], passed: Sequence[F] = ()) -> Iterator[Route[F]]:
    """Go on through an entry's value, and through types that only hold one value."""
    child = route.field.child
    if child is None:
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
            longer = replace(route.then(Step(each)), is_unwrapped=True)
            yield from _unwrap(longer, (*passed, each))
