"""Where a command's results go, and the table of scores."""

import gzip
import io
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, BinaryIO

from ...storage import replacing
from ..blend.outputs import PARTS
from ..display.text import number, table
from ..display.values import brief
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
    decisions = (line for each in report.items() for line in _decision(*each))
    return "\n".join([*table(lines, "<>" + "<" * (3 + len(parts))), *decisions])


def fold_table(report: Mapping[str, Mapping[str, Any]]) -> str:
    def cell(value: float | None) -> str:
        return "-" if value is None else f"{value:.4f}"

    count = len(next(iter(report.values()))["folds"])
    lines = [
        ["target", "metric", "mean", "sd", *(f"fold {n + 1}" for n in range(count))]
    ]
    for target, own in report.items():
        lines.append(
            [target, "examples", "", "", *(f"{e['records']:,}" for e in own["folds"])]
        )
        for metric in own["mean"]:
            values = (e.get(metric) for e in (own["mean"], own["sd"], *own["folds"]))
            lines.append(["", metric, *map(cell, values)])
    return "\n".join(table(lines, "<<" + ">" * (2 + count)))


def _decision(target: str, scores: Mapping[str, Any]) -> Iterator[str]:
    if own := scores.get("coverage"):
        yield (
            f"\nThe {own['level'] * 100:g}% intervals of {target} hold "
            f"{own['measured']:.1%} of the labels. Their mean width is "
            f"{number(own['width'])}."
        )
    if points := scores.get("thresholds"):
        yield (
            f"\n{target} is {brief(scores['positive'])} above a probability of "
            f"{scores['threshold']:.4g}. The best thresholds for these examples:"
        )
        names = "precision", "recall", "f1"
        lines = [
            [f"  {goal}", f"{e['threshold']:.4g}", *(f"{e[n]:.4f}" for n in names)]
            for goal, e in points.items()
        ]
        yield from table([["  --threshold", "probability", *names], *lines], "<<<<<")
