"""Deciding which tapes are dealt into the same columns."""

from collections.abc import Iterable, Iterator

from ..arrays import Array, join
from ..batch import Skipped
from ..examples.examples import Examples
from ..forest import Forest
from .dealer import Lot, Measured
from .decoder import CHUNK_BYTES

# A tape or finished columns, and the position of each of its records in the input.
Numbered = tuple[Measured | Forest, Array]
# Without a size to go by, a lot has room for as much as came before, up to this.
_MOST_BYTES_GUESSED = 16 * CHUNK_BYTES
# One odd chunk must not claim more than this for each byte of the input.
_MOST_EXPANSION = 8


def apart(tapes: Iterable[Numbered | Skipped]) -> Iterator[Examples | Skipped]:
    for each in tapes:
        if isinstance(each, Skipped):
            yield each
            continue
        held, records = each
        forest = held if isinstance(held, Forest) else Lot(held).forest()
        yield Examples(forest, {"record": records})


def gathered(
    tapes: Iterable[Numbered | Skipped], size: int
) -> Iterator[Examples | Skipped]:
    """The first lot is made to hold `size` bytes, if they are like the first tape's."""
    positions: list[Array] = []
    lot, seen = None, 0
    for each in tapes:
        if isinstance(each, Skipped):
            yield each
            continue
        tape, records = each
        if isinstance(tape, Forest):
            if lot:
                yield _examples(lot, positions)
            yield Examples(tape, {"record": records})
            lot = None
            continue
        if not (lot and lot.add(tape)):
            if lot:
                yield _examples(lot, positions)
            expected = min(seen, _MOST_BYTES_GUESSED) if lot else size
            if seen < size:
                expected = min(expected, size - seen)
            lot, positions = Lot(tape, _tapes_in(expected, tape)), []
        positions.append(records)
        seen += len(tape.data)
    if lot:
        yield _examples(lot, positions)


def _tapes_in(size: int, tape: Measured) -> float:
    # A short tape says little about others, and may well be the last.
    if len(tape.data) < CHUNK_BYTES // 2:
        return 1.0
    return size / max(len(tape.data), tape.size() / _MOST_EXPANSION)


def _examples(lot: Lot, positions: list[Array]) -> Examples:
    return Examples(lot.forest(), {"record": join(positions)})
