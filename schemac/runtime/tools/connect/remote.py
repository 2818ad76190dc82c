"""Files at URLs, through fsspec. A failure is an OSError, as it is for a local file.

No file system is kept here: fsspec keeps one for each process, so a fork is safe.
"""

import errno
import glob
import io
import os
import posixpath
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from ...formats.finding import live_files, unhidden
from ...schema.errors import CheckpointError, DataError, UsageError
from ...storage import is_url
from ..extras import optional

# With the package that each needs. In these, an object appears only once it is whole.
_OBJECT_STORES = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}
_WEB = ("http", "https")
# Stands for the rest of a chain of URLs.
_CHAIN = "..."
_BLOCK_BYTES = 4 << 20
_LONGEST_REASON = 300


class Listed(str):
    """The URL of a file, which remembers its size from the listing."""

    listed_size, path = 0, ""


@contextmanager
def _explained(url: str) -> Iterator[None]:
    """Each backend has errors of its own, with no common base."""
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        detail = " ".join(str(getattr(error, "strerror", None) or error).split())
        detail = detail[:_LONGEST_REASON] or type(error).__name__
        if isinstance(error, FileNotFoundError):
            no_bucket = "bucket does not exist" in detail
            code, reason = errno.ENOENT, f"no such {'bucket' if no_bucket else 'file'}"
        elif isinstance(error, PermissionError) or detail.startswith("Forbidden"):
            code, reason = errno.EACCES, f"access denied ({detail})"
        else:
            code, reason = errno.EIO, detail
        raise OSError(code, reason, url) from error


def _protocol(url: str) -> str:
    return url.partition("://")[0].rpartition("::")[2]


def _locate(url: str) -> tuple[Any, str]:
    """The file system, and the path within it."""
    purpose = f"opening {_protocol(url)}://"
    if backend := _OBJECT_STORES.get(_protocol(url)):
        optional(backend, purpose)
    options = {}
    if _protocol(url) in _WEB:
        # By default, a response would be cut off after five minutes of work on it.
        timeout = optional("aiohttp", purpose).ClientTimeout(sock_read=300, connect=60)
        options = {"timeout": timeout}
    try:
        system, path = optional("fsspec", purpose).core.url_to_fs(url, **options)
    except ImportError as error:
        raise UsageError(f"{url}: {error}") from None
    # Another process may have written since it last looked.
    system.invalidate_cache()
    return system, path


def _info(system: Any, path: str) -> dict[str, Any] | None:
    try:
        return dict(system.info(path))
    except FileNotFoundError:
        return None


def find_files(url: str) -> list[str]:
    try:
        with _explained(url):
            system, path = _locate(url)
            matches = _matches(url, system, path)
            found = dict(matches)
            for name, info in matches.items():
                # `**` has gone through the folders already.
                if info["type"] == "directory" and not path.endswith("**"):
                    found |= system.find(name, detail=True)
            if not found:
                _check_bucket(url, system, path)
    except OSError as error:
        raise DataError(str(error.strerror), url) from None

    files = []
    for name in sorted(found, key=lambda name: name.split("/")):
        if found[name]["type"] != "directory" and not name.endswith("/"):
            files.append(listed := Listed(_url_of(name, url, path)))
            listed.path = name
            listed.listed_size = int(found[name].get("size") or 0)
    if not (kept := unhidden(files, url)):
        is_glob = glob.has_magic(url)
        raise DataError("no file matches" if is_glob else "no files here", url)
    # A web server has no folders to look in.
    if _protocol(url) in _WEB and "::" not in url:
        return kept
    paths: dict[str, str] = {each: each.path for each in files}
    # The tables' libraries cannot follow a chain, so no table counts as named in one.
    named = [] if "::" in url else [_url_of(each, url, path) for each in matches]

    def real(name: str) -> str:
        return f"{_CHAIN}/{paths[name]}" if "::" in url else name.rstrip("/")

    def search(pattern: str) -> list[str]:
        with suppress(OSError), _explained(url):
            return list(system.glob(pattern.removeprefix(f"{_CHAIN}/")))
        return []

    return live_files(kept, named, real, search)


def _matches(url: str, system: Any, path: str) -> dict[str, Any]:
    """The files and folders that a path names, with what is known of each."""
    if info := _info(system, path):
        return {path: info}
    if not glob.has_magic(path):
        _check_bucket(url, system, path)
        raise FileNotFoundError
    with suppress(FileNotFoundError):
        return dict(system.glob(path, detail=True))
    return {}


