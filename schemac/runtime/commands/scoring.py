"""`evaluate`, `predict` and `embed`."""

import itertools
import json
from dataclasses import replace

import numpy as np

from ..examples.examples import Examples
from ..model import BaseModel
from ..rows import RowMaker
from . import formats, output
from .context import Context


def evaluate(context: Context) -> None:
    model = context.trained_model()
    context.require_target(model)
    report = model.evaluate(context.stream(model))
    print(json.dumps(report) if context.arguments.json else output.score_table(report))


def predict(context: Context) -> None:
    _write_rows(context, embed=False)


def embed(context: Context) -> None:
    _write_rows(context, embed=True)


def _write_rows(context: Context, embed: bool) -> None:
    arguments = context.arguments
    write, model = formats.writer_for(arguments.output), context.trained_model()
    for path in arguments.keep:
        model._schema.find(path)
    context.check_output([*arguments.data, arguments.model, arguments.labels])
    batches = context.stream(model)
    first = list(itertools.islice(batches, 1))
    like = first[0][:0]._examples if first else _no_examples(context, model)
    maker = RowMaker(model, like, arguments.keep, embed)
    with output.open_output(arguments.output) as stream:
        with_errors = arguments.on_error == "skip"
        write(maker, itertools.chain(first, batches), with_errors, stream)


def _no_examples(context: Context, model: BaseModel) -> Examples:
    """So that an output without rows has the columns that it would have with some."""
    options = context.read_options(model)
    examples: Examples = context.reader.load([], key=options.get("key"))._examples
    if options.get("cutoff"):
        examples = examples.knowing({"cutoff": np.zeros(0, np.int64)})
    return replace(examples, filtered="where" in options)
