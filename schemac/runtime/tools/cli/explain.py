"""`explain`: which fields matter, or why one record got its prediction."""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from ...data.batch import Examples
from ...schema.errors import UsageError, counted
from ..display.text import Node, draw, table
from ..explain import explaining
from ..explain.importance import enough_of, figure, importance, unit_of
from ..explain.subject import Subject, predictor
from .context import Context
from .sampling import RandomSample, numbered

_BAR, _MOST_LINES = 16, 40


def explain(context: Context) -> None:
    arguments, model = context.arguments, context.trained_model()
    subject = predictor(model)
    if not arguments.record:
        examples = enough_of(
            RandomSample.out_of(context.stream(model)).examples(), subject
        )
        print(_importance(examples, subject, arguments.json))
        return
    batches = (each.examples for each in numbered(context.stream(model)))
    chosen, others = _find(batches, arguments.record)
    for index, found in enumerate(explaining.explain(chosen, others, subject)):
        if arguments.json:
            keys = {"keys": found.keys} if found.keys else {}
            row = found.identity | keys | {"target": found.head.name}
            print(json.dumps(row | found.to_json()))
        else:
            heading = f"{found.name}: {found.verdict()}. {found.summary()}"
            print("\n" * bool(index) + draw(Node(heading, children=found.tree()), "<>"))


def _importance(examples: Examples, subject: Subject, as_json: bool) -> str:
    ranked = importance(examples, subject)
    if as_json:
        return json.dumps(ranked)
    lines = []
    for head in subject.heads:
        scores = ranked[head.name]
        largest = max(scores.values(), default=0) or 1
        rows = [
            [figure(score, largest), "█" * round(_BAR * score / largest), path]
            for path, score in scores.items()
        ]
        if rest := rows[_MOST_LINES:]:
            rows[_MOST_LINES:] = [[f"... and {len(rest):,} more, which --json lists"]]
        heading = (
            f"{head.name}: how far {unit_of(head)} moves when a field is shuffled, "
            f"on average over {counted(len(examples), 'example')}"
        )
        lines.append("\n".join(table([[heading], *rows], "><<")))
    return "\n\n".join(lines)


def _find(
    batches: Iterator[Examples], wanted: Sequence[int]
) -> tuple[Examples, Examples]:
    """The examples of these records, and the first others. The rest is not read."""
    found, others, last = list[Examples](), list[Examples](), None
    for batch in filter(len, batches):
        records, last = batch.facts["record"], int(batch.facts["record"][-1])
        found.append(batch.take(np.flatnonzero(np.isin(records, wanted))))
        if sum(map(len, others)) < explaining.MOST_OTHERS:
            others.append(batch)
        if last > max(wanted) and sum(map(len, others)) >= explaining.MOST_OTHERS:
            break
    if last is None:
        raise UsageError("the data has no examples")
    chosen = Examples.join(found)
    for number in sorted(set(wanted) - set(chosen.facts["record"].tolist())):
        if number > last:
            reason = f"the last that gives one is {last}"
        elif "item" in chosen.facts:
            reason = "it was skipped or left out, or has no items"
        else:
            reason = "it was skipped or left out"
        raise UsageError(f"no example for record {number}, counting from 0: {reason}")
    return chosen, Examples.join(others)
