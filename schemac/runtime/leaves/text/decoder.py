"""A string is predicted as a whole, and if it has many values, by its words too."""

from typing import Any

import numpy as np

from ...data.columns import Array, Strings, offsets_of, owners_of
from ...kernels.text import WORD_BYTES
from ..base import Scope
from ..decoder import Aspect, Hides
from ..number import decoder as number
from ..time import decoder as time
from . import pieces

# A value with this many words has enough for two views of it.
_FEWEST_WORDS, _PHRASE = 8, 2


class Decoder(time.Decoder):
    def aspects(self, column: Any, scope: Scope) -> list[str]:
        stats = self.leaf.stats
        if scope.times is not None:
            return super().aspects(column, scope)
        if stats.is_muted:
            return ["present"]
        is_varied = (
            len(stats.vocabulary.counts) > 0 and self.leaf.scalar.meaning == "text"
        )
        own = ["value", *["length", "words"] * is_varied]
        return ["number"] if stats.holds else own

    def present(self, column: Any, scope: Scope) -> Aspect:
        if scope.times is not None:
            return super().present(column, scope)
        return Aspect((column.lengths > 0) * 1.0, np.arange(len(column)))

    def number(self, column: Any, scope: Scope) -> Aspect:
        return number.Decoder(self.leaf.second).value(column, scope)

    def origin(self) -> float:
        return number.Decoder(self.leaf.second).origin()

    def length(self, column: Strings, scope: Scope) -> Aspect:
        return Aspect.where_known(np.where(column.lengths, column.lengths, np.nan))

    def words(self, column: Strings, scope: Scope) -> Aspect:
        offsets, hashes = pieces(column, 0)
        is_word = np.ones(len(hashes), bool)
        is_word[offsets[:-1]] = False
        return Aspect(hashes[is_word], owners_of(offsets)[is_word])

    def divide(self, column: Strings, hides: Hides) -> tuple[Any, Array]:
        if self.leaf.second or not len(self.leaf.stats.vocabulary.counts):
            return super().divide(column, hides)
        column = column.take(np.arange(len(column)), longest=WORD_BYTES)
        owners = owners_of(column.offsets)
        spaces = offsets_of(column.data == ord(" "))
        is_long = np.diff(spaces[column.offsets]) >= _FEWEST_WORDS - 1
        phrases = (spaces[:-1] - spaces[column.offsets[owners]]) // _PHRASE
        is_first = np.diff(phrases + (owners << 32), prepend=-1) != 0
        is_hidden = hides(owners[is_first], phrases[is_first])[is_first.cumsum() - 1]
        kept = ~(is_hidden & is_long[owners])
        offsets = offsets_of(kept)[column.offsets]
        return Strings(offsets, column.data[kept], present=column.present), is_long
