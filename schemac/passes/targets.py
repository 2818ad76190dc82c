"""`--target`: the one place that a target names, and the task that its type picks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ..diagnostics import error
from ..tree import Field, Product, reachable
from .kinds import kind_of
from .paths import Selection

Task = Literal["Binary", "MultiClass", "MultiLabel", "Regression"]


@dataclass(frozen=True)
class Target:
    # The dotted path from the root, which is also the name of the output.
    name: str
    field: Field
    task: Task


def place_of(root: Product, selection: Selection) -> str:
    """The path of a target, which must hold one label for each record."""
    field = selection.fields[0]
    if len(selection.fields) > 1:
        names = " or ".join(each.label for each in selection.fields)
        raise error(field.position, f"this is a choice; name one branch: {names}")
    route = selection.route
    if route is None:
        route = _only_route(root, selection.owner, field)
    for index, step in enumerate(route):
        if step.repeated:
            raise error(
                step.position,
                f"the target is inside the list '{_path(route[: index + 1])}', so a "
                "record has many labels; make that list's item the root, with --root",
            )
    return _path([*route, field])


def task_of(field: Field) -> Task:
    if field.leaf is None:
        raise error(field.position, "a target must be a scalar or a list of them")
    kind = kind_of(field).name
    if kind in ("category", "text") and field.repeated:
        return "MultiLabel"
    if kind in ("category", "text"):
        is_flag = field.leaf.scalar.meaning == "flag" and field.kind is None
        return "Binary" if is_flag else "MultiClass"
    if kind == "number" and not field.repeated:
        return "Regression"
    advice = "category" if field.repeated else "number"
    what = (
        "a list of numbers"
        if field.repeated
        else "a time" if kind == "timestamp" else "null"
    )
    hint = f"; try --as FIELD={advice}" * (what != "null")
    raise error(field.position, f"{what} cannot be a target as it is{hint}")


def _only_route(root: Product, owner: Product, field: Field) -> Sequence[Field]:
    leads = {each for each in reachable([root]) if owner in reachable([each])}

    def routes(product: Product, route: list[Field]) -> Iterator[list[Field]]:
        if product is owner:
            yield route
            return
        passed = {root, *(step.child for step in route)}
        for step in product.fields:
            if step.child in leads and step.child not in passed:
                yield from routes(step.child, [*route, step])

    found = routes(root, [])
    first, second = next(found), next(found, None)
    if second is not None:
        places = " or ".join(f"'{_path([*each, field])}'" for each in (first, second))
        raise error(
            field.position, f"this stands in several places; name one, such as {places}"
        )
    return first


def _path(fields: Sequence[Field]) -> str:
    return ".".join(each.label for each in fields)
