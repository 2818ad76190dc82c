"""The rows that `predict` writes: one for each example of the input, in its order."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..batch import BaseBatch
from ..examples.display import path_values
from ..model import BaseModel
from ..values import json_value
from .output import Heading

Row = dict[str, Any]
_INDICES = ("record", "item", "item_path", "cutoff")


class RowMaker:
    def __init__(self, model: BaseModel, keep: Sequence[str]) -> None:
        self._model = model
        predicted: list[Heading] = []
        for head in model._heads():
            for key, (value,) in head.predictions(head.baseline()[None]).items():
                predicted += [(key, c) for c in ([None] if key == head.name else value)]
        self._predicted = predicted or [("embedding", None)]
        self._names = {key for key, _ in self._predicted}
        # A kept target goes beside its prediction, not over it.
        self._kept = {
            f"{path}_actual" if path in self._names else path: model._schema.find(path)
            for path in keep
        }
        is_taken = "error" in self._names | self._kept.keys()
        self._error_key = "_error" if is_taken else "error"

    def headings(self, batch: BaseBatch | None, with_errors: bool) -> list[Heading]:
        names = self._kept if batch is None else self._leading(batch[:0])
        errors = [(self._error_key, None)] * with_errors
        return [*((name, None) for name in names), *self._predicted, *errors]

    def rows(self, batches: Iterable[BaseBatch]) -> Iterator[Row]:
        """Where only its place says which record a row is about, a record that was
        skipped gives a row of nulls, with its error."""
        index = 0
        for batch in batches:
            rows = iter(self._model._rows(batch, self._leading(batch)))
            examples = batch._examples
            is_shaped = examples.forest.is_grouped or "item" in examples.facts
            for skipped in () if is_shaped or examples.filtered else batch.skipped:
                yield from itertools.islice(rows, skipped.index - index)
                blank = dict.fromkeys(key for key, _ in self.headings(batch, False))
                for _ in range(skipped.count):
                    yield blank | {self._error_key: str(skipped.error)}
                index = skipped.index + skipped.count
            for row in rows:
                index += 1
                yield row

    def _leading(self, batch: BaseBatch) -> dict[str, list[Any]]:
        columns = self._model._identities(batch._examples)
        for name, path in self._kept.items():
            # A field that is called like an index takes the name, and the index yields.
            if name in columns and name in _INDICES:
                columns[f"_{name}"] = columns.pop(name)
            if name not in columns:
                columns[name] = json_value(path_values(batch._examples.forest, path))
        return columns
