"""How each kind of head is scored."""

from typing import Any

import numpy as np

from ...data.columns import Array
from ...nn.heads import Binary, Head, MultiClass
from ...nn.multilabel import MultiLabel
from . import metrics

_RARE_NAME = 0.25


def baseline(head: Head) -> Array:
    """The estimate of a model that knows only the calibration's labels."""
    prior = head.prior()
    if prior is None:
        return np.asarray(head.stats[0])
    shares: Array = head.estimates(head.shaped(prior[None]))[0]
    return shares


def classes_of(head: Head) -> list[Any]:
    """None for a number."""
    if isinstance(head, MultiClass):
        return list(head.classes)
    return [False, True] if isinstance(head, Binary) else []


def positive(head: Head) -> int:
    """Of two classes, the second; but names have no order, so the rare one of those."""
    is_name = isinstance(classes_of(head)[0], str)
    return 0 if is_name and head.stats.shares[0] < _RARE_NAME else 1


def has_two_classes(head: Head) -> bool:
    return len(classes_of(head)) == 2 and not isinstance(head, MultiLabel)


def scorer(head: Head) -> metrics.Scorer:
    """What scores estimates against labels, over any number of batches."""
    if isinstance(head, MultiLabel):
        return metrics.MultiLabel(head.chosen)
    if isinstance(head, Binary | MultiClass):
        own = positive(head) if has_two_classes(head) else 1
        return metrics.Classification(len(classes_of(head)), head.chosen, own)
    return metrics.Regression()


def relevance(head: Head, estimates: Array) -> Array | None:
    """What to rank a list's items by, if the labels have an order."""
    if isinstance(head, MultiClass):
        return estimates[:, 1] if head.classes == [0, 1] else None
    return estimates[:, 1] if isinstance(head, Binary) else estimates
