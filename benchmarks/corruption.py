"""Spoiling one field of a record, as a faulty producer might."""

import copy
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import numpy as np

KINDS = "number", "text", "list", "swap"


class Spoiled(NamedTuple):
    record: Any
    kind: str
    # The field's names from the root, without positions.
    path: str


def _places(node: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The path, holder and key of each scalar and list."""
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        own = f"{path}.{key}".lstrip(".") if isinstance(node, dict) else path
        if value is not None and not isinstance(value, dict):
            yield own, node, key
        if isinstance(value, dict | list):
            yield from _places(value, own)


def spoil(
    records: list[Any],
    codes: Container[str],
    enums: Container[str],
    skipped: Container[str],
) -> Iterator[Spoiled]:
    """Each record with one change: a random kind, and then a random field of that kind.

    - number: it moves by ten standard deviations of its field, or at least by ten.
    - text: it is written backwards, with a mark added.
    - list: its items are repeated ten times.
    - swap: it takes another of its field's values, each as likely as any other.
    """
    seen, rng = defaultdict(list), np.random.default_rng(0)
    for path, holder, key in _places(records):
        if type(holder[key]) in (bool, int, float, str):
            seen[path].append(holder[key])
    distinct = {path: [*dict.fromkeys(values)] for path, values in seen.items()}

    def kinds(path: str, value: Any) -> Iterator[str]:
        if isinstance(value, list) and value:
            yield "list"
        elif type(value) in (int, float) and path not in codes:
            yield "number"
        elif isinstance(value, str) and path.rpartition(".")[2] not in enums:
            yield "text"
        if type(value) in (bool, int, float, str) and distinct[path][1:]:
            yield "swap"

    def pick(options: Any) -> Any:
        return list(options)[rng.integers(len(options))]

    for record in map(copy.deepcopy, records):
        options: Any = defaultdict(lambda: defaultdict(list))
        for path, holder, key in _places(record):
            for kind in kinds(path, holder[key]) if path not in skipped else ():
                options[kind][path].append((holder, key))
        path = pick(options[kind := pick(options)])
        holder, key = pick(options[kind][path])
        value = holder[key]
        if kind == "number":
            holder[key] = type(value)(value + 10 * max(np.std(seen[path]), 1))
        elif kind == "swap":
            holder[key] = pick([each for each in distinct[path] if each != value])
        else:
            holder[key] = value * 10 if kind == "list" else value[::-1] + "~"
        yield Spoiled(record, kind, path)


def is_named(spoiled: Spoiled, row: dict[str, Any]) -> bool:
    paths = (re.sub(r"\[.*?\]", "", each["path"]) for each in row["reasons"])
    return spoiled.path in paths
