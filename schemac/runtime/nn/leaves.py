"""Leaves: one module for each way of reading a scalar field."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..arrays import Array
from ..columns import Column, Lists, Strings
from ..errors import DataError
from ..features import text, times
from ..features.categories import ABSENT, Vocabulary, all_symbols, keys_of
from ..features.numbers import Scale, as_floats, origin_of
from ..features.scope import NO_TIME, Scope
from ..scalars import Scalar
from ..schema import Field
from .calibrated import Calibrated
from .config import Config
from .prepared import Dense, PreparedColumn, Texts, Tokens
from .product import Term

# The starting size of a field's contribution to its product.
FIELD_STD = 0.2
_TOKEN_STD = 0.02


class FieldEncoder(Calibrated, ABC):
    """Turns a field's column into features, and those into its part of a product."""

    label: str
    scalar: Scalar

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config

    def bind(self, field: Field) -> None:
        self.label = field.label
        if field.scalar:
            self.scalar = field.scalar

    def describe(self) -> str:
        """How the field is read, as a checkpoint records it."""
        return type(self).__name__

    def instants(self, column: Column) -> Array | None:
        """For a field of times, each value's; they anchor the record's other times."""
        return None

    @abstractmethod
    def calibrate(self, column: Column, scope: Scope) -> None: ...

    @abstractmethod
    def prepare(self, column: Column, scope: Scope) -> PreparedColumn: ...


class Projected(FieldEncoder):
    """A leaf whose features are a short row of floats."""

    weight: nn.Parameter

    def set_width(self, width: int) -> None:
        self.resize("weight", width, self.config.dim, std=FIELD_STD / width**0.5)

    def forward(self, features: Tensor) -> Term:
        return Term(features, self.weight)


@dataclass(frozen=True)
class NumberStats:
    origin: Array
    scale: Scale


class Number(Projected):
    """A standard score with damped tails, and a ramp across each quantile bin."""

    stats: NumberStats

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.adopt(NumberStats(np.array(0.0), Scale()))

    def adopt(self, stats: NumberStats) -> None:
        self.stats = stats
        self.set_width(stats.scale.width)

    def calibrate(self, column: Column, scope: Scope) -> None:
        origin = origin_of(column)
        values = as_floats(column, self.scalar, origin)
        scale = Scale.fit(values, column.mask(), scope.context, self.config.bins)
        self.adopt(NumberStats(np.array(origin), scale))

    def prepare(self, column: Column, scope: Scope) -> Dense:
        values = as_floats(column, self.scalar, float(self.stats.origin))
        features = self.stats.scale.features(values, column.mask(), scope.context)
        return Dense(torch.from_numpy(features))


@dataclass(frozen=True)
class TimeStats:
    recency: Scale
    elapsed: Scale


class Time(Projected):
    """Hour, weekday and season; age within the record; time since the row's first."""

    stats: TimeStats

    def __init__(self, config: Config, unit: str | None = None) -> None:
        super().__init__(config)
        self.unit = unit
        self.adopt(TimeStats(Scale(), Scale()))

    def adopt(self, stats: TimeStats) -> None:
        self.stats = stats
        self.set_width(times.CYCLES + stats.recency.width + stats.elapsed.width)

    def describe(self) -> str:
        return f"Time:{self.unit}" if self.unit else "Time"

    def instants(self, column: Column) -> Array:
        return times.instants(column, self.scalar, self.unit)

    def calibrate(self, column: Column, scope: Scope) -> None:
        instants = self.instants(column)
        scales = [
            Scale.fit(gap, instants != NO_TIME, scope.context, self.config.bins)
            for gap in _gaps(instants, scope)
        ]
        self.adopt(TimeStats(*scales))

    def prepare(self, column: Column, scope: Scope) -> Dense:
        instants = self.instants(column)
        recency, elapsed = _gaps(instants, scope)
        known = instants != NO_TIME
        parts = [
            times.cycles(instants),
            self.stats.recency.features(recency, known, scope.context),
            self.stats.elapsed.features(elapsed, known, scope.context),
        ]
        return Dense(torch.from_numpy(np.concatenate(parts, axis=1)))


def _gaps(instants: Array, scope: Scope) -> tuple[Array, Array]:
    earliest = instants if scope.earliest is None else scope.earliest
    recency = times.seconds_between(instants, scope.latest[scope.record])
    return recency, times.seconds_between(earliest, instants)


@dataclass(frozen=True)
class VectorStats:
    centres: Array
    spreads: Array


