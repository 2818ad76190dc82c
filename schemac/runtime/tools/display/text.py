"""Trees, tables and numbers as text. The compiler uses it too, without numpy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

_SIDES = {"<": "left", ">": "right"}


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
    # Slow to import, and most programs draw no table.
    from tabulate import tabulate

    rows = [list(map(printable, row)) for row in rows]
    aligned = tabulate(
        [row for row in rows if len(row) > 1],
        tablefmt="plain",
        colalign=[_SIDES[side] for side in sides],
        disable_numparse=True,
        preserve_whitespace=True,
    )
    lines = iter(aligned.split("\n"))
    return [next(lines) if len(row) > 1 else row[0] for row in rows]


def printable(text: str) -> str:
    """Data must not steer a terminal, or reorder the text around it."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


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
