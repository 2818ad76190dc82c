"""`fit`: from a model and its data to the training loop."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ...blend.parts import Blend, BlendStats
from ...data.batch import BaseBatch, Examples
from ...model import BaseModel
from ...nn.bags import Holder
from ...nn.inference import Outputs
from ...nn.inputs import ListFeatures
from ...nn.network import twin
from ...nn.preparing import Prepared
from ...schema.errors import UsageError, note
from ..explain.histograms import profile
from ..migrate import additions
from . import checks, schedule, streaming, validation
from .decisions import Decided, Deciding
from .distributed import current_ranks
from .early_stopping import Epoch, Validator
from .loop import Interrupted, Loop
from .objective import Objective
from .options import FitOptions
from .places import Placing
from .plans import Plan, Planning
from .processes import Ranks
from .randomness import seeded
from .survey import in_memory
from .weights import Weighing

# The last epoch after a split by time has this share of the learning rate.
_ENDING_RATE = 0.3
# A higher rate would soon forget what pretraining learned.
_PRETRAINED_RATE = 1e-3
# A batch, or a Dataset.
Data = Iterable[BaseBatch]
# From the network's outputs for the held-out examples, a blend and its outputs.
Blender = Callable[[Plan, Outputs], tuple[BlendStats, Outputs]]


def fit(model: BaseModel, data: Data, valid: Data | None, **given: Any) -> list[Epoch]:
    """First calibrates whatever has not been. In a process group, all ranks call it."""
    options = FitOptions(**given)
    if valid is not None and options.split_by_time is not None:
        raise UsageError("give either validation data or a time to split by")
    ranks, rng = current_ranks(), np.random.default_rng(options.seed % 2**64)
    deciding = Deciding(model, options)
    with seeded(options.seed, next(model.parameters()).device):
        plan = _plan(model, data, valid, options, rng, ranks)
        ranks.by_first(lambda: deciding.check(plan.validator))
        if model.training_state.is_pretrained and not options.learning_rate:
            options = replace(options, learning_rate=_PRETRAINED_RATE)
        blender, model.decoders = _blender(model, options), {}
        with additions.frozen(model):
            loop = Loop(model, plan, options, rng, ranks)
            try:
                history = loop.run()
            finally:
                model.provenance["epochs"] = loop.history()
            # Before the last epoch learns from what was held out.
            blend, decided = ranks.by_first(
                lambda: _conclude(model, plan, blender, deciding)
            )
            if plan.ending:
                batch_size = math.ceil(plan.minibatches.size / loop.schedule.steps)
                rate = _ENDING_RATE * loop.schedule.learning_rate
                last = FitOptions(1, batch_size, rate, options.seed, progress=False)
                Loop(model, plan.ending, last, rng, ranks).run()
            model.blend.adopt(blend)
            model.set_state(replace(model.training_state, decisions=decided.by_target))
            if decided.missed:
                raise decided.missed[0]
            return history


def _conclude(
    model: BaseModel, plan: Plan, blender: Blender, deciding: Deciding
) -> tuple[BlendStats, Decided]:
    try:
        blend, outputs = blender(plan, _held_out_outputs(model, plan.validator))
        return blend, deciding.decide(plan, outputs)
    except KeyboardInterrupt:
        raise Interrupted from None


def _held_out_outputs(model: BaseModel, validator: Validator) -> Outputs:
    if not len(validator.records):
        return {}
    if model.overrides("forward", "embed"):
        held = model.batch_class(validator.objective.examples.view(validator.records))
        return model.infer(held, model.heads)
    return validator.outputs(model.networks[: validator.members])


def _blender(model: BaseModel, options: FitOptions) -> Blender:
    """It takes the model's blend away, and later gives the one to adopt."""
    earlier, model.blend = model.blend, Blend()
    if model.overrides("loss", "forward", "embed") or not options.blend:
        return lambda _, outputs: (BlendStats(), outputs)
    # LightGBM takes seconds to import, which the other commands should not pay.
    from ..blend import fitting, rows

    def blend(plan: Plan, outputs: Outputs) -> tuple[BlendStats, Outputs]:
        validator, seed = plan.validator, options.seed % 2**31
        if not outputs:
            return BlendStats._make(earlier.stats), outputs
        held = rows.HeldOut(validator.objective.examples, validator.held_out, outputs)
        own = rows.Rows(model, plan.examples, held, seed)
        return fitting.fit(own, model.heads, earlier, seed), own.blended

    return blend


