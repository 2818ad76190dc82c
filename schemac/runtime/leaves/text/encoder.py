from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from ...data.arrays import Array
from ...data.columns import Strings
from ...schema.config import Config
from ..base import FieldEncoder, Remark, Scope
from ..identifiers import TO_READ
from ..vocabulary import Embedding, Vocabulary
from .recognising import DATE, mostly, opaque_kind, sample_of
from .tokens import Texts, Tokens, fit_vocabulary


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
    reads = "strings"

    def __init__(self, config: Config, infer: bool = True) -> None:
        super().__init__(config)
        self.infer, self.table = infer, Embedding(config.token_dim, std=0.05)
        self.resize("weight", config.token_dim, config.dim, std=config.token_dim**-0.5)
        self.adopt(TextStats(np.array(False), Vocabulary(buckets=np.array(64))))

    def adopt(self, stats: TextStats) -> None:
        self.stats = stats
        self.table.fit_to(stats.vocabulary)

    def survey(self, column: Strings, records: Array) -> Remark | None:
        is_dates = self.infer and mostly(sample_of(column), DATE)
        opaque = (
            self.infer and not is_dates and opaque_kind(column, records, self.label)
        )
        self.adopt(replace(self.stats, is_muted=np.array(bool(opaque))))
        if is_dates and self.scalar.meaning == "text":
            return (
                "holds times as text; to read them as such, compile with",
                "timestamp",
            )
        return (f"looks like {opaque}, {TO_READ}", "text") if opaque else None

    def calibrate(self, column: Strings, scope: Scope) -> None:
        old, weight = self.stats.vocabulary, self.table.weight
        new = fit_vocabulary(self._unless_muted(column), self.config.token_buckets)
        self.adopt(replace(self.stats, vocabulary=new))
        self.table.carry_over(weight, new.rows_in(old))

    def prepare(self, column: Strings, scope: Scope) -> Texts:
        return Texts(self._unless_muted(column), self.stats.vocabulary)

    def _unless_muted(self, column: Strings) -> Strings:
        if not self.stats.is_muted:
            return column
        marks = Strings.of([b"", b"*"]).take((column.lengths > 0).astype(np.int64))
        return replace(marks, present=column.present)

    def forward(self, texts: Tokens) -> Tensor:
        if self not in texts.vectors:
            texts.vectors[self] = self.table.sums(*texts[:3]) @ self.weight
        vectors = texts.vectors[self].index_select(0, texts.text_of_row)
        # The pieces of a short value stand in for each other, so all go together.
        return self.table.dropped(vectors, texts.wholes, texts.text_of_row)
