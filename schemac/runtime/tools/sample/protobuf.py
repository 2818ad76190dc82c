"""Protobuf messages as JSON Lines."""

import json
from typing import Any

from google.protobuf import json_format


def json_line(message: Any) -> bytes:
    pool = message.DESCRIPTOR.file.pool
    plain = json_format.MessageToDict(
        message, preserving_proto_field_name=True, descriptor_pool=pool
    )
    return json.dumps(plain).encode() + b"\n"
