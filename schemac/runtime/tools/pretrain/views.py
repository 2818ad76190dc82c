"""Examples with parts hidden, as the network takes them."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...data.columns import Array, Lists, offsets_of, owners_of
from ...leaves.base import on
from ...nn.inputs import Groups, Inputs
from ...nn.network import encoders_of, nothing_for
from ...nn.preparing import Masked, Prepared
from ...schema.tables import Field, Type
from ..train.places import places_of
from .cells import Source

_FOLDS = 3
# In training: the least that a half hides, and how many hide whole fields too.
_LEAST, _WHOLES = 0.3, 0.2


class Masks:
    """What each example hides. A unit is a number for some cells that go together."""

    def of_parts(self, records: Array, units: Array) -> Array:
        raise NotImplementedError

    def of_wholes(self, records: Array, units: Array) -> Array:
        """For a list or a nested record, all at once."""
        raise NotImplementedError


class Halves(Masks):
    """For examples that come twice over: each hides what its twin shows."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self._salts = np.tile(rng.integers(2**62, size=count), 2)
        self._shares = np.tile(rng.uniform(_LEAST, 0.5, count), 2)
        self._is_second = np.arange(2 * count) >= count
        self._has_wholes = rng.random(2 * count) < _WHOLES

    def of_parts(self, records: Array, units: Array) -> Array:
        places = places_of(units + self._salts[records])
        return np.asarray((places < self._shares[records]) ^ self._is_second[records])

    def of_wholes(self, records: Array, units: Array) -> Array:
        places = places_of(units - self._salts[records])
        return np.asarray(self._has_wholes[records] & (places < 1 / _FOLDS))


class Folds(Masks):
    """For examples that come `count` times. A copy hides a third of the units.

    Parts are dealt twice, so that few of them are always hidden together.
    """

    deals, count = 2, 3 * _FOLDS

    def __init__(self, examples: int) -> None:
        self._deals, self._folds = np.divmod(
            np.arange(self.count).repeat(examples), _FOLDS
        )

    def of_parts(self, records: Array, units: Array) -> Array:
        deals = self._deals[records]
        folds = (units % _FOLDS + deals * (units // _FOLDS % _FOLDS)) % _FOLDS
        return np.asarray((deals < self.deals) & (folds == self._folds[records]))

    def of_wholes(self, records: Array, units: Array) -> Array:
        is_hidden = units % _FOLDS == self._folds[records]
        return np.asarray((self._deals[records] == self.deals) & is_hidden)


class Embedded(NamedTuple):
    """The embeddings of the rows of all types, in one table."""

    rows: Tensor
    # Where each type's rows start; and for each row, its holder and its example.
    starts: Mapping[Type, int]
    parents: Array
    roots: Array
    examples: Tensor


class View:
    """Hidden values become absent. Hidden records are only cut from their holders, so
    that their own fields can still be predicted."""

    def __init__(self, masked: Masked, masks: Masks) -> None:
        self._masked, self.masks = copy.copy(masked), masks
        self._masked.columns = dict(masked.columns)
        self._kept: dict[Field, Array] = {}

    def hide(self, source: Source, number: int) -> Array:
        """Returns which of its values show in part, and so are not to be predicted."""
        (records, contexts), masks = source.scope[:2], self.masks
        column, values, decoder = source.column, source.values, source.decoder
        is_random = isinstance(masks, Halves)
        is_divided = np.zeros(len(values), bool)

        def hides(rows: Array, parts: Array) -> Array:
            return masks.of_parts(records[rows], contexts[rows] + parts + number)

        if decoder and not source.has_items:
            if is_random:
                column, is_divided = decoder.divide(column, hides)
            column = decoder.hide(column, lambda r, p: hides(r, p) & ~is_divided[r])
        if source.is_holder:
            owners = owners_of(column.offsets)
            kept = ~masks.of_wholes(records, contexts + number)[owners]
            if source.has_items:
                kept &= ~hides(owners, source.keys)
            elif is_random and source.field.child and source.field.repeated:
                places = np.arange(len(owners)) - column.offsets[owners]
                kept &= ~hides(owners, places + 1) | (column.lengths == 1)[owners]
            if source.field.child:
                self._kept[source.field] = kept
                return is_divided
            items = column.items.take(np.flatnonzero(kept))
            column = Lists(
                offsets_of(kept)[column.offsets], items, present=column.present
            )
        self._masked.columns[source.field] = column
        return is_divided

    def embed(self, network: nn.Module) -> Embedded:
        masked, nothing = self._masked, nothing_for(network)
        device, forest = nothing.device, masked.forest
        inputs = Prepared(masked).select(None, device, nothing)
        starts = dict(
            zip(forest.schema.types.values(), offsets_of(forest.sizes), strict=False)
        )
        parents, roots = np.tile(np.arange(forest.sizes.sum()), (2, 1))
        for type_, level, rows, branches in masked.visits:
            for field, (links, start, _) in branches.items():
                assert field.child is not None
                held = starts[field.child] + links.rows
                parents[held] = (starts[type_] + rows).repeat(links.lengths)
                roots[held] = roots[parents[held]]
                if field in self._kept:
                    kept = replace(masked.columns[field], rows=self._kept[field])
                    groups = _without(links, kept.take(rows).rows, start, device)
                    setattr(inputs.parts[type_, level], field.attribute, groups)
        with _recording(network, inputs) as outputs:
            examples = network(inputs)
        order = np.concatenate(
            [starts[each.type] + each.rows for each in masked.visits]
        )
        visited = [outputs[inputs.parts[each[:2]]] for each in masked.visits]
        table = nothing.new_zeros(len(parents), nothing.shape[1])
        table = table.index_copy(0, on(device, order), torch.cat(visited))
        return Embedded(table, starts, parents, roots, examples)


def _without(links: Any, kept: Array, start: int, device: torch.device) -> Groups:
    offsets = offsets_of(kept)[links.offsets]
    lengths = np.diff(offsets)
    # A joined bag also counts the rows that it has no room for.
    counts = links.counts * lengths / np.maximum(links.lengths, 1)
    rest: Any = SimpleNamespace(
        offsets=offsets, lengths=lengths, present=links.present, counts=counts
    )
    return Groups.of(rest, on(device, start + np.flatnonzero(kept)), device)


@contextmanager
def _recording(network: nn.Module, inputs: Inputs) -> Iterator[dict[object, Tensor]]:
    """What each encoder gives, by the rows that it was given."""
    outputs: dict[object, Tensor] = {}

    def record(_: nn.Module, arguments: Sequence[Any], output: Tensor) -> None:
        outputs[arguments[0]] = output

    encoders = encoders_of(network, inputs.schema).values()
    hooks = [each.register_forward_hook(record) for each in encoders]
    try:
        yield outputs
    finally:
        for each in hooks:
            each.remove()
