"""Scoring a few examples, for which torch's cost per call would outweigh the work.

The generated `forward` methods run as they are, but on arrays, with a stand-in for each
module. The stand-ins view the modules' weights, so they follow training. A network with
a hook, or with a part that has no stand-in, is left to torch.
"""

import functools
import re
import weakref
from collections.abc import Callable, Sequence, Sized
from itertools import chain, repeat
from operator import is_
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...data.columns import Array, owners_of
from ...jit import compiled
from ...kernels import layers
from ...leaves.base import FieldEncoder
from ...leaves.category import Category
from ...leaves.number import Number
from ...leaves.text import Text
from ...leaves.time import Time
from ...leaves.vector import Vector
from ...leaves.vocabulary import Embedding
from ...nn.bags import Bag, Child, Holder
from ...nn.heads import Head
from ...nn.inputs import NO_ROWS, ListFeatures, Rows
from ...nn.keyed import Keyed
from ...nn.preparing import Prepared
from ...nn.product import LEAK, Encoder, Layer, Product

# With more rows than this, torch's matrix products make up for its overhead.
_MOST_ROWS = 2000
_IN_ORDER, _ONES = layers.IN_ORDER, layers.ONES

# Below a cycle's last level. Having no rows, it needs no width.
_NOTHING = np.zeros((0, 0), np.float32)

StandIn = Callable[..., Any]


class _Unsupported(Exception):
    pass


class _Mirror:
    """A module's stand-in, and what must stay the same for that to hold."""

    def __init__(self, network: nn.Module, make: Callable[[Any], StandIn]) -> None:
        modules = list(network.modules())
        self._inner, self._attributes = modules[1:], list(map(vars, modules))
        hooks = [(m._forward_hooks, m._forward_pre_hooks) for m in modules]
        self._sized: list[Sized] = [*self._attributes, *chain(*hooks)]
        self._parts = [m._modules.values() for m in modules]
        self._parts += [vars(m)["_parameters"].values() for m in modules]
        self._parameters = list(network.parameters())
        self._state = self._state_of(network)
        self.run: StandIn | None
        try:
            self.run = make(network)
        except _Unsupported:
            self.run = None

    def is_current(self, network: nn.Module) -> bool:
        (objects, numbers), before = self._state_of(network), self._state
        is_same = len(objects) == len(before[0]) and all(map(is_, objects, before[0]))
        return is_same and numbers == before[1]

    def _state_of(self, network: nn.Module) -> tuple[list[object], list[int]]:
        """It is taken at every call, so its loops are all the interpreter's own."""
        objects: list[object] = [
            type(network),
            *map(type, self._inner),
            *chain(*self._parts),
        ]
        objects += map(dict.get, self._attributes, repeat("stats"))
        return objects, [
            *map(len, self._sized),
            *map(Tensor.data_ptr, self._parameters),
        ]


_MIRRORS: weakref.WeakKeyDictionary[nn.Module, _Mirror] = weakref.WeakKeyDictionary()


def outputs(
    prepared: Prepared, networks: Sequence[nn.Module], heads: nn.ModuleList
) -> dict[str, Array] | None:
    """What `inference` gets from torch; None where it must ask torch."""
    if _size(prepared) > _MOST_ROWS or prepared.device.type != "cpu":
        return None
    try:
        mirrors = [_mirror_of(each, _generated) for each in networks]
        runs, finish = [m.run for m in mirrors if m.run], _mirror_of(heads, _heads).run
    except (AttributeError, KeyError):
        # torch has no public way to see a module's hooks, and may change its own.
        return None
    if len(runs) < len(mirrors) or not finish:
        return None
    inputs = prepared.select(None, None, _NOTHING)
    try:
        embeddings = [run(inputs) for run in runs]
    except (TypeError, AttributeError):
        # An edited `forward` needs real tensors.
        mirrors[0].run = None
        return None
    found: dict[str, Array] = finish(
        np.mean(embeddings, 0) if runs[1:] else embeddings[0]
    )
    return found


