"""Changing several files: all of them, or if anything fails, none."""

import contextlib
import os
import secrets
import shutil
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path

# How the name of a file ends that is only there while we write.
DRAFT = ".schemac-draft"


def write_all(files: Mapping[Path, str | None]) -> None:
    """None removes a file. The files take their places in the order given."""
    with (
        _uninterrupted(),
        contextlib.ExitStack() as drafts,
        contextlib.ExitStack() as undo,
    ):

        def draft_of(path: Path) -> Path:
            draft = path.with_name(f".{secrets.token_hex(4)}{DRAFT}")
            drafts.callback(draft.unlink, missing_ok=True)
            return draft

        # First all that takes time or space, so that only renaming is left.
        steps = []
        for path, content in files.items():
            target = path if content is None else path.resolve()
            with _about(path):
                for folder in reversed(target.parents):
                    if not folder.exists():
                        folder.mkdir(exist_ok=True)
                        drafts.callback(_remove_if_empty, folder)
                old = draft_of(target) if target.exists() else None
                new = None if content is None else draft_of(target)
                if old:
                    shutil.copy2(target, old)
                if new and content is not None:
                    _write(new, content, old)
            steps.append((target, old, new))

        for target, old, new in steps:
            undo.callback(_put, old, target)
            with _about(target):
                _put(new, target)
        undo.pop_all()


def _write(path: Path, content: str, like: Path | None) -> None:
    with path.open("xb") as stream:
        stream.write(content.encode())
        # Only where a crash could lose something: a new file can be made again.
        if like:
            stream.flush()
            os.fsync(stream.fileno())
    if like:
        shutil.copymode(like, path)


def _put(source: Path | None, target: Path) -> None:
    if source:
        os.replace(source, target)
    else:
        target.unlink(missing_ok=True)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


@contextlib.contextmanager
def _about(path: Path) -> Iterator[None]:
    """An error names the file, and not its draft."""
    try:
        yield
    except OSError as problem:
        raise OSError(problem.errno, problem.strerror or str(problem), path) from None


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Signals that would end the process wait until the block is over."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    ending = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ending)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
