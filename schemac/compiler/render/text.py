"""Schema text in generated code, where it must stay text whatever it holds."""

import json
import re
import textwrap
from typing import Any

from ...runtime.tools.display.text import printable

WIDTH = 88
# A comment that starts so is an instruction to some tool.
_DIRECTIVE = re.compile(
    r"(?i)\W*(type|fmt|yapf|ruff|flake8|mypy|pyright|pylint|isort|pragma)\s*:|\W*noqa"
)


def literal(text: str) -> str:
    """A string literal; black chooses the quotes."""
    return repr(str(text))


def lines(text: str, width: int) -> list[str]:
    """The text's own lines; or if some are too long, its paragraphs filled again."""
    result: list[str] = []
    for paragraph in re.split(r"\n\s*\n", text.replace("\r\n", "\n").strip()):
        own = [printable(line.expandtabs(4)).rstrip() for line in paragraph.split("\n")]
        is_prose = all(re.match(r"[^\W\d]", line) for line in own)
        if is_prose and max(map(len, own)) > width:
            own = [" ".join(own)]
        result += [""] * bool(result)
        for line in own:
            result += textwrap.wrap(
                line, width, break_long_words=False, break_on_hyphens=False
            )
    return result


def comment(text: str, indent: int = 0) -> str:
    found = lines(text, WIDTH - indent - 2)
    quoted = [f'"{line}"' if _DIRECTIVE.match(line) else line for line in found]
    return f"\n{' ' * indent}".join(f"# {line}".rstrip() for line in quoted)


def with_shape(code: str, table: str, indent: int) -> str:
    """A call, with as much of its shape in a comment as fits on the line."""
    for line in (f"{code}  # ({table} rows, dim)", f"{code}  # (rows, dim)"):
        if indent + len(line) <= WIDTH:
            return line
    return code


def docstring(text: str, indent: int = 0) -> str:
    found = lines(text, WIDTH - indent - 6)
    body = "\n".join(found).replace("\\", "\\\\")
    body = re.sub(r'"(?=""|\Z)|^"', r'\\"', body)
    if len(found) > 1:
        body += "\n"
    return textwrap.indent(f'"""{body}"""', " " * indent).lstrip()


def json_document(value: Any, indent: str = "") -> str:
    """JSON with a line for each field, so that a schema's change gives a short diff."""
    if not _holds_declarations(value):
        return json.dumps(value)
    inner = f"{indent}  "
    if isinstance(value, dict) and "name" in value:
        own = (f"{json.dumps(k)}: {json_document(v, indent)}" for k, v in value.items())
        return "{" + ", ".join(own) + "}"
    if isinstance(value, dict):
        parts = [
            f"{json.dumps(k)}: {json_document(v, inner)}" for k, v in value.items()
        ]
    else:
        parts = [json_document(each, inner) for each in value]
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return f"{opening}\n{inner}" + f",\n{inner}".join(parts) + f"\n{indent}{closing}"


def _holds_declarations(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_declarations, value.values()))
    return isinstance(value, list) and any(
        (isinstance(each, dict) and "name" in each) or _holds_declarations(each)
        for each in value
    )
