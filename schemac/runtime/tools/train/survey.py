"""One pass over a dataset, for its size and for a sample to calibrate on.

Every example has a place between 0 and 1, from a hash. A sample is all the examples
below some place, so it does not depend on the order of reading or on the number of
ranks.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...data.batch import BaseBatch, Examples
from ...data.columns import Array, join
from ...data.conversions import keys_of
from ...model import BaseModel
from ...nn.classes import MOST_CLASSES
from ...nn.heads import TASKS, Head, MultiClass
from ...nn.inferred import Inferred
from ...nn.multilabel import MultiLabel
from .dataset import BaseDataset, Part
from .places import places_of
from .processes import Ranks
from .samples import Sample
from .shards import Shard
from .validation import latest_of

# However large the examples are, a sample is not thinned below about this many.
_FEWEST = 200


class Survey(NamedTuple):
    dataset: BaseDataset[Any]
    # How many examples there are, and how many have a label; with no heads, all.
    examples: int
    labelled: int
    # Of the cutoffs of those: the latest ones, in order, with their counts.
    cutoffs: Array


def _sampling_places(part: Part) -> Array:
    facts = part.examples.facts
    return places_of(~(facts["record"] + (part.file << 40)) + facts.get("cutoff", 0))


def in_memory(
    model: BaseModel, data: Any, ranks: Ranks | None = None, by_labels: bool = True
) -> tuple[BaseBatch, Survey | None]:
    """All the examples that matter; or if they do not fit, a sample and its survey."""
    if not isinstance(data, BaseDataset):
        return data, None
    if data.reader.batch is not model.batch_class:
        raise TypeError("expected a dataset from this package")
    heads = _heads_for(model, data) if by_labels else []
    sample, survey = _survey(data, heads, ranks or Ranks())
    return data.reader.batch(sample), survey


def _heads_for(model: BaseModel, dataset: BaseDataset[Any]) -> list[Head]:
    """With stand-ins for those that a label table will add."""
    heads = [*model.heads]
    table: Any = dataset.needs_all and dataset.nothing().table
    for name in table.labels if table else ():
        if all(each.name != name for each in heads):
            heads.append(head := TASKS[table.task_of(name)](model.config, name))
            head.field = None
    return heads


def _survey(
    dataset: BaseDataset[Any], heads: Sequence[Head], ranks: Ranks
) -> tuple[Examples, Survey | None]:
    """Each rank reads its share, and all get the same result."""
    room, fewest = dataset.buffer_bytes / ranks.count, _FEWEST / ranks.count
    labelled, unlabelled = Sample(room, fewest), Sample(room / 2, fewest)
    shard = Shard(ranks.number, ranks.count)
    counts, firsts = np.zeros(2), list[tuple[BaseBatch, Array]]()
    seen: list[set[int]] = [set() for _ in heads]
    cutoffs = np.zeros((2, 0), np.int64)
    for part in dataset.parts(shard, None, report=ranks.count == 1):
        examples, places = part.examples, _sampling_places(part)
        has_label = np.full(len(examples), not heads)
        for head, own in zip(heads, seen, strict=True):
            owners, new = _meet_labels(head, own, examples)
            has_label[owners] = True
            if len(new):
                firsts.append((dataset.reader.batch(examples.take(new)), places[new]))
        counts += len(examples), has_label.sum()
        if "cutoff" in examples.facts:
            own_cutoffs = examples.facts["cutoff"][has_label]
            cutoffs = latest_of(
                [cutoffs, np.stack([own_cutoffs, np.ones_like(own_cutoffs)])]
            )
        labelled.add(examples, np.where(has_label, places, np.inf))
        unlabelled.add(examples, np.where(has_label, np.inf, places))

    total, with_label = map(round, ranks.sums(counts.tolist()))
    labelled = merged(labelled, dataset, ranks)
    if labelled.limit == 1:
        # Examples without a label serve only to calibrate, so some of them are enough.
        return labelled.joined(*merged(unlabelled, dataset, ranks).parts)[0], None
    del unlabelled
    missed = [
        (each.examples.take(rows), places[rows])
        for own in ranks.gather(firsts)
        for each, places in own
        if len(rows := np.flatnonzero(places >= labelled.limit))
    ]
    cutoffs = latest_of(ranks.gather(cutoffs))
    return labelled.joined(*missed)[0], Survey(dataset, total, with_label, cutoffs)


def merged(own: Sample, dataset: BaseDataset[Any], ranks: Ranks) -> Sample:
    """The samples of all the ranks, in the room of them all."""
    # As batches, since those travel without their schema.
    parts = [(dataset.reader.batch(each), places) for each, places in own.parts]
    limits, samples = zip(*ranks.gather((own.limit, parts)), strict=True)
    whole = Sample(own.room * ranks.count, own.fewest * ranks.count, min(limits))
    for each, places in (pair for parts in samples for pair in parts):
        whole.add(each.examples, places)
    if not whole.parts:
        whole.parts.append((dataset.nothing(), np.zeros(0)))
    return whole


def _meet_labels(head: Head, seen: set[int], examples: Examples) -> tuple[Array, Array]:
    """The examples that have a label, and the first with each that is not in `seen`.

    A sample gets those too, so that it lacks no class and no target.
    """
    has_classes = isinstance(head, MultiClass) or (
        isinstance(head, Inferred)
        and (
            head.as_classes
            or any(e.scalar.meaning != "number" for e in head.found(examples))
        )
    )
    if has_classes:
        found = head.found(examples)
        pairs = [(keys_of(each.column, each.scalar), each.owners) for each in found]
        is_set = isinstance(head, MultiLabel) or any(each.crowded for each in found)
        labelled = join([each.holders if is_set else each.owners for each in found])
    else:
        labelled, values = head.labels(examples)
        pairs = [(values.astype(np.float64).view(np.int64), labelled)]
    # One class too many is enough for calibration to refuse them. Of numbers, three
    # show that they are neither constant nor two classes.
    most, rows = MOST_CLASSES + 1 if has_classes else 3, set[int]()
    for keys, owners in pairs if len(seen) < most else ():
        distinct, firsts = np.unique(keys, return_index=True)
        for key, row in zip(distinct.tolist(), owners[firsts].tolist(), strict=True):
            if key not in seen and len(seen) < most:
                seen.add(key)
                rows.add(row)
    return labelled, np.array(sorted(rows), np.int64)
