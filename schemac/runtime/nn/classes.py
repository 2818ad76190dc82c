"""Finding a target's classes. A head that a checkpoint brings has them already."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..data.batch import Examples
from ..data.conversions import keys_of
from ..data.records import json_value, python_values
from ..data.selection import Found
from ..leaves.category import all_symbols
from ..schema.errors import UsageError
from ..schema.tables import Schema
from .heads import Classes, MultiClass

MOST_CLASSES = 50_000


def classes_of(head: MultiClass, schema: Schema, seen: Sequence[Found] = ()) -> Classes:
    """They are in the order of their values, or of an enum's numbers."""
    columns: list[Any] = [(each.column, each.scalar) for each in seen]
    if (own := head.scalar(schema)) and own.meaning == "enum":
        columns.append((all_symbols(own), own))
    found = {}
    for column, scalar in columns:
        keys, firsts = np.unique(keys_of(column, scalar), return_index=True)
        if len(keys) > MOST_CLASSES:
            raise UsageError(f"'{head.name}' has {len(keys):,} classes: too many")
        names = json_value(python_values(column.take(firsts), scalar))
        values = column.values[firsts].tolist() if scalar.dtype else names
        for key, value, name in zip(keys.tolist(), values, names, strict=True):
            found[key] = isinstance(value, str), value, name
    ordered = sorted(found, key=lambda key: found[key][:2])
    text = np.frombuffer(json.dumps([found[k][2] for k in ordered]).encode(), "u1")
    return Classes(np.array(ordered, np.int64), text, np.full(len(found), 0.5))


def calibrate(head: MultiClass, examples: Examples) -> None:
    """The classes that the head had before keep their weights."""
    old, weight = head.stats, head.weight
    head.adopt(classes_of(head, examples.forest.schema, head.found(examples)))
    head.keep_rows(weight, old.places(head.stats.keys), head.std)
    labels, count = head.labels(examples).values, len(head.classes)
    # A list of classes has a mark for each, and then one for any other.
    is_marks = labels.ndim > 1
    counts = labels[:, :-1].sum(0) if is_marks else np.bincount(labels, minlength=count)
    head.stats = head.stats._replace(shares=(counts + 0.5) / (len(labels) + 1))
    head.bias.detach().copy_(torch.from_numpy(head.prior()))
