"""Parsed numbers that keep their text."""

import json
from typing import Self


class Real(float):
    """A decimal may need more digits, and 1.10 may turn out to be a version."""

    text: str

    def __new__(cls, text: str, value: float | None = None) -> Self:
        number = super().__new__(cls, text if value is None else value)
        number.text = text
        return number


EXACT_JSON = json.JSONDecoder(parse_float=Real)
