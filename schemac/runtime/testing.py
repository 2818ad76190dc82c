"""Random records, and other helpers for the tests that each package carries."""

import io
import random
from collections.abc import Container, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from .data.columns import owners_of
from .data.records import as_value
from .formats.reader import B, Reader
from .model import BaseModel
from .nn.bags import Bag
from .nn.network import field_modules
from .schema.paths import Step
from .schema.tables import Field, Type

# The steps from a record to one of its values.
Way = tuple[Step[Field], ...]
WORDS = "amber", "birch", "coral", "dune", "ember", "fern", "grove", "heath"
START, YEAR = 1_735_689_600, 365 * 86_400
# Past this many rows in a record, or levels, only what the schema requires is added.
_ROWS_PER_RECORD, _DEEPEST = 40, 8


class Sampler:
    """Records of plain Protobuf messages. Other packages get a subclass."""

    def __init__(self, model: BaseModel, seed: int = 0) -> None:
        self.schema, self.rng = model.schema, random.Random(seed)

    def record(self, is_blank: bool = False) -> Any:
        """A blank one has nothing that the schema lets it leave out."""
        self.rows_left = 0 if is_blank else _ROWS_PER_RECORD
        return self.row(self.schema.root, ())

    def is_full(self, way: Way) -> bool:
        return self.rows_left <= 0 or len(way) >= _DEEPEST

    def row(self, type_: Type, way: Way) -> Any:
        self.rows_left -= 1
        row, choices = {}, choices_in(type_)
        # In a random order, so that the first fields do not use up all the rows.
        for options in self.rng.sample(choices, len(choices)):
            if field := self.choose(options, way):
                row[field.union or field.name] = self.value(field, way)
        return as_value(type_, row)

    def choose(self, options: list[Field], way: Way) -> Field | None:
        if options[0].optional and (self.is_full(way) or self.rng.random() < 0.2):
            return None
        return self.rng.choice(options)

    def count(self, field: Field, way: Way) -> int:
        return 0 if self.is_full(way) else self.rng.choice([0, 1, 2, 2, 3, 4])

    def value(self, field: Field, way: Way) -> Any:
        further = (*way, Step(field))
        if not field.repeated:
            return self.item(field, further)
        items = [self.item(field, further) for _ in range(self.count(field, way))]
        return dict(items) if field.shape == "map" else items

    def item(self, field: Field, way: Way) -> Any:
        if field.child:
            return self.row(field.child, way)
        return python_value(stored_value(field.scalar, self.rng.random()), field.scalar)


def choices_in(type_: Type) -> list[list[Field]]:
    """The fields of a type, with the branches of a choice together."""
    options: dict[str, list[Field]] = {}
    for field in type_.fields:
        options.setdefault(field.choice_name or field.name, []).append(field)
    return list(options.values())


def stored_value(scalar: Any, share: float, few: bool = False) -> Any:
    """A value that grows with `share`, from 0 to 1. With `few`, it suits a class."""
    whole = int(share * (5 if few else 100))
    if scalar.meaning == "enum":
        return sorted(scalar.names())[int(share * len(scalar.names()))]
    if scalar.paired:
        return START + int(share * YEAR) if scalar.meaning == "time" else whole, 0
    if scalar.dtype:
        # Quarters are exact in single precision.
        return {"b": share > 0.5, "f": int(share * 400) / 4}.get(scalar.dtype[0], whole)
    return WORDS[int(share * (4 if few else len(WORDS)))].encode()


def python_value(stored: Any, scalar: Any) -> Any:
    convert = bool if scalar.meaning == "flag" else scalar.converter()
    return convert(stored) if convert else stored


def written(reader: Reader[Any], records: Iterable[Any]) -> bytes:
    """The content of a file that holds the records."""
    reader.write(records, stream := io.BytesIO(), as_json=False)
    return stream.getvalue()


def shuffle_bags(data: B, model: BaseModel, spared: Container[Field] = ()) -> B:
    """The same examples, with every list that the model reads as a bag reordered."""
    forest, rng = data.examples.forest.take(), np.random.default_rng(0)
    for field, module in field_modules(model.network, model.schema).items():
        if type(module) is Bag and field not in spared:
            owners = owners_of((column := forest.columns[field.index]).offsets)
            order = np.lexsort((rng.random(len(owners)), owners))
            name = "rows" if field.child else "items"
            setattr(column, name, getattr(column, name).take(order))
    return type(data)(replace(data.examples, forest=forest.take()))
