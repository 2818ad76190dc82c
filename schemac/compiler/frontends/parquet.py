"""The columns of a Parquet file, as an Avro schema that reads them."""

import importlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..diagnostics import Position, error
from ..words import camel_case
from .located_json import located

# Spark's for a struct with no fields, and pandas's for an index with no name.
_FILLER = re.compile(r"__dummy_field_in_empty_struct|__index_level_\d+__")
_TEXT = "string", "large_string", "string_view"
_UNITS = {"s": "millis", "ms": "millis", "us": "micros", "ns": "nanos"}
# By the name of the Arrow type, without its layout and details.
_PLAIN: dict[str, Any] = {
    **{each: each for each in ("null", "float", "double", "string")},
    **dict.fromkeys(["int8", "int16", "int32", "uint8", "uint16"], "int"),
    **dict.fromkeys(["int64", "uint32"], "long"),
    "uint64": {"type": "bytes", "logicalType": "decimal", "precision": 20},
    "bool": "boolean",
    "halffloat": "float",
    "binary": "bytes",
    "date32": {"type": "int", "logicalType": "date"},
    "date64": {"type": "int", "logicalType": "date"},
    "time32": {"type": "int", "logicalType": "time-millis"},
    "time64": {"type": "long", "logicalType": "time-micros"},
    # In seconds, as Avro has no span of time with a unit.
    "duration": "double",
}


def to_avro(path: Path) -> Any:
    position = Position(str(path))
    try:
        pa, pq = map(importlib.import_module, ["pyarrow", "pyarrow.parquet"])
    except ModuleNotFoundError:
        message = "reading Parquet needs pyarrow. Run: pip install pyarrow"
        raise error(position, message) from None
    try:
        with path.open("rb") as stream:
            # As the reader has it.
            file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
            schema = file.schema_arrow
        indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    except (pa.ArrowException, OSError, ValueError) as problem:
        reason = " ".join(str(problem).split())
        message = f"the Parquet file is damaged or cut short ({reason})"
        raise error(position, message) from None
    # Columns that are not stored: Hive's partitions, and pandas's ranges of numbers.
    folders = [each.partition("=") for each in path.parent.parts]
    implied = {unquote(name): "string" for name, mark, _ in folders if name and mark}
    ranges = [each["name"] for each in indexes if isinstance(each, dict)]
    implied |= {name: "int64" for name in ranges if isinstance(name, str)}
    extra = [pa.field(n, kind) for n, kind in implied.items() if n not in schema.names]
    return _Types(position).record([*schema, *extra], camel_case(path.stem) or "Row")


class _Types:
    def __init__(self, position: Position) -> None:
        self._position = position
        self._names: set[str] = set()

    def record(self, columns: Iterable[Any], name: str) -> Any:
        """Any column may be null. None has a default, so a missing one is warned of."""
        name, fields = self._unique(name), dict[str, Any]()
        for column in columns:
            if column.name in fields:
                message = f"several columns are called '{column.name}'; rename one"
                raise error(self._position, message)
            if not _FILLER.fullmatch(column.name):
                own = f"{name}.{camel_case(column.name) or 'Column'}"
                type_ = _nullable(self._type(column.type, own))
                fields[column.name] = {"name": column.name, "type": type_}
        if "" in fields:
            fields[""] |= {"name": "unnamed column", "aliases": [""]}
        return self._located(type="record", name=name, fields=[*fields.values()])

    def _type(self, type_: Any, name: str) -> Any:
        if getattr(type_, "extension_name", "") == "arrow.uuid":
            return {"type": "string", "logicalType": "uuid"}
        kind = re.sub(r"^large_|_view|[(<\[].*", "", str(type_), flags=re.DOTALL)
        if kind == "extension":
            return self._type(type_.storage_type, name)
        if kind == "dictionary":
            return self._type(type_.value_type, name)
        if kind == "struct":
            return self.record(type_, name)
        if kind in ("list", "fixed_size_list"):
            return {"type": "array", "items": self._item(type_.value_field, name)}
        if kind == "map" and str(type_.key_type) in _TEXT:
            return {"type": "map", "values": self._item(type_.item_field, name)}
        if kind == "map":
            entry = self.record([type_.key_field, type_.item_field], name)
            return {"type": "array", "items": entry}
        if kind == "timestamp":
            logical = f"{'' if type_.tz else 'local-'}timestamp-{_UNITS[type_.unit]}"
            return {"type": "long", "logicalType": logical}
        if kind.startswith("decimal"):
            sizes = {"precision": type_.precision, "scale": type_.scale}
            return {"type": "bytes", "logicalType": "decimal"} | sizes
        if kind == "fixed_size_binary":
            size = type_.byte_width
            return self._located(type="fixed", name=self._unique(name), size=size)
        if kind not in _PLAIN:
            raise error(self._position, f"{name}: Avro has no type for {type_}")
        return _PLAIN[kind]

    def _item(self, field: Any, name: str) -> Any:
        type_ = self._type(field.type, name)
        return _nullable(type_) if field.nullable else type_

    def _unique(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def _located(self, **schema: Any) -> Any:
        return located(schema, self._position)


def _nullable(type_: Any) -> Any:
    return type_ if type_ == "null" else ["null", type_]
