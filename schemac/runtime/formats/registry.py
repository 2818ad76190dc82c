"""Asking the user's `writer_schema` for the schema that an id stands for."""

from collections.abc import Mapping
from typing import Any

from ..schema.errors import DataError, UsageError, shown


def check(hook: Any) -> None:
    is_lookup = callable(hook) or hasattr(hook, "get_schema")
    if isinstance(hook, Mapping):
        # A schema itself has a "type".
        is_lookup = not {"type", "schema"} & hook.keys()
    if not is_lookup:
        raise UsageError(
            "writer_schema is a function, a mapping or a registry client that "
            f"gives the schema for an id, not {shown(hook)}; for one "
            "schema, pass `lambda id: schema`"
        )


def registered(identifier: int | str, hook: Any) -> Any:
    """What the user's hook gives for an id."""
    method = "get_schema_by_guid" if isinstance(identifier, str) else "get_schema"
    find = getattr(hook, method, hook)
    try:
        answer = hook[identifier] if isinstance(hook, Mapping) else find(identifier)
    except Exception as error:
        # An unknown id is the record's fault. A registry that is down is not.
        status = getattr(error, "http_status_code", None)
        if not isinstance(error, LookupError) and status != 404:
            raise
        answer = None
    if answer is None:
        raise DataError(f"no writer schema is known for id {identifier}", offset=1)
    return answer


def schema_in(answer: Any) -> Any:
    # The registry's REST interface answers with the schema's text under this key.
    if isinstance(answer, Mapping) and "type" not in answer:
        answer = answer.get("schema", answer)
    # A registry client returns an object that holds the schema's text, or wraps one.
    answer = getattr(answer, "schema", answer)
    return getattr(answer, "schema_str", answer)


def not_a_schema(given: Any, wanted: str) -> UsageError:
    message = f"writer_schema must give a schema as {wanted}, not {shown(given)}"
    return UsageError(message)
