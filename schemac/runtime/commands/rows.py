"""The rows that `predict` writes: one for each record of the input, in its order."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..batch import BaseBatch
from ..model import BaseModel
from ..records import field_values
from ..schema import Schema
from ..values import json_value


class RowMaker:
    def __init__(self, model: BaseModel, schema: Schema, keep: Sequence[str]) -> None:
        self._model = model
        self._predicted = model._prediction_columns()
        names = {key for key, _ in self._predicted}
        # A kept target goes beside its prediction, not over it.
        self._kept = {
            f"{path}_actual" if path in names else path: schema.find(path)
            for path in keep
        }
        taken = names | self._kept.keys()
        self._error_key = "_error" if "error" in taken else "error"

    def columns(self, with_errors: bool) -> list[tuple[str, str | None]]:
        errors = [(self._error_key, None)] if with_errors else []
        return [*((name, None) for name in self._kept), *self._predicted, *errors]

    def rows(self, batches: Iterable[BaseBatch]) -> Iterator[dict[str, Any]]:
        """A record that was skipped gives a row of nulls, with its error."""
        blank = dict.fromkeys(key for key, _ in self.columns(with_errors=False))
        index = 0
        for batch in batches:
            rows = self._rows_of(batch)
            for skipped in batch.skipped:
                yield from itertools.islice(rows, skipped.index - index)
                for _ in range(skipped.count):
                    yield blank | {self._error_key: str(skipped.error)}
                index = skipped.index + skipped.count
            for row in rows:
                index += 1
                yield row

    def _rows_of(self, batch: BaseBatch) -> Iterator[dict[str, Any]]:
        kept = {name: field_values(batch._forest, p) for name, p in self._kept.items()}
        for index, row in enumerate(self._model.predict(batch)):
            yield {name: json_value(kept[name][index]) for name in kept} | row
