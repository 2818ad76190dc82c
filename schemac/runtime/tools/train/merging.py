"""Training the many small fields of a wide type as one.

A product is a sum of its fields, so their features can lie side by side and their
weights one below the other. Each field's own parameters become views of those, and the
generated `forward` runs as it is, with the first field standing for all.
"""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...data.columns import Array
from ...leaves.base import Dense, Device, Features, Part, Term, on
from ...leaves.category import Category
from ...leaves.number import Number, NumberFeatures
from ...leaves.time import Time
from ...leaves.vocabulary import Embedding
from ...nn.network import modules_by_type
from ...schema.tables import Field
from .objective import Objective
from .optimiser import is_large

# With fewer fields, there is little to save.
_FEWEST = 8
# Features are moved this many fields at a time, so that they are never all held twice.
_AT_ONCE = 32
_CHECKED = np.arange(16)
# The weights of a field: its projection, and its table. It may lack either.
Weights = tuple[nn.Parameter | None, Embedding | None]


class Merged(nn.Module):
    def __init__(self, fields: Mapping[Field, Weights]) -> None:
        super().__init__()
        self.parts = list[nn.Parameter]()
        weights = {f: w for f, (w, _) in fields.items() if w is not None}
        self.fields, self.projected = [*fields], [*weights]
        self.weight = self._stacked([*weights.values()]) if weights else None
        # The optimiser treats tables whose rows are dropped at random otherwise.
        self.tables, self.looked_up = nn.ModuleList(), list[dict[Field, int]]()
        for is_whole in (False, True):
            tables = {f: t for f, (_, t) in fields.items() if t is not None}
            own = {
                f: t for f, t in tables.items() if (t.keep_rates is None) == is_whole
            }
            if own:
                self._add_table(own)

    def forward(self, inputs: Sequence[Tensor]) -> Part:
        parts: list[Term | Tensor] = []
        table: Any
        for table, rows in zip(self.tables, inputs, strict=False):
            offsets = torch.arange(len(rows) + 1, device=rows.device) * rows.shape[1]
            ones = table.weight.new_ones(rows.numel())
            parts.append(table.sums(offsets, rows.flatten(), ones))
        return parts if self.weight is None else [*parts, Term(inputs[-1], self.weight)]

    def features(self, features: Mapping[Field, Any]) -> "_Blocks":
        """In the order of `forward`'s inputs."""
        groups = [
            [torch.stack([_values(features[f], -1) + n for f, n in own.items()], 1)]
            for own in self.looked_up
        ]
        own = [_dense(features[field], 0) for field in self.projected]
        lots = range(0, len(own), _AT_ONCE)
        blocks = [_side_by_side(own[each : each + _AT_ONCE]) for each in lots]
        return _Blocks([*groups, blocks] if blocks else groups)

    def _add_table(self, tables: Mapping[Field, Embedding]) -> None:
        (first, *_), table = tables.values(), Embedding(0)
        table.weight = self._stacked([each.weight for each in tables.values()])
        if first.keep_rates is not None:
            rates: Any = [each.keep_rates for each in tables.values()]
            table.keep_rates = torch.cat(rates)
        table.is_sparse = table.weight.is_cpu
        starts = np.cumsum([0, *(len(each.weight) for each in tables.values())])
        self.looked_up.append(dict(zip(tables, starts.tolist(), strict=False)))
        self.tables.append(table)

    def _stacked(self, parts: list[nn.Parameter]) -> nn.Parameter:
        whole = torch.cat([each.detach() for each in parts])
        for each, view in zip(parts, whole.split([*map(len, parts)]), strict=True):
            each.data = view
        self.parts += parts
        return nn.Parameter(whole)


class _Taken(nn.Module):
    """In the place of a field that another stands for."""

    def __call__(self, _: None) -> Part:
        return []


@dataclass
class _Blocks(Features):
    """Each input's columns, in one or more blocks."""

    inputs: Sequence[Sequence[Tensor]]

    def select(self, rows: Array, device: Device) -> list[Tensor]:
        picks = on(self.inputs[0][0].device, rows)
        parts = ([e.index_select(0, picks) for e in own] for own in self.inputs)
        return [(torch.cat(e, 1) if e[1:] else e[0]).to(device) for e in parts]


