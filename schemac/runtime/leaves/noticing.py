"""Telling from a field's name and values that it only names its examples."""

import re

import numpy as np

from ..data.columns import Array

# Fewer values than this show nothing.
FEWEST = 30
NEARLY_ALL = 0.95
_FEW_EXAMPLES = 10
ID_WORDS = re.compile(r"\b((g?u|uu|row|user)?ids?|hash|serial|nonce|etag|pk)$")
TO_READ = "so it is muted; to read it anyway, compile with"


def words_of(name: str) -> str:
    # A union's branch is named after its type, which says nothing.
    name = re.sub(r"\.(int|long|float|double|string|bytes)$", "", name)
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", " ", name).lower().strip()


def never_recur(values: Array, records: Array) -> bool:
    """Whether nearly every value is found in just one example, over enough of them."""
    if np.count_nonzero(np.bincount(records)) < FEWEST:
        return False
    return bool((~is_shared(values, records)).mean() >= NEARLY_ALL)


def is_shared(values: Array, records: Array) -> Array:
    """Whether another example has each value. A checkpoint keeps only those that do.

    Among very few examples, any repeat counts, or there would be nothing to keep.
    """
    if np.count_nonzero(np.bincount(records)) < _FEW_EXAMPLES:
        records = np.arange(len(values))
    _, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
    return np.asarray(np.bincount(codes, records != records[firsts][codes])[codes] > 0)


def blurred(ordered: Array, records: Array) -> Array:
    """Sorted values, with none that only one example has."""
    if (is_common := is_shared(ordered, records)).all() or len(ordered) < 4:
        return ordered
    if np.count_nonzero(np.bincount(records)) < _FEW_EXAMPLES:
        records = np.arange(len(ordered))
    # An extreme would show through any mean, so the next example's takes its place.
    low, high = (
        ordered[end] if is_common[end] else ordered[records != records[end]][end]
        for end in (0, -1)
    )
    distinct, codes = np.unique(ordered.clip(low, max(low, high)), return_inverse=True)
    places = np.arange(len(distinct))
    inwards = places + np.sign(len(distinct) / 2 - 0.75 - places).astype(int)
    means = (2 * distinct + distinct[inwards.clip(0, len(distinct) - 1)]) / 3
    return np.sort(np.where(is_common, ordered, means[codes]))
