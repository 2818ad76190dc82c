"""Random records, and other helpers for the tests that each package carries."""

import io
import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .data.batch import Examples
from .data.columns import owners_of
from .data.records import JSON_TYPES, as_value, to_records
from .formats.options import ReadOptions
from .formats.reader import B, Reader
from .model import BaseModel
from .nn.bags import Bag
from .nn.network import field_modules, modules_by_type
from .schema.literals import parse_value
from .schema.paths import Step, key_field
from .schema.scalars import NANOSECONDS
from .schema.tables import Field, Type

# The steps to a field that must be set.
Goal = Sequence[Step[Field]]
WORDS = "amber", "birch", "coral", "dune", "ember", "fern", "grove", "heath"
START, YEAR = 1_735_689_600, 365 * 86_400
# Past this many rows in a record, or levels, only what the schema requires is added.
_ROWS_PER_RECORD, _DEEPEST = 40, 8


class Sampler:
    """Records that suit a model: with its targets, items and keys, and full vectors."""

    def __init__(self, model: BaseModel, seed: int = 0) -> None:
        self.schema, self.rng = schema, _ = model.schema, random.Random(seed)
        self.lengths = {
            f: m.length for f, m in field_modules(model.network, schema).items()
        }
        texts = [head.field for head in model.heads]
        texts += [schema.grouping.key, schema.grouping.time] if schema.grouping else []
        paths = [schema.find(text) for text in texts if text]
        routes = [*((path.scalars or path.named)[0] for path in paths), schema.item]
        self.goals: list[Goal] = [route.steps for route in routes if route]
        # For each type, the least depth that one of its values can have.
        self.heights, before = dict.fromkeys(schema.types.values(), math.inf), None
        while self.heights != before:
            before = dict(self.heights)
            for type_ in before:
                required = [own for own in _choices(type_) if not own[0].optional]
                lowest = (min(map(self._height, own)) for own in required)
                self.heights[type_] = 1 + max(lowest, default=0)

    def record(self, is_blank: bool = False) -> Any:
        """A blank one has nothing that the schema lets it leave out."""
        self.rows_left = 0 if is_blank else _ROWS_PER_RECORD
        return self.row(self.schema.root, 0, [] if is_blank else self.goals)

    def row(self, type_: Type, depth: int, goals: Sequence[Goal]) -> Any:
        self.rows_left -= 1
        if type_.name in JSON_TYPES:
            values = [
                self.rng.choice(WORDS),
                self.rng.randrange(40) / 4,
                True,
                [None, {}],
            ]
            value = self.rng.choice(values)
            return ({self.rng.choice(WORDS): value}, value, [value])[
                JSON_TYPES.index(type_.name)
            ]
        if type_.name == "google.protobuf.Any":
            return {"type_url": "", "value": b""}
        # Avro has an explicit null; Protobuf leaves an unset field out.
        row: dict[str, Any] = {
            f.union or f.name: None for f in type_.fields if not f.number
        }
        # In a random order, so that the first fields do not use up all the rows.
        for options in self.rng.sample(choices := _choices(type_), len(choices)):
            own = [each for each in goals if each[0].field in options]
            if field := self.choose(options, depth, own):
                value = self.value(
                    field, depth, [g for g in own if g[0].field is field]
                )
                records = [each for each in options if each.child and not each.repeated]
                is_named = field.union and field in records and records[1:]
                row[field.union or field.name] = (
                    (field.child.name, value) if is_named else value
                )
        return as_value(type_, row)

    def choose(self, options: list[Field], depth: int, goals: list[Goal]) -> Any:
        """One of the branches of a choice, or None."""
        is_full = self.rows_left <= 0 or depth >= _DEEPEST
        if goals:
            return goals[-1][0].field
        if options[0].optional and (is_full or self.rng.random() < 0.2):
            return None
        # An Avro writer picks the first branch that fits, unless it is given a name.
        named = [f for f in options if not f.union or (f.child and not f.repeated)]
        return (
            min(options, key=self._height)
            if is_full
            else self.rng.choice([options[0], *named])
        )

    def value(self, field: Field, depth: int, goals: list[Goal]) -> Any:
        if not field.repeated:
            return self.item(field, depth, goals)
        plain = [each for each in goals if each[0].key is None]
        is_full = self.rows_left <= 0 or depth >= _DEEPEST
        count = max(0 if is_full else self.rng.choice([0, 1, 2, 2, 3, 4]), bool(plain))
        count = self.lengths.get(field) or (
            count if field.child or not plain else self.length(plain)
        )
        items = [self.item(field, depth, plain) for _ in range(count)]
        for text in dict.fromkeys(each[0].key for each in goals if each not in plain):
            key, item = key_field(field.child), self.item(
                field, depth, [g for g in goals if g[0].key == text]
            )
            name = python_value(parse_value(str(text), key.scalar), key.scalar)
            items.append(
                (name, item[1])
                if field.shape == "map"
                else item | {key.union or key.name: name}
            )
        return dict(items) if field.shape == "map" else items

    def length(self, goals: list[Goal]) -> int:
        """Of a list of labels."""
        return 1

    def item(self, field: Field, depth: int, goals: list[Goal]) -> Any:
        if field.child:
            return self.row(
                field.child, depth + 1, [each[1:] for each in goals if each[1:]]
            )
        return python_value(self.stored(field, goals), field.scalar)

    def stored(self, field: Field, goals: list[Goal]) -> Any:
        return stored_value(field.scalar, self.rng.random(), few=bool(goals))

    def _height(self, field: Field) -> float:
        return self.heights[field.child] if field.child and not field.repeated else 0


