"""Random JSON Schemas, values that they allow, and ways to write those."""

import json
import math
import re
import struct

KEYS = ["a", "b", "id", "class", "two words", "é", "a.b", "x-y", "7", "a_rather_long_key", "a_rather_long_kez"]  # fmt: skip
_CHARACTERS = 'abc xyz019"\\/\n\t\0\x7féÿ€\ud7ff\ue000\uffff😀\U0010ffff'
_SCALARS = "string", "integer", "number", "boolean"


def scalar(rng, kind):
    if kind == "string":
        return "".join(rng.choices(_CHARACTERS, k=rng.choice([0, 1, 3, 7, 8, 9, 30])))
    if kind == "integer":
        bits = rng.choice([1, 8, 32, 54, 63])
        return rng.choice([rng.randrange(-(2**bits), 2**bits), -(2**bits), 2**bits - 1])
    if kind == "number":
        (value,) = struct.unpack("d", rng.randbytes(8))
        value = value if math.isfinite(value) else 0.0
        return rng.choice([value, rng.random(), round(rng.gauss(0, 100), 2)])
    return rng.random() < 0.5


def any_value(rng, depth=3):
    choice = rng.randrange(7 if depth else 5)
    if choice < 5:
        return scalar(rng, _SCALARS[choice]) if choice < 4 else None
    items = [any_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return items if choice == 5 else {rng.choice(KEYS): each for each in items}


def random_schema(rng):
    def part(depth):
        choice = rng.randrange(12 if depth else 5)
        if choice < 3:
            return {"type": rng.choice(_SCALARS)}
        if choice == 3:
            return {"type": [*rng.sample(["string", "integer", "boolean"], 2), "null"]}
        if choice == 4:
            return rng.choice([{}, {"$ref": "#"}, {"$ref": "#/$defs/Shared"}])
        if choice < 7:
            return {"type": "array", "items": part(depth - 1)}
        if choice == 7:
            return {"type": "object", "additionalProperties": part(depth - 1)}
        if choice == 8:
            return {"type": "array", "prefixItems": [part(depth - 1) for _ in "12"]}
        if choice == 9:
            array = {"type": "array", "items": part(depth - 1)}
            return {"anyOf": [{"type": "string"}, array, record(depth - 1)]}
        return record(depth - 1)

    def record(depth, keys=3):
        properties = {key: part(depth) for key in rng.sample(KEYS, keys)}
        others = {"additionalProperties": part(0)} if rng.random() < 0.3 else {}
        return {"type": "object", "properties": properties} | others

    return record(2, keys=8) | {"$defs": {"Shared": record(1)}}


def random_value(rng, schema, root, depth=5):
    """With no null where loading leaves the key or the tuple's end out."""

    def inner(part, may_be_null=True):
        value = random_value(rng, part, root, depth - 1)
        return value if may_be_null or value is not None else inner(part, False)

    count = rng.randrange(4) if depth > 0 else 0
    if "$ref" in schema:
        return inner(root if schema["$ref"] == "#" else root["$defs"]["Shared"])
    if "anyOf" in schema:
        return inner(rng.choice(schema["anyOf"]))
    if not schema:
        return any_value(rng)
    if "prefixItems" in schema:
        return [inner(each, False) for each in schema["prefixItems"][:count]]
    if "items" in schema:
        return [inner(schema["items"]) for _ in range(count)]
    if schema["type"] == "object":
        own = [
            e for e in schema.get("properties", {}).items() if rng.random() < count / 3
        ]
        value = {key: inner(part, False) for key, part in rng.sample(own, len(own))}
        for _ in range(count * ("additionalProperties" in schema)):
            value[f"k{scalar(rng, 'string')}"] = inner(schema["additionalProperties"])
        return value
    kind = schema["type"]
    kind = rng.choice(kind) if isinstance(kind, list) else kind
    return None if kind == "null" else scalar(rng, kind)


def spelled(rng, value):
    separators = rng.choice([(",", ":"), (", ", ": "), (" ,\t", " : ")])
    return json.dumps(value, ensure_ascii=rng.random() < 0.5, separators=separators)


def as_loaded(value):
    """A general value has integers of 64 bits, and text that is Unicode."""
    if isinstance(value, dict):
        return {as_loaded(k): as_loaded(v) for k, v in value.items()}
    if isinstance(value, list):
        return list(map(as_loaded, value))
    if isinstance(value, str):
        return re.sub("[\ud800-\udfff]", "\ufffd", value)
    return float(value) if isinstance(value, int) and not -(2**63) <= value < 2**63 else value  # fmt: skip