class _NoFeatures(Features):
    def select(self, rows: Array, device: Device) -> None:
        return None

    def select_each(self, levels: Sequence[Array], device: Device) -> list[None]:
        return [None] * len(levels)


class Merging:
    """`networks` are those to train, with what `objective` makes of each objective."""

    def __init__(
        self, networks: Sequence[nn.Module], sample: Objective, may: bool
    ) -> None:
        self.networks, self.merged = networks, list[Merged]()
        self._own = self._made = sample
        self._features: dict[Field, Any] | None = None
        if not (may and type(sample) is Objective and len(sample.examples)):
            return
        self.networks = [self._copy(each, sample) for each in networks]
        if self.merged and not self._agrees(networks, sample):
            self._separate()
            self.networks, self.merged = networks, []
        for table in (each for own in self.merged for each in own.tables):
            vars(table).update(training=True, is_fitting=True)

    def objective(self, own: Objective) -> Objective:
        if not self.merged:
            return own
        if own is not self._own or self._features is None:
            prepared = copy.copy(own.prepared)
            prepared.features = self._features = features = dict(prepared.features)
            # The members are alike, so one's features serve all.
            for each in {each.fields[0]: each for each in self.merged}.values():
                if each.fields[0] in features:
                    blocks = each.features(features)
                    features |= dict.fromkeys(each.fields, _NoFeatures())
                    features[each.fields[0]] = blocks
            self._own, self._made = own, replace(own, prepared=prepared)
        return self._made

    @contextmanager
    def lasting(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._separate()

    def _separate(self) -> None:
        for each in (each for own in self.merged for each in own.parts):
            each.data = each.detach().clone()

    def _copy(self, network: nn.Module, sample: Objective) -> nn.Module:
        """It shares all else with the network."""
        shared: dict[int, Any] = {id(each): each for each in network.parameters()}
        for own in modules_by_type(network, sample.examples.forest.schema).values():
            shared |= {id(each): each for each in own.values()}
            fields = {f: found for f, m in own.items() if (found := _weights_of(m))}
            if len(fields) >= _FEWEST:
                self.merged.append(merged := Merged(fields))
                shared |= {id(own[each]): _Taken() for each in fields}
                shared[id(own[merged.fields[0]])] = merged
        if not self.merged:
            return network
        encoders = [*network.children()]
        shared |= {id(e.combine): e.combine for e in encoders if hasattr(e, "combine")}
        return copy.deepcopy(network, shared)

    @torch.no_grad()
    def _agrees(self, networks: Sequence[nn.Module], sample: Objective) -> bool:
        """Someone's own `forward`, or a hook, may do more than add the fields up."""
        if {*Counter(tuple(e.fields) for e in self.merged).values()} != {len(networks)}:
            return False
        records = _CHECKED[: len(sample.examples)]
        was_training = networks[0].training
        try:
            wanted = sample.prepared.embed([e.eval() for e in networks], records)
            got = self.objective(sample).prepared.embed([*self.networks], records)
        except (AttributeError, TypeError):
            return False
        finally:
            for each in networks:
                each.train(was_training)
        return torch.allclose(got, wanted, 1e-3, 1e-4)


def _weights_of(module: nn.Module) -> Weights | None:
    """If it is a field whose part is no more than a projection and a look-up."""
    weights: Weights
    if type(module) is Category:
        weights = None, module.table
    elif type(module) is Time:
        weights = module.weight, None
    elif type(module) is Number and not len(module.gains):
        weights = module.weight, module.codes if len(module.codes.weight) else None
    else:
        return None
    is_plain = all(
        each.requires_grad and each.dtype is torch.float32
        for each in module.parameters()
    )
    return weights if is_plain and not (weights[1] and is_large(weights[1])) else None


def _dense(features: Any, part: int) -> Dense:
    found: Dense = (
        features.parts[part] if type(features) is NumberFeatures else features
    )
    return found


def _values(features: Any, part: int) -> Tensor:
    return torch.as_tensor(_dense(features, part).values)


def _side_by_side(features: Sequence[Dense]) -> Tensor:
    """Each keeps a view of its own columns, for validation."""
    block = torch.cat([torch.as_tensor(each.values) for each in features], 1)
    views = block.split([each.values.shape[1] for each in features], 1)
    for each, view in zip(features, views, strict=True):
        each.values = view
    return block
