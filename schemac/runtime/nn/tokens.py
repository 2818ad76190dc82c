"""Leaves that look their values up: categories and text."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor, nn

from ..arrays import Array
from ..columns import Column, Strings
from ..config import Config
from ..features import recognising, text
from ..features.categories import ABSENT, FEW_VALUES, Vocabulary, all_symbols, keys_of
from ..features.scope import Scope
from ..schema import Field
from .field import FIELD_STD, FieldEncoder, Remark
from .prepared import Dense, Texts, Tokens
from .product import Lookup
from .tables import Table


class Category(FieldEncoder):
    """A learned vector for each flag, enum value or frequent code."""

    stats: Vocabulary
    _MOST_KEYS = 65_536

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.table = Table(config.dim)
        self.adopt(Vocabulary())

    def bind(self, field: Field) -> None:
        super().bind(field)
        if (symbols := all_symbols(self.scalar)) is not None:
            keys = np.unique(keys_of(symbols, self.scalar))
            self.adopt(Vocabulary(keys, np.array(1)))
        elif self.scalar.meaning == "flag":
            self.adopt(Vocabulary(np.arange(2), np.array(1)))

    def adopt(self, stats: Vocabulary) -> None:
        self.stats = stats
        # Few values start far apart. Many start as one, lest rare ones be noise.
        self.table.std = FIELD_STD if len(stats) <= FEW_VALUES else FIELD_STD / 10
        self.table.fit_to(stats)

    def calibrate(self, column: Column, scope: Scope) -> None:
        old, weight = self.stats, self.table.weight
        keys = keys_of(column, self.scalar)[column.mask()]
        distinct, counts = np.unique(keys, return_counts=True)
        new = old
        if self.scalar.meaning not in ("flag", "enum"):
            new = Vocabulary.fit(distinct, counts, self._MOST_KEYS, buckets=1)
        self.adopt(new.counting(new.rows(distinct), counts))
        self.table.carry_over(weight, new.rows_in(old))

    def prepare(self, column: Column, scope: Scope) -> Dense:
        rows = self.stats.rows(keys_of(column, self.scalar))
        present = column.present
        return Dense(rows if present is None else np.where(present, rows, ABSENT))

    def forward(self, rows: Tensor) -> Lookup:
        return self.table(rows)


@dataclass(frozen=True)
class TextStats:
    # Whether the values are opaque, so that only their presence is read.
    is_muted: Array
    vocabulary: Vocabulary


class Text(FieldEncoder):
    """Learned vectors for a value, its words and its trigrams, added up.

    With `infer`, identifiers and opaque bytes are muted.
    """

    stats: TextStats
    weight: nn.Parameter

    def __init__(self, config: Config, infer: bool = True) -> None:
        super().__init__(config)
        self.infer = infer
        self.table = Table(config.token_dim, std=0.05)
        self.resize("weight", config.token_dim, config.dim, std=config.token_dim**-0.5)
        self.adopt(TextStats(np.array(False), Vocabulary()))

    def adopt(self, stats: TextStats) -> None:
        self.stats = stats
        self.table.fit_to(stats.vocabulary)

    def survey(self, column: Column, records: Array) -> Remark | None:
        assert isinstance(column, Strings)
        if not self.infer:
            return None
        is_dates = recognising.is_dates(column)
        opaque = not is_dates and recognising.opaque_kind(column, records, self.label)
        self.adopt(replace(self.stats, is_muted=np.array(bool(opaque))))
        if is_dates and self.scalar.meaning == "text":
            advice = "to read them as such, compile with"
            return Remark("holds times as text", advice, "timestamp")
        if opaque:
            finding = f"looks like {opaque}, so it is muted"
            return Remark(finding, "to read it anyway, compile with", "text")
        return None

    def calibrate(self, column: Column, scope: Scope) -> None:
        old, weight = self.stats.vocabulary, self.table.weight
        new = text.fit_vocabulary(self._audible(column), self.config.token_buckets)
        self.adopt(replace(self.stats, vocabulary=new))
        self.table.carry_over(weight, new.rows_in(old))

    def prepare(self, column: Column, scope: Scope) -> Texts:
        return Texts.of(text.tokenize(self._audible(column), self.stats.vocabulary))

    def forward(self, texts: Tokens) -> Lookup:
        if self not in texts.vectors:
            count = texts.wholes.shape[0]
            sums = self.table.sums(texts.tokens, texts.shares, texts.owners, count)
            texts.vectors[self] = sums @ self.weight
        kept = None
        if self.regularises and self.table.has_rare_rows:
            # The pieces of a short value stand in for each other, so all go together.
            kept = self.table.kept(texts.wholes.index_select(0, texts.text_of_row))
        return Lookup(texts.vectors[self], texts.text_of_row, kept)

    def _audible(self, column: Column) -> Strings:
        assert isinstance(column, Strings)
        if not self.stats.is_muted:
            return column
        marks = Strings.of([b"", b"*"]).take((column.lengths > 0).astype(np.int64))
        return replace(marks, present=column.present)
