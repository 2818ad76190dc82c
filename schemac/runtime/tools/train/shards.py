"""Dividing input among several readers, so that each record goes to exactly one."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

from .decoder import Chunk

# Whole files are dealt out if no reader then has more than this times the mean.
_MOST_IMBALANCE = 1.2


class Piece(Protocol):
    @property
    def records(self) -> int: ...


P = TypeVar("P", bound=Piece)


class Passed(NamedTuple):
    """Records that are another reader's."""

    records: int


class Shard(NamedTuple):
    number: int = 0
    of: int = 1

    def files(self, sizes: Sequence[int]) -> list[tuple[int, "Shard"]]:
        """The files to read, by position, each with the share of it to keep."""
        loads, own = [0] * self.of, []
        for index in sorted(range(len(sizes)), key=lambda each: -sizes[each]):
            lightest = loads.index(min(loads))
            loads[lightest] += sizes[index]
            own += [index] * (lightest == self.number)
        if 0 < max(loads) * self.of <= _MOST_IMBALANCE * sum(loads):
            return [(index, WHOLE) for index in sorted(own)]
        # Turned for each file, lest one reader get all the files of one piece.
        return [(index, self.turned(index)) for index in range(len(sizes))]

    def turned(self, steps: int) -> "Shard":
        return Shard((self.number + steps) % self.of, self.of)

    def span(self, count: int) -> tuple[int, int]:
        """Where its own stretch of so many things starts and ends."""
        return count * self.number // self.of, count * (self.number + 1) // self.of

    def pieces(self, pieces: Iterable[P], whole: bool) -> Iterator[P | Chunk | Passed]:
        """Every reader frames the whole file, and decodes its own part of each chunk.

        With `whole`, chunks are taken in turns instead, like all other pieces.
        """
        for index, piece in enumerate(pieces):
            turn = self.turned(index)
            if whole or not isinstance(piece, Chunk):
                yield Passed(piece.records) if turn.number else piece
                continue
            first, last = turn.span(len(piece.starts))
            yield Passed(int(piece.firsts[first]))
            if first < last:
                yield piece.between(first, last)
            yield Passed(piece.records - int(piece.firsts[last]))


WHOLE = Shard()
