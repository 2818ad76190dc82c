"""Feeding the training loop from a dataset, a buffer at a time.

Files are often sorted, by time or by class. So the examples are first written to a
temporary file in small pieces, and each buffer takes pieces from all over the data.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array
from ...data.shaping import select
from ...nn.heads import Head
from ...schema.errors import UsageError, counted, note
from ..partition.sizes import size_in_memory
from ..partition.spool import Spool
from .early_stopping import Validator
from .minibatches import Buffer
from .objective import Objective
from .places import places_of
from .plans import Plan, Planning
from .samples import Sample
from .shards import Shard
from .survey import Survey, merged
from .validation import MOST, first_held

# A buffer is cut into this many pieces, unless they would have fewer examples.
_PIECES, _FEWEST = 64, 16


class Pieces:
    """This rank's examples, on disk."""

    def __init__(self, room: float, rng: np.random.Generator) -> None:
        self._spool, self._room, self._rng = Spool(), room, rng
        # For each buffer that was written, the numbers of its pieces.
        self._buffers: list[list[int]] = []
        self._held: list[Examples] = []
        self._size = self.count = 0

    def add(self, examples: Examples, kept: Array) -> None:
        if kept.any():
            own = examples if kept.all() else select(examples, np.flatnonzero(kept))
            self._held.append(own)
            self._size += size_in_memory(own)
            self.count += len(own)
        if self._size >= self._room:
            self.flush()

    def flush(self) -> None:
        if not self._held:
            return
        examples, self._held, self._size = Examples.join(self._held), [], 0
        count = max(min(_PIECES, len(examples) // _FEWEST), 1)
        runs = np.array_split(self._rng.permutation(len(examples)), count)
        self._buffers.append([self._spool.write(examples.take(each)) for each in runs])

    def read(self, rng: np.random.Generator) -> Iterator[Examples]:
        """As many buffers as were written, each with its share of every one."""
        turns = [
            (rng.permutation(len(e)) + rng.random()) / len(e) for e in self._buffers
        ]
        order = np.argsort(np.concatenate([[], *turns]), kind="stable")
        for picks in np.array_split(order, len(self._buffers)) if turns else ():
            yield Examples.join([self._spool[each] for each in np.sort(picks)])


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
    if planning.split_by_time not in (None, "cutoff"):
        raise UsageError(
            "splitting by time needs the data in memory; when streaming, give the "
            "latest files as validation data"
        )
    note(f"Streaming {counted(survey.examples, 'example')}.")
    dataset, ranks = survey.dataset, planning.ranks
    share = 0.0 if planning.valid else planning.share
    # With several cutoffs, so many `latest` examples are held out, from `start` on.
    start = None if planning.valid else first_held(survey.cutoffs, survey.labelled)
    latest = 0 if start is None else survey.cutoffs[1, survey.cutoffs[0] >= start].sum()
    limit = min(MOST / latest, 1) if latest else share
    held = Sample(4 * dataset.buffer_bytes / ranks.count, 1000, limit)
    rng = np.random.default_rng(ranks.number)
    # Events are small rows with a time, whose features take ten times their columns.
    room = dataset.buffer_bytes / (2 if dataset.needs_all else 1)
    pieces, ending = (Pieces(room, rng) for _ in range(2))

    def places_in(examples: Examples) -> tuple[Array, Array]:
        """Each one's place, and whether it is held out."""
        if start is None:
            places = places_of(planning.placing.bits(examples))
            return places, places < share
        return places_of(examples.facts["record"]), examples.facts["cutoff"] >= start

    for examples, _ in dataset.parts(Shard(ranks.number, ranks.count), None):
        has_label = np.full(len(examples), not heads)
        for head in heads:
            has_label[head.labels(examples).records] = True
        places, is_held = places_in(examples)
        held.add(examples, np.where(has_label & is_held, places, np.inf))
        pieces.add(examples, has_label & ~is_held)
        if latest:
            # Earlier ones go with them, lest the model forget all but the latest.
            draws = rng.random(len(examples)) * (survey.labelled - latest)
            ending.add(examples, has_label & (is_held | (draws < 2 * latest)))
    pieces.flush()
    ending.flush()
    size, last_size = map(round, ranks.sums([pieces.count, ending.count]))
    if 2 * size < survey.labelled and share and not latest:
        note("Nothing is held out for validation, as that would split a key.")
        return plan(planning._replace(share=0.0), survey, sample, heads, objective_of)
    valid = planning.valid or objective_of(merged(held, dataset, ranks).joined()[0])
    minibatches = Streamed(pieces, objective_of, planning, size, dataset.stored_bytes())
    rest = select(sample, np.flatnonzero(~places_in(sample)[1]))
    if not latest:
        return Plan(minibatches, planning.validator_for(valid), rest)
    note(f"Validating on the {counted(int(latest), 'latest example')}.")
    unjudged = Validator(valid, [np.arange(0)] * planning.members)
    last = Plan(replace(minibatches, pieces=ending, size=last_size), unjudged, rest)
    return Plan(minibatches, planning.validator_for(valid), rest, last)


def _ahead(items: Iterator[Buffer]) -> Iterator[Buffer]:
    """The same items, each made in another thread while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(list, itertools.islice(items, 1))
        while box := future.result():
            future = pool.submit(list, itertools.islice(items, 1))
            yield box.pop()
