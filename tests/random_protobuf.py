"""Random Protobuf schemas, and random wire data for them."""

import struct

from google.protobuf.empty_pb2 import Empty
from google.protobuf.internal.type_checkers import FIELD_TYPE_TO_WIRE_TYPE
from google.protobuf.unknown_fields import UnknownFieldSet

from .conftest import varint

KEYS = ["int32", "int64", "uint32", "uint64", "sint32", "sint64", "bool", "string"]
KEYS += ["fixed32", "fixed64", "sfixed32", "sfixed64"]
SCALARS = [*KEYS, "float", "double", "bytes"]
WELL_KNOWN = ["Timestamp", "Duration", "Int64Value", "StringValue", "FloatValue"]
WELL_KNOWN += ["BoolValue", "Struct", "Any"]
EDGES = [
    0,
    1,
    2,
    -1,
    127,
    128,
    2**31 - 1,
    -(2**31),
    2**32 - 1,
    2**32,
    2**63 - 1,
    -(2**63),
]
TEXTS = [
    "",
    "a",
    "b",
    "é",
    "日本語",
    "🙂",
    "x" * 7,
    "y" * 8,
    "z" * 130,
    "\x00",
    "long " * 9 + "ü",
]
FLOATS = [0.0, -0.0, 1.5, float("inf"), float("nan"), 1e-40, -3e38]


def random_schema(rng, syntax):
    """The text of a file whose root is `M`, in "proto2", "proto3" or "editions"."""
    names = ["M", *(f"T{index}" for index in range(rng.randint(1, 4)))]
    header = 'edition = "2023";' if syntax == "editions" else f'syntax = "{syntax}";'
    lines = [header, "package p;"]
    for file in ("timestamp", "duration", "wrappers", "struct", "any"):
        lines.append(f'import "google/protobuf/{file}.proto";')
    closed = syntax == "editions" and rng.random() < 0.5
    lines.append(
        "enum E { option allow_alias = true; "
        + "option features.enum_type = CLOSED; " * closed
        + "ZERO = 0; ONE = 1; UNO = 1; MINUS = -1; BIG = 2147483647; }"
    )

    def some_type():
        known = [f"google.protobuf.{each}" for each in WELL_KNOWN]
        return rng.choice(rng.choice([SCALARS, SCALARS, ["E"], names, names, known]))

    for name in names:
        numbers = rng.sample([*range(1, 20), 127, 2047, 2048, 2**29 - 1], 22)
        body = []
        for index in range(rng.randint(6 if name == "M" else 0, 7)):
            kind, field, number = some_type(), f"f{index}", numbers.pop()
            shape = rng.choice(
                ["plain", "plain", "optional", "repeated", "map", "oneof"]
            )
            options, is_number = [], kind in [*SCALARS, "E"] and kind not in (
                "string",
                "bytes",
            )
            if syntax == "editions" and kind in names and rng.random() < 0.4:
                options.append("features.message_encoding = DELIMITED")
            if syntax == "editions" and shape == "plain" and kind in SCALARS:
                options.append("features.field_presence = IMPLICIT")
            if syntax == "editions" and kind == "string" and rng.random() < 0.5:
                options.append("features.utf8_validation = NONE")
            if syntax != "editions" and shape == "repeated" and is_number:
                options.append(f"packed = {rng.choice(['true', 'false'])}")
            end = (
                f"{field} = {number}" + f" [{', '.join(options)}]" * bool(options) + ";"
            )
            if shape == "map":
                body.append(f"map<{rng.choice(KEYS)}, {kind}> {field} = {number};")
            elif shape == "oneof":
                others = [
                    f"{some_type()} {field}_{i} = {numbers.pop()};" for i in (1, 2)
                ]
                body.append(f"oneof o{index} {{ {kind} {end} {' '.join(others)} }}")
            elif shape == "repeated":
                body.append(f"repeated {kind} {end}")
            else:
                labelled = syntax == "proto2" or (syntax, shape) == (
                    "proto3",
                    "optional",
                )
                body.append(f"{'optional ' * labelled}{kind} {end}")
        if syntax == "proto2" and name == "M":
            body.append(
                "repeated group Item = 30 { optional int32 n = 1; optional M m = 2; }"
            )
        if syntax != "proto3":
            label = "optional " * (syntax == "proto2")
            body.append("extensions 100 to 110;")
            lines.append(f"extend {name} {{ {label}{some_type()} x_{name} = 100; }}")
        lines.append(f"message {name} {{ {' '.join(body)} }}")
    return "\n".join(lines)


