"""Examples in a temporary file, which has no name and so cannot be left behind."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...data.batch import Examples
from ...schema.errors import UsageError


def no_room(reason: object) -> UsageError:
    return UsageError(
        f"{tempfile.gettempdir()}: {reason}; data that does not fit in memory needs "
        "room there, so set TMPDIR to a larger disk"
    )


class Spool:
    """Pieces of one kind of examples. The first `room` bytes stay in memory."""

    def __init__(self, room: float = 1) -> None:
        self._file = tempfile.SpooledTemporaryFile(max(int(room), 1))  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)
        self._starts: list[int] = []
        # The bytes of all the pieces.
        self.size = 0

    def write(self, examples: Examples) -> int:
        """All its columns, also the rows that it does not reach. Gives its number."""
        if not self._starts:
            # What the pieces have in common, such as their schema, is not written.
            self.nothing = examples.take(np.arange(0))
        forest = vars(examples.forest) | {"schema": None}
        try:
            self._file.seek(self.size)
            pickle.dump((forest, examples.facts), self._file)
            self._file.flush()
        except OSError as error:
            raise no_room(error.strerror) from None
        self._starts.append(self.size)
        self.size = self._file.tell()
        return len(self._starts) - 1

    def __getitem__(self, number: int) -> Examples:
        self._file.seek(self._starts[number])
        own, facts = pickle.load(self._file)
        like = self.nothing.forest
        forest = replace(like, **own | {"schema": like.schema})
        return replace(self.nothing, forest=forest, facts=facts)

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Examples]:
        return map(self.__getitem__, range(len(self)))
