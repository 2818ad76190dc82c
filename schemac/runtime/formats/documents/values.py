"""What a parsed document holds, beyond the types that `json` gives."""

from typing import Self

# An element's text, where it has attributes or children too.
TEXT = "#text"
# Before an attribute's name, as a child may have the same.
ATTRIBUTE = "@"


class Integer(int):
    """It keeps its text, as YAML's 007 may turn out to be a code."""

    text: str

    def __new__(cls, text: str, base: int) -> Self:
        number = super().__new__(cls, text, base)
        number.text = text
        return number


class Element(dict[str, object]):
    """An XML element's attributes, children and text. Children of a name are a list.

    An element with nothing but text is that string, unless it is a whole record.
    """
