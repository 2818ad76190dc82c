"""Random records for a schema, in which the targets can be learned.

Each example draws a hidden number for each target. It decides the target, up to some
noise, and shifts the other fields, in a way that depends on the schema alone.
"""

import math
import random
import struct
import uuid
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import NormalDist
from typing import Any

from .columns import Map, One
from .goals import Goal, stored_value, value_for_test
from .paths import Step, key_field
from .records import JSON_TYPES
from .scalars import CALENDAR_DURATION, NANOSECONDS, Enumeration, Scalar
from .schema import Field, Schema, Type
from .values import converter

_WORDS = ("amber", "birch", "coral", "dune", "ember", "fern", "grove", "heath")
_START, _YEAR = 1_735_689_600, 365 * 86_400
# Past this many rows in a record, only what the schema requires is added.
_ROWS_PER_RECORD = 40
_DEEPEST = 8
_EVENTS_PER_KEY = 6
_ANY = "google.protobuf.Any"


def sample(
    schema: Schema,
    count: int,
    seed: int = 0,
    targets: Sequence[Goal] = (),
    lengths: dict[Field, int] | None = None,
) -> Iterator[Any]:
    """Records as `to_records` gives them. `lengths` fixes the length of some lists."""
    sampler = _Sampler(schema, seed, len(targets), lengths or {})
    goals = [*targets, *sampler.example_goals(keys=count // _EVENTS_PER_KEY + 2)]
    return (sampler.record(goals) for _ in range(count))


def blank(schema: Schema) -> Any:
    """A record with nothing that the schema lets it leave out."""
    return _Sampler(schema, 0, 0, {}).row(schema.root, 0, [])


class _Sampler:
    def __init__(
        self, schema: Schema, seed: int, targets: int, lengths: dict[Field, int]
    ) -> None:
        self.schema = schema
        self.seed = seed
        self.rng = random.Random(seed)
        self.lengths = lengths
        self.heights = _heights(schema)
        self.hidden = [0.0] * max(targets, 1)
        self.rows_left = 0
        # Of how many groups, which the current event belongs to.
        self.keys = self.key = 0

    def example_goals(self, keys: int) -> Iterator[Goal]:
        """The items, keys and times without which there would be no examples."""
        schema, grouping = self.schema, self.schema.grouping
        if schema.item:
            yield Goal(schema.item.steps, is_item=True)
        if grouping:
            self.keys = keys
            key = schema.find(grouping.key).scalars[0]
            yield Goal(key.steps, value=lambda: self._key(key.field))
        if grouping and grouping.time:
            time = schema.find(grouping.time).scalars[0]
            yield Goal(time.steps, value=lambda: self._time(time.field, grouping.unit))

    def record(self, goals: Sequence[Goal]) -> Any:
        self._next_example()
        self.rows_left = _ROWS_PER_RECORD
        return self.row(self.schema.root, 0, goals)

    def _next_example(self) -> None:
        rng = self.rng
        if self.keys:
            self.key = rng.randrange(self.keys)
            rng = random.Random(f"{self.seed}/{self.key}")
        self.hidden = [rng.gauss(0, 1) for _ in self.hidden]

    def _key(self, field: Field) -> Any:
        scalar = field.scalar
        assert scalar is not None
        if scalar.name == "uuid":
            return str(uuid.UUID(int=self.key, version=4))
        is_integer = scalar.name.endswith(("32", "64", "int", "long"))
        if is_integer or scalar.meaning in ("text", "bytes"):
            return stored_value(str(self.key + 1).rjust(scalar.size or 0, "0"), scalar)
        return self._scalar(scalar, self.hidden[0], few=False)

    def _time(self, field: Field, unit: str | None) -> Any:
        scalar = field.scalar
        assert scalar is not None
        if scalar.meaning == "time":
            return self._scalar(scalar, self.rng.gauss(0, 1), few=False)
        seconds = _START + self.rng.randrange(_YEAR)
        count = seconds * 10**9 // NANOSECONDS[unit or "s"]
        is_narrow = str(scalar.dtype).endswith("32") and count >= 2**31
        return stored_value(str(count % 2**31 if is_narrow else count), scalar)

    def row(self, type_: Type, depth: int, goals: Sequence[Goal]) -> Any:
        self.rows_left -= 1
        if type_.name in JSON_TYPES:
            return self._json(type_)
        if type_.name == _ANY:
            return {"type_url": "", "value": b""}
        options = _options(type_)
        values = {}
        # In a random order, so that the first fields do not use up all the rows.
        for name in self.rng.sample(list(options), len(options)):
            own = [each for each in goals if each.steps[0].field in options[name]]
            field = self._choose(options[name], depth, own)
            if field is not None:
                own = [each for each in own if each.steps[0].field is field]
                value = self._value(field, depth, own)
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

    def _choose(
        self, options: list[Field], depth: int, goals: list[Goal]
    ) -> Field | None:
        if goals and options[0].nullable and all(map(self._wants_none, goals)):
            return None
        if goals:
            essential = [each for each in goals if each.target is None]
            return self.rng.choice(essential or goals).steps[0].field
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

    def _wants_none(self, goal: Goal) -> bool:
        """Whether the goal is a test of presence, which this example is to fail."""
        is_last = len(goal.steps) == 1 or goal.steps[0].key is not None
        is_presence = goal.test is not None and goal.test.operator is None
        return is_last and is_presence and self.hidden[goal.target or 0] < 0

    def _value(self, field: Field, depth: int, goals: list[Goal]) -> Any:
        if not field.repeated:
            return self._item(field, depth, goals)
        plain = [each for each in goals if each.steps[0].key is None]
        count = 0 if self._is_full(depth) else self.rng.choice([0, 1, 2, 2, 3, 4])
        if plain and all(map(self._wants_none, plain)):
            count = 0
        elif plain and field.child:
            count = max(count, 1)
        elif plain:
            count = plain[0].length or (1 if plain[0].test else 2)
        count = self.lengths.get(field, count)
        items = [self._item(field, depth, plain) for _ in range(count)]

        keyed = [g for g in goals if g not in plain and not self._wants_none(g)]
        for key in dict.fromkeys(str(each.steps[0].key) for each in keyed):
            keys = key_field(field.child)
            assert keys is not None and keys.scalar is not None
            naming = Goal(
                (Step(field), Step(keys)), value=partial(stored_value, key, keys.scalar)
            )
            own = [g._replace(length=1) for g in keyed if g.steps[0].key == key]
            items.append(self._item(field, depth, [naming, *own]))
        return dict(items) if field.column is Map else items

    def _item(self, field: Field, depth: int, goals: list[Goal]) -> Any:
        if field.child:
            if any(each.is_item and len(each.steps) == 1 for each in goals):
                self._next_example()
            return self.row(
                field.child, depth + 1, [g.below() for g in goals if g.steps[1:]]
            )
        assert field.scalar is not None
        value = self._stored(field, field.scalar, goals[0] if goals else Goal(()))
        convert = converter(field.scalar)
        return convert(value) if convert else value

    def _stored(self, field: Field, scalar: Scalar, goal: Goal) -> Any:
        if goal.value:
            return goal.value()
        noise = self.rng.gauss(0, 1)
        if goal.target is None:
            trait = zlib.crc32(f"{field.owner}.{field.label}".encode())
            hidden = self.hidden[trait % len(self.hidden)]
            score = (0.7 if trait & 256 else -0.7) * hidden + 0.7 * noise
            return self._scalar(scalar, score, few=False)
        score = 0.98 * self.hidden[goal.target] + 0.2 * noise
        value = self._scalar(scalar, score, few=goal.test is None)
        if goal.test and goal.test.operator:
            return value_for_test(goal.test, scalar, score > 0, value, self.rng)
        if goal.test and score < 0 and not scalar.paired and scalar.size is None:
            return type(value)()
        return value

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
        if type_.name.endswith("ListValue"):
            return values[:2]
        return self.rng.choice(values)


def _options(type_: Type) -> dict[str, list[Field]]:
    """The fields of a type, with the branches of a choice together."""
    options: dict[str, list[Field]] = {}
    for field in type_.fields:
        options.setdefault(field.choice_name or field.name, []).append(field)
    return options


def _is_unambiguous(field: Field, options: list[Field]) -> bool:
    """Whether an Avro writer, given only a value, would pick this branch of a union."""

    def family(each: Field) -> str:
        if each.scalar is None or each.repeated:
            return "dict" if each.column in (One, Map) else "list"
        if each.scalar.meaning in ("text", "enum"):
            return "text"
        if each.scalar.dtype is None:
            return "bytes"
        return "bool" if each.scalar.dtype == "bool" else "number"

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
