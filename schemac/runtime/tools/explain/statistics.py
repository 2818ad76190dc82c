"""A summary of each place, in plain values, with how the model reads it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...data.columns import Strings
from ...data.conversions import keys_of
from ...data.records import json_value, python_values
from ...leaves.base import FieldEncoder
from ...leaves.number import Number
from ...leaves.text import Text
from ...nn.bags import Child, Holder
from ...nn.custom import Custom
from ...nn.ordered import Ordered
from ...schema.errors import counted
from ...schema.scalars import NANOSECONDS
from ..display.text import number
from ..display.values import moment
from .contents import Contents
from .rows_by_path import Place, commonest
from .subject import Subject

Summary = dict[str, Any]
_MOST_FREQUENT = 5
# A number is listed as frequent if it makes up this share.
_FREQUENT_NUMBER = 0.25
_UNITS = {step: unit for unit, step in NANOSECONDS.items()}


def summarise(place: Place, subject: Subject) -> Summary:
    contents, role = Contents.at(place), subject.role(place)
    module, leaf = subject.module(place), subject.leaf(place)
    reading = _reading(module) if module else role
    if place.key is not None and isinstance(module, Holder) and not leaf:
        reading = "entry"
    elif place.is_under_key:
        # Codes and sentinels are those of all the keys together.
        reading = reading.partition(",")[0]
    summary: Summary = {
        "path": place.path,
        "reading": reading if role == "input" else role,
        "present": float(contents.is_set.mean()) if len(contents.is_set) else 0.0,
    }
    if contents.lengths is not None and len(contents.lengths):
        summary["lengths"] = _range(contents.lengths)
    if contents.values is None or not len(contents.values):
        return summary

    assert contents.scalar is not None
    keys = keys_of(contents.values, contents.scalar)
    summary |= {"values": len(keys), "distinct": len(np.unique(keys))}
    fewest = 2.0 if len(keys) > summary["distinct"] > 1 else 1.0
    if (times := contents.times(leaf)) is not None:
        if len(times):
            summary["range"] = {name: moment(t) for name, t in _range(times).items()}
        return summary | {"unreadable": 1 - len(times) / len(keys)}
    amounts = None if subject.has_classes(place) else contents.amounts(leaf)
    if amounts is not None:
        finite, fewest = amounts[np.isfinite(amounts)], _FREQUENT_NUMBER * len(keys)
        if len(finite):
            summary["range"] = _range(finite)
        summary["unreadable"] = 1 - len(finite) / len(keys)
    elif isinstance(contents.values, Strings):
        summary["bytes"] = _range(contents.values.lengths)
    firsts, counts = commonest(keys, _MOST_FREQUENT)
    firsts, counts = firsts[counts >= fewest], counts[counts >= fewest]
    values = json_value(python_values(contents.values.take(firsts), contents.scalar))
    if amounts is not None and not all(isinstance(e, int | float) for e in values):
        values = json_value(amounts[firsts].tolist())
    summary["frequent"] = [
        {"value": value, "share": count / len(keys)}
        for value, count in zip(values, counts.tolist(), strict=True)
    ]
    return summary


def by_path(summaries: Iterable[Summary]) -> list[Summary]:
    """A key and its value have one path, so they have one summary here."""
    merged: dict[str, Summary] = {}
    for each in summaries:
        key = merged.get(each["path"], {"present": 1.0})
        merged[each["path"]] = each | {"present": key["present"] * each["present"]}
    return list(merged.values())


def _range(values: Any) -> dict[str, Any]:
    ends = np.quantile(values, [0, 0.5, 1], method="nearest").tolist()
    return dict(zip(("min", "median", "max"), ends, strict=True))


def _reading(module: FieldEncoder) -> str:
    first = _first_reading(module)
    return f"{first} and {_reading(module.second)}" if module.second else first


def _first_reading(module: FieldEncoder) -> str:
    if isinstance(module, Child):
        return "record"
    if isinstance(module, Holder):
        kind = "sequence" if isinstance(module, Ordered) else "bag"
        return f"{kind} of {_reading(module.item)}" if module.item else kind
    if isinstance(module, Number | Text) and module.stats.is_muted:
        return "muted"
    if isinstance(module, Number):
        return _number_reading(module)
    name = type(module).__name__.lower()
    is_own = isinstance(module, Custom)
    return f"{name}:{module.length}" if module.length and not is_own else name


def _number_reading(module: Number) -> str:
    stats = module.stats
    if stats.step:
        return f"time in {_UNITS[int(stats.step)]}"
    sentinels = stats.scale.sentinels[-1] + float(stats.origin)
    parts = ["number"]
    parts += [f"sentinel {number(each)}" for each in sentinels[~np.isnan(sentinels)]]
    parts += [counted(len(stats.codes.keys), "code")] * bool(len(stats.codes.keys))
    return ", ".join(parts)
