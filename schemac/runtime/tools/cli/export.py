"""`export`, and its list of what the file takes and gives."""

from typing import Any

from ..errors import counted, say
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
    ports = [
        (side, port) for side in ("input", "output") for port in description[f"{side}s"]
    ]
    width = max(len(port["name"]) for _, port in ports)
    return "\n".join(
        f"{side:6}  {port['name']:{width}}  {port['dtype']:7}  "
        f"({', '.join(map(str, port['shape']))})"
        for side, port in ports
    )
