"""Random records for a schema, in which the targets can be learned.

Each record draws a hidden number for each target. It decides the target, up to some
noise, and shifts the other fields, in a way that depends on the schema alone.
"""

import math
import random
import struct
import uuid
import zlib
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Any

from .columns import Map, One
from .records import JSON_TYPES
from .scalars import CALENDAR_DURATION, NANOSECONDS, Enumeration, Scalar
from .schema import Field, Schema, Type
from .values import converter

_WORDS = ("amber", "birch", "coral", "dune", "ember", "fern", "grove", "heath")
_START, _YEAR = 1_735_689_600, 365 * 86_400
# Past this many rows in a record, only what the schema requires is added.
_ROWS_PER_RECORD = 40
_DEEPEST = 8
_ANY = "google.protobuf.Any"


def sample(
    schema: Schema,
    count: int,
    seed: int = 0,
    targets: Sequence[str] = (),
    lengths: dict[Field, int] | None = None,
) -> Iterator[Any]:
    """Records as `to_records` gives them. `lengths` fixes the length of some lists."""
    sampler = _Sampler(schema, seed, [schema.find(t) for t in targets], lengths or {})
    return (sampler.record() for _ in range(count))


def blank(schema: Schema) -> Any:
    """A record with nothing that the schema lets it leave out."""
    sampler = _Sampler(schema, 0, [], {})
    sampler.rows_left = 0
    return sampler.row(schema.root, 0)


class _Sampler:
    def __init__(
        self,
        schema: Schema,
        seed: int,
        targets: list[list[Field]],
        lengths: dict[Field, int],
    ) -> None:
        self.schema = schema
        self.rng = random.Random(seed)
        self.targets = {path[-1]: index for index, path in enumerate(targets)}
        self.needed = {field for path in targets for field in path}
        self.lengths = lengths
        self.heights = _heights(schema)
        self.hidden = [0.0]
        self.rows_left = 0

    def record(self) -> Any:
        self.hidden = [self.rng.gauss(0, 1) for _ in self.targets] or [0.0]
        self.rows_left = _ROWS_PER_RECORD
        return self.row(self.schema.root, 0)

    def row(self, type_: Type, depth: int) -> Any:
        self.rows_left -= 1
        if type_.name in JSON_TYPES:
            return self._json(type_)
        if type_.name == _ANY:
            return {"type_url": "", "value": b""}
        options = _options(type_)
        values = {}
        # In a random order, so that the first fields do not use up all the rows.
        for name in self.rng.sample(list(options), len(options)):
            field = self._choose(options[name], depth)
            if field is not None:
                value = self._value(field, depth)
                records = [each for each in options[name] if each.column is One]
                if field.union and field.child and field in records and records[1:]:
                    value = field.child.name, value
                values[field] = value

        # Avro has an explicit null; Protobuf leaves an unset field out.
        row = {f.union or f.name: None for f in type_.fields if not f.number}
        row |= {f.union or f.name: values[f] for f in type_.fields if f in values}
        if type_.is_entry:
            return row["key"], row["value"]
        return row["value"] if type_.is_boxed else row

    def _choose(self, options: list[Field], depth: int) -> Field | None:
        for field in options:
            if field in self.needed:
                return field
        if self._is_full(depth):
            if options[0].nullable:
                return (
                    None if any(f.child for f in options) or not depth else options[0]
                )
            return min(options, key=lambda each: _height(each, self.heights))
        if options[0].nullable and self.rng.random() < 0.2:
            return None
        return self.rng.choice([f for f in options if _is_unambiguous(f, options)])

    def _is_full(self, depth: int) -> bool:
        return self.rows_left <= 0 or depth >= _DEEPEST

    def _value(self, field: Field, depth: int) -> Any:
        if not field.repeated:
            return self._item(field, depth)
        count = 0 if self._is_full(depth) else self.rng.choice([0, 1, 2, 2, 3, 4])
        if field in self.targets:
            count = 2
        items = [
            self._item(field, depth) for _ in range(self.lengths.get(field, count))
        ]
        return dict(items) if field.column is Map else items

    def _item(self, field: Field, depth: int) -> Any:
        if field.child:
            return self.row(field.child, depth + 1)
        assert field.scalar is not None
        trait = zlib.crc32(f"{field.owner}.{field.label}".encode())
        noise = self.rng.gauss(0, 1)
        if field in self.targets:
            score = 0.98 * self.hidden[self.targets[field]] + 0.2 * noise
        else:
            hidden = self.hidden[trait % len(self.hidden)]
            score = (0.7 if trait & 256 else -0.7) * hidden + 0.7 * noise
        value = self._scalar(field.scalar, score, few=field in self.targets)
        convert = converter(field.scalar)
        return convert(value) if convert else value

    def _scalar(self, scalar: Scalar, score: float, few: bool) -> Any:
        """A stored value that grows with `score`. With `few`, it suits a class too."""
        share = min(NormalDist().cdf(score), 0.999999)
        whole = int(share * (5 if few else 100))
        if isinstance(scalar, Enumeration):
            numbers = sorted(scalar.names())
            return numbers[int(share * len(numbers))]
        if scalar.meaning == "time":
            seconds = _START + int(share * _YEAR)
            step = NANOSECONDS[scalar.unit or "s"]
            return (seconds, 0) if scalar.paired else seconds * 10**9 // step
        if scalar.paired:
            return whole, 0
        if scalar.dtype == "bool":
            return share > 0.5
        if scalar.dtype in ("float32", "float64"):
            # Quarters are exact in single precision.
            return round(80 * math.exp(0.5 * score)) / 4
        if scalar.dtype:
            return whole * (1000 if scalar.name.startswith("time-") else 1)
        if scalar.precision:
            return bytes([whole % 10 ** min(scalar.precision, 2)])
        if scalar == CALENDAR_DURATION:
            return struct.pack("<3I", 0, 0, 1000 * whole)
        if scalar.name == "uuid":
            return str(uuid.UUID(int=self.rng.getrandbits(128), version=4))
        word = _WORDS[int(share * (4 if few else len(_WORDS)))]
        if scalar.size is not None:
            return word.encode().ljust(scalar.size, b"\0")[: scalar.size]
        return word if scalar.meaning == "text" else word.encode()

    def _json(self, type_: Type) -> Any:
        values = [self.rng.choice(_WORDS), self.rng.randrange(40) / 4, True, [None, {}]]
        if type_.name.endswith("Struct"):
            return {self.rng.choice(_WORDS): self.rng.choice(values)}
        return (
            values[:2] if type_.name.endswith("ListValue") else self.rng.choice(values)
        )


