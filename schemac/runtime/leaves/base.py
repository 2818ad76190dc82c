"""What the modules of all fields have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from ..data.columns import Array
from ..schema.config import Config
from ..schema.tables import Field, Type

# The starting size of a field's contribution to its product.
FIELD_STD = 0.2
# Where a minibatch goes. With None, it has arrays in the place of tensors.
Device = torch.device | None
# What calibration noticed about a field, in words that end before the `--as` kind.
Remark = tuple[str, str]


class Scope(NamedTuple):
    """What features may depend on, besides a value: one entry for each row."""

    record: Array
    # The key of the nearest entry or pair around the row, or else its holding field.
    context: Array
    # For each example, its cutoff or else its latest time, in nanoseconds since 1970.
    latest: Array
    # Where the features are to be kept.
    device: torch.device
    # The field's own values, if they are times; and those in the rows' other fields.
    times: Any = None
    siblings: Sequence[Array] = ()


class Term(NamedTuple):
    """A field's part in its product, `features @ weight`, not yet multiplied."""

    features: Tensor  # (rows, width)
    weight: Tensor  # (width, dim)


class Lookup(NamedTuple):
    """Likewise `table[rows] * factors`, not yet looked up."""

    table: Tensor
    rows: Tensor
    factors: Tensor | None

    def found(self) -> Tensor:
        vectors = self.table.index_select(0, self.rows)
        return vectors if self.factors is None else vectors * self.factors[:, None]


# What a field adds to its product.
Part = Term | Lookup | Tensor | list[Term | Lookup | Tensor]


def on(device: Device, array: Array) -> Tensor:
    # Never `non_blocking`: Apple's GPUs would read an array after it was freed.
    return cast(Tensor, array) if device is None else torch.from_numpy(array).to(device)


def sum_by(values: Tensor, owners: Tensor, count: int) -> Tensor:
    """For each of `count` owners, the sum of its rows of `values`."""
    zeros = values.new_zeros(count, values.shape[1])
    return zeros.scatter_add_(0, owners[:, None].expand_as(values), values)


def owners_in(offsets: Tensor, total: int) -> Tensor:
    """An item's row is the number of rows that end at or before it."""
    ones = torch.ones_like(offsets)
    marks = offsets.new_zeros(total + 1).scatter_add(0, offsets, ones)
    return marks.cumsum(0)[:-1] - 1


class Features(ABC):
    """A column that is featurised once, and then drawn from for every minibatch."""

    @abstractmethod
    def select(self, rows: Array, device: Device) -> Any:
        """What the field's module takes for these rows."""

    def select_each(self, levels: Sequence[Array], device: Device) -> list[Any]:
        """The same for each level of a cycle."""
        return [self.select(rows, device) for rows in levels]


class Dense(Features):
    """A row of floats, or an index, for each row."""

    def __init__(self, values: Array, device: torch.device) -> None:
        self.values = values if device.type == "cpu" else on(device, values)

    def select(self, rows: Array, device: Device) -> Tensor:
        if isinstance(self.values, np.ndarray):
            return on(device, self.values.take(rows, 0))
        return self.values.index_select(0, on(self.values.device, rows)).to(device)


@dataclass
class Both(Features):
    """The features of a field's two readings, or some rows of them."""

    first: Any
    second: Any

    def select(self, rows: Array, device: Device) -> "Both":
        return Both(self.first.select(rows, device), self.second.select(rows, device))

    def select_each(self, levels: Sequence[Array], device: Device) -> list[Any]:
        parts = (each.select_each(levels, device) for each in (self.first, self.second))
        return list(map(Both, *parts))