def _size(prepared: Prepared) -> int:
    """The rows of all the tables, and the items of all the lists of scalars."""
    features = (getattr(each, "first", each) for each in prepared.features.values())
    lists = [c.lists for c in features if type(c) is ListFeatures]
    items = sum(int(each.offsets[-1]) for each in lists)
    return items + sum(len(visit.rows) for visit in prepared.masked.visits)


def _mirror_of(module: nn.Module, make: Callable[[Any], StandIn]) -> _Mirror:
    mirror = _MIRRORS.get(module)
    if mirror is None or not mirror.is_current(module):
        mirror = _MIRRORS[module] = _Mirror(module, make)
    return mirror


def _heads(heads: Sequence[Head]) -> StandIn:
    for head in heads:
        _require_plain(head)
        if type(head).forward is not Head.forward:
            raise _Unsupported
    parts = [(head, _view(head.weight), _view(head.bias)) for head in heads]

    def run(embedding: Array) -> dict[str, Array]:
        found = {}
        for head, weight, bias in parts:
            scores = np.empty((len(embedding), len(bias)), np.float32)
            compiled(layers.linear)(scores, embedding, weight)
            found[head.name] = head.shaped((scores + bias).astype(np.float64))
        return found or {"embedding": embedding.astype(np.float64)}

    return run


def _stand_in(module: nn.Module) -> StandIn:
    if isinstance(module, Encoder):
        run, nothing = _generated(module), _view(module.combine.bias)[None][:0]
        return lambda rows, *held: nothing if rows is NO_ROWS else run(rows, *held)
    if type(module) not in _MAKERS:
        raise _Unsupported
    _require_plain(module)
    first = _MAKERS[type(module)](module)
    if not isinstance(module, FieldEncoder) or not module.second:
        return first
    second = _stand_in(module.second)

    def add(total: Array, inputs: Any) -> None:
        first(inputs.first)(total)
        second(inputs.second)(total)

    return _field(add)


def _require_plain(module: nn.Module) -> None:
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        raise _Unsupported


def _generated(module: nn.Module) -> StandIn:
    _require_plain(module)
    # Someone's own code may use a method that means something else for an array.
    folder = re.escape(__package__.removesuffix("_runtime.tools.serve"))
    if not re.fullmatch(rf"{folder}\w+\.model", type(module).__module__):
        raise _Unsupported
    parts = {name: _stand_in(each) for name, each in module.named_children()}
    return functools.partial(type(module).forward, SimpleNamespace(**parts))


def _view(parameter: Tensor) -> Array:
    is_usable = parameter.is_cpu and parameter.dtype is torch.float32
    if not (is_usable and parameter.is_contiguous()):
        raise _Unsupported
    return parameter.detach().numpy()


def _table(table: Embedding) -> Array:
    _require_plain(table)
    return _view(table.weight)


def _projection(features: Array, weight: Array) -> Array:
    out = np.zeros((len(features), weight.shape[1]), np.float32)
    compiled(layers.add_product)(out, features, weight)
    return out


# A field's stand-in returns a function that adds the field's part to a product's sum.


def _product(product: Product) -> StandIn:
    bias, deeper = _view(product.bias), list(map(_stand_in, product.deeper))
    activate = compiled(layers.activate)

    def run(rows: Rows, *parts: StandIn) -> Array:
        total = np.zeros((rows._size, len(bias)), np.float32)
        for add in parts:
            add(total)
        activate(total, bias, LEAK)
        for each in deeper:
            total += each(total)
        return total

    return run


def _layer(layer: Layer) -> StandIn:
    weight, bias = _view(layer.weight), _view(layer.bias)
    linear, activate = compiled(layers.linear), compiled(layers.activate)

    def run(features: Array) -> Array:
        out = np.empty((len(features), len(bias)), np.float32)
        linear(out, features, weight)
        activate(out, bias, LEAK)
        return out

    return run


def _field(add: StandIn) -> StandIn:
    return lambda *inputs: lambda total: add(total, *inputs)


