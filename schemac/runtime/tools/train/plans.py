"""Which examples `fit` learns from, and which it judges by."""

from typing import NamedTuple

import numpy as np

from ...data.batch import Examples
from . import validation
from .early_stopping import Validator
from .minibatches import InMemory, Minibatches
from .objective import Objective
from .processes import Ranks


class Plan(NamedTuple):
    minibatches: Minibatches
    validator: Validator


class Planning(NamedTuple):
    members: int
    # The validation data, if the user gave any.
    valid: Objective | None
    split_by_time: str | None
    rng: np.random.Generator
    ranks: Ranks

    def validator_for(self, valid: Objective) -> Validator:
        return Validator(valid, [valid.labelled()] * self.members)

    def in_memory(self, examples: Examples, objective: Objective) -> Plan:
        labelled = objective.labelled()
        if self.valid:
            training, validator = [labelled] * self.members, self.validator_for(
                self.valid
            )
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
            validator = Validator(objective, [each for _, each in splits])
        own = slice(self.ranks.number, None, self.ranks.count)
        return Plan(InMemory(objective, training, own), validator)
