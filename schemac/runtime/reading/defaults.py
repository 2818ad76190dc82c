"""What stands in for values that an Arrow table does not have."""

from ..forest import Forest
from ..schema import Field, Type
from .decoder import Decoder


class Defaults:
    """As in Protobuf, where a missing value is zero or empty."""

    is_avro = False

    def __init__(self, decoder: Decoder) -> None:
        # Every column, with no rows.
        self.empty = decoder.empty()
        # For each enum that has one, the value that an unknown symbol reads as.
        self.fallbacks: dict[str, int] = {}

    def record_with(self, type_: Type, field: Field) -> Forest | None:
        """A record in which the field has its default, if it declares one."""
        return None
