"""Each field's inputs: what they are, how data fills them, how a graph reads them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ...data.columns import Array, lengths_of, take_ranges
from ...leaves.base import Both, Dense, FieldEncoder, owners_in
from ...leaves.category import Category
from ...leaves.number import Number, NumberFeatures, NumberInputs
from ...leaves.text import Text, Texts, Tokens
from ...nn.bags import Child, Holder
from ...nn.custom import Custom, Given, Values
from ...nn.inputs import Groups, ListFeatures
from ...nn.keyed import Keyed
from ...schema.errors import UsageError

Tensors = Mapping[str, Tensor]
# The name of the axis that has an entry for each example.
EXAMPLES = "examples"
_ABSENT = -1


class Port(NamedTuple):
    """An input or an output. Its first axis has a name, and may have any size."""

    name: str
    dtype: str
    shape: tuple[str | int, ...]


class Feed(ABC):
    """The inputs of one field. The first has an entry for each row."""

    ports: list[Port]

    @abstractmethod
    def arrays(self, column: Any, rows: Array) -> Sequence[Any]:
        """An array for each port, from some rows of the field's column."""

    @abstractmethod
    def restore(self, tensors: Tensors) -> Any:
        """What the field's module takes."""

    def own(self, tensors: Tensors) -> list[Tensor]:
        return [tensors[port.name] for port in self.ports]


def feed_for(module: FieldEncoder, name: str, axis: str) -> Feed:
    """`name` starts the inputs' names, and `axis` names the field's rows."""
    first = _first_feed(module, name, axis)
    if module.second is None:
        return first
    kind = type(module.second).__name__.lower()
    return _Both(first, feed_for(module.second, f"{name}.as_{kind}", axis))


def _first_feed(module: FieldEncoder, name: str, axis: str) -> Feed:
    match module:
        case Keyed():
            return feed_for(module.encoder, name, axis)
        case Child():
            return _Record(name, axis)
        case Holder(item=None):
            return _Records(name, axis)
        case Holder(item=FieldEncoder() as item):
            return _Scalars(name, axis, feed_for(item, name, name))
        case Category():
            return _Dense(Port(f"{name}.indices", "int64", (axis,)))
        case Text():
            return _Text(name, axis)
        case Number():
            return _Number(module, name, axis)
        case Custom():
            return _Custom(module, name, axis)
    # Any leaf that projects a row of floats.
    if hasattr(module, "weight"):
        return _Dense(_features(module, name, axis))
    kind = type(module).__name__
    raise UsageError(f"cannot export {name}, as it is read by a {kind}")


class _Both(Feed):
    def __init__(self, first: Feed, second: Feed) -> None:
        self.first, self.second = first, second
        self.ports = first.ports + second.ports

    def arrays(self, column: Both, rows: Array) -> Sequence[Any]:
        first = self.first.arrays(column.first, rows)
        return [*first, *self.second.arrays(column.second, rows)]

    def restore(self, tensors: Tensors) -> Both:
        return Both(self.first.restore(tensors), self.second.restore(tensors))


class _Dense(Feed):
    def __init__(self, port: Port) -> None:
        self.ports = [port]

    def arrays(self, column: Dense, rows: Array) -> Sequence[Any]:
        return [column.select(rows, None)]

    def restore(self, tensors: Tensors) -> Tensor:
        return self.own(tensors)[0]


class _Number(Feed):
    def __init__(self, module: Number, name: str, axis: str) -> None:
        tables = {"contexts": module.gains, "codes": module.codes.weight}
        self.extras = [
            part
            for part, table in tables.items()
            if len(table) and not module.stats.step
        ]
        self.ports = [_features(module, name, axis)]
        self.ports += [Port(f"{name}.{part}", "int64", (axis,)) for part in self.extras]

    def arrays(self, column: NumberFeatures, rows: Array) -> Sequence[Any]:
        return [each for each in column.select(rows, None) if each is not None]

    def restore(self, tensors: Tensors) -> NumberInputs:
        features, *extras = self.own(tensors)
        return NumberInputs(features, **dict(zip(self.extras, extras, strict=True)))


class _Text(Feed):
    def __init__(self, name: str, axis: str) -> None:
        self.ports = [
            Port(f"{name}.token_counts", "int64", (axis,)),
            Port(f"{name}.tokens", "int64", (f"{name}.tokens",)),
        ]

    def arrays(self, column: Texts, rows: Array) -> Sequence[Any]:
        offsets, picks = take_ranges(column.offsets, column.text_of_row[rows])
        return [lengths_of(offsets), column.tokens[picks]]

    def restore(self, tensors: Tensors) -> Tokens:
        counts, tokens = self.own(tensors)
        offsets = F.pad(counts.cumsum(0), (1, 0))
        shares = (
            counts.float().rsqrt().index_select(0, owners_in(offsets, tokens.shape[0]))
        )
        # Each row has a text of its own. Outside `fit`, only `wholes`' size is read.
        order = torch.arange(counts.shape[0])
        return Tokens(offsets, tokens, shares, order, order, {})


