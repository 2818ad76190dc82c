"""What `to_records` should give, worked out from protobuf's and fastavro's results."""

import math
from typing import Any

import fastavro

_WRAPPERS = "google/protobuf/wrappers.proto"


def plain(message: Any) -> Any:
    """A message object as plain values."""
    descriptor = message.DESCRIPTOR
    if descriptor.file.name == _WRAPPERS:
        return message.value
    fields = [
        *descriptor.fields,
        *descriptor.file.pool.FindAllExtensions(descriptor),
    ]
    record = {}
    for field in fields:
        if field.is_extension:
            if not field.has_presence or message.HasExtension(field):
                record[f"[{field.full_name}]"] = _field(
                    field, message.Extensions[field]
                )
        elif not field.has_presence or message.HasField(field.name):
            record[field.name] = _field(field, getattr(message, field.name))
    if descriptor.file.name == "google/protobuf/struct.proto":
        record.pop("null_value", None)
        return next(iter(record.values()), None)
    return record


def _field(field: Any, value: Any) -> Any:
    if field.message_type and field.message_type.GetOptions().map_entry:
        values = field.message_type.fields_by_name["value"]
        return {key: _item(values, item) for key, item in value.items()}
    if field.is_repeated:
        return [_item(field, item) for item in value]
    return _item(field, value)


def _item(field: Any, value: Any) -> Any:
    if field.message_type:
        return plain(value)
    if field.enum_type:
        names = (each.name for each in field.enum_type.values if each.number == value)
        return next(names, value)
    return value


def comparable(value: Any) -> Any:
    """The value in a form whose `==` minds types and signed zeros, and equates NaN."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(comparable(item) for item in value)
    if isinstance(value, float):
        return "float", "nan" if math.isnan(value) else value.hex()
    return type(value).__name__, value


def read_avro(stream: Any, reader_schema: Any = None) -> list[Any]:
    """fastavro's records, with a record's name where a union holds several."""
    options = {"return_record_name": True, "return_record_name_override": True}
    return list(fastavro.reader(stream, reader_schema, **options))  # type: ignore[arg-type]
