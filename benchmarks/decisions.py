"""Thresholds, class weights and intervals on the data sets in a folder."""

import argparse
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_diabetes

from .packages import compile_and_import
from .tasks import Part, Task

_RARE, _LEVEL = 0.005, 0.9
_BINARY = "hotel_cancel", "clothing_reviews", "cve_triage", "hdfs_sessions"
_CLASSES = "recipes", "cora"
_HEADINGS = {
    "thresholds": "positives | F1 at 0.5 | by default | at best | "
    "`precision=0.5`: precision | recall",
    "weights": "unweighted | `balanced` | as weights of the loss",
    "intervals": "train / test | covered | width | width without the model",
}
Rows = Iterator[list[Any]]


def _scores(package: Any, train: Any, test: Any, **options: Any) -> Any:
    torch.manual_seed(0)
    (model := package.Model()).fit(train, progress=False, **options)
    return next(iter(model.evaluate(test).values())), model


def _thinned(part: Part, rare: Any) -> Part:
    is_rare = part.labels == rare
    most = (~is_rare).sum() * _RARE / (1 - _RARE)
    return part.take(np.flatnonzero(~is_rare | (is_rare.cumsum() <= most)))


def thresholds(folder: Path, scratch: Path) -> Rows:
    for name in _BINARY:
        task = Task.of(folder / name, scratch, False, 100_000)
        classes, counts = np.unique(task.train.labels, return_counts=True)
        rare = classes[counts.argmin()]
        train, test = (_thinned(each, rare) for each in (task.train, task.test))
        batches = task.package, train.batch, test.batch
        if rare is not np.True_:
            # The positive class of a boolean is true.
            target = task.about["target"]
            flipped = (
                [each | {target: not each[target]} for each in batch.to_records()]
                for batch in batches[1:]
            )
            batches = task.package, *map(task.package.load, flipped)
        half, own = (_scores(*batches, threshold=each)[0] for each in (0.5, None))
        try:
            precise = _scores(*batches, threshold="precision=0.5")[0]
        except task.package.UsageError:
            precise = {"precision": "refused", "recall": ""}
        counted = " / ".join(str((each.labels == rare).sum()) for each in (train, test))
        scores = half["f1"], own["f1"], own["thresholds"]["f1"]["f1"]
        yield [name, counted, *scores, precise["precision"], precise["recall"]]


def weights(folder: Path, scratch: Path) -> Rows:
    for name in _CLASSES:
        package, _, train, test = Task.of(folder / name, scratch, True, 100_000)
        _, codes, counts = np.unique(train.labels, False, True, True)
        ways = {}, {"class_weight": "balanced"}, {"weight": 1 / counts[codes]}
        scores = (_scores(package, train.batch, test.batch, **e)[0] for e in ways)
        yield [name, *(each["balanced_accuracy"] for each in scores)]


def intervals(folder: Path, scratch: Path) -> Rows:
    def row(name: str, package: Any, train: Any, test: Any, target: str) -> list[Any]:
        own = _scores(package, train, test, interval=_LEVEL)[0]["coverage"]
        labels = [each[target] for each in train.to_records()]
        low, high = np.quantile(labels, [(1 - _LEVEL) / 2, (1 + _LEVEL) / 2])
        sizes = f"{len(train):,} / {len(test):,}"
        return [name, sizes, own["measured"], own["width"], high - low]

    package, about, train, test = Task.of(folder / "freesolv", scratch, False, 100_000)
    yield row("freesolv", package, train.batch, test.batch, about["target"])

    table = load_diabetes(as_frame=True).frame.sample(frac=1, random_state=0)
    table.to_parquet(path := scratch / "diabetes.parquet", index=False)
    package = compile_and_import(scratch / "diabetes", path, "--target", "target")
    data = package.load(table)
    yield row("diabetes", package, data[:330], data[330:], "target")

    _, about, train, test = Task.of(folder / "hotel_cancel", scratch, False, 40_000)
    schema = folder / "hotel_cancel" / about["schema"]
    options = "--root", about["root"], "--target", "adr", "--exclude", about["target"]
    package = compile_and_import(scratch / "rates", schema, *options)
    past, later = (package.load(each.batch.to_records()) for each in (train, test))
    yield row("hotel rates", package, past[:30_000], past[30_000:], "adr")
    yield row("hotel rates, later", package, past[:30_000], later, "adr")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=_HEADINGS, nargs="+", default=_HEADINGS)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            print(f"\n| data set | {_HEADINGS[name]} |", flush=True)
            for row in globals()[name](arguments.folder, Path(scratch)):
                cells = (e if isinstance(e, str) else f"{e or 0:.3f}" for e in row)
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
