"""`serve`: from the flags to a running server."""

import logging
import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ...data.batch import Examples
from ...model import BaseModel
from ...schema.errors import LOG, DataWarning, UsageError
from ..explain.explaining import MOST_OTHERS
from ..extras import optional
from ..pretrain.anomalies import Anomalies
from ..serve.explanations import Explanations
from ..serve.reading import Reading, hear_warning
from ..serve.rows import NO_HEADS, Answers, Predictions
from ..serve.scoring import Scorer
from .console import say
from .context import Context
from .sampling import RandomSample

_LIBRARIES = "grpc", "google.protobuf", "prometheus_client", "starlette", "uvicorn"
_INSTALL = "grpcio protobuf prometheus-client starlette uvicorn httptools uvloop"
# Each takes many runs of the model.
_MOST_EXPLAINED = 16


def serve(context: Context) -> None:
    for each in _LIBRARIES:
        optional(each, "serve", _INSTALL)
    from ..serve.running import run
    from ..serve.service import Bounds, Service

    arguments = context.arguments
    if "OMP_NUM_THREADS" not in os.environ:
        # A request is too small for threads to pay, and they would spin between them.
        torch.set_num_threads(1)
    package = context.reader.batch.__module__.split(".")[-2]
    bounds = Bounds(arguments.max_body * 2**20, arguments.max_queue)
    service = Service(arguments.name or package, _scorers(context), bounds)
    # From here on, what the runtime says may be of a client's records.
    LOG.setLevel(logging.CRITICAL)
    warnings.simplefilter("ignore")
    warnings.simplefilter("always", DataWarning)
    warnings.showwarning = hear_warning
    if arguments.warm_up:
        service.warm()
        say("The kernels are compiled.")
        return
    port, grpc_port = arguments.port, arguments.grpc_port
    if grpc_port is None:
        grpc_port = port + 1 if port else 0
    run(service, arguments.host, (port, grpc_port), say)


def _scorers(context: Context) -> dict[str, Scorer | str]:
    arguments, model = context.arguments, context.trained_model()
    usual = _background(context, model)
    kinds: dict[str, Callable[[BaseModel], Answers]] = {
        "predict": lambda own: Predictions(own, own.heads),
        "embed": lambda own: Predictions(own, NO_HEADS),
        "anomalies": Anomalies,
        "explain": lambda own: Explanations(own, usual),
    }
    scorers: dict[str, Scorer | str] = {}
    for name, make in kinds.items():
        is_other, own = name == "anomalies" and arguments.anomalies, model
        if is_other:
            own = context.model.load(arguments.anomalies).to(context.device())
        try:
            answers = make(own)
        except UsageError as error:
            if is_other or name == "embed":
                raise
            hint = "; serve that with --anomalies MODEL" * (name == "anomalies")
            scorers[name] = f"{error}{hint}"
            continue
        most = min(
            arguments.max_examples, _MOST_EXPLAINED if name == "explain" else 2**62
        )
        options, size = _options(context, own), arguments.max_body * 2**20
        reading = Reading(context.reader, own, options, size, arguments.keep)
        scorers[name] = Scorer(
            own, answers, reading, arguments.keep, most, context.device()
        )
    return scorers


def _options(context: Context, model: BaseModel) -> dict[str, Any]:
    """Checked now, so that a mistake in a flag is not every request's error."""
    arguments, state = context.arguments, model.training_state
    if any("forecast" not in each for each in state.inputs.values()):
        raise UsageError(
            "this model reads a label table's columns or earlier labels, which a "
            "request does not bring; train it without --input and --horizon"
        )
    for path in arguments.keep:
        model.schema.find(path)
    given = {"cutoff": arguments.cutoff} if arguments.cutoff else {}
    options = context.as_in_training(state.table, given) | context.decoding_options()
    if "record_bytes" not in dict(arguments.limit):
        most = min(arguments.max_body, 2000) * 2**20
        options["limits"] = replace(options["limits"], record_bytes=most)
    shaper = context.reader.options(options)[1]
    if shaper and shaper.cutoff and not shaper.is_own_time:
        shaper.times.read(shaper.cutoff)
    return options


def _background(context: Context, model: BaseModel) -> Examples | None:
    arguments = context.arguments
    if not arguments.background:
        return None
    given = {"cutoff": arguments.cutoff} if arguments.cutoff else {}
    options = context.as_in_training(model.training_state.table, given)
    options |= context.join_options() | context.decoding_options()
    drawn = RandomSample.out_of(context.reader.stream(arguments.background, **options))
    return drawn.examples(MOST_OTHERS)
