"""Text: a row for each frequent value, and hashed words and trigrams for all."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from ..arrays import Array, lengths_of
from ..columns import Strings
from ..jit import compiled
from ..kernels import strings as kernel
from .categories import FEW_VALUES, Vocabulary

_MOST_VALUES = 4096
_FEWEST_BUCKETS = 64
# Among so few rows, finding the repeats would take longer than it saves.
_FEW_ROWS = 128
_ALPHABETS_END = 0x2000


def pieces(texts: Strings) -> tuple[Array, Array]:
    """Offsets and hashes of each text's pieces. The first piece is the whole text."""
    offsets = np.zeros(len(texts) + 1, np.int64)
    hashes = np.empty(compiled(kernel.most_pieces)(texts.offsets), np.int64)
    data, is_ascii = texts.data, compiled(kernel.is_ascii)(texts.data)
    if not is_ascii:
        data = data.copy()
        compiled(kernel.fold_case)(texts.offsets, data, _small_letters())
    compiled(kernel.cut)(texts.offsets, data, offsets[1:], hashes)
    if not is_ascii:
        hashes[offsets[:-1]] = texts.hashes()
    return offsets, hashes[: offsets[-1]]


@functools.cache
def _small_letters() -> Array:
    """For each code point of the alphabets, its lower case if that is as long."""
    codes = np.arange(_ALPHABETS_END)
    for code in range(0x80, _ALPHABETS_END):
        # By way of the capital, so that a final sigma is like any other.
        small = chr(code).upper().lower()
        if len(small) == 1 and len(small.encode()) == len(chr(code).encode()):
            codes[code] = ord(small)
    return codes


def fit_vocabulary(column: Strings, most_buckets: int) -> Vocabulary:
    distinct, codes = column.distinct()
    counts = np.bincount(codes[column.mask()], minlength=len(distinct))
    # A sample is enough to tell how many buckets the pieces need, and which are rare.
    stride = len(distinct) // 50_000 + 1
    offsets, hashes = pieces(distinct.take(np.arange(0, len(distinct), stride)))
    buckets = min(max(2 * len(np.unique(hashes)), _FEWEST_BUCKETS), most_buckets)
    vocabulary = Vocabulary.fit(distinct.hashes(), counts, _MOST_VALUES, buckets)
    if len(distinct) <= FEW_VALUES:
        return vocabulary
    weights = (counts[::stride] * stride).repeat(lengths_of(offsets))
    weights[offsets[:-1]] = 0
    rows = np.append(1 + hashes % buckets, vocabulary.rows(distinct.hashes()))
    return vocabulary.counting(rows, np.append(weights, counts))


class Tokenized(NamedTuple):
    """A column's distinct texts, and after them one that stands for an absent value."""

    text_of_row: Array
    offsets: Array
    tokens: Array
    # For each token, one over the square root of its text's length.
    shares: Array
    # For each text, its token as a whole value if it is short, and otherwise 0.
    wholes: Array


def tokenize(column: Strings, vocabulary: Vocabulary) -> Tokenized:
    is_few = len(column) <= _FEW_ROWS
    distinct, codes = (column, np.arange(len(column))) if is_few else column.distinct()
    offsets, hashes = pieces(distinct)
    count = len(hashes) + 1
    tokens, shares = np.empty(count, np.int64), np.empty(count, np.float32)
    wholes, ends = np.empty(len(offsets), np.int64), np.empty(
        len(offsets) + 1, np.int64
    )
    ends[:-1], ends[-1] = offsets, count
    known = vocabulary.keys, int(vocabulary.buckets)
    compiled(kernel.to_tokens)(offsets, hashes, *known, tokens, shares, wholes)
    if column.present is not None:
        codes = np.where(column.present, codes, len(distinct))
    return Tokenized(codes, ends, tokens, shares, wholes)
