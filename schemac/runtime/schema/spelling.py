"""Writing a path as a user would: the inverse of paths.py."""

from collections.abc import Sequence
from typing import Any

from .paths import Step


def spell(steps: Sequence[Step[Any]]) -> str:
    text, in_entry = "", False
    for step in steps:
        name = step.field.label
        if in_entry:
            name = name.removeprefix("value").lstrip(".")
        text += f".{name}" if text and name else name
        text += "" if step.key is None else bracketed(step.key)
        child = step.field.child
        in_entry = step.key is not None and child is not None and child.is_entry
    return text


def bracketed(key: str) -> str:
    quote = "'" if '"' in key else '"'
    return f"[{quote}{key}{quote}]" if "]" in key or key[:1] in "\"'" else f"[{key}]"
