"""What was odd about one source's records, short of an error."""

import warnings
from dataclasses import dataclass, field

from ..arrays import Array
from ..errors import DataError, DataWarning, counted, did_you_mean
from ..kernels import wire
from .options import ReadOptions

_OVERRIDE = "--allow-unknown-fields (allow_unknown_fields=True)"


@dataclass
class Notes:
    source: str
    root: str
    options: ReadOptions
    # The warnings already given in this read, so that many files give each one once.
    given: set[str]
    known: int = 0
    unknown: int = 0
    clashes: int = 0
    examples: dict[str, str] = field(default_factory=dict)

    def warn(self, message: str) -> None:
        if message not in self.given:
            self.given.add(message)
            warnings.warn(f"{self.source}: {message}", DataWarning, stacklevel=2)

    def unknown_name(self, name: object, known: list[str], count: int = 1) -> None:
        self.unknown += count
        if len(self.examples) < 3 and repr(name) not in self.examples:
            self.examples[repr(name)] = did_you_mean(str(name), known)

    def count(self, state: Array) -> None:
        counts = state.tolist()
        self.known += counts[wire.KNOWN]
        self.unknown += counts[wire.UNKNOWN]
        self.clashes += counts[wire.CLASHES]
        # A newer schema adds field numbers; only another type uses them differently.
        foreign = self.clashes >= 8 and 20 * self.clashes > self.known
        if foreign and not self.options.allow_unknown_fields:
            total = self.known + self.unknown
            raise DataError(
                f"this looks like another message type than {self.root}: "
                f"{self.unknown:,} of {total:,} fields are unknown, "
                f"and {self.clashes:,} have a known number with another type. Compile "
                f"with the right --root, or read it anyway with {_OVERRIDE}",
                self.source,
            )

    def report_unknown(self) -> None:
        if not self.unknown or self.options.allow_unknown_fields:
            return
        message = f"ignored {counted(self.unknown, 'unknown field')}"
        if self.examples:
            hint = next(filter(None, self.examples.values()), "")
            message += f", such as {', '.join(self.examples)}{hint}"
        elif self.clashes or self.unknown > self.known:
            message += (
                f" of {self.known + self.unknown:,}; "
                f"the data may be of another message type than {self.root}"
            )
        self.warn(message)
