"""Files as a `torch.utils.data` dataset, and as the buffers that `fit` streams."""

from __future__ import annotations

import functools
import importlib
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from ...data.batch import BaseBatch, Examples
from ...data.shaping import select
from ...formats.files import STANDARD_INPUT
from ...formats.finding import find_all, size_of
from ...formats.reader import Reader
from ...schema.errors import UsageError
from ..partition.sizes import size_in_memory, split
from ..partition.spool import Spool
from .shards import WHOLE, Shard

B = TypeVar("B", bound=BaseBatch)
# The buffer is filled from this many files in turns.
_OPEN_FILES = 8
_BUFFERS_IN_MEMORY = 4


class Part(NamedTuple):
    """Some examples from one file, and that file's position among the files."""

    examples: Examples
    file: int


class BaseDataset(IterableDataset[B]):
    """Batches from files, in bounded memory. Each epoch gives each example once.

    The examples are divided among a DataLoader's workers and the ranks of the default
    process group. With `shuffle`, they come from the files in a random order, several
    files at a time, through a buffer of `buffer_megabytes`. The options are `load`'s.
    """

    reader: Reader[B]

    def __init__(
        self,
        source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        batch_size: int = 256,
        *,
        shuffle: bool = True,
        seed: int = 0,
        buffer_megabytes: float = 64,
        **options: Any,
    ) -> None:
        if batch_size < 1 or not buffer_megabytes > 0:
            raise UsageError("batch_size and buffer_megabytes must be above zero")
        shaper = self.reader.options(options)[1]
        # Groups, joins and labels are put together once, by each process that reads.
        self.needs_all = bool(shaper and shaper.needs_all)
        self._assembled: dict[int, tuple[Spool, int]] = {}
        # "now" is one moment, for every worker and epoch.
        is_now = options.get("cutoff") == "now"
        self.options = options | {"cutoff": shaper.cutoff} if is_now else options
        self._files = _files_of(source)
        self.sizes = list(map(size_of, self._files))
        self._batch_size, self._shuffle, self._seed = batch_size, shuffle, seed % 2**64
        self.buffer_bytes = buffer_megabytes * 2**20
        self._rank = _rank() or WHOLE
        self._epoch = torch.zeros((), dtype=torch.int64)
        # So that workers which outlive an epoch see the next one's number. A machine
        # with no shared memory can have no workers either.
        with suppress(RuntimeError):
            self._epoch.share_memory_()  # type: ignore[no-untyped-call]

    def set_epoch(self, epoch: int) -> None:
        """Call this before each epoch, for another order."""
        self._epoch.fill_(epoch)

    def __getstate__(self) -> dict[str, Any]:
        # A worker that is spawned has no process group to ask.
        return vars(self) | {"_rank": _rank() or self._rank, "_assembled": {}}

    def __iter__(self) -> Iterator[B]:
        shard, worker = _rank() or self._rank, get_worker_info()
        if worker:
            # Workers count first, so that a rank's share is spread over all the files.
            number = worker.id * shard.of + shard.number
            shard = Shard(number, shard.of * worker.num_workers)
        rng = np.random.default_rng([self._seed, int(self._epoch), shard.number])
        size, rest = self._batch_size, list[Examples]()
        for buffer in self._buffers(shard, rng if self._shuffle else None, before=rest):
            order = (
                rng.permutation(len(buffer))
                if self._shuffle
                else np.arange(len(buffer))
            )
            whole = len(buffer) - len(buffer) % size
            for start in range(0, whole, size):
                yield self.reader.batch(buffer.take(order[start : start + size]))
            rest[:] = [buffer.take(order[whole:])] * (whole < len(buffer))
        yield from map(self.reader.batch, rest)

    def stored_bytes(self) -> int:
        """They differ for other data, as far as that shows without a comparison."""
        return self._assemble()[1] if self.needs_all else sum(self.sizes)

    def nothing(self) -> Examples:
        """No examples, of the kind that it gives."""
        if self.needs_all:
            return self._assemble()[0].nothing
        return self.reader.load([], **self.options).examples

    def load_if_small(self) -> B | None:
        """What `load` gives, unless that takes more than a few buffers."""
        room = _BUFFERS_IN_MEMORY * self.buffer_bytes
        if self.needs_all:
            spool, size = self._assemble()
            return self.reader.batch(Examples.join([*spool])) if size <= room else None
        # Text takes more room than its columns, but seldom four times as much.
        if sum(self.sizes) > 4 * room:
            return None
        parts = []
        for part in self.reader.parts(self._files, *self.reader.options(self.options)):
            if isinstance(part, Examples):
                parts.append(part)
                if (room := room - size_in_memory(part)) < 0:
                    return None
        return self.reader.batch(Examples.join(parts))

    def _buffers(
        self,
        shard: Shard,
        rng: np.random.Generator | None,
        before: Sequence[Examples],
    ) -> Iterator[Examples]:
        """The buffer, each time it is full. It starts with whatever `before` holds."""
        held: list[Examples] = []
        size = 0
        for part in self.parts(shard, rng):
            examples = part.examples
            held.append(examples)
            size += size_in_memory(examples)
            del part, examples
            if size >= self.buffer_bytes:
                held, size = [Examples.join([*before, *held])], 0
                yield held.pop()
        if held:
            yield Examples.join([*before, *held])

    def parts(
        self, shard: Shard, rng: np.random.Generator | None, report: bool = False
    ) -> Iterator[Part]:
        if self.needs_all:
            yield from self._assembled_parts(shard, rng)
            return
        options, shaper = self.reader.options(self.options)

        def read(file: int, share: Shard) -> Iterator[Part]:
            own = replace(options, shard=share)
            for part in self.reader.parts(self._files[file], own):
                if isinstance(part, Examples) and len(part):
                    yield Part(shaper.shape(part) if shaper else part, file)

        files = [read(*each) for each in shard.files(self.sizes)]
        if rng:
            files = [files[each] for each in rng.permutation(len(files))]
        yield from _in_turns(files, _OPEN_FILES if rng else 1)
        if report and shaper:
            shaper.report()

    def _assembled_parts(
        self, shard: Shard, rng: np.random.Generator | None
    ) -> Iterator[Part]:
        spool = self._assemble()[0]
        for number in rng.permutation(len(spool)) if rng else range(len(spool)):
            examples, own = spool[number], shard.turned(int(number))
            if len(rows := np.arange(own.number, len(examples), own.of)):
                yield Part(examples if own.of == 1 else select(examples, rows), 0)

    def _assemble(self) -> tuple[Spool, int]:
        """All the examples, in small pieces; and the memory that they would take."""
        if os.getpid() not in self._assembled:
            spool, size = Spool(self.buffer_bytes / _OPEN_FILES), 0
            for part in self.reader.options(self.options)[1].in_parts(self._files):
                if isinstance(part, Examples):
                    for piece in split(part, self.buffer_bytes / _OPEN_FILES):
                        spool.write(piece)
                        size += size_in_memory(piece)
            self._assembled = {os.getpid(): (spool, size)}
        return self._assembled[os.getpid()]


@functools.cache
def dataset_class(package: str) -> Any:
    """A generated package's `Dataset`."""
    reader = importlib.import_module(".loader", package).reader
    members = {"reader": reader, "__module__": package, "__doc__": BaseDataset.__doc__}
    return type("Dataset", (BaseDataset,), members)


def _in_turns(sources: Sequence[Iterator[Part]], count: int) -> Iterator[Part]:
    opened, waiting = deque(sources[:count]), deque(sources[count:])
    while opened:
        source = opened.popleft()
        if (part := next(source, None)) is not None:
            opened.append(source)
            yield part
        elif waiting:
            opened.append(waiting.popleft())


def _rank() -> Shard | None:
    if distributed.is_available() and distributed.is_initialized():
        return Shard(distributed.get_rank(), distributed.get_world_size())
    return None


def _files_of(source: Any) -> list[str]:
    names = [source] if isinstance(source, str | os.PathLike) else source
    is_named = isinstance(names, Sequence) and all(
        isinstance(each, str | os.PathLike) and each != STANDARD_INPUT for each in names
    )
    if not (is_named and names):
        raise UsageError("a dataset is read in every epoch, so it needs files' names")
    return find_all(names)
