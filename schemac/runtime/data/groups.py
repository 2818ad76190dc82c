"""`--group-by`: examples that are all the records with one key."""

from dataclasses import dataclass, replace

import numpy as np

from ..schema.tables import Table
from .batch import Examples
from .columns import Array, Many
from .history import History


@dataclass(frozen=True)
class Grouping:
    """Records with one `key` are one example: a row of `table`, which holds them."""

    table: type[Table]
    key: str
    time: str | None = None
    # The unit of a `time` that is a plain number.
    unit: str | None = None


class Groups:
    """Some events, which have the facts "group" and "time"."""

    def __init__(self, events: Examples) -> None:
        self._events = events
        self._history = History(events.facts["group"], events.facts["time"])

    def examples(self) -> Examples:
        """One for each key, in order of first appearance; its time is its first."""
        facts, history = self._events.facts, self._history
        firsts = np.sort(np.unique(facts["group"], return_index=True)[1])
        own = {name: facts[name][firsts] for name in ("record", "group")}
        starts, ends = history.span(own["group"], np.full(len(firsts), 2**63 - 1))
        own["time"] = facts["time"][history.order[np.minimum(starts, ends - 1)]]
        return self.filled(Examples(self._events.forest, own), None)

    def filled(self, examples: Examples, cutoffs: Array | None) -> Examples:
        """Give the examples their events, by time, up to any cutoffs."""
        history, keys = self._history, examples.facts["group"]
        offsets, rows = history.rows(*history.span(keys, cutoffs))
        forest = replace(self._events.forest, is_grouped=True, is_tidy=False)
        columns, sizes = list(forest.columns), forest.sizes.copy()
        columns[forest.root.fields[0].index] = Many(offsets, forest.roots[rows])
        sizes[forest.root.index], roots = len(keys), np.arange(len(keys))
        forest = replace(forest, columns=columns, sizes=sizes, roots=roots)
        return replace(examples, forest=forest)

    def count_after(self, examples: Examples) -> int:
        history, keys = self._history, examples.facts["group"]
        return int(
            (history.ends(keys) - history.ends(keys, examples.facts["cutoff"])).sum()
        )
