"""The examples that the trees and the linear model learn from, and are judged by."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...blend.features import TOKEN_FIELDS, Fields
from ...data.batch import Examples
from ...data.columns import Array, batches, join
from ...model import BaseModel
from ...nn.heads import Head
from ...nn.inference import PREPARED_AT_ONCE, Outputs
from ..train.validation import Split, units_of
from ..train.weights import weights_of
from .outputs import start_and_unit
from .problems import Problem, labels_of

# These bound the memory. A fifth as many more may be held out.
_MOST_EXAMPLES, _MOST_TOKENS, _MOST_OUTPUTS = 100_000, 25_000_000, 2_000_000
_FEWEST_HELD = 10


class HeldOut(NamedTuple):
    # The training examples themselves, or others.
    examples: Examples
    # The examples that each member of the network did not learn from.
    by_member: Sequence[Array]
    # The network's, for all of those in order.
    outputs: Outputs


class Rows:
    """The examples to learn from, and after them any others that are held out."""

    def __init__(
        self, model: BaseModel, examples: Examples, held: HeldOut, seed: int
    ) -> None:
        self._model, self._outputs = model, held.outputs
        # The same with the blend's, where there is one; NaN for those not judged.
        self.blended = dict(held.outputs)
        rng = np.random.default_rng(seed)

        def some(rows: Array, most: int) -> Array:
            return np.sort(rng.permutation(rows)[:most])

        labelled = np.unique(join([h.learnable(examples).records for h in model.heads]))
        few = self._fields(examples, some(labelled, 512))
        tokens = len(few.tokens(numbered(few))[0]) // few.size + 1
        outputs = sum(len(head.bias) for head in model.heads)
        most = min(_MOST_EXAMPLES, _MOST_TOKENS // tokens, _MOST_OUTPUTS // outputs)
        most = max(most, 5 * _FEWEST_HELD)

        everyone = np.unique(join(held.by_member))
        self._judged = some(np.arange(len(everyone)), most // 5)
        judged = everyone[self._judged]
        if held.examples is examples:
            rows = np.union1d(some(np.setdiff1d(labelled, everyone), most), judged)
            self._parts, self._places = [examples.view(rows)], rows.searchsorted(judged)
        else:
            rows = some(labelled, most)
            self._parts = [examples.view(rows), held.examples.view(judged)]
            self._places = len(rows) + np.arange(len(judged))
        # For each row to learn from, its record or its key.
        self.units = units_of(examples)[rows]
        self._is_held = [np.isin(judged, each) for each in held.by_member]

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def __iter__(self) -> Iterator[Fields]:
        for part in self._parts:
            for rows in batches(np.arange(len(part)), PREPARED_AT_ONCE):
                yield self._fields(part, rows)

    def sample(self, size: int) -> tuple[Fields, Array]:
        """Rows to learn from, and their units."""
        rows = np.arange(0, len(self.units), len(self.units) // size + 1)
        return self._fields(self._parts[0], rows), self.units[rows]

    def problem(self, head: Head) -> tuple[Problem, Array] | None:
        """With the network's scores for its held-out rows; None if those are few."""
        labels = join([labels_of(head, each) for each in self._parts])
        is_known = ~np.isnan(labels[:, 0])
        training = np.flatnonzero(is_known[: len(self.units)])
        judges = is_known[self._places]
        helds = dict.fromkeys(tuple(self._places[e & judges]) for e in self._is_held)
        splits = [Split(np.setdiff1d(training, e), np.array(e)) for e in helds if e]
        if judges.sum() < _FEWEST_HELD or not all(len(e.training) for e in splits):
            return None
        outputs, (start, unit) = self._outputs[head.name], start_and_unit(head)
        outputs = outputs.reshape(len(outputs), -1)[self._judged[judges]]
        weights = join([weights_of(each) for each in self._parts])[:, None]
        return (
            Problem(head, labels, splits, training, weights),
            (outputs - start) / unit,
        )

    def keep(self, problem: Problem, scores: Array) -> None:
        """Note the blend's scores for the problem's held-out rows."""
        head, (start, unit) = problem.head, start_and_unit(problem.head)
        outputs = self.blended[head.name] = np.full_like(
            self._outputs[head.name], np.nan
        )
        rows = self._judged[np.isin(self._places, problem.held)]
        outputs.reshape(len(outputs), -1)[rows] = start + unit * scores

    def _fields(self, examples: Examples, rows: Array) -> Fields:
        return Fields(self._model.masked(examples.view(rows)))


def numbered(fields: Fields) -> dict[str, int]:
    return dict(zip(fields.leaves, range(TOKEN_FIELDS), strict=False))
