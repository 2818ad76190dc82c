"""The changes between two packages, as text and as JSON."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...runtime.schema.errors import counted
from ...runtime.schema.matching import Link, Verdict, match
from ...runtime.tools.display.text import printable
from ..describing import describe
from ..package import Package
from .records import caveat, misreadings

_CHECKPOINTS = {
    Verdict.LOADS: "checkpoints load unchanged",
    Verdict.MIGRATE: "checkpoints need migration",
    Verdict.RETRAIN: "checkpoints need retraining",
}
_RECORDS = {False: "stored records read right", True: "stored records are misread"}


@dataclass(frozen=True)
class Entry:
    subject: str
    change: str
    verdict: Verdict
    # Why stored records are misread, if they are.
    misreadings: tuple[str, ...]
    caveat: str | None = None


@dataclass(frozen=True)
class Report:
    entries: Sequence[Entry]

    @property
    def verdict(self) -> Verdict:
        return max((each.verdict for each in self.entries), default=Verdict.LOADS)

    @property
    def misreads(self) -> bool:
        return any(each.misreadings for each in self.entries)

    @property
    def is_breaking(self) -> bool:
        return bool(self.verdict) or self.misreads

    def as_json(self) -> dict[str, Any]:
        def verdicts(verdict: Verdict, misreads: bool) -> dict[str, Any]:
            return {
                "breaking": bool(verdict) or misreads,
                "checkpoints": verdict.name.lower(),
                "records": "misread" if misreads else "read",
            }

        changes = [
            {"subject": each.subject, "change": each.change}
            | verdicts(each.verdict, bool(each.misreadings))
            | {"reasons": list(each.misreadings), "caveat": each.caveat}
            for each in self.entries
        ]
        return verdicts(self.verdict, self.misreads) | {"changes": changes}

    def __str__(self) -> str:
        lines = []
        for each in self.entries:
            records = _RECORDS[bool(each.misreadings)]
            reasons = f": {'; '.join(each.misreadings)}" * bool(each.misreadings)
            reasons = reasons or (f", {each.caveat}" if each.caveat else "")
            lines.append(f"{each.subject}: {each.change}")
            lines.append(f"  {_CHECKPOINTS[each.verdict]}; {records}{reasons}")
        count = counted(len(self.entries), "change")
        lines.append(
            f"{count}: {_CHECKPOINTS[self.verdict]}; {_RECORDS[self.misreads]}."
        )
        return "\n".join(map(printable, lines))


def compare(old: Package, new: Package) -> Report:
    before, after = describe(old), describe(new)
    found = match(before.description, after.description)
    foreign = () if found.is_related else ("they are of another type",)
    entries = [
        Entry(each.subject, "; ".join(each.findings), each.verdict, foreign)
        for each in found.others
    ]
    if found.is_related and old.language != new.language:
        change = f"was {old.language}, and is {new.language}"
        reason = "only those in JSON or tables can be read"
        entries.append(Entry("the format", change, Verdict.LOADS, (reason,)))
    siblings: dict[object, list[Link]] = defaultdict(list)
    for link in found.links:
        if link.old in before.fields or link.new in after.fields:
            siblings[link.owners].append(link)
    for link in found.links:
        reasons = tuple(misreadings(link, siblings[link.owners], before, after))
        if link.findings or reasons:
            change = "; ".join(link.findings) or "stored differently"
            entries.append(
                Entry(link.subject, change, link.verdict, reasons, caveat(link))
            )
    # The copies of a type change alike.
    return Report(list(dict.fromkeys(entries)))
