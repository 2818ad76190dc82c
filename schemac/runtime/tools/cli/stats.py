"""`stats`: the schema's tree, with what the data holds at each field."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ...data.batch import Examples
from ...model import BaseModel
from ...schema.errors import counted
from ...schema.spelling import bracketed
from ..display.text import Node, draw, first_few, number, percent, table
from ..display.values import brief
from ..explain import drift
from ..explain.rows_by_path import Place, places_in
from ..explain.statistics import Summary, by_path, summarise
from ..explain.subject import Subject
from ..explain.suggesting import Suggestion, exclusion, suggest
from ..train.checks import find_leaks
from .context import Context
from .sampling import RandomSample

_WIDEST_VALUES = 60


def stats(context: Context) -> None:
    arguments = context.arguments
    model: BaseModel = context.trained_model() if arguments.model else context.model()
    drawn = RandomSample.out_of(context.stream(model))
    examples = drawn.examples()
    root = places_in(examples.forest)
    profile, suggestions, drifts = model.provenance["profile"], [], []
    if arguments.model:
        drifts = drift.drifts(examples, Subject(model), profile)
    else:
        suggestions = _calibrate_and_suggest(model, examples, root)
    subject = Subject(model)
    summaries = {place: summarise(place, subject) for place in root.below()}

    if arguments.json:
        found: dict[str, Any] = {"examples": drawn.total, "sampled": len(examples)}
        found["fields"] = by_path(summaries.values())
        if arguments.model:
            found["drift"] = [each._asdict() for each in drifts] if profile else None
        else:
            found["suggestions"] = [each._asdict() for each in suggestions]
        print(json.dumps(found))
        return
    title = f"{model.schema.root.name}: {counted(drawn.total, 'example')}"
    if len(examples) < drawn.total:
        title += f", of which {len(examples):,} at random"
    print(_tree(title, root, summaries, {each.path for each in drifts}))
    print()
    if not arguments.model:
        print(_suggestions(suggestions))
    elif profile:
        lines = [
            [f"  {path}", f"PSI {psi:.2f}", change] for path, psi, change in drifts
        ]
        print(drift.headline(drifts), *table(lines, "<<<"), sep="\n")
    else:
        print("The model has no profile of its training data to compare with.")


def _calibrate_and_suggest(
    model: BaseModel, examples: Examples, root: Place
) -> list[Suggestion]:
    remarks = model.calibrate_encoders(examples)
    model.calibrate_heads(examples)
    leaks = [
        exclusion(path, f"alone gives '{target}' away; is it known when predicting?")
        for path, target in find_leaks(model.heads, examples, model.masked)
    ]
    # One flag for each field; a leak comes before any way to read it.
    by_field = {e.field: e for e in [*suggest(root, Subject(model), remarks), *leaks]}
    return list(by_field.values())


def _suggestions(suggestions: Sequence[Suggestion]) -> str:
    if not suggestions:
        return "The data suggests no --as or --exclude."
    lines = table([[f"  {each.flag}", each.reason] for each in suggestions], "<<")
    flags = " ".join(each.flag for each in suggestions)
    together = ["All of them:", *table([[f"  {flags}"]], "<")] * bool(suggestions[1:])
    return "\n".join(["Flags to consider for `schemac compile`:", *lines, *together])


def _tree(
    title: str, root: Place, summaries: Mapping[Place, Summary], drifted: set[str]
) -> str:
    def is_shown(place: Place) -> bool:
        return bool(summaries[place]["present"]) or place.path in drifted

    def line(place: Place) -> tuple[Node, Place]:
        """Under a key, a value that only wraps another takes that one's line."""
        chain = [place]
        while _is_keyed(chain[-1]):
            if len(inner := list(filter(is_shown, chain[-1].children))) != 1:
                break
            chain += inner
        last, share = chain[-1], math.prod(summaries[e]["present"] for e in chain)
        reading, holds = _cells(last, summaries[last], is_wrapped=last is not place)
        if _is_keyed(last) and last.children and not any(map(is_shown, last.children)):
            holds = "nothing"
        mark = "DRIFTED  " * any(each.path in drifted for each in chain)
        label = place.field.label if place.key is None else bracketed(place.key)
        return Node(label, [percent(share), reading, mark + holds]), last

    top = Node(title)
    pending = [(top, root)]
    for node, place in pending:
        lines = [line(each) for each in place.children if is_shown(each)]
        node.children = [child for child, _ in lines]
        unset = [each.field.label for each in place.children if not is_shown(each)]
        if unset and not _is_keyed(place):
            node.children.append(Node(f"never set: {first_few(unset)}"))
        pending += lines
    return draw(top, "><<", headings=["present", "read as", "holds"])


def _is_keyed(place: Place) -> bool:
    return place.key is not None or place.is_under_key


def _cells(place: Place, summary: Summary, is_wrapped: bool) -> tuple[str, str]:
    parts = []
    lengths, reading = summary.get("lengths"), summary["reading"]
    if lengths and is_wrapped and lengths["max"] == 1:
        reading = reading.removeprefix("bag of ")
    elif lengths:
        parts.append(_span(lengths, " items"))
    if place.folded_into:
        parts.append(f"counted at {place.folded_into.path or 'the root'}")
    if "values" in summary:
        parts.append(_values(summary))
    return reading, "; ".join(parts)


def _values(summary: Summary) -> str:
    frequent, distinct = summary.get("frequent", []), summary["distinct"]
    if distinct == 1 and frequent:
        return f"always {brief(frequent[0]['value'])}"
    if "unreadable" in summary:
        parts = [_span(summary["range"])] if "range" in summary else []
        common = [
            f"{percent(each['share'])} are {brief(each['value'])}"
            for each in frequent[:2]
        ]
        parts += [f"({', '.join(common)})"] * bool(common)
        if share := summary["unreadable"]:
            what = "a number" if "frequent" in summary else "a real time"
            parts.append(f"({percent(share)} not {what})")
        return " ".join(parts)
    if distinct == summary["values"]:
        example = brief(frequent[0]["value"])
        return f"{distinct:,} values, all different, such as {example}"
    shares = [_share(each) for each in frequent]
    while len(shares) > 1 and len(", ".join(shares)) > _WIDEST_VALUES:
        shares.pop()
    count = f"{distinct:,} values: " if len(shares) < distinct else ""
    return count + ", ".join(shares)


def _share(frequent: Mapping[str, Any]) -> str:
    return f"{brief(frequent['value'])} {percent(frequent['share'])}"


def _span(ends: Mapping[str, Any], unit: str = "") -> str:
    if isinstance(ends["min"], str):
        is_days = ends["min"][:10] != ends["max"][:10]
        days = (ends[each][: 10 if is_days else None] for each in ("min", "max"))
        return " to ".join(dict.fromkeys(days))
    low, median, high = (number(ends[each]) for each in ("min", "median", "max"))
    if low == high:
        return f"{low}{unit.removesuffix('s') if low == '1' else unit}"
    return f"{low} to {high}{unit}, median {median}"
