"""What happens to the weights at each step: AdamW, pruning and averaging."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from ...data.columns import Array, renumber
from ...jit import compiled
from ...kernels import layers
from ...leaves.number import Number
from ...leaves.vocabulary import Embedding
from ...nn.product import Encoder
from .schedule import LEARNING_RATE, Schedule

# Weight decay makes a step's effect fade over about this many epochs, so it is stronger
# on small data.
_MEMORY = 25
# A value moves only its own row of a table, so tables take larger steps, with little
# decay. On small data, only those do whose rare rows are dropped at random.
_TABLE_RATE, _TABLE_DECAY = 6, 0.05
# On a pretrained network only the heads start from nothing, so they take larger steps:
# so many times as large, up to a rate.
_HEAD_SHARE, _HEAD_RATE = 50, 0.05
# The average reaches back over about a fifth of the steps so far.
_AVERAGING_POWER = 4
# Pruning and averaging are done once in this many steps.
_EVERY = 4
# A type with more numbers than this probably has some that are only noise.
_FEW_NUMBERS = 8
_PRUNING = 0.8
# On a CPU, updating all of a table with more rows than this would dominate a step.
_LARGE = 4096


def is_large(table: Embedding) -> bool:
    return table.keep_rates is not None and len(table.weight) > _LARGE


def _entries(grad: Tensor) -> tuple[Array, Array]:
    """A sparse gradient's rows, which may repeat, and their values."""
    try:
        # The public way sorts them first, which takes longer than the whole update.
        rows, values = grad._indices(), grad._values()
    except AttributeError:
        rows, values = grad.coalesce().indices(), grad.coalesce().values()
    return rows[0].contiguous().numpy(), values.contiguous().numpy()


class _Adam:
    """torch's fused AdamW. Its `Optimizer` would add a millisecond to every step."""

    def __init__(
        self, parameters: list[nn.Parameter], share: float, decay: float
    ) -> None:
        self.parameters, self.share, self.decay = parameters, share, decay
        self.moments: dict[int, tuple[Tensor, Tensor]] = {}

    def step(self, rate: float, number: int) -> None:
        rows = []
        for index, each in enumerate(self.parameters):
            grad, each.grad = each.grad, None
            if grad is None:
                continue
            if index not in self.moments:
                self.moments[index] = torch.zeros_like(each), torch.zeros_like(each)
            rows.append((each, grad, *self.moments[index]))
        if not rows:
            return
        weights, grads, means, squares = map(list, zip(*rows, strict=True))
        # Each is counted up before it is used.
        counts = torch.full((len(rows),), number - 1.0, device=weights[0].device)
        adamw(
            *(weights, grads, means, squares, [], list(counts.unbind())),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=math.exp(layers.LOG_DECAY),
            lr=rate * self.share,
            weight_decay=self.decay,
            eps=1e-8,
            maximize=False,
        )


class _SparseState:
    """Adam for the rows that a step used, with what momentum would add paid at once."""

    def __init__(self, table: nn.Parameter) -> None:
        self.table = table
        self.squares = np.zeros(table.shape, np.float32)
        self.last_steps = np.zeros(len(table), np.int64)

    def step(self, rate: float, number: int) -> None:
        assert self.table.grad is not None
        (rows, values), self.table.grad = _entries(self.table.grad), None
        firsts, places = renumber(rows)
        if len(firsts) < len(rows):
            sums = np.zeros((len(firsts), values.shape[1]), np.float32)
            compiled(layers.add_rows)(
                (values,), places, layers.IN_ORDER, layers.ONES, sums
            )
            rows, values = rows[firsts], sums
        state = self.table.detach().numpy(), self.squares, self.last_steps
        compiled(layers.update_rows)(*state, rows, values, rate, number)


