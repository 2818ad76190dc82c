"""Feeding the training loop from a dataset, a buffer at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import UsageError, counted, note
from ..examples import validation
from ..examples.examples import Examples
from ..fitting.feeds import Lot
from ..fitting.objective import Objective
from ..fitting.plans import Plan, Planning
from ..fitting.ranks import Ranks
from ..reading.shards import Shard
from ..threads import ahead
from .dataset import BaseDataset
from .survey import Survey, places_of


@dataclass(frozen=True)
class Streamed:
    dataset: BaseDataset[Any]
    objective_of: Callable[[Examples], Objective]
    ranks: Ranks
    members: int
    # The examples below this place are for validation.
    held_below: float
    # About how many are left that have a label.
    size: int

    def lots(self, steps: int, rng: np.random.Generator) -> Iterator[Lot]:
        # The next lot is read and featurised while this one trains.
        own = np.random.default_rng([int(rng.integers(2**63)), self.ranks.number])
        return ahead(self._lots(self.size / steps / self.ranks.count, own))

    def _lots(self, batch_size: float, rng: np.random.Generator) -> Iterator[Lot]:
        shard = Shard(self.ranks.number, self.ranks.count)
        for examples in self.dataset._lots(
            shard, rng, lambda part: places_of(part) >= self.held_below
        ):
            objective = self.objective_of(examples)
            if len(labelled := objective.labelled()):
                steps = min(max(round(len(labelled) / batch_size), 1), len(labelled))
                yield Lot.shuffled(objective, [labelled] * self.members, steps, rng)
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
    valid, held = planning.valid, 0.0
    drawn = survey.sample.take(np.flatnonzero(survey.places < survey.limit))
    objective = objective_of(drawn)
    if valid is None:
        # The share that would be held out in memory, as far as the sample reaches.
        held = min(validation.SHARE, validation.MOST / survey.examples, survey.limit)
        valid = objective_of(drawn.take(np.arange((survey.places < held).sum())))
    share = max(len(objective.labelled()), 1) / max(len(drawn), 1)
    size = max(round(survey.examples * share * (1 - held)), 1)
    feed = Streamed(
        survey.dataset, objective_of, planning.ranks, planning.members, held, size
    )
    return Plan(feed, planning.judge_by(valid))
