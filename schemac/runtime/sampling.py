"""Random records for the tests of a package that `testing.Sampler` would not suit."""

import math
import random
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from . import testing
from .data.batch import Examples
from .data.records import JSON_TYPES, as_value, to_records
from .formats.options import ReadOptions
from .formats.reader import Reader
from .imports import need
from .model import BaseModel
from .nn.network import field_modules, modules_by_type
from .schema.literals import parse_value
from .schema.paths import Step, key_field
from .schema.scalars import NANOSECONDS
from .schema.tables import Field, Type
from .schema.times import parse_time
from .testing import ROWS_PER_RECORD, START, WORDS, YEAR, choices_in, python_value

# The steps from a record to one of its values.
Way = tuple[Step[Field], ...]
# Past this many levels, only what the schema requires is added.
_DEEPEST = 8


class Sampler:
    """Records of any schema, with the model's targets, items and keys, and vectors."""

    def __init__(self, model: BaseModel, seed: int = 0) -> None:
        self.schema = schema = model.schema
        self.rng = random.Random(seed)
        self.modules = field_modules(model.network, schema)
        texts = [head.field for head in model.heads]
        texts += [schema.grouping.key, schema.grouping.time] if schema.grouping else []
        paths = [schema.find(text) for text in texts if text]
        routes = [*((path.scalars or path.named)[0] for path in paths), schema.item]
        # The ways to the joins' keys and to their tables' times, with any unit.
        self.keys: set[Way] = set()
        self.clocks: dict[Way, str | None] = {}
        for join in schema.joins:
            for text in (join.our_path, f"{join.path}.{join.theirs}"):
                self.keys.add(schema.find(text).scalars[0].steps)
        for text, unit in (
            need("data.cutoffs").clocks_of(schema).values() if schema.joins else ()
        ):
            self.clocks[schema.find(text).scalars[0].steps] = unit
        # The ways to the fields that must be set.
        self.goals = [route.steps for route in routes if route]
        self.goals += sorted(
            {*self.keys, *self.clocks}, key=lambda way: [e.field.index for e in way]
        )
        # Plain numbers that a target compares with a date.
        tests = [h.test for h in model.heads if h.test and parse_time(h.test.value)]
        routes = [each for test in tests for each in schema.find(test.field).scalars]
        self.dated = {each.field for each in routes if each and each.scalar.dtype}
        # For each type, the least depth that one of its values can have.
        self.heights, before = dict.fromkeys(schema.types.values(), math.inf), None
        while self.heights != before:
            before = dict(self.heights)
            for type_ in before:
                required = [own for own in choices_in(type_) if not own[0].optional]
                lowest = (min(map(self._height, own)) for own in required)
                self.heights[type_] = 1 + max(lowest, default=0)

    def _height(self, field: Field) -> float:
        return self.heights[field.child] if field.child and not field.repeated else 0

    def record(self, is_blank: bool = False, table: str = "") -> Any:
        """A blank one has nothing that the schema lets it leave out."""
        self.is_blank, self.rows_left = is_blank, 0 if is_blank else ROWS_PER_RECORD
        for join in (each for each in self.schema.joins if each.name == table):
            return self.row(join.child, tuple(map(Step, [*join.way, join])))
        return self.row(self.schema.root, ())

    def joins(self, reader: Any) -> dict[str, bytes]:
        """A file's content for each joined table."""
        tables = {
            e.name: [self.record(table=e.name) for _ in range(24)]
            for e in self.schema.joins
        }
        return {
            name: testing.written(reader.readers[name], own)
            for name, own in tables.items()
        }

    def is_full(self, way: Way) -> bool:
        return self.rows_left <= 0 or len(way) >= _DEEPEST

    def goals_through(self, fields: list[Field], way: Way) -> list[Way]:
        """Those that go on from `way` by one of the fields."""
        depth, goals = len(way), [] if self.is_blank else self.goals
        onward = [each for each in goals if each[:depth] == way and each[depth:]]
        return [each for each in onward if each[depth].field in fields]

    def wanted(self, field: Field, way: Way) -> list[Way]:
        """The goals that a list must have an item for."""
        return self.goals_through([field], way)

    def row(self, type_: Type, way: Way) -> Any:
        self.rows_left -= 1
        if type_.name in JSON_TYPES or type_.name == "google.protobuf.Any":
            return self._well_known(type_.name)
        # Avro has an explicit null; Protobuf leaves an unset field out.
        choices = [
            each for each in choices_in(type_) if each[0] not in self.schema.joins
        ]
        row = dict.fromkeys(f.union or f.name for f, *_ in choices if not f.number)
        # In a random order, so that the first fields do not use up all the rows.
        for options in self.rng.sample(choices, len(choices)):
            if field := self.choose(options, way):
                row[field.union or field.name] = self.value(field, way)
        return as_value(type_, row)

    def _well_known(self, name: str) -> Any:
        if name not in JSON_TYPES:
            return {"type_url": "", "value": b""}
        rng = self.rng
        value = rng.choice([rng.choice(WORDS), rng.randrange(40) / 4, True, [None, {}]])
        return ({rng.choice(WORDS): value}, value, [value])[JSON_TYPES.index(name)]

    def choose(self, options: list[Field], way: Way) -> Field | None:
        if goals := self.goals_through(options, way):
            return goals[-1][len(way)].field
        if self.is_full(way):
            return None if options[0].optional else min(options, key=self._height)
        if options[0].optional and self.rng.random() < 0.2:
            return None
        # An Avro writer picks the first branch that fits, unless it is given a name.
        named = [f for f in options if not f.union or _is_record(f)]
        return self.rng.choice([options[0], *named])

    def count(self, field: Field, way: Way) -> int:
        count = 0 if self.is_full(way) else self.rng.choice([0, 1, 2, 2, 3, 4])
        if field in self.modules and self.modules[field].length:
            return self.modules[field].length
        goals = [each for each in self.wanted(field, way) if each[len(way)].key is None]
        if not goals:
            return count
        return max(count, 1) if field.child else self.label_count(goals[0])

    def label_count(self, goal: Way) -> int:
        return 1

    def value(self, field: Field, way: Way) -> Any:
        further = (*way, Step(field))
        if field.repeated:
            items = [self.item(field, further) for _ in range(self.count(field, way))]
            value: Any = dict(items) if field.shape == "map" else items
        else:
            value = self.item(field, further)
        keys = dict.fromkeys(goal[len(way)].key for goal in self.wanted(field, way))
        for text in (each for each in keys if each is not None):
            key = key_field(field.child)
            name = python_value(parse_value(text, key.scalar), key.scalar)
            item = self.item(field, (*way, Step(field, text)))
            if field.shape == "map":
                value[name] = item[1]
            else:
                value.append(item | {key.union or key.name: name})
        if not (field.union and field.child) or field.repeated:
            return value
        # Among several records in a union, fastavro writes a value as (name, record).
        owner = (way[-1].field.child if way else None) or self.schema.root
        rivals = [f for f in owner.fields if f.union == field.union and _is_record(f)]
        return (field.child.name, value) if rivals[1:] else value

    def item(self, field: Field, way: Way) -> Any:
        if field.child:
            return self.row(field.child, way)
        value = python_value(self.stored(field, way), field.scalar)
        leaf = getattr(module := self.modules.get(field), "item", module)
        if getattr(leaf, "reads", None) == "times" and value in WORDS:
            time = datetime.fromtimestamp(START + self.rng.randrange(YEAR), UTC)
            return time.isoformat()
        return value

    def stored(self, field: Field, way: Way) -> Any:
        if way in self.keys:
            return key_value(field.scalar, self.rng.randrange(5))
        if field in self.dated and field.scalar and field.scalar.meaning == "number":
            return START + self.rng.randrange(YEAR)
        return stored_value(field.scalar, self.rng.random(), few=way in self.goals)


