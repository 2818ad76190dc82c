"""Functions on arrays that stand in for a network's modules.

Each is made from the same module of every member, and runs them together: in a row,
their values lie side by side. It views their weights, so it follows training.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...data.columns import Array, owners_of
from ...jit import compiled
from ...kernels import layers
from ...kernels.base import Arrays
from ...kernels.layers import IN_ORDER, ONES
from ...leaves.base import FieldEncoder
from ...leaves.category import Category
from ...leaves.number import Number
from ...leaves.text import Text
from ...leaves.time import Time
from ...leaves.vector import Vector
from ...nn.bags import Bag, Child, Holder
from ...nn.heads import Head
from ...nn.inputs import NO_ROWS, Rows
from ...nn.keyed import Keyed
from ...nn.product import LEAK, Encoder, Layer, Product

StandIn = Callable[..., Any]
Members = Sequence[Any]


class Unsupported(Exception):
    pass


def heads(own: Sequence[Head]) -> StandIn:
    for head in own:
        _require_plain([head])
        if type(head).forward is not Head.forward:
            raise Unsupported
    parts = [(head, _views([head], "weight"), _view(head.bias)) for head in own]

    def run(embedding: Array) -> dict[str, Array]:
        found = {}
        for head, weight, bias in parts:
            scores = np.empty((len(embedding), len(bias)), np.float32)
            compiled(layers.linear)(weight, embedding, scores)
            found[head.name] = head.shaped((scores + bias).astype(np.float64))
        return found or {"embedding": embedding.astype(np.float64)}

    return run


def generated(members: Members) -> StandIn:
    """For a network or an encoder."""
    _require_plain(members)
    # Someone's own code may use a method that means something else for an array.
    folder = re.escape(__package__.removesuffix("_runtime.tools.serve"))
    if not re.fullmatch(rf"{folder}\w+\.model", type(members[0]).__module__):
        raise Unsupported
    parts = {name: _stand_in(members, name) for name, _ in members[0].named_children()}
    return partial(type(members[0]).forward, SimpleNamespace(**parts))


def _stand_in(parents: Members, name: str) -> StandIn:
    members = [getattr(each, name) for each in parents]
    if isinstance(module := members[0], Encoder):
        run, width = generated(members), len(members) * len(module.combine.bias)
        nothing = np.zeros((0, width), np.float32)
        return lambda rows, *held: nothing if rows is NO_ROWS else run(rows, *held)
    if type(module) not in _MAKERS:
        raise Unsupported
    _require_plain(members)
    first = _MAKERS[type(module)](members)
    if not isinstance(module, FieldEncoder) or not module.second:
        return first
    second = _stand_in(members, "second")

    def add(inputs: Any, total: Array) -> None:
        first(inputs.first)(total)
        second(inputs.second)(total)

    return _field(add)


def _require_plain(members: Members) -> None:
    kinds = {(type(e), *(name for name, _ in e.named_children())) for e in members}
    if len(kinds) > 1 or any(
        e._forward_hooks or e._forward_pre_hooks or "forward" in vars(e)
        for e in members
    ):
        raise Unsupported


def _view(parameter: Tensor) -> Array:
    is_usable = parameter.is_cpu and parameter.dtype is torch.float32
    if not (is_usable and parameter.is_contiguous()):
        raise Unsupported
    return parameter.detach().numpy()


def _views(members: Members, name: str) -> Arrays:
    views = tuple(_view(getattr(each, name)) for each in members)
    if len({each.shape for each in views}) > 1:
        raise Unsupported
    return views


def _tables(members: Members, name: str) -> Arrays:
    _require_plain(tables := [getattr(each, name) for each in members])
    return _views(tables, "weight")


def _zeros(rows: int, weights: Arrays) -> Array:
    return np.zeros((rows, len(weights) * weights[0].shape[-1]), np.float32)


def _projection(weights: Arrays, features: Array) -> Array:
    compiled(layers.add_product)(
        weights, features, out := _zeros(len(features), weights)
    )
    return out


def _product(products: Sequence[Product]) -> StandIn:
    biases, lists = _views(products, "bias"), [each.deeper for each in products]
    if len({*map(len, lists)}) > 1:
        raise Unsupported
    deeper = [_stand_in(lists, name) for name, _ in lists[0].named_children()]
    activate = compiled(layers.activate)

    def run(rows: Rows, *parts: StandIn) -> Array:
        total = _zeros(rows._size, biases)
        for add in parts:
            add(total)
        activate(biases, LEAK, total)
        for each in deeper:
            total += each(total)
        return total

    return run


def _layer(members: Sequence[Layer]) -> StandIn:
    weights, biases = _views(members, "weight"), _views(members, "bias")
    linear, activate = compiled(layers.linear), compiled(layers.activate)

    def run(features: Array) -> Array:
        linear(weights, features, out := _zeros(len(features), biases))
        activate(biases, LEAK, out)
        return out

    return run


def _field(add: StandIn, *weights: Any) -> StandIn:
    """Given a field's inputs, it returns what adds its part to a product's sum."""
    return partial(partial, add, *weights)


def _projected(leaves: Sequence[FieldEncoder]) -> StandIn:
    return _field(compiled(layers.add_product), _views(leaves, "weight"))


def _number(numbers: Sequence[Number]) -> StandIn:
    weights, gains = _views(numbers, "weight"), _views(numbers, "gains")
    add_product, add_rows = compiled(layers.add_product), compiled(layers.add_rows)
    tables = _tables(numbers, "codes")

    def add(inputs: Any, total: Array) -> None:
        features, contexts, codes = inputs
        if contexts is None:
            add_product(weights, features, total)
        else:
            factors = np.concatenate([each[contexts - 1] for each in gains], 1)
            factors[contexts == 0] = 1
            total += _projection(weights, features) * factors
        if codes is not None:
            add_rows(tables, IN_ORDER, codes, ONES, total)

    return _field(add)


def _category(categories: Sequence[Category]) -> StandIn:
    add = partial(compiled(layers.add_rows), _tables(categories, "table"), IN_ORDER)
    return lambda rows: partial(add, rows, ONES)


def _text(members: Sequence[Text]) -> StandIn:
    tables, weights = _tables(members, "table"), _views(members, "weight")
    add_rows = compiled(layers.add_rows)

    def add(texts: Any, total: Array) -> None:
        if add not in texts.vectors:
            sums = _zeros(len(texts.wholes), tables)
            add_rows(tables, owners_of(texts.offsets), texts.tokens, texts.shares, sums)
            texts.vectors[add] = _projection(weights, sums)
        add_rows((texts.vectors[add],), IN_ORDER, texts.text_of_row, ONES, total)

    return _field(add)


def _held(holders: Sequence[Holder]) -> StandIn:
    holder, dim = holders[0], holders[0].config.dim
    nothing = np.zeros((0, len(holders) * dim), np.float32)

    def held(groups: Any, children: Array) -> Array:
        items: Array = children[groups.items] if len(children) else nothing
        if not holder.stats.is_bounded:
            return items
        each = items.reshape(-1, dim)
        lengths = np.sqrt(np.add.reduce(each * each, 1, keepdims=True))
        bounded: Array = each / np.maximum(lengths / holder.longest, 1)
        return bounded.reshape(items.shape)

    return held


def _child(members: Sequence[Child]) -> StandIn:
    weights, absent = _views(members, "weight"), _views(members, "absent")
    held = _held(members)

    def add(groups: Any, children: Array, total: Array) -> None:
        total += groups.sizes[:, 1:2] * np.concatenate(absent)
        if len(groups.owners):
            total[groups.owners] += _projection(weights, held(groups, children))

    return _field(add)


def _bag(bags: Sequence[Bag]) -> StandIn:
    if any(e.poolings != layers.POOLINGS or not e.reads_count for e in bags):
        raise Unsupported
    weights, bypass = _views(bags, "weight"), _views(bags, "bypass")
    summarise, add_product = _stand_in(bags, "summarise"), compiled(layers.add_product)
    items_of = _scalar_items(bags) if bags[0].embed_item else _held(bags)
    pool, width = compiled(layers.pool), len(bags) * len(bypass[0])
    # For each member: its columns in the three poolings, and then the sizes.
    poolings = np.arange(3 * width).reshape(3, len(bags), -1)
    order = np.hstack([*poolings, np.tile(3 * width + np.arange(3), (len(bags), 1))])

    def add(groups: Any, *arrays: Array) -> None:
        *children, total = arrays
        items, usual = items_of(groups, *children), float(bags[0].stats.usual_length)
        pooled = np.zeros((len(total), 3 * width + 3), np.float32)
        pool(pooled, items, groups.offsets, usual, groups.sizes)
        add_product(weights, summarise(pooled.take(order.ravel(), 1)), total)
        total += pooled[:, :width] * np.concatenate(bypass)

    return _field(add)


def _scalar_items(bags: Sequence[Bag]) -> StandIn:
    item, combine = _stand_in(bags, "item"), _stand_in(bags, "embed_item")
    return lambda groups: combine(Rows(len(groups.owners), {}), item(groups.items))


_MAKERS: dict[type, Callable[[Members], StandIn]] = {
    Product: _product,
    Layer: _layer,
    Number: _number,
    Time: _projected,
    Vector: _projected,
    Category: _category,
    Text: _text,
    Child: _child,
    Bag: _bag,
    Keyed: partial(_stand_in, name="encoder"),
}
