"""What a checkpoint keeps of its training, for people to look at later."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from ..errors import UsageError
from .matching import Match


@dataclass(frozen=True)
class Provenance:
    # Of the last `fit`: each epoch's loss, validation loss, and whether it was kept.
    epochs: Sequence[tuple[float, float | None, bool]] = ()
    # Histograms of the data that it was last trained or calibrated on, by path.
    profile: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "profile": self.profile}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], found: Match) -> Self:
        """In the names of the schema that the checkpoint was matched with."""
        profile = stored.get("profile", {})
        if found.changes:
            profile = {
                new: profile[old] for old in profile for new in _paths(old, found)
            }
        return cls(list(map(tuple, stored.get("epochs", ()))), profile)


def _paths(old: str, found: Match) -> list[str]:
    """Empty for a field that the model has stopped reading."""
    # A group's list of events has no FIELD, and no other name in any schema.
    with suppress(UsageError):
        read = [each.new for each in found.follow(old) if each.old and each.old.reading]
        return found.translate(old) if all(e and e.reading for e in read) else []
    return [old]
