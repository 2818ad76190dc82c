"""An exported network's inputs. They follow from its modules, and need no data."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...blend.features import Fields
from ...data.batch import BaseBatch
from ...data.columns import Array
from ...model import BaseModel
from ...nn.inputs import Inputs, Rows
from ...nn.network import Modules, modules_by_type
from ...nn.preparing import Prepared
from ...schema.errors import UsageError
from ...schema.tables import Field, Schema, Type
from . import blend
from .fields import EXAMPLES, Feed, JoinedRecords, Tensors, feed_for

# A type, and a level of its cycle.
Place = tuple[Type, int]


class Layout:
    def __init__(self, model: BaseModel, max_depth: int | None) -> None:
        if max_depth is not None:
            if not isinstance(max_depth, Integral) or int(max_depth) < 1:
                raise UsageError("max_depth must be a whole number, at least 1")
            max_depth = int(max_depth)
        self.schema = schema = model.schema
        root = schema.example_type
        by_type = modules_by_type(model.network, schema)
        if not by_type[root]:
            raise UsageError("the model reads no field, so there is nothing to export")

        # Parents first, in the order in which `walk` visits them.
        self._feeds: dict[Place, dict[Field, Feed]] = {}
        for place, name in _places(schema, root, by_type, max_depth):
            axis = EXAMPLES if place == (root, 0) else name
            self._feeds[place] = {
                field: (
                    JoinedRecords(f"{name}.{field.attribute}", axis)
                    if field in schema.joins
                    else feed_for(module, f"{name}.{field.attribute}", axis)
                )
                for field, module in by_type[place[0]].items()
            }
        self.ports = [
            port
            for feeds in self._feeds.values()
            for feed in feeds.values()
            for port in feed.ports
        ] + blend.ports_of(model.blend)
        is_cut = any(
            field.child and _below(schema, place, field.child) not in self._feeds
            for place, feeds in self._feeds.items()
            for field in feeds
        )
        # None if the schema does not recurse.
        self.max_depth = max_depth if is_cut else None

    def zeros(self, size: int) -> dict[str, Array]:
        """Inputs of which every named axis has this size."""
        return {
            port.name: np.zeros((size, *map(int, port.shape[1:])), port.dtype)
            for port in self.ports
        }

    def arrays(self, prepared: Prepared) -> dict[str, Array]:
        masked, arrays = prepared.masked, self.zeros(0)
        deepest = max(masked.visits, key=lambda visit: visit.level)
        if (deepest.type, deepest.level) not in self._feeds:
            raise UsageError(
                f"the data has {deepest.level + 1} levels of {deepest.type.name}, but "
                f"max_depth is {self.max_depth}; export with a larger one"
            )
        for visit in masked.visits:
            for field, feed in self._feeds[visit.type, visit.level].items():
                columns: Any = masked.columns if field.child else prepared.features
                own = feed.arrays(columns[field], visit.rows)
                for port, array in zip(feed.ports, own, strict=True):
                    arrays[port.name] = np.asarray(array, port.dtype)
        return arrays

    def restore(self, tensors: Tensors, nothing: Tensor) -> Inputs:
        """What the network takes, by operations that do not depend on any size."""
        parts: dict[Place, Rows] = {}
        # How many of each place's rows the fields so far hold.
        held: dict[Place, Any] = {}
        for place, feeds in self._feeds.items():
            fields = {}
            for field, feed in feeds.items():
                restored = feed.restore(tensors)
                if field.child:
                    below = _below(self.schema, place, field.child)
                    start, count = held.get(below, 0), restored.owners.shape[0]
                    restored = restored._replace(items=torch.arange(count) + start)
                    held[below] = start + count
                fields[field.attribute] = restored
            sizes = (feed.own(tensors)[0].shape[0] for feed in feeds.values())
            parts[place] = Rows(next(sizes) if feeds else held[place], fields)
        return Inputs(self.schema, parts, nothing)


def inputs(
    model: BaseModel, data: BaseBatch, max_depth: int | None
) -> dict[str, Array]:
    layout = Layout(model, max_depth)
    prepared = Prepared(model.masked(model.examples_of(data)))
    arrays = layout.arrays(prepared)
    return arrays | blend.arrays_of(model.blend, Fields(prepared.masked))


def _places(
    schema: Schema, root: Type, by_type: Mapping[Type, Modules], max_depth: int | None
) -> Iterator[tuple[Place, str]]:
    """Every place that can have rows, and what its inputs' names start with."""
    reached = {(root, 0)}
    for stage in reversed(schema.stages):
        is_cycle = any(f.closes_cycle for t in stage for f in by_type.get(t, ()))
        # A way down that meets no type twice ends before the last of these levels.
        for level in range(max_depth or len(stage) + 1):
            for type_ in reversed(stage):
                if (place := (type_, level)) not in reached:
                    continue
                if max_depth is None and level == len(stage):
                    raise UsageError(
                        f"{type_.name} is recursive, so say how many levels the "
                        "exported network takes: --max-depth N, or max_depth=N"
                    )
                children = [field.child for field in by_type[type_] if field.child]
                reached |= {_below(schema, place, child) for child in children}
                name = type_.table.__name__
                yield place, f"{name}.{level}" if is_cycle else name


def _below(schema: Schema, place: Place, child: Type) -> Place:
    """Where the rows are that a place holds."""
    type_, level = place
    if child.index >= type_.index:
        return child, level + 1
    stage = next(each for each in schema.stages if type_ in each)
    return child, level if child in stage else 0
