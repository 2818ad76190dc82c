"""Opening schema files."""

import json
import re
from pathlib import Path

from ...runtime.schema.errors import did_you_mean
from ..diagnostics import Position, error


def read_bytes(path: Path, size: int = -1) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read(size)
    except OSError as problem:
        reason = str(problem.strerror).lower()
        if isinstance(problem, FileNotFoundError):
            neighbours = map(str, path.parent.glob("*"))
            reason = f"no such file{did_you_mean(str(path), neighbours)}"
        raise error(Position(str(path)), reason) from None


def read_text(path: Path) -> str:
    """A schema's text, in any Unicode encoding and with any line endings."""
    data = read_bytes(path)
    # protoc allows any bytes in comments, so it is given them as they are.
    errors = "surrogateescape" if path.suffix.lower() == ".proto" else "strict"
    try:
        text = data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as problem:
        line = data[: problem.start].count(b"\n") + 1
        message = "the text is not valid Unicode; save the file as UTF-8"
        raise error(Position(str(path), line), message) from None
    return re.sub(r"\r\n?", "\n", text).lstrip("\ufeff").rstrip("\x1a")


def is_descriptor_set(path: Path) -> bool:
    # A file, then its name: the first field of each.
    head = read_bytes(path, 4096)
    starts_so = re.match(rb"\n[\x80-\xff]{0,4}[\x00-\x7f]\n", head)
    return path.suffix.lower() != ".proto" and bool(starts_so) and b".proto" in head
