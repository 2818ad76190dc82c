"""The peers for work without labels, on records that are flattened by path."""

import re
from collections import Counter
from collections.abc import Container
from typing import Any

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from .engineered import Record, leaves

_MOST_FEATURES = 5000


def _words(value: Any) -> list[str]:
    return re.findall(r"\w+", str(value).lower())


def _features(record: Record, codes: Container[str]) -> dict[str, float]:
    row: Counter[str] = Counter()
    found: dict[str, float] = {}
    for path, values in leaves(record, "").items():
        if isinstance(values[0], str) or path.lstrip(".") in codes:
            row.update(f"{path}={each}" for each in values)
            texts = [each for each in values if " " in str(each)]
            row.update(f"{path}:{word}" for each in texts for word in _words(each))
        else:
            for name in (
                ("mean", "std", "min", "max", "sum") if values[1:] else ["mean"]
            ):
                found[f"{path}/{name}"] = float(getattr(np, name)(values))
            for name in ("min", "max", "sum") if not values[1:] else ():
                found[f"{path}/{name}"] = values[0]
    return {**row, **found}


def anomaly_scores(
    train: list[Record], test: list[Record], codes: Container[str]
) -> dict[str, np.ndarray]:
    """Isolation Forest; and the mean distance to five neighbours, raw and scaled."""
    own, other = ([_features(e, codes) for e in part] for part in (train, test))
    seen = Counter(name for row in own for name in row).most_common(_MOST_FEATURES)
    names = DictVectorizer(dtype=np.float32, sparse=False)
    names.fit([{name: 1 for name, count in seen if count >= 3}])
    known = names.transform(own)
    # A field that is no list has one value for all its statistics.
    distinct = np.unique(known, axis=1, return_index=True)[1]
    known, new = known[:, distinct], names.transform(other)[:, distinct]
    forest = IsolationForest(random_state=0).fit(known)
    found = {"forest": -forest.score_samples(new)}
    scale = StandardScaler().fit(known).transform
    for name, parts in {
        "raw": (known, new),
        "scaled": (scale(known), scale(new)),
    }.items():
        index = NearestNeighbors(n_neighbors=5).fit(parts[0].astype(np.float64))
        found[name] = index.kneighbors(parts[1].astype(np.float64))[0].mean(1)
    return found


def nearest(
    train: list[Record], test: list[Record], codes: Container[str], count: int
) -> dict[str, np.ndarray]:
    """By TF-IDF cosine: of all the words together, and of words and values by path."""

    def values(record: Record) -> list[tuple[str, Any]]:
        return [
            (path, each)
            for path, own in leaves(record, "").items()
            for each in own
            if isinstance(each, str) or path.lstrip(".") in codes
        ]

    def together(record: Record) -> list[str]:
        return [word for _, each in values(record) for word in _words(each)]

    def by_path(record: Record) -> list[str]:
        pairs = values(record)
        words = [f"{path}:{word}" for path, each in pairs for word in _words(each)]
        return words + [f"{path}={each}" for path, each in pairs]

    found = {}
    for analyzer in (together, by_path):
        weights = TfidfVectorizer(analyzer=analyzer, sublinear_tf=True)
        index = NearestNeighbors(n_neighbors=count, metric="cosine")
        index.fit(weights.fit_transform(train))
        found[analyzer.__name__] = index.kneighbors(weights.transform(test))[1]
    return found
