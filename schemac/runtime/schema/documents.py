"""The tables of JSON, YAML and XML documents, in which any field may be missing."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from .scalars import Converter, Scalar
from .tables import Field, Table

# The field that holds an object's other keys, as a map.
OTHERS = "*"


class Object(Table):
    """Its fields are found by name."""

    _ignored: ClassVar[Sequence[str]] = ()
    _defaults: ClassVar[Mapping[str, Any]] = {}

    def __init_subclass__(
        cls, name: str = "", ignored: Sequence[str] = (), defaults: Any = None
    ) -> None:
        """`ignored` keys are passed over in silence. `defaults` fill gaps in XML."""
        super().__init_subclass__(name)
        cls._ignored, cls._defaults = ignored, defaults or {}
        for each in vars(cls).values():
            if isinstance(each, Field):
                each.optional = each.has_presence = True

    @staticmethod
    def _value(row: dict[str, Any]) -> Any:
        others = row.pop(OTHERS, None) or {}
        return others | {key: value for key, value in row.items() if value is not None}


class Tuple(Object):
    """Its fields are an array's items, by position."""

    @staticmethod
    def _value(row: dict[str, Any]) -> Any:
        places = [int(key) for key, value in row.items() if value is not None]
        return [row[str(each)] for each in range(max(places, default=-1) + 1)]


class _Null(Scalar):
    def converter(self) -> Converter:
        return lambda _: None


NULL = _Null("null", "bool", "null")
