"""What a value's features may depend on, besides the value itself."""

from collections.abc import Sequence
from typing import NamedTuple

from ..arrays import Array
from ..kernels import numbers

NO_TIME = numbers.NO_TIME


class Scope(NamedTuple):
    """One entry for each row of a table. Times are nanoseconds since 1970."""

    record: Array
    # The key of the nearest entry or pair around the row, or else its holding field.
    context: Array
    # For each example, its cutoff or else its latest time.
    latest: Array
    # The field's own values, if they are times; and those in the rows' other fields.
    times: Array | None = None
    siblings: Sequence[Array] = ()

    def repeat(self, lengths: Array) -> "Scope":
        """The scope of the items in these rows' lists."""
        record, context = self.record.repeat(lengths), self.context.repeat(lengths)
        return Scope(record, context, self.latest, self.times)
