"""The page that `evaluate --report` writes."""

import json
import random
import re
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from generated import user

from .conftest import container, python, quick_for, record, runtime

TAGS = {
    *("html", "head", "meta", "title", "style", "body", "h1", "h2", "h3", "p", "div"),
    *("b", "i", "span", "table", "tr", "td", "th", "details", "summary"),
    *("svg", "g", "defs", "clippath", "path", "use", "rect", "text"),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*away;")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)

    def after(self, text, count):
        start = self.texts.index(text) + 1
        return self.texts[start : start + count]

    def check(self):
        assert self.tags <= TAGS
        for name, value in self.attributes:
            assert not re.match("on|src|href", name)
            assert not re.search(r"\b(nan|inf)\b|url\((?!#)|://", value)
            assert name != "xlink:href" or value.startswith("#")
            # A fixed colour would not follow dark mode.
            assert name != "style" or "#" not in value


def reported(command, package, data, *flags):
    command(package, "train", data, "-o", "m", "--members", 1, "--epochs", 3, *flags)
    code, out, error = command(package, "evaluate", data, "-m", "m", "--json", "--report", "r.html")  # fmt: skip
    assert code == 0, error
    page = Page("r.html")
    page.check()
    return page, json.loads(out)


@quick_for("user")
def test_every_task_has_its_sections(command, each_package):
    command(each_package, "sample", "-n", 200, "-o", "data")

    page, scores = reported(command, each_package, "data")

    wanted = ["ROC", "Confusion", "Field importance", "Network", "Training", "Drift"]
    assert set(wanted + ["Residuals"] * ("amount" in scores)) <= set(page.texts)
    assert sum(e.startswith("The boldest right") for e in page.texts) == len(scores)
    losses = {f"{e['log_loss']:.3f}" for e in scores.values() if "log_loss" in e}
    assert losses and losses <= set(page.texts)
    assert "No field has drifted from the training data." in page.texts
    assert any(re.fullmatch(r".* epoch \d of 3\.", each) for each in page.texts)


@pytest.mark.slow
def test_the_confusion_matrix_counts_the_predictions(command):
    command(user, "sample", "-n", 300, "-o", "data")

    page, _ = reported(command, user, "data")

    data = user.load("data")
    rows = zip(data.to_records(), user.Model.load("m").predict(data), strict=True)
    pairs = [(actual["churned"], said["churned"]) for actual, said in rows]
    counts = [str(pairs.count((a, b))) for a in (False, True) for b in (False, True)]
    assert page.after("Confusion", 9)[3:] == ["false", *counts[:2], "true", *counts[2:]]


def test_data_values_stay_text(build, command):
    evil = ['<script>alert(1)</script>', '"><img src=x onerror=alert(1)>', "</style></svg>&amp;"]  # fmt: skip
    schema = record(word="string", map={"type": "map", "values": "int"}, y="string")
    rng = random.Random(0)
    records = [
        {"word": (word := rng.choice(evil)), "map": {rng.choice(evil): 1}, "y": word}
        for _ in range(300)
    ]
    Path("<b>data").write_bytes(container(schema, records))

    page, _ = reported(command, build.avro(schema, "--target", "y"), "<b>data")

    assert set(evil) <= set(page.texts)
    assert f"map[{evil[0]}]" in page.texts
    assert "m on <b>data." in page.texts


def test_one_example_and_an_untrained_model_still_give_a_page(command):
    command(user, "sample", "-n", 1, "-o", "data")
    user.Model().save("m")

    code, _, _ = command(user, "evaluate", "data", "-m", "m", "--report", "r.html")

    assert code == 0
    Page("r.html").check()
    assert "The labels are all alike." in Page("r.html").texts


def test_the_report_replaces_no_input(command):
    command(user, "sample", "-n", 5, "-o", "data")
    user.Model().save("m")

    code, _, error = command(user, "evaluate", "data", "-m", "m", "--report", "data")

    assert (code, len(user.load("data"))) == (2, 5)
    assert "would replace one of the inputs" in error


def test_the_roc_curves_area_is_the_auc():
    rng, curve = (
        np.random.default_rng(0),
        runtime(user, "tools.evaluate.metrics").Curve(),
    )
    chances = rng.random(500).round(1)
    curve.add(chances, rng.random(500) < chances)

    false, true = curve.rates()

    assert np.trapezoid(true, false) == pytest.approx(curve.scores()["auc"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "span", [(0, 1), (-3.2, 0.4), (1e9, 1e9 + 7), (1e-9, 3e-9), (-2e30, 5e30), (5, 5)]
)
def test_plots_do_not_depend_on_matplotlibs_settings_or_change_them(span):
    plots, labels = runtime(user, "tools.report.plots"), np.linspace(*span, 20)
    draw = plots.styled()(plots._residual_plots)
    first = draw(labels[::-1], labels)

    with matplotlib.rc_context({"text.usetex": True, "lines.linewidth": 9}):
        before = matplotlib.rcParams.copy()
        assert draw(labels[::-1], labels) == first
        assert dict.__eq__(matplotlib.rcParams, before)


@pytest.mark.filterwarnings("error")
def test_a_class_may_have_any_name():
    plots, names = runtime(user, "tools.report.plots"), ["$\\no$", "_日本語", "\x1b\0"]

    card = plots.styled()(plots._roc)(names, np.eye(3), np.eye(3, dtype=bool))

    assert all(f"{e}, AUC" in card for e in [*names[:2], r"\x1b\x00"])


@pytest.mark.slow
def test_only_a_report_imports_matplotlib():
    script = (
        "import sys, generated._runtime.tools.cli.scoring;"
        "print({'matplotlib', 'tabulate'} & set(sys.modules))"
    )

    assert python("-c", script).stdout == "set()\n"
