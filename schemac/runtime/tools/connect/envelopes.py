"""The values in Kafka Connect's JSON, by the schema that comes beside them."""

from base64 import b64decode
from decimal import Decimal
from typing import Any

from ...schema.errors import DataError
from ...schema.times import Count

_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium.time."
_KINDS = {"Time": "ms", "MicroTime": "us", "NanoTime": "ns"}
_KINDS |= {f"{name}stamp": unit for name, unit in _KINDS.items()} | {"Date": "days"}
_UNITS = {f + name: u for f in (_CONNECT, _DEBEZIUM) for name, u in _KINDS.items()}


def payload_of(envelope: dict[str, Any]) -> Any:
    try:
        return _value(envelope["schema"] or {}, envelope["payload"])
    except (AttributeError, LookupError, TypeError, ValueError):
        raise DataError("the payload does not fit its envelope's schema") from None


def _value(schema: dict[str, Any], value: Any) -> Any:
    kind, name = schema.get("type"), schema.get("name")
    if value is None:
        return None
    if kind == "struct":
        fields = {each["field"]: each for each in schema.get("fields", ())}
        return {key: _value(fields.get(key, {}), item) for key, item in value.items()}
    if kind == "array":
        return [_value(schema["items"], item) for item in value]
    if kind == "map":
        return {key: _value(schema["values"], e) for key, e in dict(value).items()}
    if kind == "bytes" and isinstance(value, str):
        value = b64decode(value, validate=True)
        if name == f"{_CONNECT}Decimal":
            scale = int(schema["parameters"]["scale"])
            return Decimal(f"{int.from_bytes(value, signed=True)}e{-scale}")
    if name in _UNITS and isinstance(value, int):
        value = Count(value)
        value.unit = _UNITS[name]
    return value
