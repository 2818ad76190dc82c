"""How unexpected each cell of an example is, given the rest of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from ...data.batch import Examples
from ...data.columns import Array, batches, renumber
from ...model import BaseModel
from ...nn.inference import evaluating
from ...nn.preparing import Masked
from ..train.places import mixed
from .cells import COUNT
from .classes import Choices
from .decoders import Decoders, Hidden
from .views import Folds

# Before each is repeated for every fold.
_EXAMPLES_AT_ONCE, _ROWS_AT_ONCE = 256, 8192


class Surprises(NamedTuple):
    """For one output: the most surprising cell of each example in each slot."""

    hidden: Hidden
    examples: Array
    # In nats. An ordinary cell has about zero.
    sizes: Array
    # How ill all the slot's cells fit the example. They count by their number's root.
    misfits: Array
    # The log probabilities that the decoders gave each one's classes.
    log_shares: Array


@dataclass(frozen=True)
class Lot:
    """Some adjacent examples."""

    masked: Masked
    surprises: list[Surprises]

    def __len__(self) -> int:
        return len(self.masked.forest) // Folds.count

    def measures(self) -> Array:
        """(examples, 2). One shows many small misfits, and the other a gross one."""
        totals = np.zeros((len(self), 2))
        for each in self.surprises:
            own = np.stack([each.misfits, each.sizes.clip(0) ** 2], axis=1)
            np.add.at(totals, each.examples, own)
        totals[:, 1] **= 0.5
        return totals


def lots_of(model: BaseModel, decoders: Decoders, examples: Examples) -> Iterator[Lot]:
    for places in batches(np.arange(len(examples)), _EXAMPLES_AT_ONCE):
        rows = sum(len(each.rows) for each in examples.forest.walk(places))
        for some in np.array_split(places, rows // _ROWS_AT_ONCE + 1):
            if len(some):
                yield _lot(model, decoders, examples.view(np.tile(some, Folds.count)))


@torch.no_grad()
def _lot(model: BaseModel, decoders: Decoders, repeated: Examples) -> Lot:
    masked, count = model.masked(repeated), len(repeated) // Folds.count
    view, hidden = decoders.hide(masked, Folds(count))
    with evaluating([model.network]):
        embedded = view.embed(model.network)
    found = []
    for group, log_shares, rows in decoders(embedded, hidden):
        guesses = log_shares.cpu().numpy()
        entropies, ends = _entropy(guesses), np.cumsum([len(e.slots) for e in group])
        for each, own in zip(group, np.split(rows, ends[:-1]), strict=True):
            sizes, misfits = _sizes(each, -guesses[own, each.classes], entropies[own])
            examples = each.records % count
            sizes[~_is_better_informed(each, count, entropies[own])] = -np.inf
            order = np.lexsort((-sizes, keys := (examples << 16) + each.slots))
            starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
            counts, tops = np.diff(starts, append=len(order)), order[starts]
            counts *= 1 if each.output.aspect == COUNT else Folds.deals
            misfits = np.add.reduceat(misfits[order], starts) / np.sqrt(counts)
            parts = examples[tops], sizes[tops], misfits, guesses[own[tops]]
            found.append(Surprises(each.where(tops), *parts))
    return Lot(masked, found)


def _is_better_informed(hidden: Hidden, count: int, entropies: Array) -> Array:
    """A cell is hidden once in each deal. Which time left less doubt about it?"""
    owners, cells = hidden.source.scope.record, hidden.cells
    order = np.argsort(owners, kind="stable")
    within = np.empty_like(order)
    within[order] = np.arange(len(order)) - np.searchsorted(
        owners[order], owners[order]
    )
    rows = within[cells.rows] * count + hidden.records % count
    firsts, codes = renumber(mixed(rows.astype(np.uint64)).view(np.int64) + cells.units)
    np.minimum.at(lowest := np.full(len(firsts), np.inf), codes, entropies)
    return np.asarray(entropies == lowest[codes])


def _sizes(hidden: Hidden, losses: Array, entropies: Array) -> tuple[Array, Array]:
    """Each cell's surprise, and its misfit."""
    table, values, slots = hidden.output.table, hidden.cells.values, hidden.slots
    usual = _entropy(table.log_shares)[slots].astype(np.float64)
    # One wrong value makes others look wrong too, so its own rarity counts for half.
    rarity = -table.log_shares[slots, hidden.classes] - usual
    sizes, misfits = (losses - entropies + rarity) / 2, losses - usual
    if isinstance(table, Choices):
        return sizes, misfits
    # A bin says little of how far out a value is, least of all if training had some
    # such values too.
    far, beyond = (table.excess(values, slots, tail) for tail in (0.05, 0))
    return sizes + far + 2 * beyond, misfits + 2 * (far + beyond)


def _entropy(log_shares: Array) -> Array:
    return np.asarray(-(np.exp(log_shares) * log_shares).sum(1))
