"""`--as`: the ways that a field can be read, and which fields each suits."""

from ...runtime.schema.errors import UsageError, did_you_mean
from ...runtime.schema.paths import Path
from ...runtime.schema.scalars import Scalar
from ..diagnostics import error
from ..tree import LEAVES, Bag, Field, Keyed, Kind

_KINDS = (*LEAVES, "sequence")


def default_kind(scalar: Scalar) -> Kind:
    names = (
        name for name, each in LEAVES.items() if scalar.meaning in each.default_for
    )
    return Kind(next(names, "nothing"))


def kind_of(field: Field | Keyed) -> Kind:
    """How a field's scalars are read, whether or not the user said."""
    scalars = field.scalars if isinstance(field, Keyed) else [field.scalar]
    kinds = {default_kind(each) for each in scalars if each}
    # Categories suit whichever type a key's value turns out to have.
    return field.kind or (kinds.pop() if len(kinds) == 1 else Kind("category"))


def parse_kind(text: str, field: Field) -> Kind:
    name, colon, argument = text.partition(":")
    if name not in _KINDS:
        hint = did_you_mean(name, _KINDS) or f"; the kinds are {', '.join(_KINDS)}"
        raise error(field.position, f"unknown kind '{name}'{hint}")
    if name == "sequence" and colon:
        raise error(field.position, "'sequence' takes no argument")
    try:
        return Kind(name, Kind(name).leaf.parse(argument if colon else None))
    except UsageError as problem:
        raise error(field.position, str(problem)) from None


def keyed_objection(kind: Kind, keyed: Keyed, path: Path[Field]) -> str | None:
    if not path.scalars:
        return "it is a record; name one of its fields"
    if kind.name == "sequence" or kind.leaf.reads_list:
        return None if keyed.repeated else "it is not a list"
    reasons = [objection(kind, each.field) for each in path.scalars]
    return reasons[0] if all(reasons) else None


def objection(kind: Kind, field: Field) -> str | None:
    """Why a field cannot be read as this kind, if it cannot."""
    if kind.name == "sequence":
        return None if isinstance(field.node, Bag) else "it is not a list"
    if field.scalar is None:
        return "it is a record; name one of its fields"
    if field.scalar.meaning == "null":
        return "it is always null"
    return kind.leaf.objection(field.scalar, field.repeated, kind.argument)
