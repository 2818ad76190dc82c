"""`evaluate`, and the commands that write a row for each example."""

import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.batch import BaseBatch, Examples
from ...data.shaping import with_facts
from ...formats.finding import find_all
from ...model import BaseModel
from ...schema.errors import UsageError
from ..display.text import first_few
from ..extras import optional
from ..pretrain.anomalies import Anomalies
from ..pretrain.neighbours import Neighbours
from ..serve.rows import NO_HEADS, Answers, Predictions, RowMaker, sources_of
from . import formats, output
from .console import say
from .context import Context, is_pipe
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
    _write_rows(context, lambda model: Predictions(model, model.heads))


def embed(context: Context) -> None:
    _write_rows(context, lambda model: Predictions(model, NO_HEADS))


def anomalies(context: Context) -> None:
    _write_rows(context, Anomalies)


def neighbours(context: Context) -> None:
    arguments = context.arguments
    among = arguments.among or arguments.data
    theirs, ours = (
        [*map(os.path.realpath, find_all(e))] for e in (among, arguments.data)
    )
    is_same = theirs == ours
    if any(map(is_pipe, {*among} & {*arguments.data})):
        raise UsageError("a pipe cannot be read twice; give --among a file")
    context.check_output(among)

    def answers(model: BaseModel) -> Neighbours:
        like, batches = _peeked(context, model, among)
        sources = sources_of(model, like, arguments.keep, ["similarity"])
        if not (model.schema.grouping or "record" in sources.values()):
            sources = {
                "_record" if "record" in sources else "record": "record"
            } | sources
        as_json = not output.has_suffix(arguments.output, ".parquet")
        return Neighbours(model, batches, sources, arguments.k, is_same, as_json)

    _write_rows(context, answers)


def _write_rows(context: Context, answers_of: Callable[[BaseModel], Answers]) -> None:
    arguments = context.arguments
    write, model = formats.writer_for(arguments.output), context.trained_model()
    for path in arguments.keep:
        model.schema.find(path)
    context.check_output([*context.inputs, arguments.model])
    answers = answers_of(model)
    like, batches = _peeked(context, model, arguments.data)
    maker = RowMaker(model, like, arguments.keep, answers)
    with output.open_output(arguments.output) as stream:
        write(maker, batches, arguments.on_error == "skip", stream)


def _peeked(
    context: Context, model: BaseModel, data: Sequence[str]
) -> tuple[Examples, Iterator[BaseBatch]]:
    """No examples, of the kind that the data has; and its batches."""
    first = list(itertools.islice(batches := context.stream(model, data), 1))
    like = first[0][:0].examples if first else _no_examples(context, model)
    return like, itertools.chain(first, batches)


def _no_examples(context: Context, model: BaseModel) -> Examples:
    """So that an output without rows has the columns that it would have with some."""
    options = context.read_options(model)
    examples: Examples = context.reader.load([], key=options.get("key")).examples
    if options.get("cutoff") not in (None, "none"):
        examples = with_facts(examples, cutoff=np.zeros(0, np.int64))
    return replace(examples, filtered="where" in options)
