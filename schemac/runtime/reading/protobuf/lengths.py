"""Telling a damaged length from a damaged record, in a length-delimited file.

A wrong length makes the frames after it wrong too, so their number says nothing about
the records that were lost. Its sign is a row of sound records out of step with them.
"""

import itertools
import re

import numpy as np

from ...arrays import Array
from ...errors import DataError
from ..decoder import Decoder
from ..notes import Notes
from ..varints import varint
from .trials import split, try_delimited

_ROW = 4
# These bound the search in a file that is mostly damage.
_MOST_STARTS, _MOST_STRETCHES = 2000, 8


class LengthCheck:
    def __init__(self, decoder: Decoder, notes: Notes) -> None:
        self._decoder = decoder
        self._notes = notes
        numbers = [each.number for each in decoder.layout.schema.root.fields]
        # The bytes that a record can start with: a tag's first, in any wire type.
        self._tags = {varint(n << 3 | kind)[0] for n in numbers for kind in range(6)}
        tags = re.escape(bytes(sorted(self._tags) or [0]))
        self._start = re.compile(rb"(?=[\x80-\xff]{0,4}[\x01-\x7f][%b])" % tags)

    def hides_records(self, data: bytes, first: int, ends: list[int]) -> bool:
        """Whether a row of records starts inside the frames from `first` to `ends`."""
        starts = self._start.finditer(data, first + 1, ends[-1] + 6)
        limits, edges = self._notes.options.limits, set(ends)
        for match in itertools.islice(starts, _MOST_STARTS):
            start = match.start()
            if start in edges or start > ends[-1]:
                continue
            spans, size = split(memoryview(data)[start:], False, limits, _ROW)
            if len(spans) < (2 if start + size == len(data) else _ROW):
                continue
            bodies = (start + spans).tolist()
            # A record's last field can look like a record, followed by the real ones.
            if bodies[0][1] == next(end for end in ends if end > start):
                continue
            if all(a < b and data[a] in self._tags for a, b in bodies):
                row = data[start : start + size]
                trial = try_delimited(row, self._decoder, limits, whole=True)
                if trial.parses and not trial.clashes and trial.known >= len(spans):
                    return True
        return False

    def check(self, data: bytes, offset: int, ends: Array, bad: Array) -> None:
        """Refuse to skip the `bad` frames if they are not really records."""
        edges = np.concatenate([[0], ends])
        changes = np.flatnonzero(np.diff(bad, prepend=False, append=False))
        stretches = changes.reshape(-1, 2).tolist()
        stretches.sort(key=lambda each: edges[each[0]] - edges[each[1]])
        for first, last in sorted(stretches[:_MOST_STRETCHES]):
            start = int(edges[first])
            if self.hides_records(data, start, ends[first:last].tolist()):
                raise DataError(
                    "a record's length seems to be damaged; the bytes from here on may "
                    "hold any number of records, so they are not skipped",
                    self._notes.source,
                    offset=offset + start,
                )
