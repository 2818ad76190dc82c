"""Telling from a field's name and values that it only names its examples."""

import re

import numpy as np

from ..data.columns import Array

# Fewer values than this show nothing.
FEWEST = 30
NEARLY_ALL = 0.95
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
    _, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
    is_shared = np.bincount(codes, records != records[firsts][codes]) > 0
    return bool((~is_shared[codes]).mean() >= NEARLY_ALL)
