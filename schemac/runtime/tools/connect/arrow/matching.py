"""Which column is which field, and which branch of a union."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ....data.columns import Map, One
from ....schema.literals import respellings
from ....schema.scalars import Enumeration
from ....schema.tables import Field, Type
from .cells import Cells, pa

# The branches that take a kind of value, the best first.
_BRANCHES = {
    "bool": ("boolean",),
    "narrow integer": ("int", "long", "double", "float"),
    "integer": ("long", "int", "double", "float"),
    "narrow real": ("float", "double"),
    "real": ("double", "float"),
    "string": ("string", "uuid", "enum"),
    "binary": ("bytes", "fixed", "uuid", "calendar-duration", "string", "enum"),
    "decimal": ("decimal",),
    "date": ("date",),
    "time": ("time-micros", "time-millis"),
    "timestamp": ("timestamp",),
    "month_day_nano_interval": ("calendar-duration",),
    "list": ("array", "map"),
    "map": ("map",),
    "struct": ("map",),
}


@functools.cache
def columns_of(type_: Type) -> Mapping[str, Sequence[Field]]:
    """A type's fields by the column that holds them: a union's branches share one."""
    columns: dict[str, list[Field]] = {}
    for field in type_.fields:
        columns.setdefault(field.union or field.name, []).append(field)
    return columns


def match_columns(type_: Type, names: Sequence[str]) -> dict[str, int]:
    """Each column's place in `names`: by name, by alias, or in another spelling."""
    columns, given = columns_of(type_), {name: i for i, name in enumerate(names)}
    places = {name: given.pop(name) for name in columns if name in given}
    for name, fields in columns.items():
        aliases = [each for each in fields[0].aliases if each in given]
        if aliases and name not in places:
            places[name] = given.pop(aliases[0])
    lacking = tuple(name for name in columns if name not in places)
    for other, own in respellings(tuple(given), lacking).items():
        places[own] = given[other]
    return places


def is_filler(name: str) -> bool:
    """Spark's for a message with no fields, or pandas's for an index with no name."""
    return bool(
        re.fullmatch(r"__dummy_field_in_empty_struct|__index_level_\d+__", name)
    )


def unflattened(type_: Type, cells: Cells) -> Cells:
    """With columns such as `address.city`, from pandas's json_normalize, as structs."""
    names, groups = cells.names, dict[str, list[int]]()
    holders = {each.name for each in type_.fields if each.column in (One, Map)}
    known = columns_of(type_)
    for index, (holder, dot, _) in enumerate(name.partition(".") for name in names):
        if dot and holder in holders and names[index] not in known:
            groups.setdefault(holder, []).append(index)
    if not groups:
        return cells
    moved = {index for own in groups.values() for index in own}
    parts = [(n, cells.array.field(i)) for i, n in enumerate(names) if i not in moved]
    # Where some records were null, the holder has a column too, of nothing else.
    parts = [(n, e) for n, e in parts if n not in groups or e.null_count < len(e)]
    for name, own in groups.items():
        fields = [cells.array.field(index) for index in own]
        nulls = [each.is_null().to_numpy(zero_copy_only=False) for each in fields]
        inner = [names[index].partition(".")[2] for index in own]
        mask = pa.array(np.all(nulls, axis=0))
        parts.append((name, pa.StructArray.from_arrays(fields, inner, mask=mask)))
    array = pa.StructArray.from_arrays([e for _, e in parts], [n for n, _ in parts])
    return replace(cells, array=array)


def named_branch(name: str, branches: Sequence[Field]) -> Field | None:
    for index, field in enumerate(branches):
        holder = field.child or field.scalar
        full_name = holder.name if holder and not field.repeated else ""
        if name in (f"member{index}", field.name, full_name):
            return field
    return None


def members_of(cells: Cells, branches: Sequence[Field]) -> list[Field] | None:
    """The branch of each field, if these are structs with a field for each branch."""
    if cells.family != "struct" or _fitting_records(cells, branches, entirely=True):
        return None
    members = [b for name in cells.names if (b := named_branch(name, branches))]
    return members if 0 < len(set(members)) == len(cells.names) else None


def fitting_branch(cells: Cells, branches: Sequence[Field]) -> Field:
    """The branch for values that do not say which they are in."""
    family, type_ = cells.family, cells.array.type
    if family == "struct":
        records = _fitting_records(cells, branches, entirely=True)
        if not records and not any(each.column is Map for each in branches):
            records = _fitting_records(cells, branches, entirely=False)
        exact = [f for f in records if _width(f) == len(cells.names)]
        if len(exact or records) > 1:
            raise cells.mismatch(
                "member0, member1 and so on, to tell the branches apart"
            )
        if records:
            return (exact or records)[0]
    if pa.types.is_primitive(type_) and family in ("integer", "real"):
        family = f"narrow {family}" if type_.bit_width <= 32 else family
    for kind in _BRANCHES.get(family, ()):
        fitting = [each for each in branches if _kind(each) == kind]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            break
    raise cells.mismatch(f"one of {', '.join(each.name for each in branches)}")


def _fitting_records(
    cells: Cells, branches: Sequence[Field], entirely: bool
) -> list[Field]:
    least = len(cells.names) if entirely else 1
    return [
        field
        for field in branches
        if field.column is One
        and field.child
        and len(match_columns(field.child, cells.names)) >= least
    ]


def _width(field: Field) -> int:
    return len(columns_of(field.child)) if field.child else 0


def _kind(field: Field) -> str:
    scalar = field.scalar
    if field.repeated or scalar is None:
        return field.name if field.repeated else "record"
    if isinstance(scalar, Enumeration):
        return "enum"
    return "timestamp" if "timestamp" in scalar.name else scalar.name
