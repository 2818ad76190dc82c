"""The cells behind an anomaly score: where each is, and what was expected there."""

import functools
import json
from typing import Any

import numpy as np

from ...data.columns import Array, One, join, owners_of
from ...data.records import json_value, python_values
from ...leaves.decoder import NO_KEY
from ...nn.preparing import Masked
from ...schema.paths import Step, is_pair, key_field
from ...schema.spelling import spell
from ...schema.tables import Field, Type
from .cells import CHOSEN, COUNT, TALLY, Cells, Source
from .classes import Bins
from .outputs import Output
from .surprises import Lot, Surprises

Reason = dict[str, Any]
TYPES = {"path": str, "aspect": str, "value": str, "expected": str, "surprise": float}
_MOST, _LONGEST_TEXT, _VAGUE = 3, 200, ("length", "words")
# A smaller surprise is no reason.
_LEAST = 0.5


def reasons_in(lot: Lot) -> list[list[Reason]]:
    """For each example, the most surprising first. A field is named once."""
    found: list[dict[object, Reason]] = [{} for _ in range(len(lot))]
    paths, parts = _Paths(lot.masked), lot.surprises
    owners = np.arange(len(parts)).repeat([len(each.sizes) for each in parts])
    places = join([np.arange(len(each.sizes)) for each in parts])
    examples, sizes = join([e.examples for e in parts]), join([e.sizes for e in parts])
    # A value says more than its length or its words, if it is nearly as surprising.
    weights = np.array([0.5 if e.hidden.output.aspect in _VAGUE else 1 for e in parts])
    order = np.argsort(-sizes * weights[owners], kind="stable")
    triples = (
        e[order[sizes[order] > _LEAST]].tolist() for e in (examples, owners, places)
    )
    for example, owner, place in zip(*triples, strict=True):
        if len(own := found[example]) < _MOST:
            output, source, cells, *_ = parts[owner].hidden
            # A list's length, its tallies and its items are named apart.
            is_whole = output.aspect in (COUNT, TALLY)
            key = source.field, output.aspect if is_whole else cells.contexts[place]
            if key not in own:
                own[key] = _reason(parts[owner], place, paths)
    return [sorted(own.values(), key=lambda e: -e["surprise"]) for own in found]


class _Paths:
    def __init__(self, masked: Masked) -> None:
        self._masked, item = masked, masked.forest.schema.item
        # An example of `--each` has one item, whose position its row gives.
        self._single = {step.field for step in item.steps} if item else set()
        self._links = [
            (type_, field, masked.columns[field])
            for type_, modules in masked.by_type.items()
            for field in modules
            if field.child
        ]
        self._holders = functools.cache(self._holders_of)

    def of(self, last: Step[Any], type_: Type, row: int) -> str:
        steps = [last]
        while (found := self._holders(type_)[:, row].tolist())[0] >= 0:
            (holder, field, _), key = self._links[found[0]], None
            if field.repeated and field not in self._single:
                key = self._key(type_, row) if is_pair(type_) else None
                key = str(found[2]) if key is None else key
            steps.append(Step(field, key))
            type_, row = holder, found[1]
        return spell(steps[::-1])

    def _holders_of(self, type_: Type) -> Array:
        """For each row: the link that holds it, the holder's row, and its position."""
        found = np.full((3, self._masked.forest.sizes[type_.index]), -1)
        for index, (_, field, links) in enumerate(self._links):
            if field.child is type_:
                owners = owners_of(links.offsets)
                positions = np.arange(len(owners)) - links.offsets[owners]
                found[:, links.rows] = owners * 0 + index, owners, positions
        return found

    def _key(self, type_: Type, row: int) -> str | None:
        field: Field = key_field(type_)
        # A key that the model does not read is not shown either.
        if field not in self._masked.modules or field.scalar is None:
            return None
        column = self._masked.columns[field].take(np.array([row]))
        return _spelled(json_value(python_values(column, field.scalar)[0]))


def _spelled(key: Any) -> str | None:
    return key if key is None or isinstance(key, str) else json.dumps(key)


def _reason(surprises: Surprises, index: int, paths: _Paths) -> Reason:
    output, source, cells, slots, _ = surprises.hidden
    cell: Any = Cells(*(each[index].item() for each in cells))
    log_shares, position = surprises.log_shares[index], None
    if isinstance(output.table, Bins):
        expected = output.table.expected(log_shares, slots[index])
    else:
        expected = _likeliest(output, log_shares)
    if output.aspect not in (COUNT, TALLY, CHOSEN) and source.is_holder:
        if not source.has_items:
            position = cell.contexts - int(source.scope.context[cell.rows])
        elif source.field.child:
            position = _spelled(source.shown(np.array([cell.places]))[0])
        else:
            position = cell.places - int(source.column.offsets[cell.rows])
    aspect, value, expected = _shown(output, source, cell, expected)
    last = Step(source.field, None if position is None else str(position))
    if output.aspect == CHOSEN:
        last = Step(Field(name=str(source.field.choice_name)))
    return {
        "path": paths.of(last, source.type, cell.rows),
        "aspect": aspect,
        "value": value,
        "expected": expected,
        "surprise": round(float(surprises.sizes[index]), 2),
    }


def _likeliest(output: Output, log_shares: Array) -> Any:
    """Of the values that have a name, and of there being none."""
    keys: Any = output.table[2]
    named = [
        p for p, e in enumerate(output.names) if e is not None or keys[p] == NO_KEY
    ]
    return output.names[named[log_shares[1:][named].argmax()]] if named else None


def _shown(
    output: Output, source: Source, cell: Any, expected: Any
) -> tuple[str, Any, Any]:
    """The aspect, the value and the expected value, as a reader would put them."""
    aspect, decoder = output.aspect, source.decoder
    if aspect in ("present", CHOSEN) or (
        aspect == COUNT and source.field.column is One
    ):
        return "present", bool(cell.values), bool(round(expected or 0))
    if aspect == TALLY:
        name = output.names[cell.places]
        aspect = f"count of {'a long value' if name is None else name}"
    if not decoder or aspect not in ("value", "number", "words"):
        return aspect, _tidy(float(f"{cell.values:.12g}")), _tidy(_rounded(expected))
    if isinstance(output.table, Bins) and expected is not None:
        expected = _tidy(float(f"{_rounded(expected) + decoder.origin():.15g}"))
    if decoder.leaf.length:
        value = _tidy(cell.values)
    else:
        value = source.shown(np.array([cell.places]))[0]
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        value = f"{value[:_LONGEST_TEXT]}..."
    names = {"value": "key" if source.field.child else "value", "number": "value"}
    return names.get(aspect, aspect), value, expected


def _rounded(amount: Any) -> Any:
    return amount if amount is None or amount.is_integer() else float(f"{amount:.4g}")


def _tidy(amount: float | None) -> Any:
    is_whole = amount is not None and amount.is_integer() and abs(amount) < 2**53
    return int(amount or 0) if is_whole else json_value(amount)
