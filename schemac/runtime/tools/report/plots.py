"""The plots that suit a target's task."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..drawing import brief
from ..metrics import Curve
from ..nn.classifiers import Classifier, MultiLabel
from ..nn.heads import Head, Regression
from .charts import COLOURS, Chart, card
from .markup import Markup, tag

_MOST_DOTS, _MOST_CLASSES, _BINS = 1500, 8, 10
_UNIT = (0.0, 1.0)


def plots_of(head: Head, estimates: Array, labels: Array) -> list[Markup]:
    if isinstance(head, Regression):
        return _residual_plots(estimates, labels)
    classes = head.classes if isinstance(head, Classifier) else [False, True]
    names = [each if isinstance(each, str) else brief(each) for each in classes]
    if isinstance(head, MultiLabel):
        truth = labels[:, :-1]
        table = _label_table(names, estimates > 0.5, truth)
        return [_roc(names, estimates, truth), table, _calibration(estimates, truth)]
    truth = labels[:, None] == np.arange(len(names))
    confusion = _confusion(names, estimates.argmax(1), labels)
    if len(names) == 2:
        names, estimates, truth = names[1:], estimates[:, 1:], truth[:, 1:]
    return [_roc(names, estimates, truth), confusion, _calibration(estimates, truth)]


def training_curves(epochs: Sequence[tuple[float, float | None, bool]]) -> Markup:
    if not epochs:
        return card("Training", "The checkpoint has no record of a run of `fit`.")
    numbers = np.arange(1, len(epochs) + 1)
    series: dict[str, Any] = {"training": [loss for loss, _, _ in epochs]}
    if epochs[0][1] is not None:
        series["validation"] = [valid for _, valid, _ in epochs]
    span = 0.0, 1.05 * max(map(max, series.values()))
    chart = Chart(numbers, span, "epoch", "loss", width=520)
    kept = next(number for number, epoch in enumerate(epochs, 1) if epoch[2])
    chart.guide([kept, kept], span)
    for colour, (name, losses) in enumerate(series.items()):
        chart.line(numbers, losses, colour, name)
        if len(epochs) <= 30:
            chart.dots(numbers, losses, colour)
    note = f"The model has the weights of epoch {kept} of {len(epochs)}."
    return card("Training", note, chart.drawn())


def _commonest(truth: Array, most: int) -> list[int]:
    counts = truth.sum(0)
    return sorted(e for e in np.argsort(-counts, kind="stable")[:most] if counts[e])


def _roc(names: Sequence[str], chances: Array, truth: Array) -> Markup:
    chart = Chart(_UNIT, _UNIT, "false positive rate", "true positive rate")
    chart.guide(_UNIT, _UNIT)
    shown = [each for each in _commonest(truth, COLOURS) if not truth[:, each].all()]
    for colour, each in enumerate(shown):
        curve = Curve()
        curve.add(chances[:, each], truth[:, each])
        label = f"{names[each][:30]}, AUC {curve.scores()['auc']:.3f}"
        chart.line(*curve.rates(), colour, label)
    note = "Each class against the rest." if names[1:] else "At every threshold."
    if len(names) > COLOURS:
        note = f"The {len(shown)} commonest classes, each against the rest."
    return card("ROC", note if shown else "The labels are all alike.", chart.drawn())


def _calibration(chances: Array, truth: Array) -> Markup:
    chances, truth = chances.ravel(), truth.ravel()
    bins = np.fmin(chances * _BINS, _BINS - 1).astype(int)
    counts = np.bincount(bins)
    # A bin with a handful of examples would show only noise.
    used = counts >= min(10, counts.max())
    said, seen = (np.bincount(bins, e)[used] / counts[used] for e in (chances, truth))
    chart = Chart(_UNIT, _UNIT, "predicted probability", "observed share")
    chart.guide(_UNIT, _UNIT)
    chart.line(said, seen)
    chart.dots(said, seen)
    return card(
        "Calibration", "On the diagonal, probabilities are true.", chart.drawn()
    )


def _confusion(names: Sequence[str], guesses: Array, labels: Array) -> Markup:
    shown = list(range(len(names)))
    if len(names) > _MOST_CLASSES:
        shown = _commonest(labels[:, None] == shown, _MOST_CLASSES - 1)
    # The last place is also that of -1, a class that the model does not know.
    places = np.full(len(names) + 1, len(shown))
    places[shown] = np.arange(len(shown))
    counts = np.zeros((len(shown) + 1,) * 2, np.int64)
    np.add.at(counts, (places[labels], places[guesses]), 1)
    headings = [names[each] for each in shown]
    headings += ["(other)"] * bool(counts[-1].any() or counts[:, -1].any())

    def cell(count: int, total: int) -> Markup:
        share = count / max(total, 1)
        shade = "strong" if share > 0.6 else "weak"
        return tag("td", f"{count:,}", class_=shade, style=f"--share:{share:.0%}")

    titles = [tag("th", each, title=each) for each in headings]
    rows = [
        tag("tr", title, (cell(each, row.sum()) for each in row[: len(titles)]))
        for title, row in zip(titles, counts, strict=False)
    ]
    size = "matrix few" if len(rows) < 3 else "matrix"
    table = tag("table", tag("tr", tag("th"), titles), rows, class_=size)
    return card("Confusion", "Rows are labels, and columns predictions.", table)


def _label_table(names: Sequence[str], guesses: Array, truth: Array) -> Markup:
    def row(name: str, *figures: str, cell: str = "td") -> Markup:
        return tag(
            "tr", tag(cell, name), (tag(cell, e, class_="figure") for e in figures)
        )

    rows = [row("label", "found", "missed", "false", cell="th")]
    for each in _commonest(truth, 12):
        said, has = guesses[:, each], truth[:, each]
        counts = (e.sum() for e in (said & has, ~said & has, said & ~has))
        rows.append(row(names[each][:30], *map("{:,}".format, counts)))
    return card("Confusion", "For the commonest labels.", tag("table", rows))


def _residual_plots(guesses: Array, labels: Array) -> list[Markup]:
    errors, some = labels - guesses, slice(None, None, len(labels) // _MOST_DOTS + 1)
    both = np.concatenate([guesses[some], labels[some]])
    fit = Chart(both, both, "predicted", "actual")
    fit.guide(ends := [both.min(), both.max()], ends)
    fit.dots(guesses[some], labels[some])

    spread = Chart(guesses[some], np.append(errors[some], 0), "predicted", "residual")
    spread.guide(ends, [0, 0])
    spread.dots(guesses[some], errors[some])

    # A few wild errors would squeeze all the others into one bar.
    reach = float(np.quantile(np.abs(errors), 0.99)) or 1.0
    counts, edges = np.histogram(errors.clip(-reach, reach), 25, (-reach, reach))
    histogram = Chart(edges, [0, counts.max()], "residual", "examples")
    histogram.bars(edges, counts)
    return [
        card("Fit", "On the diagonal, the prediction is exact.", fit.drawn()),
        card("Residuals", "The actual value less the predicted one.", spread.drawn()),
        card("Errors", "The outer bars include all beyond them.", histogram.drawn()),
    ]