class Optimiser:
    def __init__(
        self, model: nn.Module, schedule: Schedule, merged: Sequence[Any] = ()
    ) -> None:
        """The parameters of the `merged` modules take the place of their `parts`."""
        self.schedule = schedule
        self.steps = self._averaged_at = 0
        whole = nn.ModuleList([model, *merged])
        parts = {each for own in merged for each in own.parts}
        tables = [each for each in whole.modules() if isinstance(each, Embedding)]
        self._tables = [
            each.weight
            for each in tables
            if each.keep_rates is not None or not schedule.is_small
        ]
        self.large = [
            e.weight
            for e in model.modules()
            if isinstance(e, Embedding) and is_large(e)
        ]
        self._sparse: dict[nn.Parameter, _SparseState] = {}
        steps = _MEMORY * max(schedule.steps, 4)
        decay = 1 / (LEARNING_RATE * steps)
        trained = [each for each in whole.parameters() if each not in parts]
        self._groups = _parameter_groups(
            model, trained, set(self._tables), decay, schedule.learning_rate
        )
        self._weights = [p.detach() for each in self._groups for p in each.parameters]
        self.means = [each.clone() for each in self._weights]
        self._prunable = list(_prunable(model))

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients, and clear them."""
        rate = self.schedule.rate_at(self.steps)
        self.steps += 1
        for table in self.large:
            if table.grad is not None and table.grad.is_sparse:
                if table not in self._sparse:
                    self._sparse[table] = _SparseState(table)
                self._sparse[table].step(rate * _TABLE_RATE, self.steps)
        for group in self._groups:
            group.step(rate, self.steps)
        if self.steps % _EVERY == 0:
            self._prune(_EVERY * rate)
            for table in self._sparse:
                table.detach().mul_(1 - _EVERY * rate * _TABLE_RATE * _TABLE_DECAY)
            self._update_means()

    def state(self) -> dict[str, Tensor]:
        """All that `adopt` needs to carry on in the same way."""
        state = {"steps": torch.tensor([self.steps, self._averaged_at])}
        for index, pair in enumerate(zip(self._weights, self.means, strict=True)):
            state[f"weights/{index}"] = torch.stack(pair)
        for number, group in enumerate(self._groups):
            for index, moments in group.moments.items():
                state[f"moments/{number}/{index}"] = torch.stack(moments)
        for index, table in enumerate(self._tables):
            if sparse := self._sparse.get(table):
                state[f"squares/{index}"] = torch.from_numpy(sparse.squares)
                state[f"last_steps/{index}"] = torch.from_numpy(sparse.last_steps)
        return state

    def adopt(self, state: Mapping[str, Tensor]) -> None:
        self.steps, self._averaged_at = state["steps"].tolist()
        for index, weight in enumerate(self._weights):
            weight.copy_(state[f"weights/{index}"][0])
            self.means[index].copy_(state[f"weights/{index}"][1])
        for number, group in enumerate(self._groups):
            for index, each in enumerate(group.parameters):
                if (moments := state.get(f"moments/{number}/{index}")) is not None:
                    mean, square = (part.to(each.device, copy=True) for part in moments)
                    group.moments[index] = mean, square
        for index, table in enumerate(self._tables):
            if f"squares/{index}" in state:
                sparse = self._sparse[table] = _SparseState(table)
                sparse.squares[:] = state[f"squares/{index}"].numpy()
                sparse.last_steps[:] = state[f"last_steps/{index}"].numpy()

    def average(self) -> list[Tensor]:
        """A running mean of the weights, which does better than any one step's."""
        self._update_means()
        return [each.clone() for each in self.means]

    def restore(self, weights: list[Tensor]) -> None:
        for own, given in zip(self._weights, weights, strict=True):
            own.copy_(given)

    @contextmanager
    def trying(self, weights: list[Tensor]) -> Iterator[None]:
        current = [each.clone() for each in self._weights]
        self.restore(weights)
        try:
            yield
        finally:
            self.restore(current)

    def _update_means(self) -> None:
        share = _AVERAGING_POWER * (self.steps - self._averaged_at) / self.steps
        for mean, weight in zip(self.means, self._weights, strict=True):
            mean.lerp_(weight, min(share, 1))
        self._averaged_at = self.steps

    def _prune(self, rate: float) -> None:
        """Shrink each number's projection by about what pure noise would add to it.

        This is a group lasso. Under Adam, a weight that only fits the sample's noise
        drifts by the rate over the square root of the minibatches in an epoch.
        """
        drift = rate / math.sqrt(self.schedule.steps)
        for strength, weights, sizes in self._prunable:
            norms = torch.stack([each.norm() for each in weights]).clamp(min=1e-12)
            factors = (1 - strength * drift * sizes / norms).clamp(min=0)
            for weight, factor in zip(weights, factors.unbind(), strict=True):
                weight.mul_(factor)


def _prunable(model: nn.Module) -> Iterator[tuple[float, list[Tensor], Tensor]]:
    for encoder in model.modules():
        if not isinstance(encoder, Encoder):
            continue
        numbers = [each for each in encoder.children() if isinstance(each, Number)]
        weights = [e.weight.detach() for e in numbers if e.weight.requires_grad]
        if len(weights) > _FEW_NUMBERS:
            sizes = weights[0].new_tensor([each.numel() for each in weights]).sqrt()
            yield _PRUNING * (1 - _FEW_NUMBERS / len(weights)), weights, sizes


def _parameter_groups(
    model: Any,
    parameters: Sequence[nn.Parameter],
    tables: Container[nn.Parameter],
    decay: float,
    rate: float,
) -> list[_Adam]:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    heads = {*model.heads.parameters()} if model.training_state.is_pretrained else ()
    of_heads = min(_HEAD_SHARE, max(_HEAD_RATE / rate, 1))
    for each in parameters:
        if each.requires_grad and each.numel():
            share = of_heads if each in heads else 1
            settings = (share, decay / share if each.ndim > 1 else 0)
            if each in tables:
                settings = _TABLE_RATE, _TABLE_DECAY
            groups.setdefault(settings, []).append(each)
    return [_Adam(own, *settings) for settings, own in groups.items()]
