"""A field that is read by a module of the user's own."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..arrays import Array
from ..columns import Column, Numbers
from ..errors import UsageError
from ..features.numbers import as_floats
from ..features.scope import NO_TIME, Scope
from ..features.times import instants
from ..schema import Field
from ..values import python_values
from .field import FIELD_STD, FieldEncoder
from .numbers import Time, Vector
from .prepared import Device, PreparedColumn, has_none, on


class Given(NamedTuple):
    size: int
    # The rows that have a value, and those values.
    rows: Tensor
    values: Tensor | list[Any]


@dataclass(frozen=True)
class Values(PreparedColumn):
    # Each row's place in `values`, or -1.
    places: Array
    values: Array

    def select(self, rows: Array, device: Device) -> Given:
        places = self.places[rows]
        chosen = self.values[places[places >= 0]]
        values = chosen.tolist() if chosen.dtype == object else on(device, chosen)
        return Given(len(rows), on(device, np.flatnonzero(places >= 0)), values)

    def to(self, device: torch.device) -> Self:
        return self


class Custom(FieldEncoder):
    """Gives `module` the values that are present, and expects (values, dim) back.

    Numbers come as a tensor, times as nanoseconds since 1970, and all else as a list.
    """

    def __init__(self, replaced: FieldEncoder, module: nn.Module) -> None:
        super().__init__(replaced.config)
        self.module = module
        self.absent = nn.Parameter(torch.randn(self.config.dim) * FIELD_STD)
        # For a field that is new to a trained model, this starts at zero.
        self.gain = nn.Parameter(torch.ones(self.config.dim))
        # It still knows how to read the column. In a tuple, it is no submodule.
        self._replaced = (replaced,)

    def bind(self, field: Field) -> None:
        super().bind(field)
        self._replaced[0].bind(field)

    def instants(self, column: Column) -> Array | None:
        return self._replaced[0].instants(column)

    def calibrate(self, column: Column, scope: Scope) -> None:
        if calibrate := getattr(self.module, "calibrate", None):
            rows, device = np.arange(len(column)), self.absent.device
            calibrate(self._cast(self.prepare(column, scope).select(rows, device)))

    def prepare(self, column: Column, scope: Scope) -> Values:
        (replaced,) = self._replaced
        if isinstance(replaced, Vector):
            values, present = replaced.matrix(column)
            with np.errstate(over="ignore"):
                values = values.astype(np.float32)
        elif (times := self.instants(column)) is not None:
            present = times != NO_TIME
            values = times[present]
        else:
            present = column.mask()
            values = self._plain(column.take(np.flatnonzero(present)))
        return Values(np.where(present, present.cumsum() - 1, -1), values)

    def forward(self, given: Given) -> Tensor:
        absent = self.absent.expand(given.size, -1)
        if has_none(given.rows):
            return absent
        vectors = self.module(self._cast(given))
        wanted = given.rows.shape[0], self.config.dim
        if not torch.is_tensor(vectors) or vectors.shape != wanted:
            got = tuple(vectors.shape) if torch.is_tensor(vectors) else type(vectors)
            raise UsageError(
                f"the encoder of '{self.label}' must return a tensor of shape "
                f"(values, Config.dim), here {wanted}, not {got}"
            )
        return absent.index_copy(0, given.rows, vectors.to(absent.dtype) * self.gain)

    def tensor_form(self) -> tuple[str, tuple[int, ...]] | None:
        """The type and shape of each value; None if the values come as a list."""
        (replaced,), scalar = self._replaced, self.scalar
        if isinstance(replaced, Vector):
            return "float32", (replaced.length,)
        if isinstance(replaced, Time) or scalar.meaning == "time":
            return "int64", ()
        if scalar.meaning not in ("number", "flag"):
            return None
        return "int64" if self._is_whole else "float32", ()

    @property
    def _is_whole(self) -> bool:
        dtype = self.scalar.dtype
        return bool(dtype) and not self.scalar.paired and "float" not in str(dtype)

    def _cast(self, given: Given) -> Tensor | list[Any]:
        """Floats follow the model's precision."""
        values = given.values
        if isinstance(values, Tensor) and values.is_floating_point():
            return values.to(self.absent.dtype)
        return values

    def _plain(self, column: Column) -> Array:
        meaning = self.scalar.meaning
        if meaning == "time":
            return instants(column, self.scalar, None)
        if meaning not in ("number", "flag"):
            return np.fromiter(python_values(column, self.scalar), object, len(column))
        if isinstance(column, Numbers) and self._is_whole:
            return column.values.astype(np.int64)
        with np.errstate(over="ignore"):
            return as_floats(column, self.scalar).astype(np.float32)
