"""`train` and `pretrain`: in memory or streamed, in one process or in several."""

import json
import logging
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from ...data.batch import BaseBatch
from ...formats.finding import find_all, find_files
from ...model import BaseModel
from ...schema.config import Config
from ...schema.errors import LOG, UsageError, counted, note, warn
from ..connect import remote
from ..train import distributed, folds
from ..train.dataset import BaseDataset, dataset_class
from ..train.decisions import OutOfReach
from ..train.fitting import Data, fit
from ..train.loop import Interrupted
from ..train.resuming import StateFile
from .console import say
from .context import Context, is_pipe
from .output import fold_table


def train(context: Context) -> None:
    arguments, model = context.arguments, _model(context)
    if not (arguments.output or arguments.folds):
        raise UsageError("name the checkpoint to write: -o model.safetensors")
    if arguments.json and not arguments.folds:
        raise UsageError("--json prints the scores of --folds")
    context.require_target(model)
    names = "split_by_time", "blend", "threshold", "interval"
    own = {name: getattr(arguments, name) for name in names}
    own["class_weight"] = _class_weight(arguments)
    own["weight"] = None if context.weight_column() else arguments.weight

    def run(data: Data, **options: Any) -> None:
        valid = _validation_data(context, model, context.device())
        options |= own
        if arguments.folds:
            if not isinstance(data, BaseBatch):
                raise UsageError("--folds needs the data in memory; raise --buffer")
            scores = folds.scores(model, data, valid, arguments.folds, options)
            if distributed.current_ranks().is_first:
                text = json.dumps(scores) if arguments.json else fold_table(scores)
                print(text, flush=True)
        if arguments.output:
            fit(model, data, valid, **options)

    _learn(context, model, run, [*(arguments.valid or []), arguments.valid_labels])


def pretrain(context: Context) -> None:
    model = _model(context)
    _learn(context, model, model.pretrain, [])


def _model(context: Context) -> BaseModel:
    arguments = context.arguments
    torch.manual_seed(arguments.seed)
    config, start = _config(arguments), arguments.init
    make, encoders = context.model, _encoders(arguments)
    model: BaseModel = make.load(start) if start else make(config, encoders)
    return model


def _config(arguments: Namespace) -> Config:
    names = ("dim", "depth", "dropout", "members")
    given = {n: value for n in names if (value := getattr(arguments, n)) is not None}
    flags = [*given, *(n for n in ("pooling", "pretrained") if getattr(arguments, n))]
    if arguments.init and flags:
        raise UsageError(f"--{flags[0]} cannot change the network that --init brings")
    by_bag = dict(each.rpartition("=")[::2] for each in arguments.pooling)
    if "" in by_bag:
        given["pooling"] = by_bag.pop("")
    return Config(bag_pooling=by_bag, **given)


def _encoders(arguments: Namespace) -> dict[str, str]:
    pairs = dict(each.partition("=")[::2] for each in arguments.pretrained)
    if not all([*pairs, *pairs.values()]):
        raise UsageError("--pretrained takes FIELD=MODEL")
    return pairs


def _class_weight(arguments: Namespace) -> str | dict[str, float] | None:
    if (given := arguments.class_weight) in (None, ["balanced"]):
        return given and "balanced"
    pairs = [each.rpartition("=") for each in given]
    with suppress(ValueError):
        if all(equals for _, equals, _ in pairs):
            return {name: float(weight) for name, _, weight in pairs}
    raise UsageError("--class-weight takes CLASS=WEIGHT, once for each; or 'balanced'")


