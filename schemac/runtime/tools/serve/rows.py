"""The rows that commands write: one for each example, in input order."""

import itertools
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import nn

from ...data.batch import BaseBatch, Examples
from ...data.records import json_value
from ...model import BaseModel
from ...nn.heads import Columns
from ...nn.inference import identifiers, values_of
from ...schema.paths import Path
from ...schema.tables import Field
from ..evaluate.tasks import baseline
from .values import path_values

Row = dict[str, Any]


class Kept(NamedTuple):
    """A column that repeats a field of the record, whatever it holds."""

    path: Path[Field]


# What a column that is no prediction holds: a fact, a key, or a field that is kept.
Source = str | Path[Field] | Kept


NO_HEADS = nn.ModuleList()


class Answers(Protocol):
    """The columns that the model adds to a row."""

    # For each, the keys or positions within its values, if it has fixed ones.
    parts: dict[str, Any]
    # For each, a head, a type, a Source, or a list of one of these or a dict of them.
    types: dict[str, Any]

    def __call__(self, batch: BaseBatch, as_json: bool) -> Columns: ...


class Predictions:
    """Those of some heads; with none, the embedding."""

    def __init__(self, model: BaseModel, heads: Any) -> None:
        model.require_trained(heads)
        self._model, self._heads = model, heads
        self.parts: dict[str, Any] = {}
        self.types: dict[str, Any] = {}
        for head in heads:
            for name, (value,) in head.predictions(baseline(head)[None]).items():
                self.parts[name] = () if name == head.name else list(value)
                self.types[name] = head if name == head.name else dict
        if not heads:
            self.parts["embedding"] = range(model.config.dim)
            self.types["embedding"] = [np.float32]

    def __call__(self, batch: BaseBatch, as_json: bool) -> Columns:
        return self._model.predicted(batch, self._heads)


class RowMaker:
    """`like` is any examples that were read as the data is; there need be none."""

    def __init__(
        self,
        model: BaseModel,
        like: Examples,
        keep: Sequence[str],
        answers: Answers | None = None,
    ) -> None:
        self.like, self.answers = like, answers or Predictions(model, model.heads)
        self.predicted = self.answers.parts
        self.leading = sources_of(model, like, keep, self.predicted)
        is_taken = "error" in self.predicted or "error" in self.leading
        self.error_column = "_error" if is_taken else "error"

    def rows(self, batches: Iterable[BaseBatch], as_json: bool) -> Iterator[Row]:
        """Where only its place says which record a row is about, a record that was
        skipped gives a row of nulls, with its error."""
        like, blank = self.like, dict.fromkeys([*self.leading, *self.predicted])
        is_shaped = like.forest.is_grouped or "item" in like.facts or like.filtered
        is_shaped = is_shaped or bool(like.forest.schema.joins)
        index = 0
        for batch in batches:
            rows = iter(rows_of(self.columns(batch, as_json)))
            for skipped in () if is_shaped else batch.skipped:
                yield from itertools.islice(rows, skipped.index - index)
                for _ in range(skipped.count):
                    yield blank | {self.error_column: str(skipped.error)}
                index = skipped.index + skipped.count
            for row in rows:
                index += 1
                yield row

    def columns(self, batch: BaseBatch, as_json: bool) -> Columns:
        """The values of a batch's examples, by column."""
        return copied(self.leading, batch, as_json) | self.answers(batch, as_json)


class Flat(NamedTuple):
    """Rows as a table, with a column for each class or other part of a value."""

    parts: dict[str, Any]

    @classmethod
    def of(cls, maker: RowMaker, with_errors: bool) -> "Flat":
        errors = {maker.error_column: ()} if with_errors else {}
        return cls(dict.fromkeys(maker.leading, ()) | maker.predicted | errors)

    @property
    def headings(self) -> list[str]:
        return [
            heading
            for name, parts in self.parts.items()
            for heading in [f"{name}.{part}" for part in parts] or [name]
        ]

    def cells(self, row: Row) -> Iterator[Any]:
        for name, parts in self.parts.items():
            value = row.get(name)
            yield from [value and value[part] for part in parts] or [value]


def rows_of(columns: Columns) -> list[Row]:
    values = zip(*columns.values(), strict=True)
    return [dict(zip(columns, each, strict=True)) for each in values]


def sources_of(
    model: BaseModel, like: Examples, keep: Sequence[str], taken: Container[str]
) -> dict[str, Source]:
    """What says which example a row is about, under names that are not `taken`."""
    sources = {
        f"_{name}" if name in taken else name: source
        for name, source in identifiers(like, model.training_state.latest_key).items()
    }
    for path in keep:
        # A kept target goes beside its prediction, not over it.
        name = f"{path}_actual" if path in taken else path
        # A field that is called like an index takes the name, and the index yields.
        if isinstance(sources.get(name), str):
            sources[f"_{name}"] = sources.pop(name)
        sources.setdefault(name, Kept(model.schema.find(path)))
    return sources


def copied(sources: Mapping[str, Source], batch: BaseBatch, as_json: bool) -> Columns:
    columns = {
        name: (
            path_values(batch.examples.forest, source.path)
            if isinstance(source, Kept)
            else values_of(source, batch.examples)
        )
        for name, source in sources.items()
    }
    return json_value(columns) if as_json else columns
