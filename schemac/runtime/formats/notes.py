"""What was odd about one source's records, short of an error."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..schema.errors import DataError, counted, did_you_mean, shown, warn
from .options import ReadOptions


@dataclass
class Notes:
    source: str
    root: str
    options: ReadOptions
    # The warnings already given in this read, so that many files give each one once.
    given: set[str] = field(default_factory=set)
    # For a message, the labels that the writer leaves out when they are zero.
    omitted: Callable[[str], Sequence[str]] = lambda _: ()
    records: int = 0
    known: int = 0
    unknown: int = 0
    clashes: int = 0
    examples: dict[str, str] = field(default_factory=dict)
    # For each field of a document, the values that had another type.
    misfits: Counter[str] = field(default_factory=Counter)
    lost: int = 0
    first_loss: str = ""

    def warn(self, message: str) -> None:
        if message not in self.given:
            self.given.add(message)
            warn(f"{self.source}: {message}")

    def unknown_name(self, name: object, known: Iterable[str], count: int = 1) -> None:
        self.unknown += count
        if len(self.examples) < 3 and repr(name) not in self.examples:
            self.examples[repr(name)] = did_you_mean(str(name), known)

    def check_names(self, extra: Sequence[Any], shared: int, lacking: Any) -> None:
        """Refuse a record or a table that has more of its own than of the root's."""
        is_foreign = extra and (not shared or min(len(extra), len(lacking)) > shared)
        if is_foreign and not self.options.allow_unknown_fields:
            share = "hardly any" if shared else "none"
            hint = did_you_mean(str(extra[0]), lacking)
            names = f"{share} of the names, such as {shown(extra[0])},"
            raise DataError(f"{names} is in {self.root}{hint}")

    def count(self, records: int, known: int, unknown: int, clashes: int) -> None:
        """A newer schema adds fields, but keeps some, and changes no field's type."""
        self.known, self.unknown = self.known + known, self.unknown + unknown
        self.records, self.clashes = self.records + records, self.clashes + clashes
        # Where bad records are expected, a few say nothing of the rest.
        least = 8 if self.options.on_error == "skip" else 1
        is_unrelated = 100 * self.known < min(self.unknown, self.records)
        if unknown and self.unknown >= least and is_unrelated:
            reason = "the records have none of its field numbers"
        elif self.clashes >= least and 2 * self.clashes > self.records:
            reason = f"most records are like {self.first_loss}"
        else:
            return
        if not self.options.allow_unknown_fields:
            raise DataError(
                f"this looks like another message type than {self.root}: {reason}. "
                "Compile with the right --root, or read it anyway with "
                "--allow-unknown-fields (allow_unknown_fields=True)",
                self.source,
            )

    def lose(self, count: int, error: DataError) -> None:
        """Count bad records if they are to be skipped, and raise their error if not."""
        self.lost, self.first_loss = self.lost + count, self.first_loss or str(error)
        if self.options.on_error != "skip":
            error.source = self.source
            raise error

    def report(self, records: int) -> None:
        message = f"ignored {counted(self.unknown, 'unknown field')}"
        if self.examples:
            hint = next(filter(None, self.examples.values()), "")
            message += f", such as {', '.join(self.examples)}{hint}"
        if self.unknown and not self.options.allow_unknown_fields:
            self.warn(message)
        if self.lost:
            lost = counted(self.lost, "bad record")
            self.warn(f"skipped {lost} of {records:,}; the first: {self.first_loss}")
