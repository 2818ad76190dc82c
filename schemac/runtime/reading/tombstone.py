"""Kafka's mark for a deleted key."""

from ..errors import DataError


class Tombstone(DataError):
    """A null in a record's place. It is no record, and no damage either."""

    def __init__(self) -> None:
        super().__init__("tombstone")
        # Copying and pickling pass these to the constructor.
        self.args = ()
