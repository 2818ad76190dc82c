"""Counting documents into shapes, in bounded memory."""

from decimal import Decimal
from typing import Any

from ...runtime.formats.documents.values import Element, Integer
from ...runtime.formats.numbers import Real
from .folding import fold
from .maps import MOST_KEYS
from .shapes import REST, Record, Shape, current
from .texts import INT64, Missing, Text, is_converted, note_string

# After so many new places, those that repeat are folded together.
_FOLD_AFTER = 20_000


class Row(dict[str, Any]):
    """A table's row, whose keys are names whatever they look like."""


class Map(dict[Any, Any]):
    """What its file declares to be a map."""


_KINDS: dict[type, str] = {
    **dict.fromkeys([dict, Element, Row, Map], "object"),
    **dict.fromkeys([int, Integer], "integer"),
    **dict.fromkeys([float, Real, Decimal], "number"),
}
_KINDS |= {type(None): "null", bool: "boolean", list: "array"}
_KINDS |= {Text: "text", Missing: "blank"}


class Observer:
    def __init__(self, root: Shape) -> None:
        self.root, self._new, self._is_xml = root, 0, False
        self._open: list[tuple[Shape, Any]] = []

    def add(self, document: Any) -> None:
        self._is_xml = isinstance(document, Element)
        self._note(self.root, document)
        while self._open:
            shape, value = self._open.pop()
            shape = current(shape)
            if shape.is_any:
                continue
            shape.is_xml |= self._is_xml
            if isinstance(value, list):
                shape.items = items = shape.items or self._shape()
                for each in value:
                    self._note(items, each)
            else:
                # A fold may have made it a list since the value was counted.
                inner = (e for e in shape.levels() if not (e.is_list and e.items))
                self._object(next(inner, shape) if shape.is_list else shape, value)
            if self._new > _FOLD_AFTER:
                self._new = 0
                fold(self.root)

    def _shape(self) -> Shape:
        self._new += 1
        return Shape()

    def _object(self, shape: Shape, value: dict[str, Any]) -> None:
        if shape.is_any:
            return
        shape.held = record = shape.record or Record()
        record.count += 1
        record.is_xml |= self._is_xml
        record.is_named |= isinstance(value, Element | Row)
        if isinstance(value, Map):
            record.fields.setdefault(REST, Shape())
        for key, each in value.items():
            self._note(record.fields.get(key) or self._field(record, key, value), each)

    def _field(self, record: Record, key: str, value: dict[str, Any]) -> Shape:
        is_twin = self._is_xml and key[0] == "@" and key[1:] in value
        if found := record.fields.get(REST) if is_twin else record.find(key):
            return found
        is_full = len(record.fields) >= MOST_KEYS and not isinstance(value, Row)
        return record.fields.setdefault(REST if is_full else key, self._shape())

    def _note(self, shape: Shape, value: Any) -> None:
        kind = _KINDS.get(type(value), "string")
        if shape.is_list and shape.items and kind not in ("array", "null"):
            shape.add("lone")
            shape = shape.items
        if kind == "string" and self._is_xml:
            shape.is_xml = True
            kind = "text" if (value := value.strip()) else "blank"
        if kind == "string" and shape.types and isinstance(value, str):
            shape.is_quoted |= is_converted(shape, value)
        if kind == "string" or kind == "text":
            if shape.fits is None or shape.fits:
                note_string(shape, value if isinstance(value, str) else "bytes")
        elif kind == "object" or kind == "array":
            self._open.append((shape, value))
        elif kind == "integer":
            is_small = INT64.start <= value < INT64.stop
            kind = "bit" if value in (0, 1) else kind if is_small else "bigint"
        elif kind == "number" and float(value).is_integer() and abs(value) <= 2**53:
            kind = "whole"
        shape.add(kind)
