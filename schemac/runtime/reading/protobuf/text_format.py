"""Protobuf's text format, in which a file is one message."""

import re
from typing import Any

from google.protobuf import text_format

from ...errors import DataError
from ..notes import Notes
from ..text import decode_text
from .messages import Messages

# Strings and comments are matched only to be passed over.
_TOKENS = re.compile(
    r""""(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'|#.*|(\w++)(\s*+[:{<])?|[{}<>]"""
)


def from_text(data: bytes, messages: Messages, notes: Notes) -> bytes:
    """The message's binary form."""
    message, content = messages.root(), decode_text(data)
    _refuse_several(content, messages.descriptor, notes)
    try:
        text_format.Parse(
            content,
            message,
            descriptor_pool=messages.pool,
            allow_unknown_field=notes.options.allow_unknown_fields,
            allow_unknown_extension=notes.options.allow_unknown_fields,
        )
    except text_format.ParseError as error:
        reason = f"not valid in Protobuf's text format: {str(error)[:300]}"
        raise DataError(reason, line=error.GetLine()) from None
    return bytes(message.SerializePartialToString())


def _refuse_several(content: str, root: Any, notes: Notes) -> None:
    """Notice a second message by a single field at the top that is set again.

    protobuf's parser misses this after a zero, and after any other error.
    """
    depth, seen = 0, set()
    for token in _TOKENS.finditer(content):
        field = root.fields_by_name.get(token[1]) if token[2] and not depth else None
        if field and not field.is_repeated:
            oneof = field.containing_oneof
            name = oneof.name if oneof and len(oneof.fields) > 1 else field.name
            if name in seen:
                # Naming the source keeps it from being skipped as one record.
                raise DataError(
                    f"'{name}' is set a second time, but a file in the text "
                    "format holds one message; for several, use JSON Lines",
                    notes.source,
                    line=1 + content.count("\n", 0, token.start()),
                )
            seen.add(name)
        if not token[0].startswith("#"):
            depth += token[0].endswith(("{", "<")) - token[0].endswith(("}", ">"))
