"""What the trees and the linear model read: aggregates, and counts of tokens."""

from typing import Any

import numpy as np

from ..data.columns import Array, join
from ..jit import compiled
from ..kernels import trees
from ..leaves.base import FieldEncoder, Scope
from ..nn.bags import Holder, of_items
from ..nn.preparing import Masked, scopes_of

# A token's lowest bits say which field it is from.
TOKEN_FIELDS = 2**16


class Fields:
    """Some examples' fields and tables, by stored name. "[]" marks a list's items."""

    def __init__(self, masked: Masked) -> None:
        self.masked = masked = getattr(masked, "unshared", masked)
        self.size, scopes = len(masked.forest), masked.scopes or scopes_of(masked)
        self.leaves: dict[str, tuple[FieldEncoder, Any, Scope]] = {}
        self.tables: dict[str, Scope] = {}
        self._measures: dict[str, dict[str, Array]] = {}
        for type_, modules in masked.by_type.items():
            for field in filter(scopes.__contains__, modules):
                name, column = type_.stored_name(field), masked.columns[field]
                self.tables[type_.table.__name__] = scope = scopes[field]
                # One key of a map has an encoder within it.
                leaf: Any = (
                    modules[field].encoder if field.index < 0 else modules[field]
                )
                self.leaves[name] = leaf, column, scope
                if isinstance(leaf, Holder) and leaf.item:
                    self.tables[f"{name}[]"] = scope = of_items(scope, column.lengths)
                    self.leaves[f"{name}[]"] = leaf.item, column.items, scope

    def measures(self, name: str) -> dict[str, Array]:
        if name in self.leaves and name not in self._measures:
            leaf, column, scope = self.leaves[name]
            second = leaf.second.measures(column, scope) if leaf.second else {}
            self._measures[name] = leaf.measures(column, scope) | second
        return self._measures.get(name, {})

    def ages(self, clocks: list[str]) -> dict[str, Array]:
        """By table, each row's age. Without a clock, that of a child or its parent."""
        own = {each.partition("/")[0]: each for each in clocks if self.measures(each)}
        forest, types = self.masked.forest, self.masked.forest.schema.types
        ages = {t: np.full(forest.sizes[t.index], np.nan) for t in types.values()}
        for type_, _, rows, branches in self.masked.visits if own else ():
            if clock := own.get(type_.table.__name__):
                ages[type_] = self.measures(clock)["age"].copy()
            children: Any = [(f, e[0], f.child) for f, e in branches.items()]
            for field, links, child in children * (type_ is not forest.root):
                if not (clock or field.repeated) and child.table.__name__ in own:
                    age = self.measures(clock := own[child.table.__name__])["age"]
                    ages[type_][rows[links.lengths > 0]] = age[links.rows]
            for _, links, child in children:
                ages[child][links.rows] = ages[type_][rows].repeat(links.lengths)
        return {type_.table.__name__: each for type_, each in ages.items()}

    def rows(self, sources: dict[str, Any], ages: dict[str, Array]) -> list[Array]:
        """What `aggregate` takes, for the (field, measure) pairs of some tables.

        There is one table, unless a later schema has made several types of it.
        """
        parts = []
        for name in filter(self.tables.__contains__, sources):
            scope, age = self.tables[name], ages[name.partition("/")[0]]
            if name.endswith("[]"):
                age = age.repeat(self.leaves[name[:-2]][1].lengths)
                age = self.measures(name).get("age", age)
            absent = age * np.nan
            own = [self.measures(f).get(each, absent) for f, each in sources[name]]
            parts.append(np.array([scope.context, age, scope.record, *own], float).T)
        values = join(parts or [np.zeros((0, 3))])
        context, age, records = values.T[:3]
        values = values.take(np.lexsort((age, context, records)), 0)
        offsets = values[:, 2].searchsorted(np.arange(self.size + 1))
        compiled(trees.rank)(values, offsets)
        return [offsets, values]

    def aggregates(self, plan: dict[str, Any], queries: Array) -> Array:
        """(examples, queries * statistics), in the order of the plan's tables."""
        ages, parts = self.ages(plan["clocks"]), []
        for sources, start, stop in plan["tables"]:
            out = np.full((self.size, stop - start, len(trees.STATISTICS)), np.nan, "f")
            rows = self.rows(sources, ages)
            compiled(trees.aggregate)(*rows, queries[start:stop], out)
            parts.append(out.reshape(self.size, out.shape[1] * out.shape[2]))
        return np.concatenate(parts, axis=1)

    def tokens(self, numbers: dict[str, int]) -> tuple[Array, Array]:
        """Each token's example, and a hash of it with its context and its field."""
        records, hashes = [], []
        for name in numbers.keys() & self.leaves:
            leaf, column, scope = self.leaves[name]
            rows, own = leaf.tokens(column)
            records.append(scope.record[rows])
            hashes.append((own ^ scope.context[rows]) * TOKEN_FIELDS + numbers[name])
        return join(records), join(hashes)
