"""Writing a file so that readers see the old content or all of the new."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from .imports import need

FilePath = str | os.PathLike[str]
_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")


def is_url(path: object) -> bool:
    return isinstance(path, str) and bool(_URL.match(path))


def remote() -> Any:
    return need("tools.connect.remote", "a URL")


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once the block ends without error."""
    # A pipe or a device must be written to, not replaced.
    if is_url(path) or (os.path.exists(path) and not os.path.isfile(path)):
        with remote().uploading(path) if is_url(path) else open(path, "wb") as stream:
            yield stream
        return

    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
