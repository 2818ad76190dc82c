"""The rows that `predict` and `embed` write: one for each example, in input order."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from torch import nn

from ...data.batch import BaseBatch, Examples
from ...data.records import json_value
from ...model import BaseModel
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


_NO_HEADS = nn.ModuleList()


class RowMaker:
    """`like` is any examples that were read as the data is; there need be none."""

    def __init__(
        self, model: BaseModel, like: Examples, keep: Sequence[str], embed: bool = False
    ) -> None:
        self.model, self.like = model, like
        heads: Any = _NO_HEADS if embed else model.heads
        self.heads = heads
        # For each predicted column, the keys or positions within its values, if any.
        self.predicted: dict[str, Sequence[str | int]] = {}
        for head in self.heads:
            for name, (value,) in head.predictions(baseline(head)[None]).items():
                self.predicted[name] = () if name == head.name else list(value)
        self.predicted = self.predicted or {"embedding": range(model.config.dim)}
        self.leading = self._leading(keep)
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
            columns = self.columns(batch, as_json)
            values = zip(*columns.values(), strict=True)
            rows = (dict(zip(columns, each, strict=True)) for each in values)
            for skipped in () if is_shaped else batch.skipped:
                yield from itertools.islice(rows, skipped.index - index)
                for _ in range(skipped.count):
                    yield blank | {self.error_column: str(skipped.error)}
                index = skipped.index + skipped.count
            for row in rows:
                index += 1
                yield row

    def columns(self, batch: BaseBatch, as_json: bool) -> dict[str, list[Any]]:
        """The values of a batch's examples, by column."""
        leading = {
            name: (
                path_values(batch.examples.forest, source.path)
                if isinstance(source, Kept)
                else values_of(source, batch.examples)
            )
            for name, source in self.leading.items()
        }
        if as_json:
            leading = json_value(leading)
        return leading | self.model.predicted(batch, self.heads)

    def _leading(self, keep: Sequence[str]) -> dict[str, Source]:
        key = self.model.training_state.latest_key
        sources = {
            f"_{name}" if name in self.predicted else name: source
            for name, source in identifiers(self.like, key).items()
        }
        for path in keep:
            # A kept target goes beside its prediction, not over it.
            name = f"{path}_actual" if path in self.predicted else path
            # A field that is called like an index takes the name, and the index yields.
            if isinstance(sources.get(name), str):
                sources[f"_{name}"] = sources.pop(name)
            sources.setdefault(name, Kept(self.model.schema.find(path)))
        return sources
