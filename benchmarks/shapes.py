"""Made-up data of four shapes, each in both formats, with a flag to learn."""

import json
import pickle
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fastavro
from google.protobuf import proto

from . import shop
from .packages import reference_class

NAMES = ("shop", "wide", "strings", "recursive")
TARGET = "churned"
_AVRO = {"int64": "long", "bool": "boolean"}
Record = dict[str, Any]


@dataclass(frozen=True)
class Shape:
    proto_schema: Path
    avro_schema: Path
    message: Any
    delimited: Path
    container: Path


def write(name: str, folder: Path, count: int, seed: int) -> Shape:
    if name == "shop":
        files = shop.write(folder, count, seed)
        return Shape(shop.PROTO, shop.AVSC, shop.message_class(), *files)
    fields, make = _SHAPES[name]
    fields = fields | {TARGET: "bool"}
    schemas = folder / "row.proto", folder / "row.avsc"
    lines = [f"{t} {f} = {n};" for n, (f, t) in enumerate(fields.items(), 1)]
    schemas[0].write_text(f'syntax = "proto3"; message Row {{ {" ".join(lines)} }}')
    declared = [{"name": f, "type": _avro_type(t)} for f, t in fields.items()]
    avro = {"type": "record", "name": "Row", "fields": declared}
    schemas[1].write_text(json.dumps(avro))

    rng, message = random.Random(seed), reference_class(schemas[:1], [folder], "Row")
    records = [make(rng) | {TARGET: rng.random() < 0.5} for _ in range(count)]
    delimited, container = folder / f"{seed}.pb", folder / f"{seed}.avro"
    with delimited.open("wb") as stream:
        for record in records:
            proto.serialize_length_prefixed(message(**record), stream)  # type: ignore[arg-type]
    with container.open("wb") as stream:
        fastavro.writer(stream, avro, records)
    return Shape(*schemas, message, delimited, container)


def bytes_held(batch: Any) -> int:
    """The size of all the arrays in a batch, which is what it pickles."""
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(batch, protocol=5, buffer_callback=buffers.append)
    return len(rest) + sum(each.raw().nbytes for each in buffers)


def _avro_type(declared: str) -> Any:
    name = declared.removeprefix("repeated ")
    item = _AVRO.get(name, name)
    return item if name == declared else {"type": "array", "items": item}


def _wide(rng: random.Random) -> Record:
    return (
        {f"amount{i}": rng.lognormvariate(0, 1) for i in range(60)}
        | {f"count{i}": int(rng.expovariate(0.01)) for i in range(30)}
        | {f"flag{i}": rng.random() < 0.3 for i in range(10)}
    )


def _strings(rng: random.Random) -> Record:
    def word() -> str:
        letters = random.Random(int(rng.paretovariate(0.3)) % 30_000)
        return "".join(letters.choices("etaoinshrdlucmfwyp", k=letters.randint(2, 9)))

    def words(low: int, high: int) -> list[str]:
        return [word() for _ in range(rng.randint(low, high))]

    return {
        "title": " ".join(words(3, 9)),
        "body": " ".join(words(10, 50)),
        "url": "https://example.com/" + "/".join(words(1, 4)),
        "tags": words(0, 8),
    }


def tree(rng: random.Random, depth: int = 0) -> Record:
    count = rng.choice([0, 1, 2, 3] if depth < 8 else [0]) + (depth == 0)
    return {
        "kind": rng.choice(["call", "name", "literal", "block"]),
        "weight": rng.random(),
        "children": [tree(rng, depth + 1) | {TARGET: False} for _ in range(count)],
    }


_SHAPES: dict[str, tuple[dict[str, str], Callable[[random.Random], Record]]] = {
    "wide": (
        {f"amount{i}": "double" for i in range(60)}
        | {f"count{i}": "int64" for i in range(30)}
        | {f"flag{i}": "bool" for i in range(10)},
        _wide,
    ),
    "strings": (
        dict.fromkeys(["title", "body", "url"], "string") | {"tags": "repeated string"},
        _strings,
    ),
    "recursive": (
        {"kind": "string", "weight": "double", "children": "repeated Row"},
        tree,
    ),
}
