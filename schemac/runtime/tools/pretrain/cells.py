"""What pretraining can hide and predict: values, items, and how many there are."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array, Lists, One, Ragged, owners_of, positions_in
from ...data.conversions import keys_of
from ...data.records import json_value, python_values
from ...leaves.base import Scope
from ...leaves.decoder import LeafDecoder, decoder_of
from ...nn.bags import of_items
from ...nn.custom import Custom
from ...nn.preparing import Masked, scopes_of
from ...schema.paths import is_pair, key_field
from ...schema.tables import Field, Type

# How many items a field holds; and how many of them have each of its usual values.
COUNT, TALLY = "count", "tally"
# Whether any branch of a choice is set. Its first branch has this aspect.
CHOSEN = "chosen"


class Cells(NamedTuple):
    """One aspect of one field. All are arrays with an entry for each cell."""

    values: Array
    # The row that has the field.
    rows: Array
    # Cells with one context have one distribution: it is a key, or a position.
    contexts: Array
    # Cells of an example with one unit are hidden together.
    units: Array
    # Its place in `Source.values`; in a tally, among the usual values.
    places: Array


class Source:
    """One field of some examples."""

    def __init__(self, masked: Masked, type_: Type, field: Field, scope: Scope) -> None:
        self.type, self.field, self.scope = type_, field, scope
        self.name, self.column = type_.stored_name(field), masked.columns[field]
        self._masked = masked
        self.is_holder = bool(field.child) or isinstance(self.column, Lists)
        # The scalars to predict, if any, and the row that has each.
        self.values, self.own_scope = self.column, scope
        self.owners = np.arange(len(self.column))
        # Whether those are the items of a bag, or the keys of a map.
        self.has_items = False
        leaf = _leaf_of(masked, field)
        if leaf is not None and self.is_holder and not leaf.length:
            self.has_items, self.owners = True, owners_of(self.column.offsets)
            self.own_scope = of_items(scope, self.column.lengths)
            if field.child:
                keys = masked.columns[key_field(field.child)]
                self.values = keys.take(self.column.rows)
                self.own_scope = self.own_scope._replace(
                    times=leaf.instants(self.values)
                )
            else:
                self.values = self.column.items
        self.decoder: LeafDecoder | None = None if leaf is None else decoder_of(leaf)
        # Equal items go together, or each would give the others away.
        self.keys = self.owners * 0
        if self.has_items:
            self.keys = keys_of(self.values, leaf.scalar)

    def aspects(self) -> list[str]:
        own = self.decoder.aspects(self.values, self.own_scope) if self.decoder else []
        is_first = self._branches()[1:] and self._branches()[0] is self.field
        return [COUNT] * self.is_holder + own + [CHOSEN] * bool(is_first)

    def _branches(self) -> list[Field]:
        name, fields = self.field.choice_name, self._masked.by_type[self.type]
        return [each for each in fields if name and each.choice_name == name]

    def shown(self, places: Array) -> list[Any]:
        """Some of the scalars, in JSON's terms; None for -1."""
        assert self.decoder is not None
        values = self.values.take_or_absent(places)
        return list(json_value(python_values(values, self.decoder.leaf.scalar)))

    def cells(self, aspect: str, usual: Array) -> Cells:
        """`usual` has the sorted keys to tally."""
        contexts, rows = self.scope.context, np.arange(len(self.column))
        if aspect == COUNT:
            assert isinstance(self.column, Ragged)
            return Cells(self.column.counts * 1.0, rows, contexts, contexts, rows)
        if aspect == CHOSEN:
            columns: Any = [self._masked.columns[each] for each in self._branches()]
            marks = [e.lengths if isinstance(e, One) else e.mask() for e in columns]
            return Cells(np.any(marks, 0) * 1.0, rows, contexts, contexts, rows)
        if aspect == TALLY:
            found = positions_in(usual, self.keys)
            pairs = (self.owners * len(usual) + found)[found >= 0]
            counts = np.bincount(pairs, minlength=len(rows) * len(usual))
            # An empty list is one finding, and not one for each value.
            kept = np.flatnonzero(self.column.lengths.repeat(len(usual)))
            rows, places = np.divmod(kept, len(usual))
            units = contexts[rows] + usual[places]
            return Cells(counts[kept] * 1.0, rows, units, units, places)
        values, places, positions = getattr(self.decoder, aspect)(
            self.values, self.own_scope
        )
        rows = self.owners[places]
        contexts = contexts[rows] + positions
        return Cells(values, rows, contexts, contexts + self.keys[places], places)


def sources_of(masked: Masked) -> Iterator[Source]:
    """The fields that the network reads, and whose tables have rows."""
    scopes = scopes_of(masked)
    # A key says what its value means, so it is an item of its map and no field.
    keys = {key_field(f.child) for f in masked.modules if _is_map(masked, f)}
    for type_, modules in masked.by_type.items():
        for field in modules:
            if field in scopes and field not in keys:
                yield Source(masked, type_, field, scopes[field])


def _is_map(masked: Masked, field: Field) -> bool:
    child = field.child
    is_keyed = child is not None and field.repeated and is_pair(child)
    return is_keyed and key_field(child) in masked.modules


def _leaf_of(masked: Masked, field: Field) -> Any:
    """What reads the field's scalars: one of a map's keys, an item, or a vector."""
    if field.child:
        return (
            _leaf_of(masked, key_field(field.child)) if _is_map(masked, field) else None
        )
    module: Any = getattr(masked.modules[field], "encoder", masked.modules[field])
    if item := getattr(module, "item", None):
        module = module.second or item
    return module.replaced[0] if isinstance(module, Custom) else module