class _Custom(Feed):
    def __init__(self, module: Custom, name: str, axis: str) -> None:
        if (form := _tensor_form(module)) is None:
            raise UsageError(
                f"cannot export the encoder of {name}: it takes a list of Python "
                "values, and an exported network takes only tensors"
            )
        dtype, shape = form
        self.ports = [
            Port(f"{name}.present", "bool", (axis,)),
            Port(f"{name}.values", dtype, (f"{name}.values", *shape)),
        ]

    def arrays(self, column: Values, rows: Array) -> Sequence[Any]:
        return [column.places[rows] >= 0, column.select(rows, None).values]

    def restore(self, tensors: Tensors) -> Given:
        present, values = self.own(tensors)
        rows = owners_in(F.pad(present.long().cumsum(0), (1, 0)), values.shape[0])
        return Given(present.shape[0], rows, values)


class _Records(Feed):
    """The caller says where the items are, in their type's rows."""

    def __init__(self, name: str, axis: str) -> None:
        self.ports = [Port(f"{name}.lengths", "int64", (axis,))]

    def arrays(self, column: Any, rows: Array) -> Sequence[Any]:
        lengths = column.offsets[rows + 1] - column.offsets[rows]
        if column.present is not None:
            lengths[~column.present[rows]] = _ABSENT
        return [lengths]

    def restore(self, tensors: Tensors) -> Groups:
        return _groups(self.own(tensors)[0].long())


class JoinedRecords(_Records):
    def __init__(self, name: str, axis: str) -> None:
        super().__init__(name, axis)
        self.ports.append(Port(f"{name}.counts", "int64", (axis,)))

    def arrays(self, column: Any, rows: Array) -> Sequence[Any]:
        return [*super().arrays(column, rows), column.counts[rows]]

    def restore(self, tensors: Tensors) -> Groups:
        groups, counts = super().restore(tensors), self.own(tensors)[1]
        sizes = torch.cat([counts.float().log1p()[:, None], groups.sizes[:, 1:]], 1)
        return groups._replace(sizes=sizes)


class _Record(_Records):
    def __init__(self, name: str, axis: str) -> None:
        self.ports = [Port(f"{name}.present", "bool", (axis,))]

    def arrays(self, column: Any, rows: Array) -> Sequence[Any]:
        return [super().arrays(column, rows)[0] > 0]


class _Scalars(_Records):
    def __init__(self, name: str, axis: str, item: Feed) -> None:
        super().__init__(name, axis)
        self.item = item
        self.ports += item.ports

    def arrays(self, column: ListFeatures, rows: Array) -> Sequence[Any]:
        _, picks = take_ranges(column.lists.offsets, rows)
        return [
            *super().arrays(column.lists, rows),
            *self.item.arrays(column.items, picks),
        ]

    def restore(self, tensors: Tensors) -> Groups:
        lengths, first, *_ = self.own(tensors)
        groups = _groups(lengths, first.shape[0])
        return groups._replace(items=self.item.restore(tensors))


def _features(module: FieldEncoder, name: str, axis: str) -> Port:
    return Port(f"{name}.features", "float32", (axis, len(module.weight)))


def _groups(lengths: Tensor, total: Any = None) -> Groups:
    """`total` is the number of items, where an input's shape tells it."""
    counts = lengths.clamp(min=0)
    offsets = F.pad(counts.cumsum(0), (1, 0))
    if total is None:
        total = counts.sum().item()
        torch.sym_constrain_range(total, min=0)
    flags = (counts == 0).float(), (lengths == _ABSENT).float()
    sizes = torch.stack([counts.float().log1p(), *flags], 1)
    return Groups(offsets, owners_in(offsets, total), sizes, None)


def _tensor_form(module: Custom) -> tuple[str, tuple[int, ...]] | None:
    """The type and shape of each value; None if the values come as a list."""
    scalar = module.scalar
    if module.length:
        return "float32", (module.length,)
    if module.replaced[0].reads == "times" or scalar.meaning == "time":
        return "int64", ()
    if scalar.meaning not in ("number", "flag"):
        return None
    is_whole = scalar.dtype and not scalar.paired and "float" not in scalar.dtype
    return "int64" if is_whole else "float32", ()
