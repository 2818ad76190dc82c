"""Kernels in the place of the look-ups and the pooling, while `fit` trains on a CPU.

In torch each of these takes several passes over memory. A replacement stands for one
small method of a module, and is tested against it, with its gradients.
"""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...data.columns import Array, owners_of, renumber
from ...jit import compiled
from ...kernels import layers
from ...leaves.base import Lookup, Part
from ...leaves.vocabulary import Embedding
from ...nn.bags import Bag, Child, Holder
from ...nn.inputs import Groups
from ...nn.ordered import Ordered
from ...nn.product import Product

# Leaving out fewer empty bags than this, or than this share, costs more than it saves.
_FEWEST_EMPTY, _EMPTY_SHARE = 128, 0.15


@contextmanager
def fusing(networks: Sequence[nn.Module], sparse: Sequence[Tensor]) -> Iterator[None]:
    """The gradients of the `sparse` tables list only the rows that were used."""
    whole, ids = nn.ModuleList(networks), {*map(id, sparse)}
    is_plain = all(e.is_cpu and e.dtype is torch.float32 for e in whole.parameters())
    modules = (
        whole.modules() if is_plain and not torch.is_autocast_enabled("cpu") else ()
    )
    made = [(each, _replacements(each, ids)) for each in modules]
    for module, methods in made:
        vars(module).update(methods)
    try:
        yield
    finally:
        for module, methods in made:
            for name in methods:
                delattr(module, name)


def _replacements(module: Any, sparse: Container[int]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if type(module) is Product:
        found["add"] = partial(_add, sparse)
    elif type(module) is Embedding:
        found["add_up"] = partial(_add_up, module.weight, sparse)
        if module.keep_rates is not None and module.training and module.is_fitting:
            found["kept"] = partial(_kept, _array(module.keep_rates))
    elif type(module) in (Bag, Ordered):
        if module.poolings == layers.POOLINGS and module.reads_count:
            found["pool"] = partial(_Pool.apply, float(module.stats.usual_length))
        if not module.summarise.dropout:
            found["forward"] = partial(_without_empty, module)
    if type(module) in (Bag, Ordered, Child):
        found["bounded"] = partial(_bounded, module)
    return {name: each for name, each in found.items() if name not in vars(module)}


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy(force=True))


def _kept(rates: Array, rows: Tensor, picks: Tensor | None = None) -> Tensor:
    own = _array(rows) if picks is None else _array(rows).take(_array(picks))
    out = np.empty(len(own), np.float32)
    compiled(layers.draw)(rates, own, int(torch.randint(2**62, ())), out)
    return torch.from_numpy(out)


class _AddRows(torch.autograd.Function):
    """`layers.add_rows` for each table, in place. The gradient takes the way back."""

    @staticmethod
    def forward(
        ctx: Any, total: Tensor, links: Any, sparse: Container[int], *tables: Tensor
    ) -> Tensor:
        ctx.mark_dirty(total)
        ctx.links, ctx.tables = links, [(e.shape, id(e) in sparse) for e in tables]
        out = total.numpy(force=True)
        for table, own in zip(tables, links, strict=True):
            compiled(layers.add_rows)((_array(table),), *own, out)
        return total

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        grad, needed = _array(grads[0]), ctx.needs_input_grad[3:]
        of_tables = (
            _of_table(grad, *table, *links) if is_needed else None
            for table, links, is_needed in zip(
                ctx.tables, ctx.links, needed, strict=True
            )
        )
        return grads[0], None, None, *of_tables


_add_rows: Any = _AddRows.apply


def _of_table(grad: Array, shape: torch.Size, is_sparse: bool, *links: Array) -> Tensor:
    targets, sources, factors = links
    firsts, places = renumber(sources) if is_sparse else (range(shape[0]), sources)
    out = np.zeros((len(firsts), shape[1]), np.float32)
    compiled(layers.add_rows)((grad,), places, targets, factors, out)
    if not is_sparse:
        return torch.from_numpy(out)
    rows, values = map(torch.from_numpy, (sources[firsts][None], out))
    return torch.sparse_coo_tensor(rows, values, shape, check_invariants=False)


def _add(sparse: Container[int], total: Tensor, parts: Sequence[Any]) -> Any:
    tables, links = [], []
    for each in parts:
        if isinstance(each, Tensor):
            total += each
            continue
        factors = layers.ONES if each.factors is None else _array(each.factors)
        tables.append(each.table)
        links.append((layers.IN_ORDER, _array(each.rows), factors))
    return _add_rows(total, links, sparse, *tables) if tables else total


def _add_up(table: Tensor, sparse: Container[int], *given: Tensor) -> Any:
    """The rows that were dropped need no work, and they are many of the rare ones."""
    offsets, rows, shares = map(_array, given)
    room = np.empty_like(rows), np.empty_like(rows), np.empty_like(shares)
    count = compiled(layers.thin)(offsets, rows, shares, room)
    total = torch.zeros(len(offsets) - 1, table.shape[1], dtype=table.dtype)
    return _add_rows(total, [[each[:count] for each in room]], sparse, table)


class _Pool(torch.autograd.Function):
    """`Bag.pool`, for the default poolings."""

    @staticmethod
    def forward(ctx: Any, usual: float, groups: Groups, items: Tensor) -> Any:
        sizes, dim = _array(groups.sizes), items.shape[1]
        ctx.inputs = _array(items), _array(groups.offsets), usual
        ctx.pooled = np.zeros((len(sizes), 3 * dim + sizes.shape[1]), np.float32)
        compiled(layers.pool)(ctx.pooled, *ctx.inputs, sizes)
        return torch.from_numpy(ctx.pooled), torch.from_numpy(ctx.pooled[:, :dim])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        out = np.empty_like(ctx.inputs[0])
        given = *map(_array, grads), np.empty((2, out.shape[1]), np.float32)
        compiled(layers.unpool)(out, *ctx.inputs, ctx.pooled, given)
        return None, None, torch.from_numpy(out)


def _bounded(holder: Holder, items: Tensor) -> Tensor:
    """Seldom is any too long, and then the division and its gradient can be spared."""
    is_long = items.detach().norm(dim=1) > holder.longest
    return Holder.bounded(holder, items) if is_long.any() else items


def _without_empty(bag: Bag, groups: Groups, children: Tensor | None = None) -> Part:
    """`Bag.forward`, with one row for all empty bags and one for all absent ones."""
    if len(sizes := _array(groups.sizes)) <= _FEWEST_EMPTY:
        return Bag.forward(bag, groups, children)
    is_full = (sizes[:, 0] > 0) | (sizes[:, 1] == 0)
    count = np.count_nonzero(is_full)
    if len(sizes) - count < max(_FEWEST_EMPTY, _EMPTY_SHARE * len(sizes)):
        return Bag.forward(bag, groups, children)
    full, offsets = np.flatnonzero(is_full), _array(groups.offsets)
    offsets = np.append(offsets[full], [offsets[-1]] * 3)
    rest = np.array([[0, 1, 0], [0, 1, 1]], np.float32)
    arrays = offsets, owners_of(offsets), np.concatenate([sizes[full], rest])
    fewer = Groups._make([*map(torch.from_numpy, arrays), groups.items])
    parts: Any = Bag.forward(bag, fewer, children)
    total = torch.addmm(parts[1], *parts[0]) if parts[1:] else torch.mm(*parts[0])
    places = count + sizes[:, 2].astype(np.int64)
    places[full] = np.arange(count)
    return Lookup(total, torch.from_numpy(places), None)
