"""A random sample of any number of examples, in bounded memory."""

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array
from ..partition.sizes import size_in_memory


class Sample:
    """The examples whose places, from 0 to 1, are below a limit.

    The limit halves whenever they outgrow their `room` in bytes, unless that would
    leave fewer than about `fewest`.
    """

    def __init__(self, room: float, fewest: float, limit: float = 1.0) -> None:
        self.room, self.fewest, self.limit = room, fewest, limit
        self.parts: list[tuple[Examples, Array]] = []
        self._bytes = self._count = 0

    def add(self, examples: Examples, places: Array) -> None:
        self._keep(examples, places)
        while self._bytes > self.room and self._count > 2 * self.fewest:
            parts, self.parts, self._bytes, self._count = self.parts, [], 0, 0
            self.limit /= 2
            while parts:
                self._keep(*parts.pop())
            if self.parts:
                self.parts = [self.joined()]

    def joined(self, *others: tuple[Examples, Array]) -> tuple[Examples, Array]:
        """With any others, in the order of their places. There must be some part."""
        parts = [*self.parts, *others]
        examples = Examples.join([each for each, _ in parts])
        places = np.concatenate([each for _, each in parts])
        ties = [
            examples.facts.get(each, places) for each in ("cutoff", "item", "record")
        ]
        order = np.lexsort((*ties, places))
        return examples.take(order), places[order]

    def _keep(self, examples: Examples, places: Array) -> None:
        kept = np.flatnonzero(places < self.limit)
        if len(kept):
            self.parts.append((taken := examples.take(kept), places[kept]))
            self._bytes += size_in_memory(taken)
            self._count += len(kept)
