"""Opening schema files: which language they are in, and their text."""

import json
import re
from pathlib import Path

from ...runtime.formats.avro.header import MAGIC
from ...runtime.schema.errors import did_you_mean
from ..diagnostics import Position, error
from ..tree import Language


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


def language_of(path: Path) -> Language:
    head, suffix = read_bytes(path, 4096), path.suffix.lower()
    if head.startswith(MAGIC) or suffix == ".avsc":
        return "avro"
    if suffix == ".proto" or is_descriptor_set(path):
        return "protobuf"
    text = head.decode(json.detect_encoding(head), "replace")
    if re.search(r"""\b(syntax|edition)\s*=\s*["']""", text):
        return "protobuf"
    if re.match(r"(\s|//.*\n|/\*[\s\S]*?\*/)*[{\[\"]", text):
        return "avro"
    hint = "; convert Avro IDL with `avro-tools idl2schemata`" * (suffix == ".avdl")
    raise error(
        Position(str(path)),
        f"expected a .proto or .avsc file, a descriptor set or an Avro data file{hint}",
    )
