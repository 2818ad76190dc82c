"""Values in a few characters."""

import json
from typing import Any

import numpy as np

from ...data.records import json_value
from .text import number

_LONGEST = 40


def brief(value: Any) -> str:
    if isinstance(value, float):
        return number(value)
    if isinstance(value, list):
        return f"[{', '.join([*map(brief, value[:4]), *['...'] * bool(value[4:])])}]"
    value = json_value(value)
    if isinstance(value, str) and len(value) > _LONGEST:
        value = f"{value[:_LONGEST]}..."
    return json.dumps(value, ensure_ascii=False)


def moment(nanoseconds: int) -> str:
    return str(np.datetime_as_string(np.datetime64(int(nanoseconds), "ns"), "s", "UTC"))
