"""The peer for accuracy: engineered aggregates and TF-IDF, under LightGBM.

Every list is summarised whole, by its latest items, by time windows, within each
category, and over the items that are like their parent. A linear model of the words
adds its out-of-fold scores. Five LightGBM models, each stopped on a fold, are averaged.
"""

import gzip
import io
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import fastavro
import lightgbm
import numpy as np
from google.protobuf import proto
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge

from .packages import reference_class

DAY = 86_400
WINDOWS = 1 / 24, 1, 7, 30, 90, 365
MOST_FEATURES, LONGEST_VALUE = 2000, 60
Record = dict[str, Any]
Columns = dict[str, list[Any]]
Folds = list[tuple[np.ndarray, np.ndarray]]


class Time(float):
    """Seconds since 1970."""


def read(path: Path, schema: Path, root: str) -> list[Record]:
    if path.suffix == ".avro":
        with path.open("rb") as file:
            return [*map(_plain, fastavro.reader(file))]
    message = reference_class([schema], [schema.parent], root)
    data = io.BytesIO(gzip.decompress(path.read_bytes()))
    return [
        *map(_plain, iter(lambda: proto.parse_length_prefixed(message, data), None))
    ]


def _plain(node: Any) -> Any:
    if isinstance(node, datetime):
        return Time(node.timestamp())
    if isinstance(node, dict):
        return {key: _plain(value) for key, value in node.items()}
    if not hasattr(node, "DESCRIPTOR"):
        is_scalar = node is None or isinstance(node, str | int | float)
        return node if is_scalar else [*map(_plain, node)]
    if node.DESCRIPTOR.name == "Timestamp":
        return Time(node.seconds)
    return {
        field.name: _plain(getattr(node, field.name))
        for field in node.DESCRIPTOR.fields
        if not field.has_presence or node.HasField(field.name)
    }


def leaves(node: Any, path: str, found: Columns | None = None) -> Columns:
    """The values under each path. One that ends in "#" has the lengths of lists."""
    found = defaultdict(list) if found is None else found
    if isinstance(node, dict):
        parent = path if path.count(".") < 6 else path.rpartition(".")[0]
        for key, value in node.items():
            leaves(value, f"{parent}.{key}", found)
    elif isinstance(node, list):
        found[f"{path}#"].append(len(node))
        for item in node:
            leaves(item, path, found)
    elif node is not None:
        found[path].append(node)
    return found