def _learn(
    context: Context, model: BaseModel, run: Callable[..., Any], more: list[Any]
) -> None:
    """`more` is what it reads besides the data."""
    arguments, sources = context.arguments, [*context.inputs, *more]
    if distributed.is_launched() and any(map(is_pipe, filter(None, sources))):
        raise UsageError("several processes cannot share a pipe; name files")
    device = context.device()
    with distributed.joined(device) as is_first:
        if not is_first:
            LOG.setLevel(logging.ERROR)
        elif arguments.output:
            context.check_checkpoint([*sources, arguments.init])
        names = "epochs", "batch_size", "learning_rate", "seed", "use"
        options = {name: getattr(arguments, name) for name in names}
        options["state_file"] = state_file = _state_file(context, is_first)
        data = _data(context, arguments.data, model, device)
        model.to(device)
        try:
            run(data, progress=not arguments.quiet, **options)
        except Interrupted:
            if is_first:
                _write(model, _unfinished_path(context), "Interrupted")
                say("To carry on, repeat the command with --resume.")
            raise
        except OutOfReach:
            # The others wait, or their launcher would stop the one that writes.
            distributed.current_ranks().by_first(
                lambda: _keep(model, arguments.output, state_file)
            )
            raise
        if is_first and arguments.output:
            done = f"{arguments.command.title()}ed"
            if isinstance(data, BaseBatch):
                done += f" on {counted(len(data), 'example')}"
            _write(model, arguments.output, done)
            if state_file:
                state_file.remove()


def _validation_data(
    context: Context, model: BaseModel, device: torch.device
) -> Data | None:
    arguments = context.arguments
    if arguments.valid_labels:
        if not arguments.labels:
            raise UsageError("--valid-labels needs --labels, for the training data")
        own = {"labels": arguments.valid_labels}
        if arguments.horizon and not arguments.past_labels:
            own["past_labels"] = arguments.labels
        context = replace(context, arguments=Namespace(**vars(arguments) | own))
    elif not arguments.valid:
        return None
    elif {*find_all(arguments.valid)} & {
        *find_all(arguments.data)
    } and not arguments.labels:
        raise UsageError("--valid names a file that training reads too")
    return _data(context, arguments.valid or arguments.data, model, device)


def _data(
    context: Context, sources: Sequence[str], model: BaseModel, device: torch.device
) -> Data:
    options = context.read_options(model)
    files = [file for each in sources for file in find_files(each)]
    if any(map(is_pipe, files)):
        data = context.reader.load(files, **options)
    else:
        make = dataset_class(context.reader.batch.__module__.rpartition(".")[0])
        dataset: BaseDataset[BaseBatch] = make(
            files, buffer_megabytes=context.arguments.buffer, **options
        )
        if (data := dataset.load_if_small()) is None:
            return dataset
    moved: BaseBatch = data.to(device)
    return moved


def _state_file(context: Context, is_first: bool) -> StateFile | None:
    arguments = context.arguments
    if not arguments.output or is_pipe(arguments.output):
        return None
    path = f"{arguments.output}.resume"
    file = StateFile(path, arguments.save_every, arguments.resume)
    if is_first and arguments.resume and not file.exists():
        note(f"There is no {path} to resume from, so training starts afresh.")
    elif is_first and not arguments.resume and file.exists():
        warn(f"starting afresh, though {path} holds a run that --resume would finish")
    return file


def _unfinished_path(context: Context) -> str:
    """Ctrl-C may mean that the run was a mistake, so it replaces no earlier model."""
    path: str = context.arguments.output
    if is_pipe(path) or context.arguments.resume or not remote.exists(path):
        return path
    return f"{path}.interrupted"


def _keep(model: BaseModel, path: str, state_file: StateFile | None) -> None:
    """Under another name, lest it be taken for a model that meets its goal."""
    _write(model, path if is_pipe(path) else f"{path}.no-threshold", "Trained")
    if state_file:
        state_file.remove()


def _write(model: BaseModel, path: str, what: str) -> None:
    model.save(path)
    history = model.provenance["epochs"]
    kept, loss = next((n, valid) for n, (_, valid, own) in enumerate(history, 1) if own)
    detail = "" if loss is None else f", validation loss {loss:.4f}"
    say(f"{what}; kept epoch {kept} of {len(history)}{detail}. Wrote {path}.")
