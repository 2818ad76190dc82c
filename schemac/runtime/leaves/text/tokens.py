"""From strings to the rows of a vocabulary."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ...data.arrays import Array, join, lengths_of, renumber, take_ranges
from ...data.columns import Strings
from ...jit import compiled
from ...kernels import text as kernel
from ..base import Device, Features, on
from ..vocabulary import FEW_VALUES, Vocabulary

_MOST_VALUES, _FEWEST_BUCKETS = 4096, 64
# Among so few rows, finding the repeats would take longer than it saves.
_FEW_ROWS = 128


def pieces(texts: Strings) -> tuple[Array, Array]:
    """Offsets and hashes of each text's pieces, of which the first is the whole text.

    One more text follows, with a single piece, to stand for an absent value.
    """
    data, count = texts.data, len(texts)
    if not data.tobytes().isascii():
        data = data.copy()
        compiled(kernel.fold_case)(texts.offsets, data, _small_letters())
    most = min(2 * len(data), (kernel.WORD_BYTES + kernel.GRAM_BYTES) * count)
    offsets, hashes = np.zeros(count + 2, np.int64), np.empty(
        most + 2 * count + 1, np.int64
    )
    compiled(kernel.cut)(texts.offsets, data, texts.hashes(), offsets[1:], hashes)
    offsets[-1] = offsets[-2] + 1
    return offsets, hashes[: offsets[-1]].copy()


@functools.cache
def _small_letters() -> Array:
    """For each code point of the alphabets, its lower case if that is as long."""
    codes = np.arange(0x2000)
    for code in range(0x80, len(codes)):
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
    sample = pieces(distinct.take(np.arange(0, len(distinct), stride)))
    offsets, hashes = (each[:-1] for each in sample)
    buckets = min(max(2 * len(np.unique(hashes)), _FEWEST_BUCKETS), most_buckets)
    vocabulary = Vocabulary.fit(distinct.hashes(), counts, _MOST_VALUES, buckets)
    if len(distinct) <= FEW_VALUES:
        return vocabulary
    weights = (counts[::stride] * stride).repeat(lengths_of(offsets))
    weights[offsets[:-1]] = 0
    rows = np.append(1 + hashes % buckets, vocabulary.rows(distinct.hashes()))
    return vocabulary.counting(rows, np.append(weights, counts))


class Tokens(NamedTuple):
    """Some rows' distinct texts."""

    offsets: Tensor  # (texts + 1,)
    tokens: Tensor  # (tokens,)
    shares: Tensor  # (tokens,): one over the square root of its text's length
    wholes: Tensor  # (texts,): its token as a whole value if it is short, or else 0
    text_of_row: Tensor  # (rows,)
    # The texts' vectors by the module that made them, for a cycle's levels to share.
    vectors: dict[object, Tensor]


class Texts(Features):
    """The tokens of each distinct text, and which text each row has."""

    def __init__(self, column: Strings, vocabulary: Vocabulary) -> None:
        is_few = len(column) <= _FEW_ROWS
        texts, codes = (column, np.arange(len(column))) if is_few else column.distinct()
        self.text_of_row = (
            codes
            if column.present is None
            else np.where(column.present, codes, len(texts))
        )
        self.offsets, self.tokens = offsets, tokens = pieces(texts)
        self.shares = np.empty(len(tokens), np.float32)
        self.wholes = np.empty(len(texts) + 1, np.int64)
        known = vocabulary.keys, int(vocabulary.buckets)
        compiled(kernel.to_tokens)(offsets, tokens, *known, self.shares, self.wholes)
        tokens[-1] = self.wholes[-1] = 0

    def select(self, rows: Array, device: Device) -> Tokens:
        codes = self.text_of_row.take(rows)
        parts = self.offsets, self.tokens, self.shares, self.wholes, codes
        if len(self.wholes) > FEW_VALUES and len(rows) != len(self.text_of_row):
            firsts, numbers = renumber(codes)
            offsets, picks = take_ranges(self.offsets, texts := codes[firsts])
            parts = (
                offsets,
                self.tokens[picks],
                self.shares[picks],
                self.wholes[texts],
                numbers,
            )
        return Tokens._make([*(on(device, each) for each in parts), {}])

    def select_each(self, levels: Sequence[Array], device: Device) -> list[Tokens]:
        # A look-up for each level would cost a gradient of the whole table for each.
        whole, end, found = self.select(join(levels), device), 0, []
        for rows in levels if levels[1:] else ():
            own = whole.text_of_row[end : (end := end + len(rows))]
            found.append(whole._replace(text_of_row=own))
        return found or [whole]
