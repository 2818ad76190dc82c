"""Faster forms of the layers' irregular steps, for float32 on a CPU.

Each has a form in plain PyTorch beside its caller, which serves everywhere else.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy, nn

from ..arrays import Array, renumber
from ..jit import compiled
from ..kernels import layers
from .prepared import Groups

# For `layers.add_rows`.
IN_ORDER, ONES = np.zeros(0, np.int64), np.zeros(0, np.float32)


def applies(tensor: Tensor) -> bool:
    """Whether the kernels can read the tensor, and nothing is tracing the code."""
    return (
        tensor.is_cpu
        and tensor.dtype is torch.float32
        and not torch.compiler.is_compiling()
        and not torch.is_autocast_enabled("cpu")
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._get_tracing_state()
    )


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy())


def _zeros(*shape: int) -> Array:
    return np.zeros(shape, np.float32)


def _call(function: Any, *arguments: Any) -> Any:
    """Without gradients, autograd's wrapping would take longer than the work."""
    if torch.is_grad_enabled():
        return function.apply(*arguments)
    return function.forward(_NoContext(), *arguments)


class _NoContext:
    def mark_dirty(self, *tensors: Tensor) -> None:
        pass

    def save_for_backward(self, *tensors: Tensor) -> None:
        pass


def _refuse_second_order() -> None:
    if torch.is_grad_enabled():
        raise RuntimeError("for second derivatives on a CPU, use model.double()")


def kept(rates: Tensor, rows: Tensor) -> Tensor:
    draws = torch.rand(len(rows))
    compiled(layers.thin)(draws.numpy(), _array(rates), _array(rows))
    return draws


def activate(total: Tensor, bias: Tensor, lookups: Sequence[Any]) -> Tensor:
    """Add the bias and each (table, rows, factors) look-up, and rectify, in place."""
    picks = [(_array(r), ONES if f is None else _array(f)) for _, r, f in lookups]
    tables = [table for table, *_ in lookups]
    result: Tensor = _call(_Activate, total, bias, picks, *tables)
    return result


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        total: Tensor,
        bias: Tensor,
        picks: list[tuple[Array, Array]],
        *tables: Tensor,
    ) -> Tensor:
        out = total.numpy()
        for table, pick in zip(tables, picks, strict=True):
            compiled(layers.add_rows)(out, IN_ORDER, _array(table), *pick)
        compiled(layers.activate)(out, _array(bias))
        ctx.mark_dirty(total)
        ctx.save_for_backward(total)
        ctx.picks, ctx.shapes = picks, [table.shape for table in tables]
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _refuse_second_order()
        total, bias = _before_activation(grad, ctx.saved_tensors[0])
        tables = [_zeros(*shape) for shape in ctx.shapes]
        for table, (rows, factors) in zip(tables, ctx.picks, strict=True):
            compiled(layers.add_rows)(table, rows, total, IN_ORDER, factors)
        return from_numpy(total), from_numpy(bias), None, *map(from_numpy, tables)


def _before_activation(grad: Tensor, result: Tensor) -> tuple[Array, Array]:
    """The gradients of the sum and of the bias."""
    out = result.numpy()
    total, bias = np.empty_like(out), _zeros(out.shape[1])
    compiled(layers.activate_backward)(total, bias, _array(grad), out)
    return total, bias


def sum_rows(
    table: Tensor,
    rows: Tensor,
    factors: Tensor,
    owners: Tensor,
    count: int,
    sparse: bool,
) -> Tensor:
    """For each of `count` owners, the sum of its rows times their factors."""
    picks = _array(rows), _array(factors), _array(owners)
    result: Tensor = _call(_SumRows, table, picks, count, sparse)
    return result


class _SumRows(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, table: Tensor, picks: tuple[Array, ...], count: int, sparse: bool
    ) -> Tensor:
        (rows, factors, owners), source = picks, _array(table)
        out = _zeros(count, source.shape[1])
        compiled(layers.add_rows)(out, owners, source, rows, factors)
        ctx.picks, ctx.shape, ctx.sparse = picks, source.shape, sparse
        return from_numpy(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _refuse_second_order()
        (rows, factors, owners), (size, width) = ctx.picks, ctx.shape
        if ctx.sparse:
            used, rows = renumber(rows, size)
        sums = _zeros(len(used) if ctx.sparse else size, width)
        compiled(layers.add_rows)(sums, rows, _array(grad), owners, factors)
        table = from_numpy(sums)
        if ctx.sparse:
            table = torch.sparse_coo_tensor(
                from_numpy(used[None]), table, ctx.shape, check_invariants=False
            )
        return table, None, None, None


def pool(
    items: Array, offsets: Array, usual: float, sizes: Array, bypass: Array
) -> tuple[Array, Array, Array, Array]:
    """The results of `layers.pool`, in its order."""
    rows, dim = len(sizes), items.shape[1]
    results = (
        np.empty((rows, 3 * dim + sizes.shape[1]), np.float32),
        np.empty((rows, dim), np.float32),
        np.empty((rows, dim), np.int32),
        np.empty((rows, 2), np.float32),
    )
    compiled(layers.pool)(*results, items, offsets, usual, sizes, bypass)
    return results


def summarise(
    items: Tensor, groups: Groups, usual: float, layer: nn.Linear, bypass: Tensor
) -> tuple[Tensor, Tensor]:
    """A default bag: its poolings through `layer`, and its mean times `bypass`."""
    bags = _array(groups.offsets), usual, _array(groups.sizes)
    summary, around = _call(_Summarise, items, layer.weight, layer.bias, bypass, bags)
    return summary, around


class _Summarise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        items: Tensor,
        weight: Tensor,
        bias: Tensor,
        bypass: Tensor,
        bags: tuple[Array, float, Array],
    ) -> tuple[Tensor, Tensor]:
        pooled, around, *saved = pool(_array(items), *bags, _array(bypass))
        summary = torch.mm(from_numpy(pooled), weight.T)
        compiled(layers.activate)(summary.numpy(), _array(bias))
        ctx.save_for_backward(summary, weight, bypass)
        ctx.pooled, ctx.saved, ctx.shape = pooled, (*saved, bags[0]), items.shape
        return summary, from_numpy(around)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, around: Tensor) -> tuple[Tensor | None, ...]:
        _refuse_second_order()
        summary, weight, bypass = ctx.saved_tensors
        total, bias = map(from_numpy, _before_activation(grad, summary))
        items, gains = np.empty(ctx.shape, np.float32), _zeros(ctx.shape[1])
        grads = torch.mm(total, weight).numpy(), _array(around)
        compiled(layers.pool_backward)(
            items, gains, *grads, ctx.pooled, *ctx.saved, _array(bypass)
        )
        weight = torch.mm(total.T, from_numpy(ctx.pooled))
        return from_numpy(items), weight, bias, from_numpy(gains), None
