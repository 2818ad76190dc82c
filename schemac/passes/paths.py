"""Resolving FIELD: a dotted path from the root, or `Type.field`."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..diagnostics import CompileError, error
from ..runtime.errors import did_you_mean
from ..tree import Field, Form, Product, reachable
from .roots import matching_types


@dataclass(frozen=True)
class Selection:
    # The fields that lead from the root to `owner`; None when every place is meant.
    route: Sequence[Field] | None
    owner: Product
    # One field, or all the branches of a choice.
    fields: Sequence[Field]


def select(root: Product, text: str) -> Selection:
    try:
        return _follow(root, text)
    except CompileError as problem:
        return _by_type(root, text, problem)


def isolate(root: Product, selection: Selection) -> tuple[Product, Selection]:
    """Copy the types along a route that also stand elsewhere, so that a change to the
    selected fields touches this place alone. Returns the root, which may be new."""
    if selection.route is None:
        return root, selection
    original, owner, route = root, _own_copy(root, root, ()), list[Field]()
    root = owner
    for step in selection.route:
        field = owner.fields[original.fields.index(step)]
        route.append(field)
        assert field.child is not None
        original = field.child
        owner = _own_copy(original, root, tuple(each.label for each in route))
        field.point_at(owner)
    fields = [owner.fields[original.fields.index(each)] for each in selection.fields]
    return root, Selection(route, owner, fields)


def _own_copy(product: Product, root: Product, place: tuple[str, ...]) -> Product:
    uses = sum(child is product for p in reachable([root]) for child in p.children())
    if uses == bool(place):
        return product
    copy = product.copy()
    copy.place = place
    return copy


def _follow(root: Product, text: str) -> Selection:
    route: list[Field] = []
    owner, rest = root, text
    while True:
        if fields := _named(owner, rest):
            return Selection(route, owner, fields)
        # Names of extensions and union branches have dots, so the longest match wins.
        steps = [each for each in owner.fields if rest.startswith(f"{each.label}.")]
        if steps:
            step = max(steps, key=lambda each: len(each.label))
            rest = rest[len(step.label) + 1 :]
        elif (
            owner.form is Form.BOXED
            and len(owner.fields) == 1
            and owner.fields[0].child
        ):
            step = owner.fields[0]
        else:
            raise _no_such_field(owner, rest)
        if step.child is None:
            raise error(step.position, f"'{step.label}' has no fields")
        route.append(step)
        owner = step.child


def _by_type(root: Product, text: str, failure: CompileError) -> Selection:
    products = [each for each in reachable([root]) if each.place is None]
    parts = text.split(".")
    for cut in range(len(parts) - 1, 0, -1):
        type_name, rest = ".".join(parts[:cut]), ".".join(parts[cut:])
        found = matching_types(products, type_name)
        if len(found) > 1:
            names = " or ".join(sorted(str(each.name) for each in found))
            raise error(found[0].position, f"'{type_name}' could be {names}")
        if found and (fields := _named(found[0], rest)):
            return Selection(None, found[0], fields)
        if found:
            raise _no_such_field(found[0], rest)
    is_field = any(each.label.partition(".")[0] == parts[0] for each in root.fields)
    if len(parts) > 1 and parts[0][:1].isupper() and not is_field:
        hint = did_you_mean(parts[0], (each.name.short for each in products))
        raise error(root.position, f"{root.name} reaches no type '{parts[0]}'{hint}")
    raise failure


def _named(owner: Product, name: str) -> list[Field]:
    exact = [each for each in owner.fields if each.label == name]
    return exact or [f for f in owner.fields if f.choice and f.choice.name == name]


def _no_such_field(owner: Product, rest: str) -> CompileError:
    name = rest.partition(".")[0]
    if branches := [each.label for each in _named(owner, name)]:
        message = f"'{name}' is a choice; go through {' or '.join(branches)}"
        return error(owner.position, message)
    choices = [each.choice.name for each in owner.fields if each.choice]
    hint = did_you_mean(name, [*(each.label for each in owner.fields), *choices])
    deeper = [
        p for p in reachable([owner])[1:] if p.form is Form.RECORD and _named(p, name)
    ]
    if deeper:
        hint = f"; did you mean '{deeper[0].name.short}.{name}'?"
    return error(owner.position, f"{owner.name} has no field '{name}'{hint}")