class Calibrated(nn.Module):
    """Holds `stats`, which travel in its state dict: an array, or nested tuples.

    They are not buffers, so casting or moving a model leaves them exact, on the host.
    """

    stats: Any = None
    # Set while `fit` runs. Otherwise only `Config.dropout` makes outputs random.
    is_fitting = False

    def adopt(self, stats: Any) -> None:
        """Take new statistics, and give the parameters the shapes that follow."""
        self.stats = stats

    def resize(self, name: str, *shape: int, std: float = 0.0) -> None:
        """Make a parameter, unless there is one of this shape already."""
        old: Tensor | None = getattr(self, name, None)
        if old is None or old.shape != shape:
            values = torch.randn(shape) * std
            setattr(self, name, nn.Parameter(values if old is None else values.to(old)))

    def keep_rows(self, old: Tensor, sources: Array, std: float) -> None:
        """Fill `weight` with the rows of `old` at `sources`, and new ones for -1."""
        new, kept = self.get_parameter("weight").detach(), sources >= 0
        values = (torch.randn(new.shape) * std).to(new)
        values[torch.from_numpy(kept)] = old.detach()[torch.from_numpy(sources[kept])]
        new.copy_(values)

    def _save_to_state_dict(self, state: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        for key, array in _arrays(self.stats, f"{prefix}stats"):
            state[key] = torch.from_numpy(np.array(array))

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        keys = [key for key, _ in _arrays(self.stats, f"{prefix}stats")]
        _metadata, _strict, missing, *_ = rest
        missing += [key for key in keys if key not in state]
        if keys and all(key in state for key in keys):
            arrays = (state.pop(key).cpu().numpy().copy() for key in keys)
            self.adopt(_rebuilt(self.stats, arrays))
        super()._load_from_state_dict(state, prefix, *rest)


def _arrays(stats: Any, key: str) -> Iterator[tuple[str, Array]]:
    if isinstance(stats, np.ndarray):
        yield key, stats
    elif stats is not None:
        for name, part in stats._asdict().items():
            yield from _arrays(part, f"{key}_{name}")


def _rebuilt(stats: Any, arrays: Iterator[Array]) -> Any:
    if isinstance(stats, np.ndarray):
        return next(arrays)
    return stats._make(_rebuilt(part, arrays) for part in stats)


class FieldEncoder(Calibrated, ABC):
    """Turns a field's column into features, and those into its part of a product."""

    weight: nn.Parameter
    # The form in which it reads any scalar: as "floats", "keys", "times" or "strings".
    reads = "floats"
    # The parameters that its part is linear in. With zeros there, it changes nothing.
    outputs: Sequence[str] = ("weight",)
    # For a leaf that reads a whole list as one value: that list's length.
    length = 0

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        # Another way to read the field, where its values make two plausible.
        self.second: Any = None

    def __call__(self, inputs: Any, *children: Tensor) -> Any:
        if type(inputs) is not Both:
            return super().__call__(inputs, *children)
        parts = super().__call__(inputs.first, *children), self.second(inputs.second)
        return [p for own in parts for p in (own if isinstance(own, list) else [own])]

    def set_second(self, second: "FieldEncoder | None") -> None:
        """One of the same kind stays, with its weights."""
        new, old = ((type(e), e and e.length) for e in (second, self.second))
        if new != old:
            self.second = second and second.to(self.weight).train(self.training)
            if second:
                second.label, second.scalar = self.label, self.scalar

    def field_in(self, type_: Type, attribute: str) -> Field:
        return cast(Field, getattr(type_.table, attribute))

    def bind(self, field: Field) -> None:
        self.label, self.scalar = field.label, cast(Any, field.scalar)

    def set_width(self, width: int) -> None:
        """For a leaf whose features are a short row of floats."""
        self.resize("weight", width, self.config.dim, std=FIELD_STD / width**0.5)

    def survey(self, column: Any, records: Array) -> Remark | None:
        """Settle what the values are, before any field is calibrated."""
        return None

    def instants(self, column: Any) -> Array | None:
        """For a field of times, each value's; they anchor the record's other times."""
        return None

    def measures(self, column: Any, scope: Scope) -> dict[str, Array]:
        """Numbers for the trees, with NaN for absent. One called "key" has no order."""
        return {}

    def tokens(self, column: Any) -> tuple[Array, Array]:
        """For the linear model: the row and the hash of each token."""
        return np.arange(0), np.arange(0)

    @abstractmethod
    def calibrate(self, column: Any, scope: Scope) -> None: ...

    @abstractmethod
    def prepare(self, column: Any, scope: Scope) -> Features: ...
