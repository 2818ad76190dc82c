"""`fit`: from a model and its data to the training loop."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.batch import BaseBatch
from ...model import BaseModel
from ...nn.bags import Holder
from ...nn.inputs import ListFeatures
from ...nn.network import twin
from ...nn.preparing import Prepared
from ...schema.errors import UsageError
from ..explain.histograms import profile
from ..migrate import additions
from . import checks, schedule, streaming
from .distributed import current_ranks
from .early_stopping import Epoch
from .loop import Loop
from .objective import Objective
from .options import FitOptions
from .plans import Plan, Planning
from .processes import Ranks
from .randomness import seeded
from .survey import in_memory

# A batch, or a Dataset.
Data = Iterable[BaseBatch]


def fit(model: BaseModel, data: Data, valid: Data | None, **given: Any) -> list[Epoch]:
    """First calibrates whatever has not been. In a process group, all ranks call it."""
    options = FitOptions(**given)
    if valid is not None and options.split_by_time is not None:
        raise UsageError("give either validation data or a time to split by")
    ranks, rng = current_ranks(), np.random.default_rng(options.seed % 2**64)
    with seeded(options.seed, next(model.parameters()).device):
        plan = _plan(model, data, valid, options.split_by_time, rng, ranks)
        with additions.frozen(model):
            loop = Loop(model, plan, options, rng, ranks)
            try:
                return loop.run()
            finally:
                model.provenance["epochs"] = loop.history()


def _plan(
    model: BaseModel,
    data: Data,
    valid: Data | None,
    by_time: str | None,
    rng: np.random.Generator,
    ranks: Ranks,
) -> Plan:
    data, survey = in_memory(model, data, ranks)
    valid = None if valid is None else in_memory(model, valid, ranks)[0]
    examples = model.examples_of(data)
    additions.calibrate_new_heads(model, examples)
    held_out = None if valid is None else model.examples_of(valid)
    checks.require_something_to_learn(model.heads, examples, held_out)
    additions.calibrate_new_fields(model, examples)
    model.provenance["profile"] = profile(model, examples)
    if ranks.is_first:
        checks.warn_of_leaks(model.heads, examples, model.masked)

    ranks.unify(model)
    objective = None if survey else Objective.of(model, data)
    if not (state := model.training_state).is_fitted:
        count = model.config.members or _members_for(model, objective)
        model.set_state(replace(state, is_fitted=True, members=count))
        ranks.unify(model)
    validation = None if valid is None else Objective.of(model, valid)
    planning = Planning(len(model.networks), validation, by_time, rng, ranks)
    if objective:
        return planning.in_memory(examples, objective)
    assert survey is not None
    return streaming.plan(
        planning, survey, lambda each: Objective.of(model, model.batch_class(each))
    )


def _members_for(model: BaseModel, objective: Objective | None) -> int:
    # A network that the user has changed is not for us to dilute.
    if (
        objective is None
        or model.custom_encoders
        or not all(each.requires_grad for each in model.parameters())
    ):
        return 1
    plain = twin(model.network, model.schema, model.config, {})
    if plain.state_dict().keys() != model.network.state_dict().keys():
        return 1
    prepared = objective.prepared
    return schedule.members_for(objective.labelled(), lambda r: _work(prepared, r))


def _work(prepared: Prepared, records: Any) -> int:
    """What a minibatch costs, in rows. Each call of a layer counts as some."""
    masked, total = prepared.masked, 0
    for type_, _, rows, _ in masked.forest.walk(records, masked.modules):
        total += len(rows)
        for field, module in masked.by_type[type_].items():
            total += 400 if isinstance(module, Holder) else 50
            if isinstance(features := prepared.features.get(field), ListFeatures):
                offsets = features.lists.offsets
                total += int((offsets[rows + 1] - offsets[rows]).sum())
    return max(total, 1)
