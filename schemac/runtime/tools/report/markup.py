"""HTML in which every string is text, unless it was made here."""

import html
from collections.abc import Iterable

from ..drawing import printable


class Markup(str):
    """What needs no escaping."""


Content = str | Iterable["Content"] | None


def tag(name: str, *content: Content, **attributes: object) -> Markup:
    """In an attribute's name, `_` stands for `-`, and a last one is dropped."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{pairs}>{_joined(content)}</{name}>")


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else _escaped(content)
    return "".join(map(_joined, content or ()))


def _escaped(value: object) -> str:
    text = f"{value:.1f}" if isinstance(value, float) else str(value)
    return html.escape(printable(text))
