"""Random Avro schemas, records for them, and schemas that can read those records."""

import copy
import itertools
import struct
import uuid

from .conftest import container, varint
from .random_protobuf import FLOATS, TEXTS

PRIMITIVES = ["boolean", "int", "long", "float", "double", "bytes", "string"]
LOGICAL = [
    {"type": "int", "logicalType": "date"},
    {"type": "int", "logicalType": "time-millis"},
    {"type": "long", "logicalType": "time-micros"},
    {"type": "long", "logicalType": "timestamp-millis"},
    {"type": "long", "logicalType": "local-timestamp-micros"},
    {"type": "long", "logicalType": "timestamp-nanos"},
    {"type": "string", "logicalType": "uuid"},
    {"type": "string", "logicalType": "no-such-type"},
    {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 4},
]
WIDER = {
    "int": ["long", "double"],
    "long": ["double"],
    "float": ["double"],
    "string": ["bytes"],
}


def kind_of(schema):
    return schema["type"] if isinstance(schema, dict) else schema


def random_schema(rng, logical=True):
    numbers, records = itertools.count(), []

    def record(name, depth):
        records.append(name)
        count = rng.randint(0 if depth else 5, 6 - depth)
        fields = [{"name": f"f{i}", "type": some_type(depth + 1)} for i in range(count)]
        return {"type": "record", "name": name, "fields": fields}

    def some_type(depth, escapable=False):
        """With `escapable`, a value need not have this type, so it may recurse."""
        name = f"n.T{next(numbers)}"
        shapes = ["primitive", "primitive", "enum", "fixed", *["logical"] * logical]
        shapes += ["record", "array", "map", "union", "union"] * (depth < 4)
        shape = rng.choice(shapes + ["reference"] * escapable)
        if shape == "primitive":
            return rng.choice([*PRIMITIVES, "null"])
        if shape == "logical":
            return copy.copy(rng.choice(LOGICAL))
        if shape == "enum":
            return {"type": "enum", "name": name, "symbols": ["A", "B", "C"]}
        if shape == "fixed":
            return {"type": "fixed", "name": name, "size": rng.choice([1, 2, 9])}
        if shape == "record":
            return record(name, depth)
        if shape == "reference":
            return rng.choice(records)
        if shape in ("array", "map"):
            key = "items" if shape == "array" else "values"
            return {"type": shape, key: some_type(depth + 1, escapable=True)}
        return union(depth)

    def union(depth):
        branches = {}
        for index in range(rng.randint(1, 4)):
            known = len(records)
            branch = some_type(depth + 1, escapable=index > 0)
            name = branch.get("name") if isinstance(branch, dict) else None
            key = None if isinstance(branch, list) else name or kind_of(branch)
            if key is None or key in branches:
                del records[known:]
            else:
                branches[key] = branch
        parts = list(branches.values())
        if "null" not in branches and (
            rng.random() < 0.6 or set(branches) & set(records) or not parts
        ):
            parts.insert(rng.randint(0, len(parts)), "null")
        return parts

    return record("n.R", 0)


def definitions(schema):
    """Every named type in a schema, by name."""
    if isinstance(schema, list):
        return {k: v for each in schema for k, v in definitions(each).items()}
    if not isinstance(schema, dict):
        return {}
    inner = [each["type"] for each in schema.get("fields", [])]
    inner += [schema.get("items"), schema.get("values")]
    return ({schema["name"]: schema} if "name" in schema else {}) | definitions(inner)


def random_datum(rng, schema, named, depth=0):
    """The bytes of one value, with lists cut into blocks of either kind."""
    schema = named.get(schema, schema) if isinstance(schema, str) else schema
    if isinstance(schema, list):
        stop = depth > 5 and "null" in schema
        index = schema.index("null") if stop else rng.randrange(len(schema))
        return long(index) + random_datum(rng, schema[index], named, depth + 1)
    kind = kind_of(schema)
    logical = schema.get("logicalType", "") if isinstance(schema, dict) else ""
    if kind == "record":
        return b"".join(
            random_datum(rng, f["type"], named, depth + 1) for f in schema["fields"]
        )
    if kind in ("array", "map"):
        inner, blocks = schema.get("items", schema.get("values")), b""
        for _ in range(rng.randint(0, 2) if depth < 6 else 0):
            count = rng.randint(1, 2)
            items = b"".join(
                _sized(rng.choice(TEXTS).encode()) * (kind == "map")
                + random_datum(rng, inner, named, depth + 1)
                for _ in range(count)
            )
            blocks += (
                long(-count) + _sized(items)
                if rng.random() < 0.3
                else long(count) + items
            )
        return blocks + long(0)
    if kind in ("int", "long"):
        bits = 31 if kind == "int" else 63
        if logical and "nanos" not in logical:
            return long(rng.randrange({"date": 10**5}.get(logical, 8 * 10**7)))
        return long(rng.choice([0, -1, 2**bits - 1, -(2**bits), rng.getrandbits(20)]))
    if kind in ("float", "double"):
        return struct.pack("<f" if kind == "float" else "<d", rng.choice(FLOATS))
    if kind == "string":
        text = (
            str(uuid.UUID(int=rng.getrandbits(128)))
            if logical == "uuid"
            else rng.choice(TEXTS)
        )
        return _sized(text.encode())
    return {
        "null": lambda: b"",
        "boolean": lambda: bytes([rng.randrange(2)]),
        "enum": lambda: long(rng.randrange(3)),
        "fixed": lambda: rng.randbytes(schema["size"]),
        "bytes": lambda: _sized(rng.randbytes(rng.randint(1, 10))),
    }[kind]()


def evolved(rng, schema):
    """A reader's schema: fields dropped, added, renamed, reordered and widened."""
    named = copy.deepcopy(definitions(schema))
    additions = [
        ("int", 7),
        (["null", "string"], None),
        ({"type": "array", "items": "double"}, [1.5, 2.0]),
        ({"type": "map", "values": "string"}, {"k": "é"}),
    ]
    written = set()

    def change(part, in_union=False):
        part = named.get(part, part) if isinstance(part, str) else part
        if isinstance(part, list):
            return [change(each, True) for each in rng.sample(part, len(part))]
        if isinstance(part, str):
            return part if in_union else rng.choice([part, *WIDER.get(part, [])])
        if part.get("name") in written:
            return part["name"]
        part = dict(part)
        written.update([part["name"]] if "name" in part else [])
        if part["type"] == "enum":
            part |= {"symbols": rng.sample(["A", "B", "D"], 3), "default": "D"}
        for key in {"items", "values"} & part.keys():
            part[key] = change(part[key])
        if part["type"] == "record":
            kept = [each for each in part["fields"] if rng.random() < 0.8]
            part["fields"] = [field(each) for each in rng.sample(kept, len(kept))]
            for index, (kind, default) in enumerate(rng.sample(additions, 2)):
                part["fields"].append(
                    {"name": f"new{index}", "type": kind, "default": default}
                )
        return part

    def field(old):
        new = {"name": old["name"], "type": change(old["type"])}
        if rng.random() < 0.2:
            new |= {"name": f"{old['name']}_renamed", "aliases": [old["name"]]}
        return new

    return change(schema)


def long(value):
    return varint((value << 1) ^ (value >> 63))


def _sized(data):
    return long(len(data)) + data


def container_of(schema, payloads):
    """A container file with one block, holding bytes that are already encoded."""
    header = container(schema, [], sync_marker=bytes(range(16)))
    return header + long(len(payloads)) + _sized(b"".join(payloads)) + bytes(range(16))