def _projected(leaf: FieldEncoder) -> StandIn:
    weight, add_product = _view(leaf.weight), compiled(layers.add_product)
    return _field(lambda total, features: add_product(total, features, weight))


def _number(number: Number) -> StandIn:
    weight, gains, codes = (
        _view(number.weight),
        _view(number.gains),
        _table(number.codes),
    )
    add_product, add_rows = compiled(layers.add_product), compiled(layers.add_rows)

    def add(total: Array, inputs: Any) -> None:
        if inputs.contexts is None:
            add_product(total, inputs.features, weight)
        else:
            factors = np.where(inputs.contexts[:, None], gains[inputs.contexts - 1], 1)
            total += _projection(inputs.features, weight) * factors
        if inputs.codes is not None:
            add_rows(total, _IN_ORDER, codes, inputs.codes, _ONES)

    return _field(add)


def _category(category: Category) -> StandIn:
    table, add_rows = _table(category.table), compiled(layers.add_rows)
    return _field(lambda total, rows: add_rows(total, _IN_ORDER, table, rows, _ONES))


def _text(text: Text) -> StandIn:
    table, weight = _table(text.table), _view(text.weight)
    add_rows = compiled(layers.add_rows)

    def add(total: Array, texts: Any) -> None:
        if add not in texts.vectors:
            sums = np.zeros((len(texts.wholes), len(weight)), np.float32)
            add_rows(sums, owners_of(texts.offsets), table, texts.tokens, texts.shares)
            texts.vectors[add] = _projection(sums, weight)
        add_rows(total, _IN_ORDER, texts.vectors[add], texts.text_of_row, _ONES)

    return _field(add)


def _held(holder: Holder) -> StandIn:
    is_bounded, longest = bool(holder.stats.is_bounded), 2 * holder.config.dim**0.5
    nothing = np.zeros((0, holder.config.dim), np.float32)

    def held(groups: Any, children: Array) -> Array:
        items: Array = children[groups.items] if len(children) else nothing
        if not is_bounded:
            return items
        lengths = np.sqrt(np.add.reduce(items * items, 1, keepdims=True))
        result: Array = items / np.maximum(lengths / longest, 1)
        return result

    return held


def _child(child: Child) -> StandIn:
    weight, absent, held = _view(child.weight), _view(child.absent), _held(child)

    def add(total: Array, groups: Any, children: Array) -> None:
        total += groups.sizes[:, 1:2] * absent
        if len(groups.owners):
            total[groups.owners] += _projection(held(groups, children), weight)

    return _field(add)


def _bag(bag: Bag) -> StandIn:
    if bag.poolings != ["mean", "max", "soft_sum"] or not bag.reads_count:
        raise _Unsupported
    weight, bypass = _view(bag.weight), _view(bag.bypass)
    summarise, usual = _stand_in(bag.summarise), float(bag.stats.usual_length)
    add_product, items_of = compiled(layers.add_product), _held(bag)
    pool = compiled(layers.pool)
    if bag.embed_item:
        items_of = _scalar_items(bag.item, bag.embed_item)

    def add(total: Array, groups: Any, *children: Array) -> None:
        items = items_of(groups, *children)
        pooled = np.zeros((len(total), 3 * len(bypass) + 3), np.float32)
        pool(pooled, items, groups.offsets, usual, groups.sizes)
        add_product(total, summarise(pooled), weight)
        total += pooled[:, : len(bypass)] * bypass

    return _field(add)


def _scalar_items(leaf: FieldEncoder, product: Product) -> StandIn:
    item, combine = _stand_in(leaf), _stand_in(product)
    return lambda groups: combine(Rows(len(groups.owners), {}), item(groups.items))


_MAKERS: dict[type, Callable[[Any], StandIn]] = {
    Product: _product,
    Layer: _layer,
    Number: _number,
    Time: _projected,
    Vector: _projected,
    Category: _category,
    Text: _text,
    Child: _child,
    Bag: _bag,
    Keyed: lambda keyed: _stand_in(keyed.encoder),
}
