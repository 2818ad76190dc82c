"""Telling a damaged length from a damaged record, in a length-delimited file.

A wrong length makes the frames after it wrong too, so their number says nothing about
the records that were lost. Its sign is a row of sound records out of step with them.
"""

import bisect

import numpy as np

from ...arrays import Array
from ...errors import DataError
from ...jit import compiled
from ...kernels import frames
from ..decoder import Decoder, stretches
from ..notes import Notes
from ..varints import varint
from .trials import split, try_delimited

_ROW = 4
# These bound the search in a file that is mostly damage.
_MOST_ROWS, _MOST_STRETCHES = 64, 8


class LengthCheck:
    def __init__(self, decoder: Decoder, notes: Notes) -> None:
        self._decoder = decoder
        self._notes = notes
        numbers = [each.number for each in decoder.layout.schema.root.fields]
        # The bytes that a record can start with: a tag's first, in any wire type.
        self._tags = np.zeros(256, np.uint8)
        self._tags[[varint(n << 3 | kind)[0] for n in numbers for kind in range(6)]] = 1

    def hides_records(self, data: bytes, start: int, ends: list[int]) -> bool:
        """Whether a row of records starts inside the frames from `start` to `ends`."""
        array, limits = np.frombuffer(data, np.uint8), self._notes.options.limits
        find_row = compiled(frames.find_row)
        for _ in range(_MOST_ROWS):
            start = find_row(array, start + 1, ends[-1], self._tags, _ROW)
            if start < 0:
                break
            end = ends[bisect.bisect_left(ends, start)]
            spans, size = split(memoryview(data)[start:], False, limits, _ROW)
            # A record's last field can look like a record, followed by the real ones.
            if len(spans) and end not in (start, start + spans[0, 1]):
                row = data[start : start + size]
                trial = try_delimited(row, self._decoder, limits, whole=True)
                if trial.parses and not trial.clashes and trial.known >= len(spans):
                    return True
        return False

    def check(self, view: memoryview, offset: int, ends: Array, bad: Array) -> None:
        """Refuse to skip the `bad` frames if they are not really records."""
        data, edges = bytes(view), np.concatenate([[0], ends])
        longest = sorted(stretches(bad), key=lambda s: edges[s[0]] - edges[s[1]])
        for first, last in sorted(longest[:_MOST_STRETCHES]):
            start = int(edges[first])
            if self.hides_records(data, start, ends[first:last].tolist()):
                raise DataError(
                    "a record's length seems to be damaged; the bytes from here on may "
                    "hold any number of records, so they are not skipped",
                    self._notes.source,
                    offset=offset + start,
                )
