"""Strings: a row for each frequent value, and hashed words and trigrams for all."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ...data.columns import Array, Strings, join, owners_of, renumber, take_ranges
from ...imports import need
from ...jit import compiled
from ...kernels import text as kernel
from ...schema.config import Config
from ...schema.literals import parse_number
from ...schema.times import parse_time
from ..base import Both, Device, Features, FieldEncoder, Lookup, Remark, Scope, on
from ..noticing import TO_READ, is_shared, opaque_kind, sample_of
from ..number import Number
from ..time import Time
from ..vocabulary import FEW_VALUES, Embedding, Vocabulary

_MOST_VALUES, _FEWEST_BUCKETS, _FEW_NUMBERS = 4096, 64, 4
# Among so few rows, finding the repeats would take longer than it saves.
_FEW_ROWS = 128


def pieces(texts: Strings, gram_bytes: int = kernel.GRAM_BYTES) -> tuple[Array, Array]:
    """Offsets and hashes of each text's pieces, of which the first is the whole text.

    One more text follows, with a single piece, to stand for an absent value.
    """
    data, count = texts.data, len(texts)
    if not data.tobytes().isascii():
        data = data.copy()
        compiled(kernel.fold_case)(texts.offsets, data, _small_letters())
    most = min(2 * len(data), (kernel.WORD_BYTES + kernel.GRAM_BYTES) * count)
    offsets = np.zeros(count + 2, np.int64)
    hashes = np.empty(most + 2 * count + 1, np.int64)
    compiled(kernel.cut)(
        texts.offsets, data, gram_bytes, texts.hashes(), offsets[1:], hashes
    )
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


def fit_vocabulary(column: Strings, records: Array, most_buckets: int) -> Vocabulary:
    distinct, codes = column.distinct()
    counts = np.bincount(codes[column.mask()], minlength=len(distinct))
    # A sample is enough to tell how many buckets the pieces need, and which are rare.
    stride = len(distinct) // 50_000 + 1
    sample = pieces(distinct.take(np.arange(0, len(distinct), stride)))
    offsets, hashes = (each[:-1] for each in sample)
    buckets = min(max(2 * len(np.unique(hashes)), _FEWEST_BUCKETS), most_buckets)
    recurs = is_shared(codes, records) & column.mask()
    shared = np.bincount(codes, recurs, len(distinct))
    vocabulary = Vocabulary.fit(distinct.hashes(), shared, _MOST_VALUES, buckets)
    if len(distinct) <= FEW_VALUES:
        return vocabulary
    weights = (counts[::stride] * stride).repeat(np.diff(offsets))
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
        self.text_of_row = np.where(column.mask(), codes, len(texts))
        self.offsets, self.tokens = offsets, tokens = pieces(texts)
        self.shares = np.empty(len(tokens), np.float32)
        self.wholes = np.empty(len(texts) + 1, np.int64)
        known = vocabulary.keys, int(vocabulary.buckets)
        compiled(kernel.to_tokens)(offsets, tokens, *known, self.shares, self.wholes)
        tokens[-1] = self.wholes[-1] = 0

    def select(self, rows: Array, device: Device) -> Tokens:
        codes = self.text_of_row.take(rows)
        parts = self.offsets, self.tokens, self.shares, self.wholes
        if len(self.wholes) > FEW_VALUES and len(rows) != len(self.text_of_row):
            firsts, numbers = renumber(codes)
            texts, codes = codes[firsts], numbers
            offsets, picks = take_ranges(self.offsets, texts)
            tokens, shares = self.tokens.take(picks), self.shares.take(picks)
            parts = offsets, tokens, shares, self.wholes[texts]
        return Tokens._make([*(on(device, each) for each in (*parts, codes)), {}])

    def select_each(self, levels: Sequence[Array], device: Device) -> list[Tokens]:
        # A look-up for each level would cost a gradient of the whole table for each.
        whole, end, found = self.select(join(levels), device), 0, []
        for rows in levels if levels[1:] else ():
            own = whole.text_of_row[end : (end := end + len(rows))]
            found.append(whole._replace(text_of_row=own))
        return found or [whole]


class TextStats(NamedTuple):
    # Whether the values are opaque, so that only their presence is read.
    is_muted: Array
    vocabulary: Vocabulary
    # What the strings hold, if they are read as that too: its place in `_SECOND`.
    holds: Array = np.array(0)
    # The name of a pretrained model, if that gives the second reading.
    model: Array = np.zeros(0, np.uint8)


_SECOND = None, Number, Time


class Text(FieldEncoder):
    """Learned vectors for a value, its words and its trigrams, added up.

    With `infer`, identifiers and opaque bytes are muted, and numbers and times that
    are written as text are read as those too.
    """

    stats: TextStats
    # Statistics that the user has set, which a checkpoint does not replace.
    given: Mapping[str, Any] = {}
    reads = "strings"

    def __init__(self, config: Config, infer: bool = True) -> None:
        super().__init__(config)
        self.infer, self.table = infer, Embedding(config.token_dim, std=0.05)
        self.resize("weight", config.token_dim, config.dim, std=config.token_dim**-0.5)
        self.adopt(TextStats(np.array(False), Vocabulary(buckets=np.array(64))))

    def adopt(self, stats: TextStats) -> None:
        self.stats = stats = stats._replace(**self.given)
        self.table.fit_to(stats.vocabulary)
        kind: Any = _SECOND[int(stats.holds)]
        if name := stats.model.tobytes().decode():
            tool = need("tools.pretrained", name)
            kind = functools.partial(tool.Pretrained, name=name)
        self.set_second(kind and kind(self.config))

    def survey(self, column: Strings, records: Array) -> Remark | None:
        texts = [each.decode(errors="replace").strip() for each in sample_of(column)]
        kind: Any = None
        opaque = None
        if self.infer and _most_parse(texts, parse_time):
            kind = Time
        elif self.infer and not (opaque := opaque_kind(column, records, self.label)):
            is_varied = len(set(texts)) > _FEW_NUMBERS
            kind = Number if is_varied and _most_parse(texts, parse_number) else None
        holds, is_muted = np.array(_SECOND.index(kind)), np.array(bool(opaque))
        self.adopt(self.stats._replace(is_muted=is_muted, holds=holds))
        return (f"looks like {opaque}, {TO_READ}", "text") if opaque else None

    def instants(self, column: Strings) -> Array | None:
        return self.second.instants(column) if self.second else None

    def calibrate(self, column: Strings, scope: Scope) -> None:
        old, weight = self.stats.vocabulary, self.table.weight
        most = self.config.token_buckets
        new = fit_vocabulary(self._unless_muted(column), scope.record, most)
        self.adopt(self.stats._replace(vocabulary=new))
        self.table.carry_over(weight, new.rows_in(old))
        if self.second:
            self.second.calibrate(column, scope)

    def prepare(self, column: Strings, scope: Scope) -> Features:
        texts = Texts(self._unless_muted(column), self.stats.vocabulary)
        return Both(texts, self.second.prepare(column, scope)) if self.second else texts

    def measures(self, column: Strings, scope: Scope) -> dict[str, Array]:
        column = self._unless_muted(column)
        found = {"key": column.hashes(), "length": column.lengths}
        return {name: column.or_nan(each) for name, each in found.items()}

    def tokens(self, column: Strings) -> tuple[Array, Array]:
        """The whole value, its words, and each pair of them."""
        offsets, hashes = pieces(self._unless_muted(column), 0)
        rows = owners_of(offsets)
        ends = 2 + np.flatnonzero(rows[2:] == rows[:-2])
        hashes = np.append(hashes[:-1], hashes[ends - 1] * 31 + hashes[ends])
        rows = np.append(rows[:-1], rows[ends])
        return rows[column.mask()[rows]], hashes[column.mask()[rows]]

    def _unless_muted(self, column: Strings) -> Strings:
        # A date's digits would tell the date.
        if not (self.stats.is_muted or type(self.second) is Time):
            return column
        marks = Strings.of([b"", b"*"]).take((column.lengths > 0).astype(np.int64))
        return replace(marks, present=column.present)

    def forward(self, texts: Tokens) -> Lookup:
        if self not in texts.vectors:
            texts.vectors[self] = self.table.sums(*texts[:3]) @ self.weight
        # The pieces of a short value stand in for each other, so all go together.
        kept = self.table.kept(texts.wholes, texts.text_of_row)
        return Lookup(texts.vectors[self], texts.text_of_row, kept)


def _most_parse(texts: list[str], parse: Callable[[str], object]) -> bool:
    """The others may be ways to say that there is no value."""
    return sum(parse(each) is not None for each in texts) >= 0.8 * len(texts) > 0
