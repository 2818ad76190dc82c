"""The layers that predict hidden cells from the embeddings around them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...data.columns import Array, join, renumber
from ...leaves.base import on
from ...nn.preparing import Masked
from ..train.places import mixed
from .cells import CHOSEN, COUNT, Cells, Source, sources_of
from .classes import WIDTH, Bins, Choices, slots_in
from .outputs import Output
from .views import Embedded, Masks, View

_STATE = 128


class Hidden(NamedTuple):
    """The cells of one output that a view hides."""

    output: Output
    source: Source
    cells: Cells
    # Each one's row in the output's table, and its class.
    slots: Array
    classes: Array

    @property
    def records(self) -> Array:
        return np.asarray(self.source.scope.record[self.cells.rows])

    def where(self, picks: Array) -> "Hidden":
        cells = Cells(*(each[picks] for each in self.cells))
        return Hidden(*self[:2], cells, self.slots[picks], self.classes[picks])

    def shared(self) -> tuple[Array, Array]:
        """Cells with one row and slot, such as a text's words, share a guess."""
        pairs = ((self.cells.rows << 16) + self.slots).astype(np.uint64)
        return renumber(mixed(pairs).view(np.int64))


class Guesses(NamedTuple):
    """For the cells of one or more outputs, which have the same classes."""

    hidden: list[Hidden]
    # The log probabilities of the classes, and which row of those each cell has.
    log_shares: Tensor
    rows: Array


class Decoders(nn.Module):
    """They start from each class's share in training, and learn what context adds."""

    def __init__(self, outputs: Sequence[Output], dim: int) -> None:
        super().__init__()
        self.outputs = outputs
        self._by_field: dict[str, list[Output]] = {}
        for each in outputs:
            self._by_field.setdefault(each.field, []).append(each)
        # It reads a row's embedding, its holder's and its example's.
        self.context = nn.Sequential(
            nn.Linear(3 * dim, _STATE), nn.GELU(), nn.Linear(_STATE, _STATE), nn.GELU()
        )
        # All amounts share one layer, which starts as waves across the bins.
        rates, phases = torch.rand(2, _STATE, 1)
        waves = torch.cos(rates**2 * torch.arange(WIDTH) + 2 * torch.pi * phases)
        self.bins = nn.Parameter(waves)
        # Each slot scales the state in its own way.
        starts = np.cumsum([0, *(len(each.table.log_shares) for each in outputs)])
        self._starts = dict(zip(outputs, starts, strict=False))
        self.gains = nn.Parameter(torch.zeros(starts[-1], _STATE))
        listed = [each for each in outputs if isinstance(each.table, Choices)]
        self._places = {each: place for place, each in enumerate(listed)}
        self.choices = nn.ParameterList(
            torch.zeros(_STATE, each.table.log_shares.shape[1]) for each in listed
        )
        # The log of the cosines' scale. It rises where halves are easy to match.
        self.sharpness = nn.Parameter(torch.tensor(5.0).log())

    def hide(self, masked: Masked, masks: Masks) -> tuple[View, list[Hidden]]:
        view, found = View(masked, masks), []
        for source in sources_of(masked):
            if not (outputs := self._by_field.get(source.name)):
                continue
            is_divided = view.hide(source, number := outputs[0].number)
            for output in outputs:
                cells = source.cells(output.aspect, output.usual)
                test = masks.of_wholes if output.aspect == COUNT else masks.of_parts
                picks = test(source.scope.record[cells.rows], cells.units + number)
                if is_divided.any() and output.aspect != CHOSEN:
                    picks &= ~is_divided[cells.places]
                if len(places := np.flatnonzero(picks)):
                    cells = Cells(*(each[places] for each in cells))
                    slots = slots_in(output.table, cells.contexts)
                    classes = output.table.classes(cells.values, slots)
                    found.append(Hidden(output, source, cells, slots, classes))
        return view, found

    def forward(self, embedded: Embedded, hidden: list[Hidden]) -> Iterator[Guesses]:
        table, device = embedded.rows.to(self.bins.dtype), embedded.rows.device
        around = (table[on(device, e)] for e in (embedded.parents, embedded.roots))
        states = self.context(torch.cat([table, *around], dim=1))
        binned = [each for each in hidden if isinstance(each.output.table, Bins)]
        listed = [[e] for e in hidden if isinstance(e.output.table, Choices)]
        groups = [binned] * bool(binned) + listed
        parts = [self._inputs(embedded, group) for group in groups]
        rows, slots, priors, places = zip(*parts, strict=True) if parts else [()] * 4
        # One lookup for all, as each would have a gradient as large as its table.
        states = states.index_select(0, on(device, join(rows)))
        gated = states * self.gains.index_select(0, on(device, join(slots)))
        sizes = list(map(len, rows))
        pairs = zip(states.split(sizes), gated.split(sizes), strict=True)
        for group, (state, own), prior, place in zip(
            groups, pairs, priors, places, strict=True
        ):
            if group is binned:
                logits = own @ self.bins
            else:
                logits = (state + own) @ self.choices[self._places[group[0].output]]
            yield Guesses(group, F.log_softmax(logits + on(device, prior), 1), place)

    def _inputs(self, embedded: Embedded, group: list[Hidden]) -> list[Array]:
        """Each guess's row of embeddings, slot and prior; and each cell's guess."""
        parts, count = [], 0
        for each in group:
            (firsts, guesses), output = each.shared(), each.output
            rows = embedded.starts[each.source.type] + each.cells.rows[firsts]
            slots = each.slots[firsts]
            prior = output.table.log_shares[slots]
            parts.append((rows, self._starts[output] + slots, prior, count + guesses))
            count += len(firsts)
        return list(map(join, zip(*parts, strict=True)))
