"""`stats`: the schema's tree, with what the data holds at each field."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..drawing import Node, brief, draw, number, percent, table
from ..errors import counted
from ..examples.examples import Examples
from ..fitting.guards import find_leaks
from ..inspecting import drift
from ..inspecting.statistics import Summary, summarise
from ..inspecting.suggesting import Suggestion, exclusion, suggest
from ..model import BaseModel
from ..places import Place, places_in
from ..syntax import bracketed
from .context import Context
from .drawn import Drawn

_WIDEST_VALUES, _MOST_NAMES = 60, 8


def stats(context: Context) -> None:
    arguments = context.arguments
    model: BaseModel = context.trained_model() if arguments.model else context.model()
    drawn = Drawn.out_of(context.stream(model))
    examples = drawn.examples()
    root = places_in(examples.forest)
    suggestions, drifts = [], []
    if arguments.model:
        drifts = drift.drifts(root, model._subject(), model._provenance.profile)
    else:
        suggestions = _calibrate_and_suggest(model, examples, root)
    subject = model._subject()
    summaries = {place: summarise(place, subject) for place in root.below()}

    if arguments.json:
        found: dict[str, Any] = {"examples": drawn.total, "sampled": len(examples)}
        found["fields"] = list(summaries.values())
        name, rows = (
            ("drift", drifts) if arguments.model else ("suggestions", suggestions)
        )
        print(json.dumps(found | {name: [e._asdict() for e in rows]}))
        return
    title = f"{model._schema.root.name}: {counted(drawn.total, 'example')}"
    if len(examples) < drawn.total:
        title += f", of which {len(examples):,} at random"
    print(_tree(title, root, summaries, {each.path for each in drifts}))
    print()
    if not arguments.model:
        print(_suggestions(suggestions))
    elif model._provenance.profile:
        lines = [
            [f"  {path}", f"PSI {psi:.2f}", change] for path, psi, change in drifts
        ]
        print(drift.headline(drifts), *table(lines, "<<<"), sep="\n")
    else:
        print("The model was never calibrated, so there is nothing to compare with.")


def _calibrate_and_suggest(
    model: BaseModel, examples: Examples, root: Place
) -> list[Suggestion]:
    remarks = model._calibrate_encoders(examples, again=True)
    model._calibrate_heads(examples, again=True)
    leaks = [
        exclusion(path, f"alone gives '{target}' away; is it known when predicting?")
        for path, target in find_leaks(model._heads(), examples, model._visible)
    ]
    # One flag for each field; a leak comes before any way to read it.
    by_field = {e.field: e for e in [*suggest(root, model._subject(), remarks), *leaks]}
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
    nodes, unset = {root: Node(title)}, dict[Node, list[str]]()
    for place in (root, *root.below()):
        if place not in nodes:
            continue
        node = nodes[place]
        shown = [
            each
            for each in place.children
            if summaries[each]["present"] or each.path in drifted
        ]
        is_keyed = place.key is not None or place.is_under_key
        if is_keyed and len(shown) == 1:
            # A value that only wraps another takes that one's line.
            inner = _cells(shown[0], summaries[shown[0]], is_wrapped=True)
            mark = node.cells[3] or "drifted" * (shown[0].path in drifted)
            node.cells, nodes[shown[0]] = [node.cells[0], *inner[1:], mark], node
            continue
        for each in shown:
            label = each.field.label if each.key is None else bracketed(each.key)
            mark = "drifted" * (each.path in drifted)
            nodes[each] = Node(label, [*_cells(each, summaries[each]), mark])
            node.children.append(nodes[each])
        if is_keyed and place.type and not shown:
            node.cells = [*node.cells[:2], "nothing", node.cells[3]]
        elif not is_keyed:
            unset[node] = [e.field.label for e in place.children if e not in shown]
    for node, names in unset.items():
        if names[_MOST_NAMES + 1 :]:
            names[_MOST_NAMES:] = [f"and {len(names) - _MOST_NAMES} more"]
        node.children += [Node(f"never set: {', '.join(names)}")] * bool(names)
    for node in set(nodes.values()):
        if node.cells:
            present, reading, holds, mark = node.cells
            node.cells = [present, reading, f"DRIFTED  {holds}" if mark else holds]
    return draw(nodes[root], "><<", headings=["present", "read as", "holds"])


def _cells(place: Place, summary: Summary, is_wrapped: bool = False) -> list[str]:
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
    return [percent(summary["present"]), reading, "; ".join(parts)]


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
            parts.append(f"({percent(share)} unreadable)")
        return " ".join(parts)
    if distinct == summary["values"]:
        return (
            f"{distinct:,} values, all different, such as {brief(frequent[0]['value'])}"
        )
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
