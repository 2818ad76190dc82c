"""HTML in which every string is text, unless it was made here."""

from collections.abc import Iterable

from markupsafe import Markup, escape

from ..display.text import printable

Content = str | Iterable["Content"] | None


def tag(name: str, *content: Content, **attributes: str) -> Markup:
    """In an attribute's name, `_` stands for `-`, and a last one is dropped."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_joined(value)}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{pairs}>{_joined(content)}</{name}>")


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else escape(printable(content))
    return "".join(map(_joined, content or ()))
