"""Records with named values, as JSON and dicts have them, from any producer."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

import numpy as np

from ..imports import need
from ..schema.literals import parse_number, respellings
from ..schema.tables import Field, Type

_CONNECT_ENVELOPE = {"schema", "payload"}
_KCAT_ENVELOPE = {"topic", "partition", "offset", "payload"}
PARTITION = re.compile(r"([^/\\=]+)=([^/\\]*)(?=[/\\])")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def unwrapped(record: Any, root: Type) -> Any:
    """The record in an envelope of Kafka Connect's, or of `kcat -J`."""
    if not isinstance(record, dict) or "payload" not in record:
        return record
    own = {each.union or each.name for each in root.fields}
    if record.keys() >= _KCAT_ENVELOPE and not own >= _KCAT_ENVELOPE:
        with suppress(TypeError, ValueError):
            return unwrapped(json.loads(record["payload"]), root)
        return record["payload"]
    if record.keys() == _CONNECT_ENVELOPE and "schema" not in own:
        connect = need("tools.connect.envelopes", "Kafka Connect's JSON")
        return connect.payload_of(record)
    return record


def plain(value: Any, is_float: bool = True) -> Any:
    """Python's own value for one of NumPy's or pandas's, whose NaN is also its null."""
    if isinstance(value, np.generic | np.ndarray):
        value = (value.astype(str) if value.dtype.kind == "M" else value).tolist()
    is_null = isinstance(value, float) and not is_float and math.isnan(value)
    return None if is_null or type(value).__name__ in ("NAType", "NaTType") else value


def as_map(value: Any) -> Any:
    """Tables have a map as a list of pairs, or of records with a key and a value."""
    if isinstance(value, list):
        with suppress(TypeError, ValueError, KeyError):
            pairs = [
                (e["key"], e.get("value")) if isinstance(e, dict) else e for e in value
            ]
            return value if str in map(type, pairs) else dict(pairs)
    return value


def respelled(record: Mapping[Any, Any], fields: Mapping[str, Any]) -> Any:
    """Under the fields' own names. `fields` has each by all the names that it takes."""
    if record.keys() <= fields.keys():
        return record
    used = {fields[name].name for name in record if name in fields}
    lacking = dict.fromkeys(f.name for f in fields.values() if f.name not in used)
    names = respellings(tuple(n for n in record if n not in fields), tuple(lacking))
    found = {names.get(name, name): value for name, value in record.items()}
    # As pandas's json_normalize has them. A record of nothing but nulls is null.
    for name in [e for e in found if "." in str(e) and e not in fields]:
        holder, _, rest = str(name).partition(".")
        held = plain(found.get(holder), is_float=False) or {}
        if holder in fields and isinstance(held, dict):
            is_null = plain(value := found.pop(name), is_float=False) is None
            found[holder] = (held if is_null else held | {rest: value}) or None
    return found


def partitions(path: str, root: Type) -> dict[str, Any]:
    """Hive and Spark move the fields they partition by into `NAME=VALUE` folders."""
    folders = {unquote(k): unquote(v) for k, v in PARTITION.findall(path)}
    scalars = (each for each in root.fields if each.scalar)
    fields = {f.name: f for f in scalars if not (f.repeated or f.union)}
    found = respelled(folders, fields).items()
    return {name: _value(text, fields[name]) for name, text in found if name in fields}


def _value(text: str, field: Field) -> Any:
    scalar: Any = field.scalar
    if text == NULL_PARTITION:
        return None
    if scalar.meaning == "flag":
        return {"true": True, "false": False}.get(text.lower(), text)
    number = parse_number(text) if scalar.meaning in ("number", "enum") else None
    return text if number is None else Decimal(text) if scalar.precision else number
