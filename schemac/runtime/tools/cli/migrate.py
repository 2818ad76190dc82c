"""`migrate`, and what it says of its work."""

import shlex

from ...schema.errors import counted
from ...schema.matching import Match, Verdict
from ...schema.paths import short_name
from ..migrate import loading
from .console import say
from .context import Context


def migrate(context: Context) -> None:
    source, path = context.arguments.model, context.arguments.output
    model, found = loading.load(source, context.model, migrate=True)
    context.check_checkpoint([source])
    model.save(path)
    print(report(found))
    say(f"Wrote {path}.{advice(found, path)}")


def report(found: Match) -> str:
    """What was kept, added and dropped, and the changes that alter predictions."""
    kept = [each for each in found.links if each.keeps]
    used = {field for each in kept for field in (each.old, each.new)}
    dropped, added = (
        [
            f"{short_name(type_.name)}.{each.label}"
            for type_ in side.types.values()
            for each in (*type_.fields, *type_.keys)
            if each.reading and each not in used
        ]
        for side in (found.old, found.new)
    )
    added += [f"target {n}" for n in found.new.targets if n not in found.targets]
    dropped += [
        f"target {n}" for n in found.old.targets if n not in found.targets.values()
    ]
    counts = counted(len(kept), "field"), counted(len(found.targets), "target")
    lines = [f"kept: {' and '.join(counts)}"]
    for heading, names in (("added", added), ("dropped", dropped)):
        lines.append(f"{heading}: {', '.join(dict.fromkeys(names)) or 'nothing'}")
    if losses := [f"  {each}" for each in found.changes if each.verdict]:
        lines += ["predictions differ, as these have changed:", *losses]
    return "\n".join(lines)


def advice(found: Match, path: str) -> str:
    train = f"train --init {shlex.quote(path)}"
    return {
        Verdict.LOADS: " It predicts as before, so the old file would do too.",
        Verdict.MIGRATE: f" Evaluate it, or make up for the loss with {train}",
        Verdict.RETRAIN: f" Its predictions mean nothing until you run {train}",
    }[found.verdict]