class Features:
    """One record's features by name, and its tokens."""

    def __init__(
        self, record: Record, vectors: Container[str], codes: Container[str]
    ) -> None:
        record = {k: [*map(str, v)] if k in codes else v for k, v in record.items()}
        columns, self._vectors = leaves(record, ""), vectors
        times = (max(each) for each in columns.values() if isinstance(each[0], Time))
        self._now = max(times, default=0)
        lists = tuple(path[:-1] for path in columns if path[-1] == "#")
        self.row = {
            path: values[0]
            for path, values in columns.items()
            if type(values[0]) in (int, float, bool) and not path.startswith(lists)
        }
        self._summarise({p: e for p, e in columns.items() if p not in self.row}, "")
        self._add_lists(record, "")
        self._add_inner_vectors(columns)
        self.tokens = [*_tokens(columns, codes)]

    def _summarise(self, columns: Columns, prefix: str, brief: bool = False) -> None:
        row = self.row
        for path, values in columns.items():
            name, size = prefix + path, len(values)
            if isinstance(values[0], str):
                counts = Counter(each for each in values if len(each) < LONGEST_VALUE)
                row |= {f"{name}={value}": n for value, n in counts.items()}
                if not brief:
                    row[f"{name}/chars"] = sum(map(len, values)) / size
                if size > 1 and not brief:
                    row |= {f"{name}%{value}": n / size for value, n in counts.items()}
                    row[f"{name}/distinct"] = len(counts)
                continue
            if isinstance(values[0], Time):
                if not brief:
                    latest = max(values)
                    row[f"{name}/hour"] = latest % DAY / 3600
                    row[f"{name}/weekday"], row[f"{name}/at"] = (
                        latest // DAY % 7,
                        latest,
                    )
                values = [(self._now - each) / DAY for each in values]
            row[f"{name}/mean"] = mean = sum(values) / size
            row[f"{name}/sum"] = sum(values)
            if not brief:
                row[f"{name}/std"] = (
                    sum((e - mean) ** 2 for e in values) / size
                ) ** 0.5
                row[f"{name}/min"], row[f"{name}/max"] = min(values), max(values)
                row[f"{name}/median"] = sorted(values)[size // 2]

    def _add_lists(self, node: Record, path: str) -> None:
        for key, items in node.items():
            name = f"{path}.{key}"
            if isinstance(items, dict):
                self._add_lists(items, name)
            elif isinstance(items, list) and items and isinstance(items[0], dict):
                self._add_items(node, items, name)
            elif isinstance(items, list) and key in self._vectors:
                self.row |= {f"{name}[{i}]": each for i, each in enumerate(items)}

    def _add_items(self, parent: Record, items: list[Record], name: str) -> None:
        def add(label: str, some: list[Record]) -> None:
            self._summarise(leaves(some, name), label, brief=True)

        if clock := next((k for k, v in items[0].items() if isinstance(v, Time)), None):
            items = sorted(items, key=lambda item: item.get(clock) or 0)
            times = [item.get(clock) or 0 for item in items]
            if len(times) > 1:
                self._summarise({"/gap": list(np.diff(times) / DAY)}, name)
            for days in WINDOWS:
                older = sum(self._now - each > days * DAY for each in times)
                add(f"{days:.2f}d", items[older:])
        add("first", items[:1])
        add("last", items[-1:])
        add("previous", items[-2:-1])
        add("last5", items[-5:])
        for field, values in leaves(items, name).items():
            if not isinstance(values[0], str | Time):
                ends = {"first": values[0], "last": values[-1]}
                ends["change"] = values[-1] - values[0]
                self.row |= {f"{field}/{how}": each for how, each in ends.items()}
        for key, value in parent.items():
            if isinstance(value, str) and key in items[0]:
                alike = [item for item in items if item.get(key) == value]
                add(f"alike{key}", alike)
                add(f"alike1{key}", alike[-1:])
                add(f"alike3{key}", alike[-3:])
        self._add_by_category(items, name)

    def _add_by_category(self, items: list[Record], name: str) -> None:
        groups: dict[str, Columns] = defaultdict(lambda: defaultdict(list))
        for item in items:
            numbers = [
                (key, (self._now - value) / DAY if isinstance(value, Time) else value)
                for key, value in item.items()
                if isinstance(value, int | float)
            ]
            for key, value in item.items():
                if isinstance(value, str | bool) and len(str(value)) < 40:
                    for field, number in numbers:
                        groups[f"{name}[{key}={value}]"][field].append(number)
        for group, columns in groups.items():
            for field, values in columns.items():
                found = sum(values) / len(values), min(values), max(values), values[-1]
                for how, each in zip(
                    ("mean", "min", "max", "last"), found, strict=True
                ):
                    self.row[f"{group}.{field}/{how}"] = each

    def _add_inner_vectors(self, columns: Columns) -> None:
        for path, values in columns.items():
            if path.rpartition(".")[2] in self._vectors and path.count(".") > 1:
                matrix = np.reshape(values, (len(columns[f"{path}#"]), -1))
                for how in ("mean", "min", "max"):
                    pooled = enumerate(getattr(matrix, how)(0))
                    self.row |= {f"{path}[{i}]/{how}": each for i, each in pooled}


def _tokens(columns: Columns, codes: Container[str]) -> Iterator[str]:
    for path, values in columns.items():
        if isinstance(values[0], str):
            words = [w for each in values for w in re.findall(r"\w+", each.lower())]
            yield from (f"{path}={e}" for e in values if len(e) < LONGEST_VALUE)
            yield from words
            yield from map(" ".join, itertools.pairwise(words))
            if path[1:] in codes:
                yield from map(" ".join, zip(words, words[1:], words[2:], strict=False))


def _text_scores(
    tokens: list[list[str]], labels: np.ndarray, folds: Folds, classes: int
) -> np.ndarray:
    """Out of fold for the training rows, and the folds' mean for the rest."""
    size = len(labels)
    if len({token for each in tokens[:size] for token in each}) < 200:
        return np.zeros((len(tokens), 0))
    tf_idf = TfidfVectorizer(
        analyzer=list, min_df=2, sublinear_tf=True, max_features=200_000
    )
    inputs = tf_idf.fit(tokens[:size]).transform(tokens)
    found = np.zeros((len(tokens), classes or 1))
    for training, held in folds:
        model = LogisticRegression(C=5, max_iter=200) if classes else Ridge()
        model.fit(inputs[training], labels[training])
        scores = np.zeros_like(found)
        if classes:
            scores[:, model.classes_] = model.predict_proba(inputs)
        else:
            scores[:, 0] = model.predict(inputs)
        found[held] = scores[held]
        found[size:] += scores[size:] / len(folds)
    return found


def predict(train: list[Record], test: list[Record], about: Record) -> np.ndarray:
    """Values, classes, or for AUC the second class's probability."""
    target, metric, size = about["target"], about["metric"], len(train)
    kinds = dict(each.split("=") for each in about["as"])
    vectors = {p.rpartition(".")[2] for p, e in kinds.items() if e.startswith("vector")}
    codes = {path for path, kind in kinds.items() if kind == "category"}
    features = [
        Features({k: v for k, v in each.items() if k != target}, vectors, codes)
        for each in train + test
    ]
    seen = Counter(name for each in features[:size] for name in each.row)
    kept = [name for name, count in seen.most_common(MOST_FEATURES) if count >= 3]
    values = [np.float32([e.row.get(name, np.nan) for name in kept]) for e in features]

    labels, classes = np.array([each[target] for each in train]), np.array([])
    settings: Record = {"objective": "l2"}
    if metric != "rmse":
        classes, labels = np.unique(labels, return_inverse=True)
        settings = {"objective": "binary"}
        if len(classes) > 2:
            settings = {"objective": "multiclass", "num_class": len(classes)}
    # In runs, as neighbouring rows are often one entity's.
    fold = np.arange(size) * 25 // size % 5
    folds = [(np.flatnonzero(fold != i), np.flatnonzero(fold == i)) for i in range(5)]
    text = _text_scores([e.tokens for e in features], labels, folds, len(classes))
    inputs = np.hstack([values, text], dtype=np.float32)
    settings |= {
        "learning_rate": 0.05,
        "feature_fraction": 0.3 if inputs.shape[1] > 100 else 0.7,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "lambda_l2": 1,
        "min_data_in_leaf": 5 if size < 2000 else 20,
        "max_bin": 63 if inputs.shape[1] > 500 else 255,
        "num_threads": 1,
        "verbose": -1,
    }
    outputs = []
    for fold_rows in folds:
        training, held = (lightgbm.Dataset(inputs[e], labels[e]) for e in fold_rows)
        stop = lightgbm.early_stopping(40, verbose=False)
        model = lightgbm.train(settings, training, 3000, [held], callbacks=[stop])
        outputs.append(model.predict(inputs[size:]))
    mean: np.ndarray = np.mean(outputs, axis=0)
    if metric == "accuracy":
        return classes[mean.argmax(1) if mean.ndim > 1 else (mean > 0.5).astype(int)]
    return mean
