"""Faster forms of the layers' irregular steps, for float32 on a CPU.

Each has a form in plain PyTorch beside its caller, which serves everywhere else.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array
from ..jit import compiled
from ..kernels import layers

_ONES = np.zeros(0, np.float32)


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
    return tensor.detach().contiguous().numpy()


def _call(function: Any, *arguments: Any) -> Tensor:
    """Without gradients, autograd's wrapping would take longer than the work."""
    run = function.apply if torch.is_grad_enabled() else function.compute
    result: Tensor = run(*arguments)
    return result


class _Function(torch.autograd.Function):
    """`compute` does the work, and leaves what `backward` needs on its `ctx`."""

    @classmethod
    def compute(cls, *arguments: Any) -> Tensor:
        result: Tensor = cls.forward(_NoContext(), *arguments)
        return result


class _NoContext:
    def mark_dirty(self, *tensors: Tensor) -> None:
        pass


def add_rows(total: Tensor, lookups: Sequence[Any]) -> Tensor:
    """Add each (table, rows, factors) look-up to `total`, in place."""
    picks = [(_array(r), _ONES if f is None else _array(f)) for _, r, f in lookups]
    return _call(_AddRows, total, picks, *(table for table, *_ in lookups))


class _AddRows(_Function):
    @staticmethod
    def forward(
        ctx: Any, total: Tensor, picks: list[tuple[Array, Array]], *tables: Tensor
    ) -> Tensor:
        out = total.detach().numpy()
        for table, pick in zip(tables, picks, strict=True):
            compiled(layers.add_rows)(out, _array(table), *pick)
        ctx.mark_dirty(total)
        ctx.picks, ctx.shapes = picks, [table.shape for table in tables]
        return total

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tables, source = [grad.new_zeros(shape) for shape in ctx.shapes], _array(grad)
        for table, pick in zip(tables, ctx.picks, strict=True):
            compiled(layers.add_rows_backward)(table.numpy(), source, *pick)
        return grad, None, *tables


def sum_runs(table: Tensor, rows: Tensor, offsets: Tensor, factors: Tensor) -> Tensor:
    return _call(_SumRuns, table, (_array(rows), _array(offsets), _array(factors)))


class _SumRuns(_Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, runs: tuple[Array, Array, Array]) -> Tensor:
        out = table.new_zeros(len(runs[1]) - 1, table.shape[1])
        compiled(layers.sum_runs)(out.numpy(), _array(table), *runs)
        ctx.runs, ctx.shape = runs, table.shape
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        table = grad.new_zeros(ctx.shape)
        compiled(layers.sum_runs_backward)(table.numpy(), _array(grad), *ctx.runs)
        return table, None


def summarise(items: Tensor, offsets: Tensor, usual: float, sizes: Tensor) -> Tensor:
    """Each row's mean, maximum, soft sum and `sizes`, side by side."""
    return _call(_Summarise, items, _array(offsets), usual, _array(sizes))


class _Summarise(_Function):
    @staticmethod
    def forward(
        ctx: Any, items: Tensor, offsets: Array, usual: float, sizes: Array
    ) -> Tensor:
        rows, dim = len(sizes), items.shape[1]
        out = items.new_empty(rows, 3 * dim + sizes.shape[1])
        winners = np.empty((rows, dim), np.int32)
        factors = np.empty((rows, 2), np.float32)
        compiled(layers.summarise)(
            out.numpy(), winners, factors, _array(items), offsets, usual, sizes
        )
        ctx.saved, ctx.shape = (winners, factors, offsets), items.shape
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        items = grad.new_empty(ctx.shape)
        compiled(layers.summarise_backward)(items.numpy(), _array(grad), *ctx.saved)
        return items, None, None, None
