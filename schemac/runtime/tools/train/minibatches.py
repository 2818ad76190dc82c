"""Where an epoch's minibatches come from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ...data.columns import Array
from .objective import Objective


class Buffer(NamedTuple):
    """Examples that are in memory together."""

    objective: Objective
    # For each member, the examples that it learns from.
    training: Sequence[Array]
    # For each step, each member's examples.
    minibatches: Sequence[Sequence[Array]]

    @classmethod
    def shuffled(
        cls,
        objective: Objective,
        training: Sequence[Array],
        steps: int,
        rng: np.random.Generator,
    ) -> Buffer:
        parts = [np.array_split(rng.permutation(each), steps) for each in training]
        return cls(objective, training, list(zip(*parts, strict=True)))


class Step(NamedTuple):
    buffer: Buffer
    records: Sequence[Array]


class Minibatches(Protocol):
    @property
    def size(self) -> int:
        """The examples that a member learns from in an epoch."""

    def digest(self) -> int:
        """It differs for other data, as far as that shows without reading it."""

    def buffers(self, steps: int, rng: np.random.Generator) -> Iterator[Buffer]:
        """This rank's part of one epoch, which has about `steps` minibatches."""


@dataclass(frozen=True)
class InMemory:
    """Every rank has all the examples, and takes its part of each minibatch."""

    objective: Objective
    training: Sequence[Array]
    own: slice

    @property
    def size(self) -> int:
        return min(map(len, self.training))

    def digest(self) -> int:
        return self.objective.digest()

    def buffers(self, steps: int, rng: np.random.Generator) -> Iterator[Buffer]:
        buffer = Buffer.shuffled(self.objective, self.training, steps, rng)
        parts = [[each[self.own] for each in step] for step in buffer.minibatches]
        yield buffer._replace(minibatches=parts)


def steps_of(buffers: Iterator[Buffer]) -> Iterator[Step]:
    for buffer in buffers:
        yield from (Step(buffer, records) for records in buffer.minibatches)
