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
from ...nn.product import Encoder
from ...schema.tables import Field
from .objective import Objective
from .optimiser import is_large

# With fewer fields, there is little to save.
_FEWEST = 8
# Features are moved this many fields at a time, so that they are never all held twice.
_AT_ONCE = 32
_CHECKED = np.arange(256)
_HOOKS = "_backward_hooks", "_post_accumulate_grad_hooks"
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
        tables = {f: t for f, (_, t) in fields.items() if t is not None}
        for is_whole in (False, True):
            own = {
                f: t for f, t in tables.items() if (t.keep_rates is None) == is_whole
            }
            if own:
                self._add_table(own)

    def forward(self, inputs: Sequence[Tensor]) -> Part:
        parts: list[Any] = []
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
        starts = np.cumsum([0, *(len(each.weight) for each in tables.values())])
        self.looked_up.append(dict(zip(tables, starts.tolist(), strict=False)))
        self.tables.append(table)

    def _stacked(self, parts: list[nn.Parameter]) -> nn.Parameter:
        whole = torch.cat([each.detach() for each in parts])
        for each, view in zip(
            parts, torch.split(whole, [*map(len, parts)]), strict=True
        ):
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
        self._new = list[nn.Module]()
        # The latest objective, and what was made of it.
        self._last: tuple[Objective | None, Objective] = None, sample
        if not (may and type(sample) is Objective and len(sample.examples)):
            return
        self.networks = [self._copy(each, sample) for each in networks]
        if self.merged and not self._agrees(networks, sample):
            self._separate()
            self.networks, self.merged = networks, []
        # The model cannot set the mode of what it does not hold. These only train.
        for each in (*self._new, *(e for own in self.merged for e in own.tables)):
            vars(each).update(training=True, is_fitting=True)

    def objective(self, own: Objective) -> Objective:
        if not self.merged:
            return own
        if own is not self._last[0]:
            prepared = copy.copy(own.prepared)
            prepared.features = features = dict(prepared.features)
            # The members are alike, so one's features serve all.
            for each in {each.fields[0]: each for each in self.merged}.values():
                if each.fields[0] in features:
                    blocks = each.features(features)
                    features |= dict.fromkeys(each.fields, _NoFeatures())
                    features[each.fields[0]] = blocks
            self._last = own, replace(own, prepared=prepared)
        return self._last[1]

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
        """Only it and its encoders are new. All that they hold is the network's."""
        named = network.named_parameters(remove_duplicate=False)
        uses, count = Counter(each for _, each in named), len(self.merged)
        parts = *uses, *network.buffers(), *[*network.modules()][1:]
        shared = {id(each): each for each in parts if not isinstance(each, Encoder)}
        for own in modules_by_type(network, sample.examples.forest.schema).values():
            plain = {f: m for f, m in own.items() if _is_plain(m, uses)}
            fields = {f: found for f, m in plain.items() if (found := _weights_of(m))}
            if len(fields) >= _FEWEST:
                self.merged.append(merged := Merged(fields))
                shared |= {id(own[each]): _Taken() for each in fields}
                shared[id(own[merged.fields[0]])] = merged
        if len(self.merged) == count:
            return network
        made = copy.deepcopy(network, shared)
        self._new += [made, *(e for e in made.modules() if isinstance(e, Encoder))]
        return made

    @torch.no_grad()
    def _agrees(self, networks: Sequence[nn.Module], sample: Objective) -> bool:
        """Someone's own `forward` may do more than add the fields up."""
        if {*Counter(tuple(e.fields) for e in self.merged).values()} != {len(networks)}:
            return False
        records = _CHECKED[: len(sample.examples)]
        was_training = networks[0].training
        for each in (*networks, *self.networks):
            each.eval()
        try:
            wanted = sample.prepared.embed([*networks], records)
            got = self.objective(sample).prepared.embed([*self.networks], records)
        except (AttributeError, TypeError):
            return False
        finally:
            for each in networks:
                each.train(was_training)
        return torch.allclose(got, wanted, 1e-3, 1e-4)


def _is_plain(module: nn.Module, uses: Mapping[nn.Parameter, int]) -> bool:
    """Whether the user has not frozen, tied, cast or hooked any part of it."""
    parameters = [*module.parameters()]
    # torch has no public way to see hooks, so all that it keeps under that word counts.
    kept = [v for e in module.modules() for k, v in vars(e).items() if "hooks" in k]
    kept += [getattr(each, name, None) for each in parameters for name in _HOOKS]
    return not any(kept) and all(
        each.requires_grad and each.dtype is torch.float32 and uses[each] == 1
        for each in parameters
    )


def _weights_of(module: nn.Module) -> Weights | None:
    """If it is a field whose part is no more than a projection and a small look-up."""
    weights: Weights
    if type(module) is Category:
        weights = None, module.table
    elif type(module) is Time:
        weights = module.weight, None
    elif type(module) is Number and not len(module.gains):
        weights = module.weight, module.codes if len(module.codes.weight) else None
    else:
        return None
    return None if weights[1] and is_large(weights[1]) else weights


def _dense(features: Any, part: int) -> Any:
    return features.parts[part] if type(features) is NumberFeatures else features


def _values(features: Any, part: int) -> Tensor:
    return torch.as_tensor(_dense(features, part).values)


def _side_by_side(features: Sequence[Dense]) -> Tensor:
    """Each keeps a view of its own columns, for validation."""
    block = torch.cat([torch.as_tensor(each.values) for each in features], 1)
    views = torch.split(block, [each.values.shape[1] for each in features], 1)
    for each, view in zip(features, views, strict=True):
        each.values = view
    return block
