"""`evaluate` and `predict`."""

import itertools
import json

from . import output
from .context import Context
from .rows import RowMaker


def evaluate(context: Context) -> None:
    model = context.trained_model()
    context.require_target(model)
    report = model.evaluate(context.load(context.arguments.data, model))
    print(json.dumps(report) if context.arguments.json else output.score_table(report))


def predict(context: Context) -> None:
    arguments, model = context.arguments, context.trained_model()
    maker = RowMaker(model, arguments.keep)
    context.check_output([*arguments.data, arguments.model, arguments.labels])
    batches = context.stream(model)
    first = list(itertools.islice(batches, 1))
    rows = maker.rows(itertools.chain(first, batches))
    with output.open_output(arguments.output) as stream:
        if output.has_suffix(arguments.output, ".csv"):
            with_errors = arguments.on_error == "skip"
            output.write_csv(
                rows, maker.headings(next(iter(first), None), with_errors), stream
            )
        else:
            output.write_json_lines(rows, stream)
