"""The report: one page, with no script and nothing to fetch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

from ...data.batch import Examples
from ...data.columns import Array
from ...model import BaseModel
from ...nn.heads import Head, Regression
from ...schema.errors import counted
from ..blend.outputs import shares_in
from ..display.outlines import model_outline
from ..display.text import number
from ..display.values import brief
from ..evaluate import tasks
from ..evaluate.intervals import with_margin
from ..explain import drift
from ..explain.explaining import explain
from ..explain.importance import enough_of, figure, importance, unit_of
from ..explain.subject import Subject
from .charts import bar, card, tree_rows
from .markup import Content, tag
from .plots import plots_of, training_curves
from .style import STYLE

_HEAD = Markup(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_METRICS = {
    "balanced_accuracy": "balanced acc.",
    "average_precision": "avg. precision",
    "auc": "AUC",
    "f1": "F1",
    "macro_f1": "macro F1",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "ndcg": "NDCG",
    "ndcg@10": "NDCG at 10",
}
# Further rows of a table are folded away, and beyond the second number left out.
_ROWS_SHOWN, _MOST_ROWS = 24, 2000


@dataclass(frozen=True)
class Report:
    model: BaseModel
    # Where the model and the data are from.
    sources: str
    scores: Mapping[str, Mapping[str, Any]]
    # In a random order.
    sample: Examples
    is_whole: bool

    def page(self) -> str:
        name = self.model.schema.root.name
        note = self.sources
        if not self.is_whole:
            note += f" Plots are of {counted(len(self.sample), 'example')}, at random."
        head = tag("head", _HEAD, tag("title", f"{name} report"), tag("style", STYLE))
        body = tag("body", tag("h1", name), tag("p", note), self._sections())
        return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"

    def _sections(self) -> Iterator[Content]:
        subject, sample = Subject(self.model), self.sample
        estimates = subject.estimates(sample)
        some = enough_of(sample, subject)
        ranked = importance(some, subject) if len(some) > 1 else {}
        for head in subject.heads:
            scores = self.scores[head.name]
            yield tag("h2", f"{head.name}, on {counted(scores['records'], 'example')}")
            yield tag("div", _tiles(scores), class_="row tiles")
            if scores["parts"]:
                yield _parts(scores, shares_in(self.model.blend, head))
            records, labels = head.labels(sample)
            own = estimates[head.name][records]
            columns: list[Content] = (
                [_importance(head, ranked[head.name])] if ranked else []
            )
            if len(records):
                yield tag("div", plots_of(head, own, labels), class_="row")
                columns.append(_column(self._explained(head, records, own, labels)))
            yield tag("div", columns, class_="row wide")

        yield tag("h2", "The model")
        outline, provenance = model_outline(self.model), self.model.provenance
        network = card("Network", outline.label, _table(tree_rows(outline.children)))
        cards = [training_curves(provenance["epochs"])]
        if provenance["profile"]:
            cards.append(_drift(drift.drifts(sample, subject, provenance["profile"])))
        yield tag("div", network, _column(cards), class_="row wide")

    def _explained(
        self, head: Head, records: Array, estimates: Array, labels: Array
    ) -> Iterator[Markup]:
        subject = Subject(self.model)
        for index, why in _worth_a_look(head, estimates, labels).items():
            example = self.sample.view(records[[index]])
            (found,) = explain(example, self.sample, subject, [head])
            label = brief(_label(head, labels[index]))
            note = f"{found.verdict()}; the label is {label}. {found.summary()}"
            if nodes := found.tree():
                note += f" Each weight is what {unit_of(head)} loses without that part."
            yield card(f"{why}: {found.name}", note, _table(tree_rows(nodes)))


def _column(cards: Iterable[Markup]) -> Markup:
    return tag("div", cards, class_="column")


def _score(scores: Mapping[str, Any], metric: str) -> str:
    return with_margin(
        scores, metric, number if metric in ("rmse", "mae") else "{:.3f}".format
    )


def _title(metric: str) -> str:
    return _METRICS.get(metric, metric.replace("_", " "))


def _tiles(scores: Mapping[str, Any]) -> Iterator[Markup]:
    for metric in scores["baseline"]:
        value, sign, margin = _score(scores, metric).partition(" ± ")
        yield tag(
            "div",
            tag("p", _title(metric)),
            tag("b", value),
            sign + margin,
            tag("p", f"baseline {_score(scores['baseline'], metric)}"),
            class_="card",
        )


def _parts(scores: Mapping[str, Any], shares: Mapping[str, float]) -> Markup:
    columns = {"blend": scores, **scores["parts"], "baseline": scores["baseline"]}
    rows = [
        ["", *columns],
        ["share", *(f"{shares[n]:.2f}" if n in shares else "" for n in columns)],
    ]
    for metric in scores["baseline"]:
        rows.append([_title(metric), *(_score(e, metric) for e in columns.values())])
    lines = (
        tag("tr", tag("td", first), (tag("td", e, class_="figure") for e in cells))
        for first, *cells in rows
    )
    note = "What each part scores alone, with its 95% interval."
    return card("Parts of the blend", note, _table(lines))


def _importance(head: Head, scores: Mapping[str, float]) -> Markup:
    largest = max(scores.values(), default=0) or 1
    rows = (
        tag(
            "tr",
            tag("td", path, class_="code"),
            tag("td", figure(score, largest), class_="figure"),
            bar(score / largest),
        )
        for path, score in scores.items()
    )
    note = f"How far {unit_of(head)} moves, on average, when the field is shuffled."
    return card("Field importance", note, _table(rows))


def _drift(drifts: Sequence[drift.Drift]) -> Markup:
    rows = (
        tag("tr", tag("td", path, class_="code"), tag("td", change))
        for path, _, change in drifts
    )
    return card("Drift", drift.headline(drifts), _table(rows))


def _table(rows: Iterator[Markup]) -> Content:
    every, shown = list(rows), _ROWS_SHOWN
    if len(every) <= shown + 2:
        return tag("table", every) if every else None
    rest = every[shown:_MOST_ROWS]
    summary = f"{len(every) - shown:,} more"
    summary += f", of which the first {len(rest):,}" if every[_MOST_ROWS:] else ""
    more = tag("details", tag("summary", summary), tag("table", rest))
    return [tag("table", every[:shown]), more]


def _worth_a_look(head: Head, estimates: Array, labels: Array) -> dict[int, str]:
    """Two examples that are right and far from the baseline, and the worst mistake."""
    if isinstance(head, Regression):
        errors = np.abs(estimates - labels)
        is_right = errors <= np.median(errors)
    elif labels.ndim > 1:
        errors = np.abs(estimates - labels[:, :-1]).max(1)
        is_right = (head.chosen(estimates) == labels[:, :-1]).all(1)
    else:
        errors = 1 - estimates[np.arange(len(labels)), labels] * (labels >= 0)
        is_right = head.chosen(estimates) == labels
    distances = np.abs(estimates - tasks.baseline(head)).reshape(len(labels), -1).max(1)
    right = np.flatnonzero(is_right)[np.argsort(-distances[is_right], kind="stable")]
    chosen = {}
    if len(right):
        chosen[int(right[0])] = "The boldest right answer"
        chosen.setdefault(int(right[len(right) // 5]), "Another right answer")
    if not is_right.all():
        chosen[int(np.where(is_right, -1, errors).argmax())] = "The worst mistake"
    return chosen


def _label(head: Head, label: Array) -> Any:
    if isinstance(head, Regression):
        return float(label)
    classes = tasks.classes_of(head)
    if label.ndim:
        return [classes[each] for each in np.flatnonzero(label[:-1])]
    return classes[label] if label >= 0 else "unknown to the model"