def _options(type_: Type) -> dict[str, list[Field]]:
    """The fields of a type, with the branches of a choice together."""
    options: dict[str, list[Field]] = {}
    for field in type_.fields:
        options.setdefault(field.choice or field.name, []).append(field)
    return options


def _is_unambiguous(field: Field, options: list[Field]) -> bool:
    """Whether an Avro writer, given only a value, would pick this branch of a union."""

    def family(each: Field) -> str:
        if each.scalar is None or each.repeated:
            return "dict" if each.column in (One, Map) else "list"
        if each.scalar.meaning in ("text", "enum"):
            return "text"
        return "bool" if each.scalar.dtype == "bool" else str(each.scalar.dtype is None)

    alike = [each for each in options if family(each) == family(field)]
    if not field.union or field.column is One:
        return True
    return len(alike) == 1 if field.column is Map else field is alike[0]


def _heights(schema: Schema) -> dict[Type, float]:
    """For each type, the least depth that one of its values can have."""
    heights = dict.fromkeys(schema.types.values(), math.inf)
    while True:
        before = dict(heights)
        for type_ in heights:
            required = [
                min(_height(each, heights) for each in options)
                for options in _options(type_).values()
                if not options[0].nullable
            ]
            heights[type_] = 1 + max(required, default=0)
        if heights == before:
            return heights


def _height(field: Field, heights: dict[Type, float]) -> float:
    return heights[field.child] if field.child and not field.repeated else 0
