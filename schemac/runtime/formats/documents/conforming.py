"""Any document as the JSON that the kernel reads, with a count of what does not fit."""

import datetime
import json
import math
import re
from base64 import b64encode
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from ...kernels.documents import ARRAY, FLAG, INTEGER, OBJECT, REAL, STRING
from ...schema.documents import Tuple
from ...schema.errors import DataError, shown
from ...schema.literals import parse_number
from ...schema.tables import Field, Schema
from ..decoder import Tombstone
from ..dicts import plain, unwrapped
from ..notes import Notes
from ..numbers import Real
from .places import Place, item_of, others_of, path_of, places_in
from .values import ATTRIBUTE, TEXT, Element

_ENCODER = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, separators=(",", ":")
)
_SURROGATE = re.compile("[\ud800-\udfff]")
# A string is passed over whole, as it may hold the word.
_INFINITY = re.compile(r'("(?:[^"\\]|\\.)*")|Infinity')
_FLAGS = {"true": True, "false": False, "1": True, "0": False}
_NOT_FINITE = re.compile(r"[-+]?(inf|infinity|nan)", re.IGNORECASE)
_MISFIT: Any = object()
Places = tuple[Place, ...]


class Conformer:
    def __init__(self, schema: Schema, notes: Notes) -> None:
        self._schema, self._root, self._notes = schema, schema.root, notes
        self._is_xml = False

    def line(self, record: Any) -> bytes:
        if (record := _basic(unwrapped(record, self._root))) is None:
            raise Tombstone("tombstone")
        self._is_xml = isinstance(record, Element)
        if self._root.is_boxed:
            place = places_in(self._root)["value"]
            is_item = place.branches.keys() == {ARRAY} and not isinstance(record, list)
            value = _MISFIT if is_item else self._value(record, place)
        else:
            value = self._record(record, self._root, is_root=True)
        if value is _MISFIT:
            raise DataError(f"expected a {self._root.name}, got {shown(record)}")
        text = _ENCODER.encode(value)
        if "Infinity" in text:
            text = _INFINITY.sub(lambda found: found[1] or "1e999", text)
        # Half a pair, as a writer leaves when it cuts a string short, is no text.
        return (
            text if text.isascii() else _SURROGATE.sub("\ufffd", text)
        ).encode() + b"\n"

    def _fitted(self, value: Any, place: Place) -> Any:
        """None in the place of a value that does not fit."""
        if (fitted := self._value(value, place)) is not _MISFIT:
            return fitted
        self._notes.misfits[path_of(place, self._schema)] += 1
        return None

    def _value(self, value: Any, place: Place, wrapped: Places = ()) -> Any:
        """`wrapped` are the lists put around it so far, as a list may hold itself."""
        if place.box:
            return self._value(value, places_in(place.box)["value"], wrapped)
        branches = place.branches
        if type(value) is str and STRING in branches:
            if len(branches) == 1 or not self._is_xml:
                return value
        elif (value := _basic(value)) is None:
            return None

        if isinstance(value, list):
            if ARRAY in branches:
                return self._array(value, place)
            # An empty list says nothing, and a list of one says what its item does.
            return _MISFIT if value[1:] else self._value((*value, None)[0], place)
        if isinstance(value, dict):
            if OBJECT in branches:
                return self._object(value, place)
            if self._is_xml and (ARRAY not in branches or len(branches) > 1):
                if TEXT not in value and not all(k[0] == ATTRIBUTE for k in value):
                    return _MISFIT
                self._unknown([key for key in value if key != TEXT], ())
                return self._value(value.get(TEXT), place)
        else:
            if (fitted := self._scalar(value, branches)) is not _MISFIT:
                return fitted
            is_blank = isinstance(value, str) and not value.strip()
            if self._is_xml and OBJECT in branches:
                return self._object({} if is_blank else {TEXT: value}, place)
            if _is_nan(value) or (is_blank and ARRAY not in branches):
                return None
        return self._lone(value, place, wrapped) if ARRAY in branches else _MISFIT

    def _scalar(self, value: Any, branches: Mapping[int, Any]) -> Any:
        """As its own kind; or else as another, if that loses nothing."""
        if isinstance(value, str):
            if STRING in branches and not self._is_xml:
                return value
            text = value.strip()
            is_count = text.isdigit() and branches.keys() & {INTEGER, REAL, STRING}
            if FLAG in branches and text.lower() in _FLAGS and not is_count:
                return _FLAGS[text.lower()]
            number = float(text) if _NOT_FINITE.fullmatch(text) else parse_number(text)
            fitted = _MISFIT if number is None else _number(number, branches)
            # Where it may be either, 007 is no number.
            is_code = STRING in branches and (fitted is _MISFIT or str(number) != text)
            return value if is_code else fitted
        if isinstance(value, bool):
            if FLAG not in branches and STRING in branches:
                return str(value).lower()
            return value if FLAG in branches else _number(int(value), branches)
        if (number := _number(value, branches)) is not _MISFIT:
            return number
        if FLAG in branches and len(branches) == 1 and value in (0, 1):
            return bool(value)
        if STRING in branches and not _is_nan(value):
            # pandas turns integers into floats where some are missing.
            return getattr(value, "text", None) or str(value).removesuffix(".0")
        return _MISFIT

    def _lone(self, value: Any, place: Place, wrapped: Places) -> Any:
        """A value where a list is expected is a list of one."""
        field = place.branches[ARRAY]
        if place.is_item or not field.repeated:
            return _MISFIT
        item = item_of(field)
        kinds = (places_in(item.box)["value"] if item.box else item).branches
        if self._is_xml and isinstance(value, str) and kinds.keys() <= {INTEGER, REAL}:
            return self._array(value.split(), place)
        if self._is_xml and _is_wrapper(value, field):
            return self._value(next(iter(value.values())), place)
        if item in wrapped:
            return _MISFIT
        if (fitted := self._value(value, item, (*wrapped, item))) is None:
            return None
        return _MISFIT if fitted is _MISFIT else [fitted]

    def _array(self, values: list[Any], place: Place) -> Any:
        field = place.branches[ARRAY]
        if place.is_item or not field.repeated:
            return self._record(values, field.child)
        item = item_of(field)
        fitted = [self._fitted(each, item) for each in values]
        if field.optional_items or item.box:
            return fitted
        if nulls := sum(each is None for each in values):
            self._notes.misfits[path_of(item, self._schema)] += nulls
        return [each for each in fitted if each is not None]

    def _object(self, value: dict[Any, Any], place: Place) -> Any:
        field = place.branches[OBJECT]
        if place.is_item or not field.repeated:
            return self._record(value, field.child)
        item = item_of(field)
        return {self._key(k, value): self._fitted(v, item) for k, v in value.items()}

    def _record(self, value: Any, type_: Any, is_root: bool = False) -> Any:
        places, others = places_in(type_), others_of(type_)
        if issubclass(type_.table, Tuple):
            if not isinstance(value, list):
                return _MISFIT
            if value[len(places) :]:
                self._notes.misfits[type_.name] += len(value) - len(places)
            return list(map(self._fitted, value, places.values()))
        if not isinstance(value, dict):
            return _MISFIT
        record, unknown = dict[str, Any](), []
        defaults = type_.table._defaults if self._is_xml else {}
        for given, own in value.items():
            key = given if given in places else self._key(given, value)
            if place := places.get(key):
                if key in defaults and key == given:
                    own = _filled(own, defaults[key])
                # A name outranks its aliases.
                if key == place.name or place.name not in record:
                    record[place.name] = self._fitted(own, place)
            elif key in type_.table._ignored:
                record[key] = None
            elif others:
                record[key] = self._fitted(own, item_of(others))
            elif own is not None:
                unknown.append(key)
        if is_root and not record:
            self._notes.check_names(unknown, 0, places)
        self._unknown(unknown, places)
        for name, default in defaults.items():
            if name.startswith(ATTRIBUTE):
                name = name if name in places else name.removeprefix(ATTRIBUTE)
                record.setdefault(name, self._fitted(default, places[name]))
        return record

    def _key(self, key: Any, holder: Mapping[Any, Any]) -> str:
        if not isinstance(key, str):
            return str(key).lower() if isinstance(key, bool) else str(key)
        is_attribute = self._is_xml and key.startswith(ATTRIBUTE)
        return key[1:] if is_attribute and key[1:] not in holder else key

    def _unknown(self, keys: list[str], known: Any) -> None:
        for key in keys:
            self._notes.unknown_name(key, known)


