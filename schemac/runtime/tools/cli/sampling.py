"""A command's DATA, numbered as `--record` counts, and a random sample of it."""

from collections.abc import Iterable, Iterator

import numpy as np

from ...data.batch import BaseBatch, Examples
from ...data.shaping import with_facts
from ...schema.errors import UsageError
from ..train.samples import Sample

_ROOM, _FEWEST = 64 * 2**20, 100


def numbered(batches: Iterable[BaseBatch]) -> Iterator[BaseBatch]:
    """A group has no record of its own, so its position takes that place."""
    count = 0
    for batch in batches:
        examples, count = batch.examples, count + len(batch)
        if examples.forest.is_grouped:
            examples = with_facts(examples, record=np.arange(count - len(batch), count))
        yield type(batch)(examples)


class RandomSample:
    def __init__(self) -> None:
        self.total = 0
        self._sample, self._rng = Sample(_ROOM, _FEWEST), np.random.default_rng(0)

    def passing(self, batches: Iterable[BaseBatch]) -> Iterator[BaseBatch]:
        """Draw from the batches on their way to some other use."""
        for batch in numbered(batches):
            self.total += len(batch)
            self._sample.add(batch.examples, self._rng.random(len(batch)))
            yield batch

    @classmethod
    def out_of(cls, batches: Iterable[BaseBatch]) -> "RandomSample":
        drawn = cls()
        for _ in drawn.passing(batches):
            pass
        return drawn

    def examples(self, most: int | None = None) -> Examples:
        """In a random order."""
        if not self.total:
            raise UsageError("the data has no examples")
        examples, _ = self._sample.joined()
        return examples.view(np.arange(len(examples))[:most])
