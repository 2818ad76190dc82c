"""The plots that suit a target's task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from ...data.columns import Array
from ...nn.heads import Head, Regression
from ...nn.multilabel import MultiLabel
from ..display.values import brief
from ..evaluate.metrics import Curve
from ..evaluate.tasks import classes_of, positive
from .charts import COLOURS, card, drawn, guide, legend, new_axes, styled
from .markup import tag

_MOST_DOTS, _MOST_CLASSES, _BINS = 1500, 8, 10
_UNIT = (0.0, 1.0)


@styled()
def plots_of(head: Head, estimates: Array, labels: Array) -> list[Markup]:
    if isinstance(head, Regression):
        return _residual_plots(estimates, labels)
    classes = classes_of(head)
    names = [each if isinstance(each, str) else brief(each) for each in classes]
    if isinstance(head, MultiLabel):
        truth = labels[:, :-1]
        table = _label_table(names, head.chosen(estimates), truth)
        return [_roc(names, estimates, truth), table, _calibration(estimates, truth)]
    truth = labels[:, None] == np.arange(len(names))
    confusion = _confusion(names, head.chosen(estimates), labels)
    if len(names) == 2:
        own = slice(positive(head), positive(head) + 1)
        names, estimates, truth = names[own], estimates[:, own], truth[:, own]
    return [_roc(names, estimates, truth), confusion, _calibration(estimates, truth)]


@styled()
def training_curves(epochs: Sequence[tuple[float, float | None, bool]]) -> Markup:
    if not epochs:
        return card("Training", "The checkpoint has no record of a run of `fit`.")
    numbers = np.arange(1, len(epochs) + 1)
    series: dict[str, Any] = {"training": [loss for loss, _, _ in epochs]}
    if epochs[0][1] is not None:
        series["validation"] = [valid for _, valid, _ in epochs]
    axes = new_axes("epoch", "loss", width=520)
    for losses in series.values():
        axes.plot(numbers, losses, marker="o" if len(epochs) <= 30 else "")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    kept = next(number for number, epoch in enumerate(epochs, 1) if epoch[2])
    # So that the margin above is a share of the whole height.
    axes.update_datalim([(kept, 0)])
    axes.autoscale()
    guide(axes, [kept, kept], axes.set_ylim(bottom=0))
    note = f"The model has the weights of epoch {kept} of {len(epochs)}."
    return card("Training", note, drawn(axes), legend(list(series)))


def _unit_square(x_name: str, y_name: str) -> Axes:
    axes = new_axes(x_name, y_name)
    axes.margins(0.02)
    guide(axes, _UNIT, _UNIT)
    return axes


def _commonest(truth: Array, most: int) -> list[int]:
    counts = truth.sum(0)
    return sorted(e for e in np.argsort(-counts, kind="stable")[:most] if counts[e])


def _roc(names: Sequence[str], chances: Array, truth: Array) -> Markup:
    axes = _unit_square("false positive rate", "true positive rate")
    shown = [each for each in _commonest(truth, COLOURS) if not truth[:, each].all()]
    keys = []
    for each in shown:
        curve = Curve()
        curve.add(chances[:, each], truth[:, each])
        axes.plot(*curve.rates())
        keys.append(f"{names[each][:30]}, AUC {curve.scores()['auc']:.3f}")
    note = "Each class against the rest." if names[1:] else "At every threshold."
    if len(names) > COLOURS:
        note = f"The {len(shown)} commonest classes, each against the rest."
    if not shown:
        note = "The labels are all alike."
    return card("ROC", note, drawn(axes), legend(keys))


def _calibration(chances: Array, truth: Array) -> Markup:
    chances, truth = chances.ravel(), truth.ravel()
    bins = np.fmin(chances * _BINS, _BINS - 1).astype(int)
    counts = np.bincount(bins)
    # A bin with a handful of examples would show only noise.
    used = counts >= min(10, counts.max())
    said, seen = (np.bincount(bins, e)[used] / counts[used] for e in (chances, truth))
    axes = _unit_square("predicted probability", "observed share")
    axes.plot(said, seen, marker="o")
    return card("Calibration", "On the diagonal, probabilities are true.", drawn(axes))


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
    fit = _scatter(guesses[some], labels[some], "actual")
    guide(fit, ends := [both.min(), both.max()], ends)

    spread = _scatter(guesses[some], errors[some], "residual")
    guide(spread, [guesses[some].min(), guesses[some].max()], [0, 0])

    # A few wild errors would squeeze all the others into one bar.
    reach = float(np.quantile(np.abs(errors), 0.99)) or 1.0
    histogram = new_axes("residual", "examples")
    histogram.hist(errors.clip(-reach, reach), 25, range=(-reach, reach), rwidth=0.9)
    histogram.locator_params("y", integer=True)
    return [
        card("Fit", "On the diagonal, the prediction is exact.", drawn(fit)),
        card("Residuals", "The actual value less the predicted one.", drawn(spread)),
        card("Errors", "The outer bars include all beyond them.", drawn(histogram)),
    ]


def _scatter(guesses: Array, values: Array, name: str) -> Axes:
    axes = new_axes("predicted", name)
    size, opacity = (4, 0.35) if len(guesses) > 100 else (6, 1)
    axes.plot(guesses, values, "o", markersize=size, alpha=opacity)
    return axes