def _url_of(name: str, url: str, path: str) -> str:
    """A listed name lacks the host, the account and the rest of a chain of URLs."""
    if name == path:
        return url
    links = url.split("::")
    at = next(i for i, link in enumerate(links) if link.partition("://")[1])
    link, path = (each.rstrip("/") if path else each for each in (links[at], path))
    shared = max(
        n for n in range(len(path) + 1) if link.endswith(path[len(path) - n :])
    )
    links[at] = link[: len(link) - shared] + name[len(path) - shared :]
    return "::".join(links)


def _check_bucket(url: str, system: Any, path: str) -> None:
    if _protocol(url) in _OBJECT_STORES and not system.exists(path.partition("/")[0]):
        raise OSError("no such bucket, or no access to it")


def exists(path: str) -> bool:
    """At a URL, or on this machine."""
    if not is_url(path):
        return os.path.exists(path)
    with _explained(path):
        return _info(*_locate(path)) is not None


def remove(path: str) -> None:
    """At a URL, or on this machine."""
    if not is_url(path):
        os.remove(path)
        return
    with _explained(path):
        system, within = _locate(path)
        system.rm_file(within)


class _Download(io.RawIOBase):
    def __init__(self, url: str, file: Any, system: Any) -> None:
        # An archive's system closes its file once it is dropped.
        self._url, self._file, self._system = url, file, system

    def read(self, size: int = -1) -> bytes:
        with _explained(self._url):
            return bytes(self._file.read(size))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with _explained(self._url):
            return int(self._file.seek(offset, whence))

    def tell(self) -> int:
        return int(self._file.tell())

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return _protocol(self._url) not in _WEB and bool(self._file.seekable())

    def close(self) -> None:
        self._file.close()
        super().close()


def open_url(url: str) -> io.RawIOBase:
    with _explained(url):
        system, path = _locate(url)
        options = {"block_size": _BLOCK_BYTES, "cache_type": "readahead"}
        if _protocol(url) in _WEB:
            # One response, as not every server has ranges.
            options = {"block_size": 0}
        file = system.open(path, "rb", **options)
        # Google unpacks such an object as it sends it, so sizes and ranges are wrong.
        if getattr(file, "details", {}).get("contentEncoding"):
            file = io.BytesIO(system.cat_file(path))
        return _Download(url, file, system)


@contextmanager
def downloaded(url: str) -> Iterator[str]:
    """A local copy of a checkpoint, as safetensors gives only a file's metadata."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = os.path.join(folder, "checkpoint")
        try:
            with open_url(url) as source, open(copy, "xb") as target:
                shutil.copyfileobj(source, target)
        except OSError as error:
            raise CheckpointError(f"{url}: {error.strerror}") from None
        yield copy


@contextmanager
def uploading(url: str) -> Iterator[BinaryIO]:
    """A local draft, which is sent only if the block ends without error."""
    with _explained(url):
        _locate(url)
    with tempfile.TemporaryDirectory() as folder:
        draft = os.path.join(folder, "draft")
        with open(draft, "xb") as stream:
            yield stream
        with _explained(url):
            system, path = _locate(url)
            if _protocol(url) in _OBJECT_STORES:
                system.put_file(draft, path)
                return
            if system.isdir(path):
                raise OSError("this is a folder; name a file")
            with _beside(url, system, path) as temporary:
                system.put_file(draft, temporary)
                system.mv(temporary, path)


@contextmanager
def _beside(url: str, system: Any, path: str) -> Iterator[str]:
    """A hidden name next to `path`, under which nothing is left."""
    folder, name = posixpath.split(path)
    temporary = posixpath.join(folder, f".{name}.{secrets.token_hex(4)}.tmp")
    # In an object store, this could make a bucket.
    if _protocol(url) not in _OBJECT_STORES:
        system.makedirs(folder, exist_ok=True)
    try:
        yield temporary
    finally:
        with suppress(Exception):
            system.rm_file(temporary)


def check_writable(url: str) -> None:
    """Only a write can tell, so an empty file is made and removed."""
    with _explained(url):
        system, path = _locate(url)
        if url.endswith("/") or "/" not in path or system.isdir(path):
            raise OSError("this is a folder; name a file")
        with _beside(url, system, path) as temporary:
            try:
                system.pipe_file(temporary, b"")
            except FileNotFoundError:
                _check_bucket(url, system, path)
                raise
