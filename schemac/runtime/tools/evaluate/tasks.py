"""How each kind of head is scored."""

import numpy as np

from ...data.columns import Array
from ...nn.heads import Binary, Head, MultiClass
from ...nn.multilabel import MultiLabel
from . import metrics


def baseline(head: Head) -> Array:
    """The estimate of a model that knows only the calibration's labels."""
    prior = head.prior()
    if prior is None:
        return np.asarray(head.stats[0])
    shares: Array = head.estimates(head.shaped(prior[None]))[0]
    return shares


def scorer(head: Head) -> metrics.Scorer:
    """What scores estimates against labels, over any number of batches."""
    match head:
        case MultiLabel():
            return metrics.MultiLabel()
        case MultiClass():
            return metrics.Classification(len(head.classes))
        case Binary():
            return metrics.Classification(2)
    return metrics.Regression()


def relevance(head: Head, estimates: Array) -> Array | None:
    """What to rank a list's items by, if the labels have an order."""
    if isinstance(head, MultiClass):
        return estimates[:, 1] if head.classes == [0, 1] else None
    return estimates[:, 1] if isinstance(head, Binary) else estimates