def _is_record(field: Field) -> bool:
    return bool(field.child) and not field.repeated


def stored_value(scalar: Any, share: float, few: bool) -> Any:
    """Like `testing.stored_value`, and for Avro's times, decimals and fixed too."""
    if scalar.unit:
        return (START + int(share * YEAR)) * 10**9 // NANOSECONDS[scalar.unit]
    if scalar.name == "big-decimal":
        return bytes([2, int(share * (5 if few else 100)), 0])
    if scalar.precision:
        whole = int(share * (5 if few else 100))
        return bytes([whole % 10 ** min(scalar.precision, 2)])
    value, size = testing.stored_value(scalar, share, few), scalar.size
    return value if size is None else value.ljust(size, b"\0")[:size]


def key_value(scalar: Any, number: int) -> Any:
    """Equal between most types, so that tables can be joined on it."""
    if scalar.name == "uuid":
        return str(UUID(int=number, version=4)).encode()
    if scalar.meaning in ("text", "bytes"):
        return str(number + 1).rjust(scalar.size or 0, "0").encode()
    if scalar.meaning == "number" and scalar.dtype:
        return number + (1.0 if "float" in scalar.dtype else 1)
    return stored_value(scalar, number % 100 / 100, few=False)


def read_records(reader: Reader[Any], source: Any) -> list[Any]:
    """The records of a source as they are, not as examples."""
    parts = reader.readers[""].parts(source, ReadOptions())
    return [r for p in parts if isinstance(p, Examples) for r in to_records(p.forest)]


def lists_under_keys(model: BaseModel) -> set[Field]:
    """Those within a key that is read on its own, which may depend on their order."""
    schema, found = model.schema, set()
    for type_, modules in modules_by_type(model.network, schema).items():
        for key in (
            schema.find(f.name, type_)
            for f, m in modules.items()
            if getattr(m, "has_path", False)
        ):
            found |= {step.field for route in key.scalars for step in route.steps[1:]}
    return found
