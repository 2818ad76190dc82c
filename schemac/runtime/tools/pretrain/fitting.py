"""`pretrain`: from a model and examples without labels to the training loop."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array, join
from ...model import BaseModel
from ...nn.network import nothing_for
from ...nn.preparing import Masked
from ...schema.errors import UsageError, counted
from ..explain.histograms import profile
from ..migrate import additions
from ..train import streaming, validation
from ..train.distributed import current_ranks
from ..train.early_stopping import Epoch, Validator
from ..train.fitting import Data
from ..train.loop import Loop
from ..train.minibatches import InMemory
from ..train.options import FitOptions
from ..train.places import Placing
from ..train.plans import Plan, Planning
from ..train.randomness import seeded
from ..train.survey import Survey, in_memory
from .classes import FEWEST
from .decoders import Decoders
from .objective import Pretext
from .outputs import outputs_of
from .scores import Scoring
from .storage import Stored
from .surprises import lots_of

_STEPS, _MOST_EPOCHS = 800, 100
# The most examples in a minibatch, and about the most rows.
_BATCH, _ROWS = 128, 2048
# The most examples that give the classes' shares, the scale of scores, and validation.
_MOST_COUNTED, _MOST_SCORED, _MOST_HELD = 20_000, 10_000, 1000
_OPTIONS = (
    *("epochs", "batch_size", "learning_rate", "seed"),
    *("use", "callbacks", "progress"),
)


def fit(model: BaseModel, data: Data, **given: Any) -> list[Epoch]:
    """In a process group, all ranks call it."""
    for name in given.keys() - {*_OPTIONS, "state_file"}:
        raise TypeError(f"pretrain has no option '{name}', only {', '.join(_OPTIONS)}")
    options, ranks = FitOptions(**given), current_ranks()
    rng, like = np.random.default_rng(options.seed % 2**64), nothing_for(model.network)
    _check_model(model)
    with seeded(options.seed, like.device):
        data, survey = in_memory(model, data, ranks, by_labels=False)
        _check_examples(examples := model.examples_of(data))
        total = survey.examples if survey else len(examples)
        additions.calibrate_new_fields(model, examples, options.use, total)
        model.provenance["profile"] = profile(model, examples)
        ranks.unify(model)
        order = rng.permutation(len(examples))
        some = _some(examples, order[:_MOST_COUNTED])
        masked = model.masked(some)
        if not (outputs := outputs_of(masked, validation.units_of(some))):
            raise UsageError("the model reads no field, so there is nothing to learn")
        decoders = Decoders(outputs, model.config.dim).to(like.device)

        share = min(validation.SHARE, _MOST_HELD / total)
        placing = Placing(skipped={*model.schema.fields} - {*masked.modules})
        planning = Planning(1, None, None, placing, share, rng, ranks)
        plan = _plan(planning, Pretext(model, decoders, examples), survey)
        batch_size = options.batch_size or _batch_size(masked, total)
        steps = math.ceil(plan.minibatches.size / batch_size)
        epochs = options.epochs or min(math.ceil(_STEPS / steps), _MOST_EPOCHS)
        options = replace(options, batch_size=batch_size, epochs=epochs)
        model.set_state(replace(model.training_state, is_pretrained=True))
        with additions.frozen(model), _with(model, decoders):
            loop = Loop(model, plan, options, rng, ranks)
            try:
                history = loop.run()
            finally:
                model.provenance["epochs"] = loop.history()
        lots = lots_of(model, decoders, _some(examples, order[:_MOST_SCORED]))
        measures = ranks.by_first(lambda: join([each.measures() for each in lots]))
        Stored(decoders, Scoring.fit(measures)).keep_in(model)
        return history


def _check_model(model: BaseModel) -> None:
    if model.training_state.is_fitted:
        raise UsageError(
            "this model has learned from labels, which pretraining would undo; "
            "start from a new one"
        )
    if model.overrides("embed"):
        raise UsageError("cannot pretrain a model that overrides embed")


def _check_examples(examples: Examples) -> None:
    if len(examples) < 2 * FEWEST:
        count = counted(len(examples), "example")
        raise UsageError(f"pretraining needs {2 * FEWEST} examples, and has {count}")
    if examples.table and examples.table.inputs:
        raise UsageError(
            "pretraining reads no labels, earlier ones included, and no other column "
            "of their table; leave out --forecast, --horizon and --input"
        )


def _some(examples: Examples, places: Array) -> Examples:
    """In the order of the input, which a survey's sample is not in."""
    return examples.view(places[np.lexsort((places, examples.facts["record"][places]))])


def _batch_size(masked: Masked, total: int) -> int:
    """Smaller if there are few examples, or large ones."""
    rows = sum(len(each.rows) for each in masked.visits) / len(masked.forest)
    return int(np.clip(min(total / 8, _ROWS / rows), 16, _BATCH))


def _plan(planning: Planning, pretext: Any, survey: Survey | None) -> Plan:
    """Examples are held out at random: none is judged by what happens later."""
    examples, ranks = pretext.examples, planning.ranks
    if survey:
        survey = survey._replace(cutoffs=survey.cutoffs[:, :0])
        return streaming.plan(
            planning, survey, examples, (), lambda e: replace(pretext, examples=e)
        )
    parts = examples, pretext.labelled(), planning.placing, planning.share
    ((training, held),) = validation.by_place(*parts, 1)
    minibatches = InMemory(pretext, [training], slice(ranks.number, None, ranks.count))
    return Plan(minibatches, Validator(pretext, [held]), examples)


@contextmanager
def _with(model: BaseModel, decoders: Decoders) -> Iterator[None]:
    """The loop trains, and saves for resuming, all of a model's modules."""
    model.decoders = {}
    model.add_module("pretext", decoders)
    try:
        yield
    finally:
        delattr(model, "pretext")
