"""The processes that train together. This is the usual case, of only one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn

from ...data.columns import Array
from .minibatches import Step

T = TypeVar("T")
# Sets the gradients, given this rank's step and its share of all the ranks' examples.
# It returns this rank's part of the mean loss.
Stepping = Callable[[Step | None, Array], Tensor]


class Ranks:
    number, count = 0, 1

    @property
    def is_first(self) -> bool:
        return self.number == 0

    def sums(self, values: Sequence[float]) -> list[float]:
        return list(values)

    def gather(self, value: T) -> list[T]:
        return [value]

    def by_first(self, work: Callable[[], T]) -> T:
        """The first rank does the work, and all get its result."""
        return work()

    def unify(self, model: nn.Module) -> None:
        """Give every rank the first one's calibration and weights."""

    @contextmanager
    def stepping(
        self, model: nn.Module, networks: Sequence[nn.Module]
    ) -> Iterator[Stepping]:
        def run(step: Step | None, shares: Array) -> Tensor:
            assert step is not None
            objective, losses = step.buffer.objective, []
            for network, records in zip(networks, step.records, strict=True):
                loss = objective.loss_of(network, records)
                torch.autograd.backward(loss)
                losses.append(loss.detach())
            return torch.stack(losses).mean() if losses[1:] else losses[0]

        yield run
