"""Plots as inline SVG, and tables with bars."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..display.text import Node, branches
from .markup import Content, tag

COLOURS = 5
# Matplotlib takes no CSS variables, which dark mode needs. It draws in these
# stand-ins, and `drawn` puts the variables in their place.
_STAND_INS = {
    name: f"#{index:06x}"
    for index, name in enumerate(["soft", "rule", "c0", "c1", "c2", "c3", "c4"], 1)
}
_SOFT, _RULE, *_SERIES = _STAND_INS.values()
_SETTINGS = {
    "axes.axisbelow": True,
    "axes.edgecolor": _RULE,
    "axes.grid": True,
    "axes.labelcolor": _SOFT,
    "axes.prop_cycle": f"cycler(color={_SERIES})",
    "font.size": 11,
    "grid.color": _RULE,
    "lines.linewidth": 2,
    "lines.markeredgewidth": 0,
    "savefig.transparent": True,
    "svg.fonttype": "none",
    # Without one, the ids are random.
    "svg.hashsalt": "report",
    "xtick.bottom": False,
    "xtick.color": _SOFT,
    "ytick.color": _SOFT,
    "ytick.left": False,
}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
_HEIGHT, _POINTS_PER_INCH = 250, 72


@contextmanager
def styled() -> Iterator[None]:
    """Plots are made and drawn within this, which sets the user's settings aside."""
    with matplotlib.style.context(["default", _SETTINGS]):
        yield


def new_axes(x_name: str, y_name: str, width: int = 330) -> Axes:
    figure = Figure((width / _POINTS_PER_INCH, _HEIGHT / _POINTS_PER_INCH))
    return figure.add_subplot(xlabel=x_name, ylabel=y_name)


def guide(axes: Axes, x: Sequence[float], y: Sequence[float]) -> None:
    axes.plot(x, y, color=_SOFT, linewidth=1, dashes=(4, 4))


def drawn(axes: Axes) -> Markup:
    figure, stream = axes.figure, io.StringIO()
    assert isinstance(figure, Figure)
    figure.tight_layout(pad=0.3)
    figure.savefig(stream, format="svg", metadata=_NO_METADATA)
    # Within a page, the prologue and the namespaces are not needed.
    svg = "<defs>" + stream.getvalue().partition("<defs>")[2].rpartition("</svg>")[0]
    # Every figure gives its groups the same ids.
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)
    for name, stand_in in _STAND_INS.items():
        svg = svg.replace(stand_in, f"var(--{name})")
    box = f"0 0 {figure.get_figwidth() * _POINTS_PER_INCH:.0f} {_HEIGHT}"
    label = f"{axes.get_ylabel()} against {axes.get_xlabel()}"
    return tag("svg", Markup(svg), viewBox=box, role="img", aria_label=label)


def legend(names: Sequence[str]) -> Markup:
    """In HTML: matplotlib would read `$` as maths, and lacks many scripts."""
    keys = (
        tag("span", tag("i", style=f"color:var(--c{colour})"), name)
        for colour, name in enumerate(names)
    )
    return tag("p", keys, class_="legend")


def card(title: str, note: str, *content: Content) -> Markup:
    return tag("div", tag("h3", title), tag("p", note), content, class_="card")


def bar(share: float) -> Markup:
    """A table's cell. A share below zero has another colour."""
    side = "against" if share < 0 else "for"
    inner = tag("div", class_=side, style=f"width:{abs(share):.1%}")
    return tag("td", inner if share else None, class_="bar")


def tree_rows(nodes: Sequence[Node]) -> Iterator[Markup]:
    """Each node has a description and a figure, and may have a size to draw."""
    rows = [pair for node in nodes for pair in branches(node)]
    largest = max((abs(node.size) for _, node in rows), default=0)
    for lines, node in rows:
        yield tag(
            "tr",
            tag("td", tag("span", lines), node.label, class_="tree"),
            tag("td", node.cells[0], class_="tree"),
            tag("td", node.cells[1], class_="figure tree"),
            bar(node.size / largest if largest else 0),
        )
