"""What each place in a document accepts: a field, a list's item, or a box's value."""

import functools
from dataclasses import dataclass, field
from typing import Any

from ...kernels.documents import ARRAY, FLAG, INTEGER, NULL, OBJECT, REAL, STRING
from ...schema.documents import OTHERS, Tuple
from ...schema.tables import Field, Schema, Type

_KINDS = {None: STRING, "int64": INTEGER, "float64": REAL, "bool": FLAG}


@dataclass(eq=False)
class Place:
    # The key that leads here.
    name: str
    # The field for each kind of value.
    branches: dict[int, Field] = field(default_factory=dict)
    # Whether it is one item of such a field.
    is_item: bool = False
    # Its value has a table of its own, whatever its kind.
    box: Type | None = None

    def add(self, branch: Field) -> None:
        scalar, child = branch.scalar, branch.child
        if branch.repeated and not self.is_item:
            kind = OBJECT if branch.shape == "map" else ARRAY
        elif scalar:
            kind = NULL if scalar.meaning == "null" else _KINDS[scalar.dtype]
        else:
            assert child is not None
            kind = ARRAY if issubclass(child.table, Tuple) else OBJECT
            self.box = child if child.is_boxed else None
        self.branches[kind] = branch


@functools.cache
def places_in(type_: Type) -> dict[str, Place]:
    """By each name and alias. An entry's or a box's is called "value"."""
    places: dict[str, Place] = {}
    for each in type_.fields:
        name = each.union or each.name
        places.setdefault(name, Place(name)).add(each)
    aliases = {a: places[f.union or f.name] for f in type_.fields for a in f.aliases}
    return {name: each for name, each in (aliases | places).items() if name != OTHERS}


@functools.cache
def path_of(place: Place, schema: Schema) -> str:
    first = next(iter(place.branches.values()))
    return schema.path_of(first).removesuffix(f".{first.name}" if first.union else "")


@functools.cache
def others_of(type_: Type) -> Field | None:
    return next((each for each in type_.fields if each.name == OTHERS), None)


@functools.cache
def item_of(holder: Any) -> Place:
    """Of a list; or for a map, its values."""
    if holder.shape == "map":
        return places_in(holder.child)["value"]
    place = Place("", is_item=True)
    place.add(holder)
    return place