def _plan(
    model: BaseModel,
    data: Data,
    valid: Data | None,
    options: FitOptions,
    rng: np.random.Generator,
    ranks: Ranks,
) -> Plan:
    data, survey = in_memory(model, data, ranks)
    valid = None if valid is None else in_memory(model, valid, ranks)[0]
    examples = model.examples_of(data)
    held_out = None if valid is None else model.examples_of(valid)
    checks.require_sound_cutoffs(examples)
    additions.calibrate_new_heads(model, examples)
    checks.require_something_to_learn(model.heads, examples, held_out)
    if held_out is not None:
        validation.refuse_overlap(examples, held_out)
    weighing = Weighing(model, options.weight, examples, survey is not None)
    data = weighing.training(data)
    valid = None if valid is None else weighing.others(valid)
    weighing.prepare(examples := data.examples, options.use)
    total = survey.examples if survey else len(examples)
    additions.calibrate_new_fields(model, examples, options.use, total)
    model.provenance["profile"] = profile(model, examples)
    if ranks.is_first:
        checks.warn_of_leaks(model.heads, examples, model.masked)

    ranks.unify(model)
    objective = None if survey else Objective.of(model, data)
    is_own = model.overrides("loss", "forward", "embed")
    if not (state := model.training_state).is_fitted:
        count = model.config.members or (
            1 if is_own else _members_for(model, objective)
        )
        model.set_state(replace(state, is_fitted=True, members=count))
        for each in model.twins if state.is_pretrained else ():
            each.load_state_dict(model.network.state_dict())
        ranks.unify(model)
    placing = (
        Placing()
        if valid is not None
        else _placing(model, examples, total, state.is_fitted)
    )
    # It never grows, or a later run would validate on what this one learned.
    share = min(model.training_state.held_out, validation.MOST / total)
    share = min(share, len(examples) / total)
    model.set_state(replace(model.training_state, held_out=share))
    planning = Planning(
        1 if is_own else len(model.networks),
        None if valid is None else Objective.of(model, valid),
        *(options.split_by_time, placing, share, rng, ranks),
    )
    if objective:
        return planning.in_memory(examples, objective)
    assert survey is not None
    return streaming.plan(
        planning,
        survey,
        examples,
        model.heads,
        lambda e: Objective.of(model, weighing.others(model.batch_class(e))),
    )


def _placing(
    model: BaseModel, examples: Examples, total: int, goes_on: bool
) -> Placing:
    state, types = model.training_state, model.schema.types.values()
    if not goes_on:
        targets = {head.field for head in model.heads}
        entity = validation.find_entity(examples, len(examples) / total, targets)
        model.set_state(state := replace(state, entity=entity))
    if state.entity and "key" not in examples.facts:
        note(f"Validating on other values of '{state.entity}' than training has.")
    later = {
        f for t in types for f in t.fields if t.stored_name(f) in state.generations
    }
    return Placing(state.entity, later)


def _members_for(model: BaseModel, objective: Objective | None) -> int:
    # A network that the user has changed is not for us to dilute.
    if (
        objective is None
        or any(not isinstance(each, str) for each in model.custom_encoders.values())
        or not all(each.requires_grad for each in model.parameters())
    ):
        return 1
    plain = twin(model.network, model.schema, model.config, model.custom_encoders)
    own = {key for key in model.network.state_dict() if "._input" not in key}
    if plain.state_dict().keys() != own:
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
            features = prepared.features.get(field)
            if isinstance(
                features := getattr(features, "first", features), ListFeatures
            ):
                offsets = features.lists.offsets
                total += int((offsets[rows + 1] - offsets[rows]).sum())
    return max(total, 1)
