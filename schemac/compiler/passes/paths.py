"""FIELD in the tree: what it selects, and giving that place types of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...runtime.schema.paths import Path, PathError, Route, Step, resolve
from ...runtime.schema.spelling import spell
from ..diagnostics import error
from ..tree import Field, Product, reachable


@dataclass(frozen=True)
class Selection:
    # The type from which `route` leads, in all its places; None for the root.
    start: Product | None
    route: Sequence[Step[Field]]
    # The type at the end of `route`: the one that has the field, or the first key.
    owner: Product
    # One field, or all the branches of a choice; or the field with the key.
    fields: Sequence[Field]
    path: Path[Field]
    # The steps from the first key on, if there is one.
    keyed: Sequence[Step[Field]] = ()


def find(root: Product, text: str, each: str | None = None) -> Path[Field]:
    products = [product for product in reachable([root]) if product.place is None]
    try:
        item = None if each is None else resolve(each, root, []).named[0]
        return resolve(text, root, products, item)
    except PathError as problem:
        raise error(problem.place.position, str(problem)) from None


def select(root: Product, text: str, each: str | None = None) -> Selection:
    path = find(root, text, each)
    first = path.named[0]
    # On the way to an item, a key is passed like any other step.
    item = () if each is None else find(root, each).named[0].steps
    passed = len(item) if first.steps[: len(item)] == item != first.steps else 0
    keys = [i for i, s in enumerate(first.steps) if s.key is not None and i >= passed]
    route = first.steps[: keys[0] if keys else -1]
    owner = route[-1].field.child if route else first.start or root
    assert owner is not None
    fields = dict.fromkeys(each.steps[len(route)].field for each in path.named)
    keyed = first.steps[keys[0] :] if keys else ()
    return Selection(first.start, route, owner, list(fields), path, keyed)


def isolate(root: Product, selection: Selection) -> tuple[Product, Selection]:
    """Copy the types along a route that also stand elsewhere, so that a change to the
    selected fields touches this place alone. Returns the root, which may be new."""
    original = owner = selection.start or root
    place: tuple[str, ...] = (owner.name.short,) if selection.start else ()
    if selection.start is None:
        root = owner = _own_copy(root, root, ())
    route = []
    for step in selection.route:
        field = owner.fields[original.fields.index(step.field)]
        route.append(replace(step, field=field))
        assert field.child is not None
        original, place = field.child, (*place, field.label)
        owner = _own_copy(original, root, place)
        field.point_at(owner)
    fields = [owner.fields[original.fields.index(each)] for each in selection.fields]
    return root, replace(selection, route=route, owner=owner, fields=fields)


def from_root(root: Product, route: Route[Field]) -> Sequence[Step[Field]]:
    """The one way to what a route names."""
    if route.start is None:
        return route.steps
    first, *others = ways_to(root, route.start, most=2)
    if others:
        places = [f"'{spell([*way, *route.steps])}'" for way in (first, *others)]
        message = (
            f"this stands in several places; name one, such as {' or '.join(places)}"
        )
        raise error(route.field.position, message)
    return [*first, *route.steps]


def ways_to(root: Product, owner: Product, most: int) -> list[list[Step[Field]]]:
    """Some routes from the root to a type, of those that pass no type twice."""
    leads = {each for each in reachable([root]) if owner in reachable([each])}
    found: list[list[Step[Field]]] = []
    pending: list[tuple[Product, list[Step[Field]]]] = [(root, [])]
    while pending and len(found) < most:
        product, way = pending.pop()
        if product is owner:
            found.append(way)
            continue
        passed = {root, *(step.field.child for step in way)}
        pending += [
            (field.child, [*way, Step(field)])
            for field in reversed(product.fields)
            if field.child in leads and field.child not in passed
        ]
    return found


def _own_copy(product: Product, root: Product, place: tuple[str, ...]) -> Product:
    uses = sum(child is product for p in reachable([root]) for child in p.children())
    if uses == bool(place):
        return product
    copy = product.copy()
    copy.place = place
    return copy
