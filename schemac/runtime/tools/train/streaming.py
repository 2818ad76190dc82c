"""Feeding the training loop from a dataset, a buffer at a time.

Files are often sorted, by time or by class. So the examples are first written to a
temporary file in small pieces, and each buffer takes pieces from all over the data.
"""

import itertools
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array
from ...data.shaping import select
from ...nn.heads import Head
from ...schema.errors import UsageError, counted, note
from .dataset import Part
from .minibatches import Buffer
from .objective import Objective
from .places import places_of
from .plans import Plan, Planning
from .samples import Sample
from .shards import Shard
from .survey import Survey, merged

# A buffer is cut into this many pieces, unless they would have fewer examples.
_PIECES, _FEWEST = 64, 16


class Pieces:
    """This rank's examples, on disk."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        # For each buffer that was written, where its pieces start.
        self._starts: list[list[int]] = []
        self.count = 0

    def write(self, examples: Examples, rng: np.random.Generator) -> None:
        count = max(min(_PIECES, len(examples) // _FEWEST), 1)
        self._starts.append(starts := [])
        self.count += len(examples)
        for rows in np.array_split(rng.permutation(len(examples)), count):
            starts.append(self._file.tell())
            try:
                pickle.dump(examples.take(rows), self._file)
                self._file.flush()
            except OSError as error:
                raise UsageError(
                    f"{tempfile.gettempdir()}: {error.strerror}; streaming needs room "
                    "there for the data's columns, so set TMPDIR to a larger disk"
                ) from None

    def read(self, rng: np.random.Generator) -> Iterator[Examples]:
        """As many buffers as were written, each with its share of every one."""
        starts = [start for own in self._starts for start in own]
        turns = [
            (rng.permutation(len(e)) + rng.random()) / len(e) for e in self._starts
        ]
        order = np.argsort(np.concatenate([[], *turns]), kind="stable")
        for picks in np.array_split(order, len(self._starts)) if starts else ():
            yield Examples.join([self._piece(starts[each]) for each in np.sort(picks)])

    def _piece(self, start: int) -> Examples:
        self._file.seek(start)
        piece: Examples = pickle.load(self._file)
        return piece


@dataclass(frozen=True)
class Streamed:
    pieces: Pieces
    objective_of: Callable[[Examples], Objective]
    planning: Planning
    # The examples of all the ranks, and the bytes of their files.
    size: int
    stored: int

    def digest(self) -> int:
        return self.stored

    def buffers(self, steps: int, rng: np.random.Generator) -> Iterator[Buffer]:
        # The next buffer is read and featurised while this one trains.
        ranks = self.planning.ranks
        own = np.random.default_rng([int(rng.integers(2**63)), ranks.number])
        return _ahead(self._read(self.size / steps / ranks.count, own))

    def _read(self, batch_size: float, rng: np.random.Generator) -> Iterator[Buffer]:
        for examples in self.pieces.read(rng):
            objective = self.objective_of(examples)
            if len(labelled := objective.labelled()):
                steps = min(max(round(len(labelled) / batch_size), 1), len(labelled))
                training = [labelled] * self.planning.members
                yield Buffer.shuffled(objective, training, steps, rng)
            del examples, objective


def plan(
    planning: Planning,
    survey: Survey,
    sample: Examples,
    heads: Sequence[Head],
    objective_of: Callable[[Examples], Objective],
) -> Plan:
    if planning.split_by_time is not None:
        raise UsageError(
            "splitting by time needs the data in memory; when streaming, give the "
            "latest files as validation data"
        )
    note(f"Streaming {counted(survey.examples, 'example')}.")
    dataset, ranks, pieces = survey.dataset, planning.ranks, Pieces()
    share = 0.0 if planning.valid else planning.share
    held = Sample(4 * dataset.buffer_bytes / ranks.count, 1000, share)

    def is_for_training(part: Part) -> Array:
        has_label = np.zeros(len(part.examples), bool)
        for head in heads:
            has_label[head.labels(part.examples).records] = True
        places = places_of(planning.placing.bits(part.examples))
        held.add(part.examples, np.where(has_label, places, np.inf))
        return has_label & (places >= share)

    rng = np.random.default_rng(ranks.number)
    for examples in dataset.buffers(
        Shard(ranks.number, ranks.count), None, is_for_training
    ):
        pieces.write(examples, rng)
        del examples
    size = round(ranks.sums([pieces.count])[0])
    if 2 * size < survey.labelled and share:
        note("Nothing is held out for validation, as that would split a key.")
        return plan(planning._replace(share=0.0), survey, sample, heads, objective_of)
    valid = planning.valid or objective_of(merged(held, dataset, ranks).joined()[0])
    minibatches = Streamed(pieces, objective_of, planning, size, sum(dataset.sizes))
    rest = np.flatnonzero(places_of(planning.placing.bits(sample)) >= share)
    return Plan(minibatches, planning.validator_for(valid), select(sample, rest))


def _ahead(items: Iterator[Buffer]) -> Iterator[Buffer]:
    """The same items, each made in another thread while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(list, itertools.islice(items, 1))
        while box := future.result():
            future = pool.submit(list, itertools.islice(items, 1))
            yield box.pop()
