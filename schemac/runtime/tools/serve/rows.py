"""The rows that `predict` and `embed` write: one for each example, in input order."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from . import scoring
from .batch import BaseBatch
from .examples.examples import Examples
from .model import BaseModel
from .scoring import Copied, Source
from .values import json_value

Row = dict[str, Any]


class RowMaker:
    """`like` is any examples that were read as the data is; there need be none."""

    def __init__(
        self, model: BaseModel, like: Examples, keep: Sequence[str], embed: bool = False
    ) -> None:
        self.model, self.like = model, like
        self.heads = [] if embed else model._heads()
        # For each predicted column, the keys or positions within its values, if any.
        self.predicted: dict[str, Sequence[str | int]] = {}
        for head in self.heads:
            for name, (value,) in head.predictions(head.baseline()[None]).items():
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
            name: scoring.values_of(source, batch._examples)
            for name, source in self.leading.items()
        }
        if as_json:
            leading = json_value(leading)
        outputs = self.model._infer(batch, with_heads=bool(self.heads))
        return leading | scoring.predictions(self.heads, outputs)

    def _leading(self, keep: Sequence[str]) -> dict[str, Source]:
        key = self.model._settled.latest_key
        sources = {
            f"_{name}" if name in self.predicted else name: source
            for name, source in scoring.identity_sources(self.like, key).items()
        }
        for path in keep:
            # A kept target goes beside its prediction, not over it.
            name = f"{path}_actual" if path in self.predicted else path
            # A field that is called like an index takes the name, and the index yields.
            if isinstance(sources.get(name), str):
                sources[f"_{name}"] = sources.pop(name)
            sources.setdefault(name, Copied(self.model._schema.find(path)))
        return sources
