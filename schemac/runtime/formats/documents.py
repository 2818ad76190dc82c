"""Records with named values, as JSON and dicts have them, from any producer."""

import functools
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

import numpy as np

from ..schema.literals import parse_number
from ..schema.tables import Field, Type

CONNECT_ENVELOPE = {"schema", "payload"}
_KCAT_ENVELOPE = {"topic", "partition", "offset", "payload"}
_PARTITION = re.compile(r"([^/\\=]+)=([^/\\]*)(?=[/\\])")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def unwrapped(record: Any, root: Type) -> Any:
    """The record in an envelope of Kafka Connect's, or of `kcat -J`."""
    if not isinstance(record, dict) or "payload" not in record:
        return record
    own = {each.union or each.name for each in root.fields}
    if record.keys() >= _KCAT_ENVELOPE and not own >= _KCAT_ENVELOPE:
        with suppress(TypeError, ValueError):
            return unwrapped(json.loads(record["payload"]), root)
        return record["payload"]
    is_wrapped = record.keys() == CONNECT_ENVELOPE and "schema" not in own
    return record["payload"] if is_wrapped else record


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


def letters(name: object) -> str:
    """Without what varies between tools: Hive folds case, ProtoJSON drops `_`."""
    return re.sub(r"[\W_]", "", str(name).casefold()) or str(name)


@functools.lru_cache(maxsize=1024)
def respellings(given: tuple[Any, ...], wanted: tuple[str, ...]) -> dict[Any, str]:
    """The wanted name for each given one with its letters, where no third has them."""
    own, other = [*map(letters, wanted)], [*map(letters, given)]
    pairs = zip(given, other, strict=True)
    return {
        n: wanted[own.index(e)] for n, e in pairs if own.count(e) == other.count(e) == 1
    }


def respelled(record: Mapping[Any, Any], fields: Mapping[str, Any]) -> Any:
    """Under the fields' own names. `fields` has each by all the names that it takes."""
    if record.keys() <= fields.keys():
        return record
    used = {fields[name].name for name in record if name in fields}
    lacking = dict.fromkeys(f.name for f in fields.values() if f.name not in used)
    names = respellings(tuple(n for n in record if n not in fields), tuple(lacking))
    return {names.get(name, name): value for name, value in record.items()}


def partitions(path: str, root: Type) -> dict[str, Any]:
    """Hive and Spark move the fields they partition by into `NAME=VALUE` folders."""
    folders = {unquote(k): unquote(v) for k, v in _PARTITION.findall(path)}
    fields = {
        f.name: f for f in root.fields if f.scalar and not (f.repeated or f.union)
    }
    found = respelled(folders, fields).items()
    return {name: _value(text, fields[name]) for name, text in found if name in fields}


def _value(text: str, field: Field) -> Any:
    scalar: Any = field.scalar
    if text == _NULL_PARTITION:
        return None
    if scalar.meaning == "flag":
        return {"true": True, "false": False}.get(text.lower(), text)
    number = parse_number(text) if scalar.meaning in ("number", "enum") else None
    return text if number is None else Decimal(text) if scalar.precision else number
