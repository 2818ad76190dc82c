"""A field that is read by a module of the user's own."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..data.columns import Array
from ..data.conversions import NO_TIME, as_floats, instants
from ..data.records import python_values
from ..leaves.base import FIELD_STD, Device, Features, FieldEncoder, Scope, on
from ..schema.errors import UsageError
from .inputs import has_none


class Given(NamedTuple):
    size: int
    # The rows that have a value, and those values: a tensor or a list.
    rows: Tensor
    values: Any


@dataclass
class Values(Features):
    # Each row's place in `values`, or -1.
    places: Array
    values: Array

    def select(self, rows: Array, device: Device) -> Given:
        places = self.places[rows]
        chosen = self.values[places[places >= 0]]
        values = chosen.tolist() if chosen.dtype == object else on(device, chosen)
        return Given(len(rows), on(device, np.flatnonzero(places >= 0)), values)


class Custom(FieldEncoder):
    """Gives `module` the values that are present, and expects (values, dim) back.

    Numbers come as a tensor, times as nanoseconds since 1970, and all else as a list.
    """

    reads, outputs = "values", ("gain", "absent")

    def __init__(self, replaced: FieldEncoder, module: nn.Module) -> None:
        super().__init__(replaced.config)
        self.module, self.length = module, replaced.length
        self.label, self.scalar = replaced.label, replaced.scalar
        self.absent = nn.Parameter(torch.randn(self.config.dim) * FIELD_STD)
        self.gain = nn.Parameter(torch.ones(self.config.dim))
        # It still knows how to read the column. In a tuple, it is no submodule.
        self.replaced: tuple[Any] = (replaced,)

    def instants(self, column: Any) -> Any:
        return self.replaced[0].instants(column)

    def calibrate(self, column: Any, scope: Scope) -> None:
        if calibrate := getattr(self.module, "calibrate", None):
            values, rows = self.prepare(column, scope), np.arange(len(column))
            calibrate(self._cast(values.select(rows, self.absent.device).values))

    def prepare(self, column: Any, scope: Scope) -> Values:
        scalar, present = self.scalar, column.mask()
        if self.length:
            values, present = self.replaced[0].raw(column)
        elif scope.times is not None or scalar.meaning == "time":
            times = instants(column, scalar) if scope.times is None else scope.times
            values = times[present := times != NO_TIME]
        elif scalar.meaning not in ("number", "flag"):
            values = np.fromiter(python_values(column, scalar), object)[present]
        elif scalar.dtype and not scalar.paired and "float" not in scalar.dtype:
            values = column.values[present].astype(np.int64)
        else:
            values = as_floats(column, scalar)[present]
        with np.errstate(over="ignore"):
            values = values.astype(np.float32) if values.dtype == float else values
        return Values(np.where(present, present.cumsum() - 1, -1), values)

    def forward(self, given: Given) -> Tensor:
        absent = self.absent.expand(given.size, -1)
        if has_none(given.rows):
            return absent
        vectors = self.module(self._cast(given.values))
        got = tuple(vectors.shape) if torch.is_tensor(vectors) else type(vectors)
        if got != (wanted := (given.rows.shape[0], self.config.dim)):
            raise UsageError(
                f"the encoder of '{self.label}' must return a tensor of shape "
                f"(values, Config.dim), here {wanted}, not {got}"
            )
        return absent.index_copy(0, given.rows, vectors.to(absent.dtype) * self.gain)

    def _cast(self, values: Any) -> Any:
        """Floats follow the model's precision."""
        is_float = isinstance(values, Tensor) and values.is_floating_point()
        return values.to(self.absent.dtype) if is_float else values