def _choices(type_: Type) -> list[list[Field]]:
    """The fields of a type, with the branches of a choice together."""
    options: dict[str, list[Field]] = {}
    for field in type_.fields:
        options.setdefault(field.choice_name or field.name, []).append(field)
    return list(options.values())


def stored_value(scalar: Any, share: float, few: bool) -> Any:
    """A value that grows with `share`, from 0 to 1. With `few`, it suits a class."""
    whole, seconds = int(share * (5 if few else 100)), START + int(share * YEAR)
    if scalar.meaning == "enum":
        return sorted(scalar.names())[int(share * len(scalar.names()))]
    if scalar.paired:
        return seconds if scalar.meaning == "time" else whole, 0
    if scalar.unit:
        return seconds * 10**9 // NANOSECONDS[scalar.unit]
    if scalar.dtype:
        # Quarters are exact in single precision.
        return {"b": share > 0.5, "f": int(share * 400) / 4}.get(scalar.dtype[0], whole)
    if scalar.precision:
        return bytes([whole % 10 ** min(scalar.precision, 2)])
    word = WORDS[int(share * (4 if few else len(WORDS)))].encode()
    return (
        word if scalar.size is None else word.ljust(scalar.size, b"\0")[: scalar.size]
    )


def python_value(stored: Any, scalar: Any) -> Any:
    convert = bool if scalar.meaning == "flag" else scalar.converter()
    return convert(stored) if convert else stored


def written(reader: Reader[Any], records: Iterable[Any]) -> bytes:
    """The content of a file that holds the records."""
    reader.write(records, stream := io.BytesIO(), as_json=False)
    return stream.getvalue()


def read_records(reader: Reader[Any], source: Any) -> list[Any]:
    """The records of a source as they are, not as examples."""
    parts = reader.parts(source, ReadOptions())
    return [r for p in parts if isinstance(p, Examples) for r in to_records(p.forest)]


def shuffle_bags(data: B, model: BaseModel) -> B:
    """The same examples, with every list that the model reads as a bag reordered."""
    forest, bags, in_order = data.examples.forest.take(), [], set()
    for type_, modules in modules_by_type(model.network, model.schema).items():
        bags += [field for field, module in modules.items() if type(module) is Bag]
        for key in (model.schema.find(f.name, type_) for f in modules if f.index < 0):
            in_order |= {
                step.field for route in key.scalars for step in route.steps[1:]
            }
    for field in (each for each in bags if each not in in_order):
        owners = owners_of((column := forest.columns[field.index]).offsets)
        order = np.lexsort((np.random.default_rng(0).random(len(owners)), owners))
        name = "rows" if field.child else "items"
        setattr(column, name, getattr(column, name).take(order))
    return type(data)(replace(data.examples, forest=forest.take()))
