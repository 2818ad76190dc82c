"""What there is to predict in some training data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.columns import Array, positions_in
from ...nn.preparing import Masked
from .cells import TALLY, Source, sources_of
from .classes import FEWEST, Bins, Choices, Table, commonest

# A value is tallied if this share of the examples that have the field have it.
_USUAL, _MOST_USUAL = 0.1, 64
_LONGEST_NAME = 100
NO_KEYS = np.zeros(0, np.int64)


@dataclass(eq=False)
class Output:
    """One aspect of one field, as training saw it."""

    field: str
    aspect: str
    # The field's own, which decides the fold that it is hidden in.
    number: int
    # The values of the usual keys or of the table's; None for a long one.
    names: list[Any]
    table: Table
    # For a tally, the keys that it counts.
    usual: Array


def outputs_of(masked: Masked, units: Array) -> list[Output]:
    """`units` rise with the input, and are equal within one record or key."""
    outputs = []
    for number, source in enumerate(sources_of(masked)):
        owners, aspects = units[source.scope.record], source.aspects()
        usual = NO_KEYS
        if source.has_items and "value" in aspects:
            holders = owners[source.owners]
            fewest = max(_USUAL * len(np.unique(holders)), FEWEST)
            usual = commonest(source.keys, holders, fewest, _MOST_USUAL)
        for aspect in aspects + [TALLY] * bool(len(usual)):
            values, rows, contexts, _, places = source.cells(aspect, usual)
            if not len(values):
                continue
            kind = Bins if values.dtype.kind == "f" else Choices
            table, names = kind.fit(values, contexts, owners[rows]), []
            if aspect == TALLY:
                names = _names(source, usual, source.keys, np.arange(len(source.keys)))
            elif isinstance(table, Choices) and aspect == "value":
                names = _names(source, table.keys, values, places)
            keys = usual if aspect == TALLY else NO_KEYS
            outputs.append(Output(source.name, aspect, number, names, table, keys))
    return outputs


def _names(source: Source, wanted: Array, keys: Array, places: Array) -> list[Any]:
    """The value of each wanted key, from the source's values at `places`."""
    distinct, firsts = np.unique(keys, return_index=True)
    found = np.append(places[firsts], -1)[positions_in(distinct, wanted)]
    return [e if len(str(e)) <= _LONGEST_NAME else None for e in source.shown(found)]
