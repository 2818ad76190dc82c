"""`export`, and its list of what the file takes and gives."""

from typing import Any

from ...schema.errors import counted
from ..display.text import table
from .console import say
from .context import Context


def export(context: Context) -> None:
    source, path = context.arguments.model, context.arguments.output
    model = context.model.load(source)
    context.check_output([source])
    description = model.export(path, max_depth=context.arguments.max_depth)
    print(_table(description))
    depth = description["max_depth"]
    limit = f", for at most {counted(depth, 'level')}" if depth else ""
    say(f"Wrote {path}{limit}. Model.export_inputs makes its inputs.")


def _table(description: dict[str, Any]) -> str:
    rows = [
        [side, port["name"], port["dtype"], f"({', '.join(map(str, port['shape']))})"]
        for side in ("input", "output")
        for port in description[f"{side}s"]
    ]
    return "\n".join(table(rows, "<<<<"))
