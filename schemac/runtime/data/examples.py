"""Examples: the trees that a model sees, and what is known about each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .arrays import Array
from .forest import Forest


@dataclass(eq=False)
class Examples:
    forest: Forest
    # Arrays with an entry for each example. All have a "record": their position in
    # the input. `shaping.py` lists those that options add.
    facts: Mapping[str, Array]
    # The field that `--key` named, and the table of labels that was joined on it.
    key: str | None = None
    table: Any = None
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

    def knowing(self, facts: Mapping[str, Array]) -> Examples:
        return replace(self, facts={**self.facts, **facts})

    @staticmethod
    def join(parts: Sequence[Examples]) -> Examples:
        if len(parts) == 1:
            return parts[0]
        facts = {n: np.concatenate([p.facts[n] for p in parts]) for n in parts[0].facts}
        forest = Forest.join([part.forest for part in parts])
        return replace(parts[0], forest=forest, facts=facts)