def _is_nan(value: Any) -> bool:
    """pandas writes it for a missing value of any type."""
    return isinstance(value, float) and math.isnan(value)


def _is_wrapper(value: Any, field: Field) -> bool:
    """Whether an element only holds a list's items, as <tags><tag/></tags> does."""
    if not isinstance(value, dict) or len(value) != 1:
        return False
    (name,), item = value, field.child
    is_own = item and (item.is_boxed or others_of(item) or name in places_in(item))
    return not (is_own or name.startswith((ATTRIBUTE, TEXT)))


def _filled(value: Any, default: Any) -> Any:
    if isinstance(value, list):
        return [_filled(each, default) for each in value]
    return default if value == "" else value


def _number(value: Any, branches: Mapping[int, Any]) -> Any:
    is_float = isinstance(value, float)
    if INTEGER in branches and not (is_float and REAL in branches):
        # A float's own digits, as 1e18 and 9007199254740993.0 are rounded by now.
        exact = (
            Decimal(value.text)
            if is_float and abs(value) < 2**63 and hasattr(value, "text")
            else value
        )
        if -(2**63) <= exact < 2**63 and exact == int(exact):
            return int(exact)
    if REAL not in branches:
        return _MISFIT
    return float(value if is_float else Decimal(value))


def _basic(value: Any) -> Any:
    """One of JSON's types, for whatever a program or a table holds."""
    if isinstance(value, dict | list | str | int | None) or type(value) is Real:
        return value
    if isinstance(value := plain(value), float | dict | list | str | int | None):
        return value
    if isinstance(value, Mapping | tuple | set):
        return dict(value) if isinstance(value, Mapping) else list(value)
    if isinstance(value, Decimal):
        return Real(str(value))
    if isinstance(value, bytes | bytearray):
        return b64encode(value).decode()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value)
