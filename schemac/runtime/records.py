"""Turning columns back into nested Python values."""

from typing import Any

from .arrays import Array
from .columns import Map, One
from .forest import Forest
from .schema import Field, Type
from .values import blank_absent, python_values, split
from .walk import Visit, walk

# Messages that stand for JSON values, and hold theirs in the one field that is set.
JSON_TYPES = (
    "google.protobuf.Struct",
    "google.protobuf.Value",
    "google.protobuf.ListValue",
)
_ABSENT = object()


def to_records(forest: Forest) -> list[Any]:
    return rows_as_values(forest, forest.root, forest.roots)


def rows_as_values(
    forest: Forest, type_: Type, rows: Array, is_sparse: bool = False
) -> list[Any]:
    """Built from the leaves up, so that any depth will do.

    Sparse records leave out Avro's nulls, and Protobuf's empty lists.
    """
    built: dict[Type, list[Any]] = {}
    for visit in reversed(list(walk(forest.schema, forest.columns, type_, rows))):
        fields = visit.type.fields
        columns = {field: _values(forest, visit, field, built) for field in fields}
        built[visit.type] = _rows(visit.type, columns, len(visit.rows), is_sparse)
    return built[type_]


def _values(
    forest: Forest, visit: Visit, field: Field, built: dict[Type, list[Any]]
) -> list[Any]:
    if field.child is None:
        assert field.scalar is not None
        column = forest.columns[field.index].take(visit.rows)
        values = python_values(column, field.scalar)
    else:
        branch = visit.branches[field]
        column = branch.links
        offsets = (branch.links.offsets + branch.start).tolist()
        values = split(built.get(field.child, []), offsets)
        if field.column is One:
            return [rows[0] if rows else _ABSENT for rows in values]
        if field.column is Map:
            values = [dict(entries) for entries in values]
        values = blank_absent(values, column)
    if column.present is None:
        return values
    return [_ABSENT if value is None else value for value in values]


def _rows(
    type_: Type, columns: dict[Field, list[Any]], size: int, is_sparse: bool
) -> list[Any]:
    rows: list[dict[str, Any]] = [{} for _ in range(size)]
    for field, values in columns.items():
        key = field.union or field.name
        if field.child and _needs_branch_name(type_, field):
            values = [v if v is _ABSENT else (field.child.name, v) for v in values]
        if (
            is_sparse
            and field.repeated
            and field.number
            and type_.name not in JSON_TYPES
        ):
            values = [value or _ABSENT for value in values]
        for row, value in zip(rows, values, strict=True):
            if value is not _ABSENT:
                row[key] = value
            elif not (field.number or is_sparse):
                # Avro has an explicit null; Protobuf leaves an unset field out.
                row.setdefault(key, None)

    if type_.is_entry:
        return [(row.get("key"), row.get("value")) for row in rows]
    if type_.is_boxed or type_.name in JSON_TYPES:
        for row in rows:
            row.pop("null_value", None)
        return [next(iter(row.values()), None) for row in rows]
    return rows


def _needs_branch_name(type_: Type, field: Field) -> bool:
    """Among several records in a union, fastavro writes a value as (name, record)."""
    if not field.union or field.column is not One:
        return False
    return sum(f.union == field.union and f.column is One for f in type_.fields) > 1
