"""Text: a row for each frequent value, and hashed words and trigrams for all."""

from __future__ import annotations

import numpy as np

from ..arrays import Array
from ..columns import Strings
from ..jit import compiled
from ..kernels import strings as kernel
from .categories import Vocabulary

_MOST_VALUES = 4096
_FEWEST_BUCKETS = 64


def pieces(texts: Strings) -> tuple[Array, Array]:
    """Offsets and hashes of each text's pieces. The first piece is the whole text."""
    offsets = np.zeros(len(texts) + 1, np.int64)
    hashes = np.empty(kernel.most_pieces(texts.lengths), np.int64)
    compiled(kernel.cut)(texts.offsets, texts.data, offsets[1:], hashes)
    return offsets, hashes[: offsets[-1]]


def fit_vocabulary(column: Strings, most_buckets: int) -> Vocabulary:
    distinct, codes = column.distinct()
    counts = np.bincount(codes[column.mask()], minlength=len(distinct))
    # A sample is enough to tell how many buckets the pieces need.
    sample = distinct.take(np.arange(0, len(distinct), len(distinct) // 50_000 + 1))
    wanted = 2 * len(np.unique(pieces(sample)[1]))
    buckets = min(max(wanted, _FEWEST_BUCKETS), most_buckets)
    return Vocabulary.fit(distinct.hashes(), counts, _MOST_VALUES, buckets)


def tokenize(column: Strings, vocabulary: Vocabulary) -> tuple[Array, Array, Array]:
    """Each row's distinct text, and the offsets and tokens of those texts.

    One more text follows them, which stands for an absent value.
    """
    distinct, codes = column.distinct()
    offsets, hashes = pieces(distinct)
    tokens = 1 + hashes % vocabulary.buckets
    tokens[offsets[:-1]] = vocabulary.rows(hashes[offsets[:-1]])
    if column.present is not None:
        codes = np.where(column.present, codes, len(distinct))
    return codes, np.append(offsets, offsets[-1] + 1), np.append(tokens, 0)
