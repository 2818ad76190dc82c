"""The notations of Google's types, but for Timestamp, which most schemas have."""

import datetime
import json
import re
from collections.abc import Mapping
from typing import Any

from google.protobuf import json_format

from ...data.records import JSON_TYPES
from ...schema.errors import shown
from ..notes import Notes
from .messages import SPECIAL, scalar


def fill(message: Any, value: Any, notes: Notes) -> bool:
    """Return False if the value is to be read field by field, like any other."""
    descriptor, is_mapping = message.DESCRIPTOR, isinstance(value, Mapping)
    if descriptor.full_name in JSON_TYPES:
        json_format.ParseDict(value, message, max_recursion_depth=1000)
    elif descriptor.file.name in SPECIAL and not is_mapping:
        if isinstance(value, datetime.timedelta):
            message.FromTimedelta(value)
        elif descriptor.file.name.endswith("wrappers.proto"):
            message.value = scalar(descriptor.fields[0], value)
        else:
            json_format.ParseDict(value, message)
    elif descriptor.file.name in SPECIAL and "@type" in value:
        _fill_any(message, value, notes, lenient=False)
    elif descriptor.full_name == "google.type.Date" and not is_mapping:
        day = datetime.date.fromisoformat(str(value))
        message.year, message.month, message.day = day.year, day.month, day.day
    else:
        return False
    return True


def _fill_any(message: Any, value: Any, notes: Notes, lenient: bool) -> None:
    if not (isinstance(url := value["@type"], str) and url):
        raise TypeError(f"expected a URL as '@type', got {shown(url)}")
    try:
        pool = message.DESCRIPTOR.file.pool
        json_format.ParseDict(dict(value), message, lenient, pool)
    except KeyError as error:
        raise ValueError(f"an Any of {url} needs {error}") from None
    except json_format.ParseError as error:
        if not lenient and (name := re.search(r'no field named "(.*?)"', str(error))):
            notes.unknown_name(name[1], [])
            _fill_any(message, value, notes, lenient=True)
        elif "Can not find message descriptor" in str(error):
            # A type in the payload is not in the schema, so it stays as JSON text.
            message.type_url = (rest := dict(value)).pop("@type")
            message.value = json.dumps(rest, sort_keys=True).encode()
        else:
            raise
