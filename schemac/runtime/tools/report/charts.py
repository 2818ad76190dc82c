"""Plots as inline SVG, and tables with bars."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..arrays import Array
from ..drawing import Node, branches
from .markup import Content, Markup, tag

COLOURS = 5
_HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 250, 52, 14, 8, 36
Values = Array | Sequence[float]


class Chart:
    """Axes that span the given values, and marks on them."""

    def __init__(
        self, x: Values, y: Values, x_name: str, y_name: str, width: int = 330
    ) -> None:
        self._x, self._y, self._width = _span(x), _span(y), width
        self._names = x_name, y_name
        self._marks: list[Markup] = []
        self._legend: list[Markup] = []
        self._is_counted = np.asarray(x).dtype.kind == "i"

    def line(self, x: Values, y: Values, colour: int = 0, name: str = "") -> None:
        self._marks.append(tag("polyline", points=self._points(x, y), **_in(colour)))
        if name:
            self._legend.append(tag("span", tag("i", **_in(colour)), name))

    def guide(self, x: Values, y: Values) -> None:
        self._marks.append(tag("polyline", points=self._points(x, y), class_="guide"))

    def dots(self, x: Values, y: Values, colour: int = 0) -> None:
        is_crowded = len(x) > 100
        radius, opacity = (2, "0.35") if is_crowded else (3, "1")
        spots = zip(*self._pixels(x, y), strict=True)
        circles = (tag("circle", cx=a, cy=b, r=radius) for a, b in spots)
        self._marks.append(tag("g", circles, fill_opacity=opacity, **_in(colour)))

    def bars(self, edges: Array, heights: Array) -> None:
        lefts, tops = self._pixels(edges, np.append(heights, 0))
        boxes = (
            tag("rect", x=left, y=top, width=right - left - 1, height=tops[-1] - top)
            for left, right, top in zip(lefts, lefts[1:], tops, strict=False)
        )
        self._marks.append(tag("g", boxes, **_in(0)))

    def drawn(self) -> Content:
        box, label = f"0 0 {self._width} {_HEIGHT}", " against ".join(self._names[::-1])
        svg = tag(
            "svg", self._axes(), self._marks, viewBox=box, role="img", aria_label=label
        )
        return [svg, tag("p", self._legend, class_="legend") if self._legend else None]

    def _axes(self) -> Iterator[Markup]:
        (left, right), (bottom, top) = self._pixels(self._x, self._y)
        for value, text in _ticks(*self._x, self._is_counted):
            (x,), _ = self._pixels([value], [])
            yield tag("line", x1=x, x2=x, y1=top, y2=bottom)
            yield tag("text", text, x=x, y=bottom + 15, text_anchor="middle")
        for value, text in _ticks(*self._y, is_whole=False):
            _, (y,) = self._pixels([], [value])
            yield tag("line", x1=left, x2=right, y1=y, y2=y)
            yield tag("text", text, x=left - 6, y=y + 4, text_anchor="end")
        across, up = (left + right) / 2, -(top + bottom) / 2
        yield tag("text", self._names[0], x=across, y=_HEIGHT - 4, text_anchor="middle")
        turned = {"transform": "rotate(-90)", "text_anchor": "middle"}
        yield tag("text", self._names[1], x=up, y=10, **turned)

    def _pixels(self, x: Values, y: Values) -> tuple[list[float], list[float]]:
        across = np.interp(x, self._x, (_LEFT, self._width - _RIGHT))
        return (
            across.tolist(),
            np.interp(y, self._y, (_HEIGHT - _BOTTOM, _TOP)).tolist(),
        )

    def _points(self, x: Values, y: Values) -> str:
        points = (f"{a:.1f},{b:.1f}" for a, b in zip(*self._pixels(x, y), strict=True))
        return " ".join(dict.fromkeys(points))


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


def _in(colour: int) -> dict[str, str]:
    return {"style": f"color:var(--c{colour})"}


def _span(values: Values) -> tuple[float, float]:
    low, high = float(np.min(values)), float(np.max(values))
    margin = 0 if high - low > 1e-12 * abs(high) else max(abs(high) / 100, 0.5)
    return low - margin, high + margin


def _ticks(low: float, high: float, is_whole: bool) -> Iterator[tuple[float, str]]:
    """Up to six round values."""
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(e * power for e in (1, 2, 5, 10) if (high - low) / (e * power) <= 5.001)
    step = max(step, 1) if is_whole else step
    for index in range(
        math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1
    ):
        value = index * step
        is_plain = step >= 1 and abs(value) < 1e5
        yield value, format(value, ",.0f" if is_plain else f".{len(str(index)) + 1}g")
