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
from .schema.tables import Field, Type

WORDS = "amber", "birch", "coral", "dune", "ember", "fern", "grove", "heath"
START, YEAR = 1_735_689_600, 365 * 86_400
# Past this many rows in a record, only what the schema requires is added.
ROWS_PER_RECORD = 40


class Sampler:
    """Records of plain Protobuf messages. Other packages get the one in sampling.py."""

    def __init__(self, model: BaseModel, seed: int = 0) -> None:
        self.schema, self.rng = model.schema, random.Random(seed)

    def record(self, is_blank: bool = False) -> Any:
        """A blank one has nothing that the schema lets it leave out."""
        self.rows_left = 0 if is_blank else ROWS_PER_RECORD
        return self._row(self.schema.root)

    def _row(self, type_: Type) -> Any:
        self.rows_left -= 1
        row, choices, rng = dict[str, Any](), choices_in(type_), self.rng
        # In a random order, so that the first fields do not use up all the rows.
        for field in map(rng.choice, rng.sample(choices, len(choices))):
            has_room = self.rows_left > 0
            if field.repeated:
                items = [self._item(field) for _ in range(has_room * rng.randrange(5))]
                row[field.name] = dict(items) if field.shape == "map" else items
            elif not field.optional or (has_room and rng.random() < 0.8):
                row[field.name] = self._item(field)
        return as_value(type_, row)

    def _item(self, field: Field) -> Any:
        if field.child:
            return self._row(field.child)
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