def random_wire(rng, descriptor, depth=0):
    """Valid but untidy bytes: any order, repeats, either packing, and unknown fields."""
    fields = [*descriptor.fields, *descriptor.file.pool.FindAllExtensions(descriptor)]
    parts = []
    for _ in range(rng.randint(0, max(10 - 3 * depth, 0)) if fields else 0):
        field = rng.choice(fields)
        wire_type, payload = _value(rng, field, depth)
        if field.is_repeated and wire_type in (0, 1, 5) and rng.random() < 0.5:
            items = b"".join(
                _value(rng, field, depth)[1] for _ in range(rng.randint(0, 3))
            )
            wire_type, payload = 2, _sized(items)
        parts.append(varint(field.number << 3 | wire_type) + payload)
    if rng.random() < 0.15:
        parts.append(_unknown(rng))
    rng.shuffle(parts)
    return b"".join(parts)


def _value(rng, field, depth):
    if field.type == field.TYPE_GROUP:
        end = varint(field.number << 3 | 4)
        return 3, random_wire(rng, field.message_type, depth + 1) + end
    if field.message_type:
        return 2, _sized(random_wire(rng, field.message_type, depth + 1))
    if field.type == field.TYPE_STRING:
        return 2, _sized(rng.choice(TEXTS).encode())
    if field.type == field.TYPE_BYTES:
        return 2, _sized(rng.randbytes(rng.randint(0, 12)))
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        value = rng.choice([*FLOATS, rng.gauss(0, 100)])
        single = field.type == field.TYPE_FLOAT
        return (
            (5, struct.pack("<f", value)) if single else (1, struct.pack("<d", value))
        )
    number = rng.choice([*EDGES, rng.getrandbits(rng.randint(1, 64))])
    if field.type in (field.TYPE_FIXED32, field.TYPE_SFIXED32):
        return 5, struct.pack("<I", number % 2**32)
    if field.type in (field.TYPE_FIXED64, field.TYPE_SFIXED64):
        return 1, struct.pack("<Q", number % 2**64)
    return 0, varint(number)


def _unknown(rng):
    tag = 999 << 3
    return rng.choice(
        [
            varint(tag) + varint(-5),
            varint(tag | 1) + bytes(8),
            varint(tag | 2) + _sized(b"\xff\xff"),
            varint(tag | 3) + b"\x08\x01\x13\x14" + varint(tag | 4),
            varint(tag | 5) + bytes(4),
        ]
    )


def _sized(data):
    return varint(len(data)) + data


def parsed(message, data):
    """As protobuf parses it, but for a map entry's unknown fields.

    Python's library drops such an entry whole. Those for C++, Java and Go keep it.
    """
    message.FromString(data)
    return message.FromString(_entries_cleaned(data, message.DESCRIPTOR))


def _entries_cleaned(data, descriptor):
    is_bytes = isinstance(data, bytes)
    known, out = {}, b""
    if descriptor:
        extensions = descriptor.file.pool.FindAllExtensions(descriptor)
        known = {each.number: each for each in (*descriptor.fields, *extensions)}
    for each in UnknownFieldSet(Empty.FromString(data)) if is_bytes else data:
        field, wire_type, value = (
            known.get(each.field_number),
            each.wire_type,
            each.data,
        )
        is_known = field and FIELD_TYPE_TO_WIRE_TYPE[field.type] == wire_type
        child, tag = is_known and field.message_type, each.field_number << 3 | wire_type
        if descriptor and descriptor.GetOptions().map_entry and not is_known:
            continue
        if child or wire_type == 3:
            value = _entries_cleaned(value, child)
        if wire_type in (1, 5):
            value = value.to_bytes(8 if wire_type == 1 else 4, "little")
        elif wire_type == 3:
            value += varint(tag + 1)
        else:
            value = varint(len(value)) + value if wire_type else varint(value)
        out += varint(tag) + value
    return out
