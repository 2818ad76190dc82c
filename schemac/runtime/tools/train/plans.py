"""Which examples `fit` learns from, and which it judges by."""

from typing import NamedTuple

import numpy as np

from ...data.batch import Examples
from ...schema.errors import counted, note
from . import validation
from .early_stopping import Validator
from .minibatches import InMemory, Minibatches
from .objective import Objective
from .places import Placing
from .processes import Ranks


class Plan(NamedTuple):
    minibatches: Minibatches
    validator: Validator
    # What the trees and the linear model learn from: all the data, or a sample.
    examples: Examples
    # After a split by time: a last epoch, with the examples that were held out.
    ending: "Plan | None" = None


class Planning(NamedTuple):
    members: int
    # The validation data, if the user gave any.
    valid: Objective | None
    split_by_time: str | None
    placing: Placing
    # The share of the places that a member holds out.
    share: float
    rng: np.random.Generator
    ranks: Ranks

    def validator_for(self, valid: Objective) -> Validator:
        return Validator(valid, [valid.labelled()] * self.members)

    def in_memory(self, examples: Examples, objective: Objective) -> Plan:
        labelled = objective.labelled()
        own = slice(self.ranks.number, None, self.ranks.count)

        def plan(splits: list[validation.Split]) -> Plan:
            training, held = zip(*splits, strict=True)
            minibatches = InMemory(objective, training, own)
            return Plan(minibatches, Validator(objective, held), examples)

        if self.valid:
            minibatches = InMemory(objective, [labelled] * self.members, own)
            return Plan(minibatches, self.validator_for(self.valid), examples)
        field = self.split_by_time or ("cutoff" if "cutoff" in examples.facts else None)
        if not (split := field and validation.by_time(examples, labelled, field)):
            parts = examples, labelled, self.placing, self.share, self.members
            return plan(validation.by_place(*parts))
        note(f"Validating on the {counted(len(split.held), 'latest example')}.")
        # Earlier ones go with them, lest the model forget all but the latest.
        earlier = self.rng.permutation(split.training)[: 2 * len(split.held)]
        last = validation.Split(np.append(earlier, split.held), labelled[:0])
        return plan([split] * self.members)._replace(ending=plan([last] * self.members))
