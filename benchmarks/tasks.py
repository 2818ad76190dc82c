"""The data sets of benchmarks/accuracy.py, as tasks for work without labels."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import engineered
from .packages import compile_and_import


class Part(NamedTuple):
    batch: Any
    # For the peers, without the target.
    records: list[engineered.Record]
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> "Part":
        records = [self.records[each] for each in rows]
        return Part(self.batch[rows], records, self.labels[rows])


class Task(NamedTuple):
    package: Any
    about: dict[str, Any]
    train: Part
    test: Part

    @classmethod
    def of(cls, folder: Path, scratch: Path, validation: bool, most: int) -> "Task":
        """The first split, with at most so many records to learn from.

        For `validation`, the test part is left alone, and a quarter of the training
        part takes its place.
        """
        about = json.loads((folder / "dataset.json").read_text())
        schema, split = (folder / about["schema"], about["root"]), about["splits"][0]
        options = ["--root", about["root"], "--target", about["target"]]
        options += [f"--as={each}" for each in about["as"]]
        package = compile_and_import(scratch / folder.name, schema[0], *options)

        def part(names: list[str]) -> Part:
            files = [folder / name for name in names]
            records = [e for file in files for e in engineered.read(file, *schema)]
            labels = np.array([each.pop(about["target"]) for each in records])
            return Part(package.load(files), records, labels)

        train, rng = part(split["train"]), np.random.default_rng(0)
        order = rng.permutation(len(train.labels))
        if validation:
            held, order = np.split(order, [len(order) // 4])
            test = train.take(held)
        else:
            test = part([split["test"]])
        test = test.take(rng.permutation(len(test.labels))[: most // 2])
        return cls(package, about, train.take(order[:most]), test)

    @property
    def codes(self) -> list[str]:
        """The numbers that stand for categories."""
        pairs = (each.partition("=") for each in self.about["as"])
        return [path for path, _, kind in pairs if kind == "category"]

    def thinned(self) -> "Task":
        """With the class of median size as anomalies, at 2% of the training part.

        Of two classes it is the smaller. One that is under 3% is left as it is.
        """
        classes, counts = np.unique(self.train.labels, return_counts=True)
        odd = classes[np.argsort(counts, kind="stable")[(len(classes) - 1) // 2]]
        train, test = (e._replace(labels=e.labels == odd) for e in self[2:])
        if train.labels.mean() > 0.03:
            is_kept = train.labels.cumsum() <= (~train.labels).sum() / 49
            train = train.take(np.flatnonzero(is_kept | ~train.labels))
        return self._replace(train=train, test=test)
