"""Where a head's labels come from: a field, a test on one, or a table's column."""

from dataclasses import dataclass

import numpy as np

from .columns import Numbers
from .errors import UsageError
from .examples.examples import Examples
from .examples.gathering import Found, gather, passes
from .examples.tables import SCALARS, LabelKind, LabelTable
from .paths import Path
from .scalars import BOOL, Scalar
from .schema import Field, Schema
from .syntax import Test


@dataclass(frozen=True)
class Target:
    name: str
    # Its field, which for a derived target is tested; None if only a table has it.
    field: str | None
    test: Test | None = None

    def path(self, schema: Schema) -> Path[Field] | None:
        return None if self.field is None else schema.find(self.field)

    def scalar(self, schema: Schema) -> Scalar | None:
        """The type of its field, if there is one and it is not tested."""
        path = None if self.test else self.path(schema)
        return path.scalars[0].scalar if path and len(path.scalars) == 1 else None

    def read(self, examples: Examples, kind: LabelKind) -> list[Found]:
        """The labels. A table's column of the target's name overrides its field."""
        if examples.table and self.name in examples.table.labels:
            return [self._from_table(examples, examples.table, kind)]
        path = self.path(examples.forest.schema)
        if path and self.test:
            passed = passes(examples.forest, path, self.test)
            everyone = np.arange(len(examples))
            return [Found(Numbers(passed), BOOL, everyone, everyone)]
        return gather(examples.forest, path) if path else []

    def _from_table(
        self, examples: Examples, table: LabelTable, kind: LabelKind
    ) -> Found:
        if (given := table.labels[self.name]) not in (None, kind):
            raise UsageError(f"the model reads '{self.name}' as {kind}, not {given}")
        scalar, own = SCALARS[kind], self.scalar(examples.forest.schema)
        if kind == "category" and own and own.dtype and not own.paired:
            scalar = own
        column, places = table.values(self.name, scalar)
        places = places[examples.facts["row"]]
        owners = np.flatnonzero(places >= 0)
        return Found(column.take(places[owners]), scalar, owners, owners)