class Vector(Projected):
    """A list of numbers whose positions mean something. An empty one is absent."""

    stats: VectorStats

    def __init__(self, config: Config, length: int) -> None:
        super().__init__(config)
        self.length = length
        self.stats = VectorStats(np.zeros(length), np.ones(length))
        self.set_width(length + 1)

    def calibrate(self, column: Column, scope: Scope) -> None:
        values = np.ma.masked_invalid(self._matrix(column)[0].clip(-1e150, 1e150))
        if values.count():
            centres, spreads = values.mean(0).filled(0), values.std(0).filled(0)
            self.adopt(VectorStats(centres, np.where(spreads > 0, spreads, 1)))

    def prepare(self, column: Column, scope: Scope) -> Dense:
        values, filled = self._matrix(column)
        scores = (values.clip(-1e150, 1e150) - self.stats.centres) / self.stats.spreads
        features = np.zeros((len(column), self.length + 1), np.float32)
        features[filled, :-1] = np.nan_to_num(scores).clip(-5, 5)
        features[:, -1] = ~filled
        return Dense(torch.from_numpy(features))

    def _matrix(self, column: Column) -> tuple[Array, Array]:
        assert isinstance(column, Lists)
        lengths = column.lengths
        wrong = lengths[(lengths != self.length) & (lengths != 0)]
        if len(wrong):
            reason = (
                f"compiled as vector:{self.length}, but a list has {wrong[0]} items"
            )
            raise DataError(reason, path=self.label)
        values = as_floats(column.items, self.scalar)
        values[~column.items.mask()] = np.nan
        return values.reshape(-1, self.length), lengths > 0


class Category(FieldEncoder):
    """A learned vector for each flag, enum value or frequent code."""

    stats: Vocabulary
    weight: nn.Parameter
    # Up to here, one-hot features in the product's matrix are faster than a look-up.
    _MOST_ONE_HOT = 32
    _MOST_KEYS = 65_536

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.adopt(Vocabulary())

    def bind(self, field: Field) -> None:
        super().bind(field)
        if (symbols := all_symbols(self.scalar)) is not None:
            self.adopt(
                Vocabulary(np.unique(keys_of(symbols, self.scalar)), np.array(1))
            )
        elif self.scalar.meaning == "flag":
            self.adopt(Vocabulary(np.arange(2), np.array(1)))

    def adopt(self, stats: Vocabulary) -> None:
        self.stats = stats
        self.resize("weight", len(stats), self.config.dim, std=FIELD_STD)

    def calibrate(self, column: Column, scope: Scope) -> None:
        if self.scalar.meaning not in ("flag", "enum"):
            keys = keys_of(column, self.scalar)[column.mask()]
            distinct, counts = np.unique(keys, return_counts=True)
            old, weight = self.stats, self.weight
            self.adopt(Vocabulary.fit(distinct, counts, self._MOST_KEYS, buckets=1))
            self.keep_rows("weight", weight, self.stats.rows_in(old), FIELD_STD)

    def prepare(self, column: Column, scope: Scope) -> Dense:
        rows = self.stats.rows(keys_of(column, self.scalar))
        return Dense(torch.from_numpy(np.where(column.mask(), rows, ABSENT)))

    def forward(self, rows: Tensor) -> Term | Tensor:
        if len(self.weight) > self._MOST_ONE_HOT:
            return self.weight.index_select(0, rows)
        identity = torch.eye(len(self.weight), device=rows.device)
        return Term(identity.index_select(0, rows), self.weight)


class Text(FieldEncoder):
    """The sum of learned vectors for a value, its words and its trigrams."""

    stats: Vocabulary
    table: nn.Parameter
    weight: nn.Parameter

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        width = config.token_dim
        self.resize("weight", width, config.dim, std=1 / width**0.5)
        self.adopt(Vocabulary())

    def adopt(self, stats: Vocabulary) -> None:
        self.stats = stats
        self.resize("table", len(stats), self.config.token_dim, std=_TOKEN_STD)

    def calibrate(self, column: Column, scope: Scope) -> None:
        assert isinstance(column, Strings)
        old, table = self.stats, self.table
        self.adopt(text.fit_vocabulary(column, self.config.token_buckets))
        self.keep_rows("table", table, self.stats.rows_in(old), _TOKEN_STD)

    def prepare(self, column: Column, scope: Scope) -> Texts:
        assert isinstance(column, Strings)
        codes, offsets, tokens = text.tokenize(column, self.stats)
        return Texts(codes, offsets, Dense(torch.from_numpy(tokens)))

    def forward(self, texts: Tokens) -> Term:
        sums = F.embedding_bag(
            texts.tokens,
            self.table,
            texts.offsets,
            mode="sum",
            include_last_offset=True,
        )
        return Term(sums.index_select(0, texts.text_of_row), self.weight)
