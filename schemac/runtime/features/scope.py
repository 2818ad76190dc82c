"""What a value's features may depend on, besides the value itself."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays import Array

NO_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Scope:
    """One entry for each row of a table. Times are nanoseconds since 1970."""

    record: Array
    # The key of the nearest map entry around the row, or else the field that holds it.
    context: Array
    # The latest time in each record, and the earliest among each row's own fields.
    latest: Array
    earliest: Array | None = None

    def repeat(self, lengths: Array) -> Self:
        """The scope of the items in these rows' lists."""
        record, context = self.record.repeat(lengths), self.context.repeat(lengths)
        return type(self)(record, context, self.latest)
