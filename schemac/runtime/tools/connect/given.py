"""Labels that come beside the records, as scikit-learn's `y`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.batch import BaseBatch
from ...data.shaping import with_facts
from ..tables.table import LabelKind, LabelTable


class _Given:
    """One more column for the examples' label table, if they have any."""

    def __init__(self, own: LabelTable, table: Any) -> None:
        self._own, self._table = own, table or own
        self.labels = {**self._table.labels, **own.labels}
        self.inputs, self.options = self._table.inputs, self._table.options
        self.dated, self.source = self._table.dated, own.source

    def task_of(self, name: str) -> str:
        return str(self._holder(name).task_of(name))

    def found(self, name: str, kind: str, own: Any, examples: Any, classes: Any) -> Any:
        if (table := self._holder(name)) is self._own:
            cells = {f"cell:{name}": examples.facts["y"], "line": examples.facts["row"]}
            examples = with_facts(examples, **cells)
        return table.found(name, kind, own, examples, classes)

    def input(self, source: Any, examples: Any) -> Any:
        return self._table.input(source, examples)

    def _holder(self, name: str) -> Any:
        return self._own if name in self._own.labels else self._table


def labelled(
    data: BaseBatch, name: str, kind: LabelKind, cells: Sequence[str]
) -> BaseBatch:
    """The cells are read as a table's would be."""
    firsts = {cell: row for row, cell in reversed([*enumerate(cells, 1)])}
    sample = {cell: (count, firsts[cell]) for cell, count in Counter(cells).items()}
    own = LabelTable("y", {name: sample}, False, [], {name: kind}, {}, None, {})
    rows = np.arange(1, len(data) + 1)
    examples = with_facts(data.examples, y=np.array(cells, object), row=rows)
    examples = replace(examples, table=_Given(own, examples.table))
    return type(data)(examples, (), data.device)
