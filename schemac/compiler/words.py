"""Splitting a schema's names into words, and joining them as Python would."""

import re
import unicodedata

_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def identifier_characters(name: str) -> str:
    """The name as Python normalises it, with `_` for what an identifier cannot hold."""
    normal = unicodedata.normalize("NFKC", name)
    return "".join(each if f"_{each}".isidentifier() else "_" for each in normal)


def _words(name: str) -> list[str]:
    spaced = _BOUNDARY.sub("_", identifier_characters(name))
    return [word for word in spaced.split("_") if word]


def snake_case(name: str) -> str:
    return identifier_characters("_".join(_words(name)).lower())


def camel_case(name: str) -> str:
    return identifier_characters("".join(w[0].upper() + w[1:] for w in _words(name)))
