"""What the modules of all fields have in common."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from ..arrays import Array
from ..columns import Column
from ..config import Config
from ..features.scope import Scope
from ..scalars import Scalar
from ..schema import Field
from .calibrated import Calibrated
from .prepared import PreparedColumn

# The starting size of a field's contribution to its product.
FIELD_STD = 0.2


class Remark(NamedTuple):
    """What a survey noticed about a field, and the `--as` kind that bears on it."""

    finding: str
    # It ends in "with", and the flag follows.
    advice: str
    kind: str


class FieldEncoder(Calibrated, ABC):
    """Turns a field's column into features, and those into its part of a product."""

    label: str
    scalar: Scalar

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config

    def bind(self, field: Field) -> None:
        self.label = field.label
        if field.scalar:
            self.scalar = field.scalar

    def survey(self, column: Column, records: Array) -> Remark | None:
        """Settle what the values are. `records` has each one's example.

        All fields are surveyed before any is calibrated, as times anchor each other.
        """
        return None

    def instants(self, column: Column) -> Array | None:
        """For a field of times, each value's; they anchor the record's other times."""
        return None

    @abstractmethod
    def calibrate(self, column: Column, scope: Scope) -> None: ...

    @abstractmethod
    def prepare(self, column: Column, scope: Scope) -> PreparedColumn: ...
