"""Examples: the trees that a model sees, and what is known about each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ..arrays import Array
from ..forest import Forest
from .tables import LabelTable

# record: the position of the example's record in the input; for a group, its first's.
# items: the example's index in each list on the way to it.
# item: its index among its record's examples, or in its list if there is only one.
# key: a stand-in for its key, and `keyed`: whether it has one.
# cutoff, newest: its cutoff, and the time of the newest event in all the input.
# row: its row in the label table, or -1.
Fact = Literal["record", "items", "item", "key", "keyed", "cutoff", "newest", "row"]


@dataclass(frozen=True)
class Examples:
    forest: Forest
    # Arrays with one entry for each example.
    facts: Mapping[Fact, Array] = field(default_factory=dict)
    # The field that `--key` named, and the table that was joined on it.
    key: str | None = None
    table: LabelTable | None = None
    # Whether `--where` was applied.
    filtered: bool = False

    def __len__(self) -> int:
        return len(self.forest)

    def view(self, positions: Array) -> Examples:
        """Some examples, over the same columns."""
        facts = {name: values[positions] for name, values in self.facts.items()}
        return replace(self, forest=self.forest.view(positions), facts=facts)

    def take(self, positions: Array) -> Examples:
        return replace(self.view(positions), forest=self.forest.take(positions))

    def select(self, positions: Array) -> Examples:
        """Items share their context, which a copy would repeat for each."""
        return self.view(positions) if "item" in self.facts else self.take(positions)

    def knowing(self, facts: Mapping[Fact, Array]) -> Examples:
        return replace(self, facts={**self.facts, **facts})

    @staticmethod
    def join(parts: Sequence[Examples]) -> Examples:
        if len(parts) == 1:
            return parts[0]
        facts = {
            name: np.concatenate([part.facts[name] for part in parts])
            for name in parts[0].facts
        }
        forest = Forest.join([part.forest for part in parts])
        return replace(parts[0], forest=forest, facts=facts)
