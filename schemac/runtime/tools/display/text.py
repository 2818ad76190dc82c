"""Trees and values as text, for people to read."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .values import json_value

_LONGEST_VALUE = 40


@dataclass(eq=False)
class Node:
    label: str
    # The columns that follow the tree.
    cells: Sequence[str] = ()
    children: list[Node] = field(default_factory=list)
    # For a bar beside it, where there is room for one.
    size: float = 0


def branches(root: Node) -> Iterator[tuple[str, Node]]:
    """Each node from the top down, with the lines that lead to it."""
    stack = [("", "", root)]
    while stack:
        own, below, node = stack.pop()
        yield own, node
        for index, child in enumerate(reversed(node.children)):
            fork, stem = ("├── ", "│   ") if index else ("└── ", "    ")
            stack.append((below + fork, below + stem, child))


def draw(
    root: Node, sides: str = "", most: int | None = None, headings: Sequence[str] = ()
) -> str:
    """`sides` has a < or > for each cell. The root's label is no part of a column."""
    _, *rows = [[lines + node.label, *node.cells] for lines, node in branches(root)]
    rest = [f"... and {len(rows) - most:,} more"] if most and rows[most:] else []
    rows = [["│", *headings]] * bool(headings and rows) + rows[:most]
    return "\n".join([printable(root.label), *table(rows, f"<{sides}"), *rest])


def table(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """Lines with aligned columns. A row of one cell runs across them."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [
        max((len(row[i]) for row in rows if len(row) > max(i, 1)), default=0)
        for i in range(len(sides))
    ]
    return [
        "  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in rows
    ]


def printable(text: str) -> str:
    """Data must not steer a terminal, or reorder the text around it."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def brief(value: Any) -> str:
    """A plain value in a few characters."""
    if isinstance(value, float):
        return number(value)
    if isinstance(value, list):
        return f"[{', '.join([*map(brief, value[:4]), *['...'] * bool(value[4:])])}]"
    value = json_value(value)
    if isinstance(value, str) and len(value) > _LONGEST_VALUE:
        value = f"{value[:_LONGEST_VALUE]}..."
    return json.dumps(value, ensure_ascii=False)


def first_few(names: Sequence[str], most: int = 8) -> str:
    if len(names) <= most + 1:
        return ", ".join(names)
    return f"{', '.join(names[:most])} and {len(names) - most:,} more"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e16 else f"{value:.4g}"


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    text = f"{share:.0%}"
    return {"0%": "<1%", "100%": ">99%"}.get(text, text) if 0 < share < 1 else text


def moment(nanoseconds: int) -> str:
    return str(np.datetime_as_string(np.datetime64(int(nanoseconds), "ns"), "s", "UTC"))
