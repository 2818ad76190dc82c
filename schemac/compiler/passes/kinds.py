"""`--as`: the ways that a field can be read, and which fields each suits."""

from ..diagnostics import error
from ..runtime.errors import did_you_mean
from ..runtime.paths import Path
from ..runtime.scalars import NANOSECONDS, Scalar
from ..tree import Bag, Field, Keyed, Kind, Leaf

_KINDS = ("number", "category", "text", "timestamp", "vector", "sequence")
_UNIT_SPELLINGS = {
    "s": ("sec", "seconds"),
    "ms": ("millis", "milliseconds"),
    "us": ("micros", "microseconds"),
    "ns": ("nanos", "nanoseconds"),
    "days": ("d", "day"),
}
_UNITS = {
    each: unit for unit, more in _UNIT_SPELLINGS.items() for each in (unit, *more)
}
_DEFAULTS = {
    "flag": "category",
    "enum": "category",
    "number": "number",
    "text": "text",
    "bytes": "text",
    "time": "timestamp",
    "null": "nothing",
}


def default_kind(scalar: Scalar) -> Kind:
    return Kind(_DEFAULTS[scalar.meaning])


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
    if name == "vector":
        if not (argument.isascii() and argument.isdigit() and 0 < len(argument) < 7):
            raise error(field.position, "a vector needs its length, as in vector:128")
        if not int(argument):
            raise error(field.position, "a vector needs a length of at least 1")
        return Kind(name, int(argument))
    if name == "timestamp" and colon:
        if argument not in _UNITS:
            units = ", ".join(NANOSECONDS)
            raise error(
                field.position, f"unknown unit '{argument}'; the units are {units}"
            )
        return Kind(name, _UNITS[argument])
    if colon:
        raise error(field.position, f"'{name}' takes no argument")
    return Kind(name)


def keyed_objection(kind: Kind, keyed: Keyed, path: Path[Field]) -> str | None:
    if not path.scalars:
        return "it is a record; name one of its fields"
    if kind.name in ("sequence", "vector"):
        return None if keyed.is_list else "it is not a list"
    reasons = [objection(kind, each.field) for each in path.scalars]
    return reasons[0] if all(reasons) else None


def objection(kind: Kind, field: Field, needs_unit: bool = True) -> str | None:
    """Why a field cannot be read as this kind, if it cannot."""
    if kind.name == "sequence":
        return None if isinstance(field.node, Bag) else "it is not a list"
    if not isinstance(field.item, Leaf):
        return "it is a record; name one of its fields"
    scalar = field.item.scalar
    if scalar.meaning == "null":
        return "it is always null"
    if kind.name == "vector":
        is_numbers = field.repeated and scalar.meaning in ("number", "flag")
        return None if is_numbers else "it is not a list of numbers"
    if kind.name == "text" and scalar.meaning not in ("text", "bytes"):
        return "it is not a string; try 'category'"
    if kind.name == "number" and scalar.meaning == "bytes":
        return "it is bytes"
    if kind.name == "timestamp":
        is_count = scalar.meaning == "number" and scalar.dtype and not scalar.paired
        if is_count and needs_unit and not kind.argument:
            return "a number needs its unit, as in timestamp:ms"
        if scalar.paired and kind.argument:
            return "it has a unit of its own"
        if not is_count and scalar.meaning not in ("text", "time"):
            return "it is neither a plain number nor a string"
    return None
