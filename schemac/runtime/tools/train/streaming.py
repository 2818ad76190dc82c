"""Feeding the training loop from a dataset, a buffer at a time."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array
from ...nn.heads import Head
from ...schema.errors import UsageError, counted, note
from .dataset import BaseDataset, Part
from .minibatches import Buffer
from .objective import Objective
from .plans import Plan, Planning
from .processes import Ranks
from .shards import Shard
from .survey import Survey, holding_places


@dataclass(frozen=True)
class Streamed:
    dataset: BaseDataset[Any]
    objective_of: Callable[[Examples], Objective]
    heads: Sequence[Head]
    ranks: Ranks
    members: int
    # The examples below this place are for validation.
    held_below: float
    # How many are left that have a label.
    size: int

    def digest(self) -> int:
        return sum(self.dataset.sizes)

    def buffers(self, steps: int, rng: np.random.Generator) -> Iterator[Buffer]:
        # The next buffer is read and featurised while this one trains.
        own = np.random.default_rng([int(rng.integers(2**63)), self.ranks.number])
        return _ahead(self._read(self.size / steps / self.ranks.count, own))

    def _read(self, batch_size: float, rng: np.random.Generator) -> Iterator[Buffer]:
        shard = Shard(self.ranks.number, self.ranks.count)

        def is_wanted(part: Part) -> Array:
            has_label = np.zeros(len(part.examples), bool)
            for head in self.heads:
                has_label[head.labels(part.examples).records] = True
            return has_label & (holding_places(part) >= self.held_below)

        for examples in self.dataset.buffers(shard, rng, is_wanted):
            objective = self.objective_of(examples)
            if len(labelled := objective.labelled()):
                steps = min(max(round(len(labelled) / batch_size), 1), len(labelled))
                yield Buffer.shuffled(objective, [labelled] * self.members, steps, rng)
            del examples, objective


def plan(
    planning: Planning, survey: Survey, objective_of: Callable[[Examples], Objective]
) -> Plan:
    if planning.split_by_time is not None:
        raise UsageError(
            "splitting by time needs the data in memory; when streaming, give the "
            "latest files as validation data"
        )
    note(f"Streaming {counted(survey.examples, 'example')}.")
    valid, held, size = planning.valid, 0.0, survey.labelled
    if valid is None:
        valid, held = objective_of(survey.held), survey.held_below
        size -= len(survey.held)
        if not len(survey.held):
            note("Nothing is held out for validation, as that would split a key.")
    members, ranks = planning.members, planning.ranks
    minibatches = Streamed(
        survey.dataset, objective_of, valid.heads, ranks, members, held, size
    )
    return Plan(minibatches, planning.validator_for(valid))


def _ahead(items: Iterator[Buffer]) -> Iterator[Buffer]:
    """The same items, each made in another thread while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(list, itertools.islice(items, 1))
        while box := future.result():
            future = pool.submit(list, itertools.islice(items, 1))
            yield box.pop()
