"""`evaluate`, `predict` and `embed`."""

import itertools
import json
import os
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.batch import Examples
from ...data.shaping import with_facts
from ...model import BaseModel
from ..display.text import first_few
from ..extras import optional
from ..serve.rows import RowMaker
from . import formats, output
from .console import say
from .context import Context
from .sampling import RandomSample

_MOST_PLOTTED = 20_000


def evaluate(context: Context) -> None:
    model = context.trained_model()
    context.require_target(model)
    arguments, batches, drawn = context.arguments, context.stream(model), RandomSample()
    if arguments.output:
        optional("matplotlib", "--report")
        context.check_output([*context.inputs, arguments.model])
        batches = drawn.passing(batches)
    scores = model.evaluate(batches)
    if arguments.output != "-":
        print(json.dumps(scores) if arguments.json else output.score_table(scores))
    if arguments.output:
        _write_report(context, model, scores, drawn)


def _write_report(
    context: Context,
    model: BaseModel,
    scores: dict[str, dict[str, Any]],
    drawn: RandomSample,
) -> None:
    # It imports matplotlib, which takes a while.
    from ..report.page import Report

    arguments, sample = context.arguments, drawn.examples(_MOST_PLOTTED)
    # Without their folders, which are nothing to the page's readers.
    names = [os.path.basename(each.rstrip("/")) for each in arguments.data]
    names = ["standard input" if each == "-" else each for each in names]
    sources = f"{os.path.basename(arguments.model)} on {first_few(names, 3)}."
    page = Report(model, sources, scores, sample, len(sample) == drawn.total).page()
    with output.open_output(arguments.output) as stream:
        stream.write(page.encode())
    if arguments.output != "-":
        say(f"Wrote {arguments.output}.")


def predict(context: Context) -> None:
    _write_rows(context, embed=False)


def embed(context: Context) -> None:
    _write_rows(context, embed=True)


def _write_rows(context: Context, embed: bool) -> None:
    arguments = context.arguments
    write, model = formats.writer_for(arguments.output), context.trained_model()
    for path in arguments.keep:
        model.schema.find(path)
    context.check_output([*context.inputs, arguments.model])
    batches = context.stream(model)
    first = list(itertools.islice(batches, 1))
    like = first[0][:0].examples if first else _no_examples(context, model)
    maker = RowMaker(model, like, arguments.keep, embed)
    with output.open_output(arguments.output) as stream:
        with_errors = arguments.on_error == "skip"
        write(maker, itertools.chain(first, batches), with_errors, stream)


def _no_examples(context: Context, model: BaseModel) -> Examples:
    """So that an output without rows has the columns that it would have with some."""
    options = context.read_options(model)
    examples: Examples = context.reader.load([], key=options.get("key")).examples
    if options.get("cutoff") not in (None, "none"):
        examples = with_facts(examples, cutoff=np.zeros(0, np.int64))
    return replace(examples, filtered="where" in options)
