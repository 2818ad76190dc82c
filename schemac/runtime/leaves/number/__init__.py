"""Quantities, and the codes and epoch times that are stored like them."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...data.columns import Array, positions_in
from ...data.conversions import NO_TIME, as_floats, scaled
from ...schema.config import Config
from ...schema.scalars import NANOSECONDS
from ..base import Dense, Device, Features, FieldEncoder, Part, Remark, Scope, Term
from ..noticing import TIME_WORDS, TO_READ, epoch_unit, is_serial, is_shared, words_of
from ..scale import Scale
from ..time import Clock, without_placeholders
from ..vocabulary import Embedding, Vocabulary

# A whole number has a vector of its own if it was seen this often.
_FEWEST_FOR_CODE, _MOST_CODES = 8, 4096


class NumberStats(NamedTuple):
    # Whether the values are identifiers, of which only the presence is read.
    is_muted: Array = np.array(False)
    # For epoch times, the nanoseconds in their unit; otherwise 0.
    step: Array = np.array(0, np.int64)
    # Where to measure from, so that large integers keep their last digits.
    origin: Array = np.array(0.0)
    scale: Scale = Scale()
    codes: Vocabulary = Vocabulary()
    clock: Clock = Clock()


class NumberInputs(NamedTuple):
    features: Tensor  # (rows, width)
    contexts: Tensor | None = None  # (rows,)
    codes: Tensor | None = None  # (rows,)


class NumberFeatures(Features):
    def __init__(self, device: torch.device, *parts: Array | None) -> None:
        self.parts = [each if each is None else Dense(each, device) for each in parts]

    def select(self, rows: Array, device: Device) -> NumberInputs:
        parts: list[Any] = [each and each.select(rows, device) for each in self.parts]
        return NumberInputs(*parts)


class Number(FieldEncoder):
    """A damped standard score, a ramp across each quantile bin, and frequent codes.

    With `infer`, values that are plainly epoch times or identifiers are read as such.
    """

    stats: NumberStats
    outputs = "weight", "codes.weight"

    def __init__(self, config: Config, infer: bool = True) -> None:
        super().__init__(config)
        self.infer, self.codes = infer, Embedding(config.dim)
        # Under several keys or fields, a number means something else in each.
        self.gains = nn.Parameter(torch.ones(0, config.dim))
        self.adopt(NumberStats())

    def adopt(self, stats: NumberStats) -> None:
        self.stats, contexts = stats, len(stats.scale.contexts)
        self.set_width(stats.clock.width if stats.step else stats.scale.width)
        self.codes.fit_to(stats.codes if len(stats.codes.keys) else None)
        self.resize("gains", contexts if contexts > 1 else 0, self.config.dim, std=1)

    def survey(self, column: Any, records: Array) -> Remark | None:
        if not (self.infer and self.scalar.dtype) or self.scalar.paired:
            return None
        values, records = column.values[column.mask()], records[column.mask()]
        unit = epoch_unit(values, self.label)
        is_muted = np.array(not unit and is_serial(values, records, self.label))
        step = np.array(NANOSECONDS[unit] if unit else 0)
        self.adopt(self.stats._replace(is_muted=is_muted, step=step))
        if unit:
            finding = f"is read as a time, in {unit} since 1970"
            return f"{finding}; if it is none, compile with", "number"
        return (f"looks like an identifier, {TO_READ}", "number") if is_muted else None

    def instants(self, column: Any) -> Array | None:
        if not self.stats.step:
            return None
        times = without_placeholders(scaled(column.values, int(self.stats.step)))
        # Zero or less means unset, and an absent value holds zero.
        return np.where(column.values > 0, times, NO_TIME)

    def calibrate(self, column: Any, scope: Scope) -> None:
        old, codes, bins = self.stats, self.codes.weight, self.config.bins
        new = old._replace(scale=Scale(), codes=Vocabulary())
        if scope.times is not None:
            # Unless its name speaks of time, it may as well be an amount.
            is_named = bool(TIME_WORDS.search(words_of(self.label)))
            new = new._replace(clock=Clock.fit(scope, bins, not is_named))
        elif not old.is_muted:
            origin = self._origin(column)
            seen = as_floats(column, self.scalar, origin), column.mask(), scope
            scale, vocabulary = Scale.fit(*seen, bins), fit_codes(*seen, bins)
            new = new._replace(origin=np.array(origin), scale=scale, codes=vocabulary)
        self.adopt(new)
        self.codes.carry_over(codes, new.codes.rows_in(old.codes))

    def _origin(self, column: Any) -> float:
        is_long = self.scalar.dtype in ("int64", "uint64") and not self.scalar.paired
        if not (is_long and len(values := column.values[column.mask()])):
            return 0.0
        low, high = int(values.min()), int(values.max())
        is_far_and_narrow = 2 * (high - low) < 2**53 <= max(high, -low)
        return float(low >> 32 << 32) if is_far_and_narrow else 0.0

    def prepare(self, column: Any, scope: Scope) -> NumberFeatures:
        stats, context = self.stats, scope.context
        if scope.times is not None:
            return NumberFeatures(scope.device, stats.clock.features(scope))
        values = as_floats(column, self.scalar, float(stats.origin))
        values = np.zeros_like(values) if stats.is_muted else values
        features = stats.scale.features(values, column.present, context)
        contexts = codes = None
        if len(stats.scale.contexts) > 1:
            contexts = 1 + positions_in(stats.scale.contexts, context)
        if len(stats.codes.keys):
            codes = stats.codes.rows(codes_of(values, context), column.present)
        return NumberFeatures(scope.device, features, contexts, codes)

    def measures(self, column: Any, scope: Scope) -> dict[str, Array]:
        if scope.times is not None:
            return self.stats.clock.measures(scope)
        values = as_floats(column, self.scalar, float(self.stats.origin))
        values = np.zeros_like(values) if self.stats.is_muted else values
        return {"value": column.or_nan(np.maximum(np.minimum(values, 1e30), -1e30))}

    def forward(self, inputs: NumberInputs) -> Part:
        part: Term | Tensor = Term(inputs.features, self.weight)
        if inputs.contexts is not None:
            # The first row is for contexts that calibration did not see.
            gains = F.pad(self.gains, (0, 0, 1, 0), value=1)
            projected = inputs.features.to(self.weight.dtype) @ self.weight
            part = projected * gains.index_select(0, inputs.contexts)
        return part if inputs.codes is None else [part, self.codes(inputs.codes)]


def codes_of(values: Array, contexts: Array) -> Array:
    """A key for each value in its context."""
    return (values + 0.0).view(np.int64) ^ contexts


def fit_codes(values: Array, present: Array, scope: Scope, bins: int) -> Vocabulary:
    """Whole numbers that recur may be codes, whose order means nothing."""
    usable, contexts = present & np.isfinite(values), scope.context
    is_whole = usable & (values == np.floor(values))
    # Where fractions occur too, the whole values are amounts like any other.
    is_whole &= ~np.isin(contexts, np.unique(contexts[usable & ~is_whole]))
    codes = codes_of(values, contexts)[is_whole]
    keys, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
    # Where there are few values, the ramps already tell them all apart.
    owners = np.unique(contexts[is_whole][firsts], return_inverse=True)[1]
    is_varied = np.bincount(owners)[owners] > bins + 1
    # Where nearly every value recurs, new data will have the rarer ones too.
    is_closed = counts[is_varied & (counts == 1)].sum() < 0.15 * counts[is_varied].sum()
    is_code = is_varied & (counts >= (2 if is_closed else _FEWEST_FOR_CODE))
    is_code &= is_shared(codes, scope.record[is_whole])[firsts]
    if counts[is_code].sum() <= counts[is_varied].sum() / 2:
        return Vocabulary()
    found = Vocabulary.fit(keys[is_code], counts[is_code], _MOST_CODES)
    return found.counting(found.rows(keys), counts)
