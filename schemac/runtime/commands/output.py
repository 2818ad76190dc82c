"""Writing a command's results: rows of predictions, and tables of scores."""

import csv
import gzip
import io
import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, cast

from ..atomic import replacing

# A row's key, and for probabilities also the class.
Heading = tuple[str, str | None]
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = tuple("=+-@\t\r\n\uff1d\uff0b\uff0d\uff20")


def has_suffix(path: str, *suffixes: str) -> bool:
    return path.lower().removesuffix(".gz").endswith(suffixes)


@contextmanager
def open_output(path: str) -> Iterator[BinaryIO]:
    if path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with ExitStack() as stack:
        stream = stack.enter_context(replacing(path))
        if path.lower().endswith(".gz"):
            packed = gzip.GzipFile("", "wb", fileobj=stream, mtime=0)
            stream = cast(BinaryIO, stack.enter_context(packed))
        yield stream


def write_json_lines(rows: Iterable[Mapping[str, Any]], stream: BinaryIO) -> None:
    lines = (json.dumps(row, ensure_ascii=False) for row in rows)
    stream.writelines(f"{line}\n".encode() for line in lines)


def write_csv(
    rows: Iterable[Mapping[str, Any]],
    columns: Sequence[Heading],
    stream: BinaryIO,
) -> None:
    text = io.TextIOWrapper(stream, "utf-8", newline="")
    writer = csv.writer(text)
    writer.writerow(
        _cell(key if part is None else f"{key}.{part}") for key, part in columns
    )
    for row in rows:
        writer.writerow(
            _cell(row.get(key) if part is None else (row.get(key) or {}).get(part))
            for key, part in columns
        )
    text.detach()


def _cell(value: Any) -> str:
    if isinstance(value, str):
        risky = value.lstrip(" ").startswith(_FORMULA_STARTS)
        return f"'{value}" if risky else value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def score_table(report: Mapping[str, Mapping[str, Any]]) -> str:
    lines = [["target", "examples", "metric", "model", "baseline"]]
    for target, scores in report.items():
        lead = [target, f"{scores['records']:,}"]
        for metric, baseline in scores["baseline"].items():
            values = [
                "-" if v is None else f"{v:.4f}" for v in (scores[metric], baseline)
            ]
            lines.append([*lead, metric, *values])
            lead = ["", ""]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            f"{cell:{side}{width}}"
            for cell, side, width in zip(line, "<><>>", widths, strict=True)
        )
        for line in lines
    )
