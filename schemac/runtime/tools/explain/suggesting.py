"""The `--as` and `--exclude` flags that the data calls for."""

import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..columns import Strings
from ..features import recognising
from ..nn.bags import Bag
from ..nn.field import Remark
from ..nn.numbers import Number
from ..nn.tokens import Text
from ..places import Place
from ..remarks import place_of
from ..schema import Field
from .contents import Contents
from .subject import Subject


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
        if remark and leaf.stats.is_muted:
            yield exclusion(name, remark.finding)
        elif remark and remark.kind != "number":
            yield _reading_as(name, remark.kind, remark.finding)
        elif not remark and (found := _kind_for(place, subject, name)):
            yield _reading_as(name, *found)


def _name(place: Place) -> str | None:
    """A FIELD for all the places that share its weights; or for its key."""
    schema = place.forest.schema
    if not place.is_under_key:
        return place_of(place.field, schema)
    key = place
    while key.key is None and key.holder:
        key = key.holder
    # A key stands for the scalar that it wraps, if it has no other.
    wrapped = {route.field for route in schema.find(key.path).scalars}
    found = [
        e for e in key.below() if e.field in wrapped and Contents.at(e).is_set.any()
    ]
    return key.path if found == [place] else None


def _kind_for(place: Place, subject: Subject, name: str) -> tuple[str, str] | None:
    contents = Contents.at(place)
    values, lengths = contents.values, contents.lengths
    if values is None or contents.scalar is None:
        return None
    if isinstance(values, Strings):
        if contents.scalar.meaning != "text":
            return None
        if recognising.is_dates(values):
            return "timestamp", "holds times as text"
        is_amounts = recognising.is_amounts(values, name)
        return ("number", "holds numbers as text") if is_amounts else None
    if place.is_under_key and (unit := recognising.epoch_unit(values, name)):
        return f"timestamp:{unit}", "holds times"
    if place.is_under_key and lengths is not None:
        is_bag = type(subject.module(place)) is Bag
        if is_bag and (length := recognising.constant_length(lengths)):
            return f"vector:{length}", f"always has {length} numbers"
    if distinct := recognising.count_codes(values, name):
        return "category", f"is named like a code, and has {distinct:,} values"
    return None


def _reading_as(name: str, kind: str, reason: str) -> Suggestion:
    return Suggestion(name, f"--as {shlex.quote(f'{name}={kind}')}", reason)
