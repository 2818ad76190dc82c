"""Where a command's results go, and the table of scores."""

import gzip
import io
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, BinaryIO

from ...storage import replacing
from ..blend.outputs import PARTS
from ..display.text import table
from ..evaluate.intervals import with_margin


def has_suffix(path: str, *suffixes: str) -> bool:
    return path.lower().removesuffix(".gz").endswith(suffixes)


@contextmanager
def open_output(path: str) -> Iterator[BinaryIO]:
    if path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with replacing(path) as stream:
        if path.lower().endswith(".gz"):
            with finishing(stream, _compressed) as packed:
                yield packed
        else:
            yield stream


def _compressed(stream: BinaryIO) -> gzip.GzipFile:
    return gzip.GzipFile("", "wb", fileobj=stream, mtime=0)


@contextmanager
def finishing(stream: BinaryIO, wrap: Callable[[Any], Any]) -> Iterator[Any]:
    """A writer over `stream`, whose footer is written only if the block succeeds.

    A pipe cannot be taken back, and a footer would make a part look like the whole.
    """
    valve = _Valve(stream)
    with closing(wrap(valve)) as writer:
        try:
            yield writer
        except BaseException:
            valve.is_shut = True
            raise


class _Valve(io.BufferedIOBase):
    """Passes bytes on until it is shut. Closing it leaves its stream open."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.is_shut = stream, False

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        return len(data) if self.is_shut else self._stream.write(data)


def score_table(report: Mapping[str, Mapping[str, Any]]) -> str:
    """Each score, with half the width of its interval."""
    parts = [p for p in PARTS if any(p in each["parts"] for each in report.values())]
    lines = [["target", "examples", "metric", "model", "baseline", *parts]]
    for target, scores in report.items():
        lead = [target, f"{scores['records']:,}"]
        columns = scores, scores["baseline"], *map(scores["parts"].get, parts)
        for metric in scores["baseline"]:
            cells = [
                with_margin(each or {}, metric, "{:.4f}".format) for each in columns
            ]
            lines.append([*lead, metric, *cells])
            lead = ["", ""]
    return "\n".join(table(lines, "<>" + "<" * (3 + len(parts))))
