"""Which examples `fit` learns from, and which it judges by."""

from typing import NamedTuple

import numpy as np

from ..examples import validation
from ..examples.examples import Examples
from .feeds import Feed, InMemory
from .judging import Judge
from .objective import Objective
from .ranks import Ranks


class Plan(NamedTuple):
    feed: Feed
    judge: Judge


class Planning(NamedTuple):
    members: int
    # The validation data, if the user gave any.
    valid: Objective | None
    split_by_time: str | None
    rng: np.random.Generator
    ranks: Ranks

    def judge_by(self, valid: Objective) -> Judge:
        return Judge(valid, [valid.labelled()] * self.members)

    def in_memory(self, examples: Examples, objective: Objective) -> Plan:
        labelled = objective.labelled()
        if self.valid:
            training, judge = [labelled] * self.members, self.judge_by(self.valid)
        else:
            splits = validation.split(
                examples,
                labelled,
                objective.strata(),
                self.members,
                self.rng,
                self.split_by_time,
            )
            training = [each for each, _ in splits]
            judge = Judge(objective, [each for _, each in splits])
        own = slice(self.ranks.number, None, self.ranks.count)
        return Plan(InMemory(objective, training, own), judge)
