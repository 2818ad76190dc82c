"""The `--as` and `--exclude` flags that the data calls for."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...data.columns import Numbers
from ...leaves.base import Remark
from ...leaves.noticing import FEWEST, epoch_unit, words_of
from ...leaves.number import Number
from ...leaves.text import Text
from ...schema.tables import Field
from .contents import Contents
from .rows_by_path import Place
from .subject import Subject

_CODE_WORDS = re.compile(
    r"\b(ids?|code|type|kind|status|state|class|category|zip|area|tract|region)$"
)


class Suggestion(NamedTuple):
    field: str
    flag: str
    reason: str


def exclusion(path: str, reason: str) -> Suggestion:
    return Suggestion(path, f"--exclude {shlex.quote(path)}", reason)


def suggest(
    root: Place, subject: Subject, remarks: Mapping[Field, Remark]
) -> Iterator[Suggestion]:
    """`remarks` are calibration's, which does not tell the keys of a map apart."""
    for place in root.below():
        if not place.field.scalar or subject.role(place) != "input":
            continue
        leaf, name = subject.leaf(place), _name(place)
        if not (name and isinstance(leaf, Number | Text) and leaf.infer):
            continue
        remark = None if place.is_under_key else remarks.get(place.field)
        finding = remark[0].partition(";")[0] if remark else ""
        if remark and leaf.stats.is_muted:
            yield exclusion(name, finding)
        elif not remark and (found := _kind_for(place, name)):
            yield _reading_as(name, *found)


def _name(place: Place) -> str | None:
    """A FIELD for all the places that share its weights; or for its key."""
    schema = place.forest.schema
    if not place.is_under_key:
        return schema.path_of(place.field)
    key = place
    while key.key is None and key.holder:
        key = key.holder
    # A key stands for the scalar that it wraps, if it has no other.
    wrapped = {route.field for route in schema.find(key.path).scalars}
    found = [
        e for e in key.below() if e.field in wrapped and Contents.at(e).is_set.any()
    ]
    return key.path if found == [place] else None


def _kind_for(place: Place, name: str) -> tuple[str, str] | None:
    values = Contents.at(place).values
    if not isinstance(values, Numbers) or values.values.ndim > 1:
        return None
    if place.is_under_key and (unit := epoch_unit(values.values, name)):
        return f"timestamp:{unit}", "holds times"
    if distinct := _count_codes(values, name):
        return "category", f"is named like a code, and has {distinct:,} values"
    return None


def _reading_as(name: str, kind: str, reason: str) -> Suggestion:
    return Suggestion(name, f"--as {shlex.quote(f'{name}={kind}')}", reason)


def _count_codes(column: Numbers, name: str) -> int:
    """How many values there are, if recurring integers have the name of a code."""
    if column.values.dtype.kind not in "iu" or not _CODE_WORDS.search(words_of(name)):
        return 0
    count = len(np.unique(column.values))
    return count if len(column) >= FEWEST and 2 < count <= len(column) / 5 else 0
