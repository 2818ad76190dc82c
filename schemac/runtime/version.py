"""Which schemac this is. In generated code, this file holds only the result."""

import hashlib
from importlib import metadata
from pathlib import Path


def _digest() -> str:
    """Builds between two releases share a number, but their code may not fit."""
    sources = sorted(Path(__file__).parent.rglob("*.py"), key=Path.as_posix)
    text = "".join(each.read_text("utf-8") for each in sources)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


VERSION = f"{metadata.version('schemac')}+{_digest()}"
