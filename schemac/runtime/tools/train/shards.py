"""Dividing input among several readers, so that each record goes to exactly one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...formats.decoder import Chunk, Decoded, Pieces
from ...formats.options import ReadOptions

# Whole files are dealt out if no reader then has more than this times the mean.
_MOST_IMBALANCE = 1.2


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
        # Rotated for each file, or one reader would get every file that has one piece.
        return [(index, self.turned(index)) for index in range(len(sizes))]

    def turned(self, steps: int) -> "Shard":
        return Shard((self.number + steps) % self.of, self.of)

    def span(self, count: int) -> tuple[int, int]:
        """Where its own stretch of so many things starts and ends."""
        return count * self.number // self.of, count * (self.number + 1) // self.of

    def rows(self, part: Any) -> list[Any]:
        """Its own stretch of an Arrow batch. The first reader gets a fault."""
        if isinstance(part, Decoded):
            return [Decoded(part.records) if self.number else part]
        first, last = self.span(len(part))
        own = [part[first:last]] if first < last else []
        return [Decoded(first), *own, Decoded(len(part) - last)]

    def pieces(self, pieces: Pieces, options: ReadOptions) -> Pieces:
        """Every reader frames the whole file, and decodes its own part of each chunk.

        Skipping weighs a chunk's records together, so then chunks are taken in turns.
        """
        for index, piece in enumerate(pieces):
            turn = self.turned(index)
            if not isinstance(piece, Chunk):
                yield Decoded(piece.records) if turn.number else piece
                continue
            count, firsts = len(piece.starts), piece.firsts
            first, last = turn.span(count)
            if options.on_error == "skip":
                first, last = 0, 0 if turn.number else count
            yield Decoded(int(firsts[first]))
            if first < last:
                yield piece._replace(
                    starts=piece.starts[first:last],
                    ends=piece.ends[first:last],
                    firsts=firsts[first : last + 1] - firsts[first],
                    segments=piece.segments[first:last],
                )
            yield Decoded(int(firsts[-1] - firsts[last]))


WHOLE = Shard()
