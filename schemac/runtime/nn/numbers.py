"""Leaves that read quantities: numbers, times and vectors."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..arrays import Array, positions_in
from ..columns import Column, Lists
from ..config import Config
from ..errors import DataError
from ..features import recognising, times
from ..features.categories import Vocabulary
from ..features.numbers import Scale, as_floats, codes_of, fit_codes, origin_of
from ..features.scope import Scope
from ..scalars import NANOSECONDS
from .field import FIELD_STD, FieldEncoder, Remark
from .prepared import Bundle, Dense
from .product import Part, Term
from .tables import Table

# What a long vector of few examples loses at each step.
_VECTOR_DROPOUT = 0.4


class Projected(FieldEncoder):
    """A leaf whose features are a short row of floats."""

    weight: nn.Parameter

    def set_width(self, width: int) -> None:
        self.resize("weight", width, self.config.dim, std=FIELD_STD / width**0.5)


@dataclass(frozen=True)
class NumberStats:
    # Whether the values are identifiers, of which only the presence is read.
    is_muted: Array
    # For epoch times, the nanoseconds in their unit; otherwise 0.
    step: Array
    origin: Array
    scale: Scale
    codes: Vocabulary
    clock: times.Clock


class NumberInputs(NamedTuple):
    features: Tensor  # (rows, width)
    contexts: Tensor | None = None  # (rows,)
    codes: Tensor | None = None  # (rows,)


class Number(Projected):
    """A damped standard score, a ramp across each quantile bin, and frequent codes.

    With `infer`, values that are plainly epoch times or identifiers are read as such.
    """

    stats: NumberStats
    # Under several keys or fields, a number means something else in each.
    gains: nn.Parameter

    def __init__(self, config: Config, infer: bool = True) -> None:
        super().__init__(config)
        self.infer = infer
        self.codes = Table(config.dim)
        self.gains = nn.Parameter(torch.ones(0, config.dim))
        no, zero = np.array(False), np.array(0)
        codes = Vocabulary(buckets=np.array(1))
        self.adopt(NumberStats(no, zero, np.array(0.0), Scale(), codes, times.Clock()))

    def adopt(self, stats: NumberStats) -> None:
        self.stats = stats
        self.set_width(stats.clock.width if stats.step else stats.scale.width)
        self.codes.fit_to(stats.codes if len(stats.codes.keys) else None)
        contexts = len(stats.scale.contexts)
        self.resize("gains", contexts if contexts > 1 else 0, self.config.dim, std=1)

    def survey(self, column: Column, records: Array) -> Remark | None:
        if not self.infer:
            return None
        unit = recognising.epoch_unit(column, self.label)
        is_muted = not unit and recognising.is_serial(column, records, self.label)
        step = np.array(NANOSECONDS[unit] if unit else 0)
        self.adopt(replace(self.stats, is_muted=np.array(is_muted), step=step))
        if unit:
            finding = f"is read as a time, in {unit} since 1970"
            return Remark(finding, "if it is none, compile with", "number")
        if is_muted:
            finding = "looks like an identifier, so it is muted"
            return Remark(finding, "to read it anyway, compile with", "number")
        return None

    def instants(self, column: Column) -> Array | None:
        step = int(self.stats.step)
        return times.epoch_instants(column, step) if step else None

    def calibrate(self, column: Column, scope: Scope) -> None:
        old, codes, bins = self.stats, self.codes.weight, self.config.bins
        new = replace(old, scale=Scale(), codes=Vocabulary(buckets=np.array(1)))
        if scope.times is not None:
            new = replace(new, clock=times.Clock.fit(scope, bins))
        elif not old.is_muted:
            origin = origin_of(column)
            seen = as_floats(column, self.scalar, origin), column.mask(), scope.context
            scale, vocabulary = Scale.fit(*seen, bins), fit_codes(*seen, bins)
            new = replace(new, origin=np.array(origin), scale=scale, codes=vocabulary)
        self.adopt(new)
        self.codes.carry_over(codes, new.codes.rows_in(old.codes))

    def prepare(self, column: Column, scope: Scope) -> Bundle[NumberInputs]:
        stats, contexts, codes = self.stats, None, None
        if scope.times is not None:
            return Bundle(NumberInputs, Dense(stats.clock.features(scope)))
        values = as_floats(column, self.scalar, float(stats.origin))
        if stats.is_muted:
            values = np.zeros_like(values)
        present = column.present
        features = stats.scale.features(values, present, scope.context)
        if len(stats.scale.contexts) > 1:
            contexts = Dense(1 + positions_in(stats.scale.contexts, scope.context))
        if len(stats.codes.keys):
            rows = stats.codes.rows(codes_of(values, scope.context))
            codes = Dense(rows if present is None else rows * present)
        return Bundle(NumberInputs, Dense(features), contexts, codes)

    def forward(self, inputs: NumberInputs) -> Part:
        part: Term | Tensor = Term(inputs.features, self.weight)
        if inputs.contexts is not None:
            # The first row is for contexts that calibration did not see.
            gains = F.pad(self.gains, (0, 0, 1, 0), value=1)
            projected = inputs.features.to(self.weight.dtype) @ self.weight
            part = projected * gains.index_select(0, inputs.contexts)
        return part if inputs.codes is None else [part, self.codes(inputs.codes)]


class Time(Projected):
    """Hour, weekday and season; age within the example; time since a sibling."""

    stats: times.Clock

    def __init__(self, config: Config, unit: str | None = None) -> None:
        super().__init__(config)
        self.unit = unit
        self.adopt(times.Clock())

    def adopt(self, stats: times.Clock) -> None:
        self.stats = stats
        self.set_width(stats.width)

    def instants(self, column: Column) -> Array:
        return times.without_placeholders(
            times.instants(column, self.scalar, self.unit)
        )

    def calibrate(self, column: Column, scope: Scope) -> None:
        self.adopt(times.Clock.fit(scope, self.config.bins))

    def prepare(self, column: Column, scope: Scope) -> Dense:
        return Dense(self.stats.features(scope))

    def forward(self, features: Tensor) -> Term:
        return Term(features, self.weight)


@dataclass(frozen=True)
class VectorStats:
    centres: Array
    spreads: Array
    # The share of positions that training drops, lest it learn few examples by heart.
    dropout: Array


class Vector(Projected):
    """A list of numbers whose positions mean something. An empty one is absent."""

    stats: VectorStats

    def __init__(self, config: Config, length: int) -> None:
        super().__init__(config)
        self.length = length
        self.stats = VectorStats(np.zeros(length), np.ones(length), np.array(0.0))
        self.set_width(length + 1)

    def calibrate(self, column: Column, scope: Scope) -> None:
        matrix, filled = self.matrix(column)
        values = np.ma.masked_invalid(matrix.clip(-1e150, 1e150))
        if values.count():
            centres, spreads = values.mean(0).filled(0), values.std(0).filled(0)
            examples = len(np.unique(scope.record[filled]))
            dropout = _VECTOR_DROPOUT * self.length / (self.length + 32 + examples / 10)
            spreads = np.where(spreads > 0, spreads, 1)
            self.adopt(VectorStats(centres, spreads, np.array(dropout)))

    def prepare(self, column: Column, scope: Scope) -> Dense:
        values, filled = self.matrix(column)
        scores = (values.clip(-1e150, 1e150) - self.stats.centres) / self.stats.spreads
        features = np.zeros((len(column), self.length + 1), np.float32)
        features[filled, :-1] = np.nan_to_num(scores).clip(-5, 5)
        features[:, -1] = ~filled
        return Dense(features)

    def forward(self, features: Tensor) -> Term:
        rate = float(self.stats.dropout)
        return Term(F.dropout(features, rate, self.regularises), self.weight)

    def matrix(self, column: Column) -> tuple[Array, Array]:
        """The vectors that are there, and which rows have one."""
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
