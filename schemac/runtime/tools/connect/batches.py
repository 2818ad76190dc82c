"""Joining batches, which may be slices of one load or come from several."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ...data.batch import BaseBatch, Examples
from ...data.shaping import with_facts
from ...schema.errors import UsageError

B = TypeVar("B", bound=BaseBatch)


def join(cls: type[B], batches: Iterable[B]) -> B:
    for each in (given := list(batches)):
        if not isinstance(each, cls):
            got = type(each).__name__
            raise TypeError(f"expected a batch from this package, got {got}")
    if not given:
        raise UsageError("there are no batches to join")
    parts = [each.examples for each in given if len(each)] or [given[0].examples]
    first = _options(parts[0])
    for other in map(_options, parts[1:]):
        for name in (each for each in first if first[each] != other[each]):
            raise UsageError(f"cannot join batches that were loaded with other {name}")
    if _overlap(parts):
        ends = np.cumsum([0, *(each.facts["record"].max() + 1 for each in parts)])
        pairs = zip(parts, ends, strict=False)
        parts = [with_facts(e, record=e.facts["record"] + start) for e, start in pairs]
    filtered = any(each.filtered for each in parts)
    return cls(replace(Examples.join(parts), filtered=filtered), (), given[0].device)


def _options(examples: Examples) -> dict[str, object]:
    table = examples.table
    return {
        "keys": examples.key,
        # One table says how the cells of all are read.
        "labels": table and (getattr(table, "source", None), table.options),
        "options": examples.facts.keys(),
    }


def _overlap(parts: Sequence[Examples]) -> bool:
    """Each load counts its records from 0, so equal numbers are other records."""
    names = [each for each in ("record", "item", "cutoff") if each in parts[0].facts]
    places = np.hstack([[each.facts[name] for name in names] for each in parts])
    owners = np.arange(len(parts)).repeat([len(each) for each in parts])
    order = np.lexsort(places)
    is_same = ~np.diff(places[:, order]).any(0)
    return bool((is_same & (np.diff(owners[order]) != 0)).any())
