"""A table of labels: its cells as text, and as the values that they stand for."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array, Column, Numbers, Strings
from ...data.conversions import as_floats
from ...data.selection import Found
from ...nn.extras import missing
from ...nn.inferred import are_two_classes
from ...schema.errors import DataError, UsageError, shown, warn
from ...schema.literals import parse_value
from ...schema.scalars import BOOL, DOUBLE, Converter, Scalar
from . import cells

T = TypeVar("T")
LabelKind = Literal["binary", "number", "category"]


class _Cell(Scalar):
    def converter(self) -> Converter:
        return lambda cell: _as_class(cell.decode())


def _spelled_as(
    column: Strings, classes: Sequence[object], others: Iterable[str]
) -> Strings:
    """Each value as the model's class of that value spells it, or else one way."""
    distinct, codes = column.distinct()
    texts, known = [each.decode() for each in distinct.tolist()], [*map(str, classes)]
    spellings = {cells.value_of(each): each for each in reversed(known)}
    for text in sorted([*others, *texts], key=len):
        if cells.looks_like_number(text):
            spellings.setdefault(cells.value_of(text), text)
    own = [e if e in known else spellings.get(cells.value_of(e), e) for e in texts]
    return Strings.of([each.encode() for each in own]).take(codes)


def _as_class(text: str) -> int | str:
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,300}", text) else text


CELL = _Cell("cell", None, "text")
_TASKS = {"binary": "Binary", "number": "Regression", "category": "MultiClass"}
SCALARS: dict[LabelKind, Scalar] = {"binary": BOOL, "number": DOUBLE, "category": CELL}
# A column of text is taken for damaged numbers when this share of it is numbers.
_MOSTLY = 0.8
_FEW_CLASSES = 20
# Beyond twice the most that were asked for at once, so many cells stay parsed.
_REMEMBERED = 50_000
# Distinct cells of a column, in the table's order, each with its count and first line.
Sample = Mapping[str, tuple[int, int]]
_OF_CLASSES = "count", "age", "class"
_OF_NUMBERS = "count", "age", "latest", "recent", "mean"


@dataclass
class _Parsed:
    values: dict[str, Any]
    sample: Sequence[str]
    # The most cells that were asked for at once.
    most: int = 0

    @cached_property
    def deciding(self) -> list[str]:
        return cells.deciding(self.sample)


@dataclass(frozen=True)
class LabelTable:
    """How to read the cells that examples have among their facts, as "cell:COLUMN".

    Only rows that match an example are ever parsed. A sample of them all settles what
    holds for a whole column, so that every part of the table is read alike.
    """

    source: str
    samples: Mapping[str, Sample]
    decimal_commas_likely: bool
    # The headings of other columns that hold times, and so may be meant as cutoffs.
    dated: Sequence[str]
    # The columns to learn and to read, each with its kind if the user gave one.
    labels: Mapping[str, LabelKind | None]
    columns: Mapping[str, LabelKind | None]
    # How long after its cutoff a label is known, if earlier ones are inputs.
    horizon: int | None
    # What it was opened with, which a checkpoint remembers.
    options: dict[str, Any]
    _parsed: dict[tuple[str, object], _Parsed] = field(default_factory=dict, init=False)

    def parse(
        self,
        name: str,
        reading: object,
        texts: Array,
        lines: Array,
        read: Callable[[list[str]], list[T]],
        blank: Container[str] = (),
    ) -> list[T]:
        """Read cells of a column, each distinct one once for each way of `reading`."""
        sample = self.samples[name]

        def values_of(distinct: list[str]) -> dict[str, T]:
            try:
                return dict(zip(distinct, read(distinct), strict=True))
            except cells.CellError as error:
                text = distinct[error.index]
                line = sample[text][1] if text in sample else lines[texts == text].min()
                reason = f"{shown(text)} in column '{name}' {error}"
                raise DataError(reason, self.source, line=int(line)) from None

        if (name, reading) not in self._parsed:
            known = [each for each in sample if each not in blank]
            self._parsed[name, reading] = _Parsed(values_of(known), known)
        parsed = self._parsed[name, reading]
        parsed.most = max(parsed.most, len(texts))
        if len(parsed.values) > 2 * parsed.most + _REMEMBERED:
            parsed.values = {}
        values = parsed.values
        if new := [each for each in dict.fromkeys(texts) if each not in values]:
            values |= values_of([*dict.fromkeys([*parsed.deciding, *new])])
        return [values[each] for each in texts]

    def kind_of(self, name: str) -> LabelKind:
        if given := self.labels.get(name) or self.columns.get(name):
            return given
        counts = {
            e: n for e, (n, _) in self.samples[name].items() if not cells.is_missing(e)
        }
        if all(map(cells.is_flag, counts)):
            return "binary"
        total = sum(counts.values())
        numbers = sum(n for e, n in counts.items() if cells.looks_like_number(e))
        is_whole = all(re.fullmatch(r"[+-]?\d+(\.0*)?", each) for each in counts)
        if is_whole and are_two_classes(len({*map(cells.value_of, counts)}), total):
            return "category"
        return "number" if numbers >= _MOSTLY * total else "category"

    def task_of(self, name: str) -> str:
        return _TASKS[self.kind_of(name)]

    @property
    def inputs(self) -> dict[str, Any]:
        """What a model that is trained on it reads of it: see nn/extras.py."""
        found: dict[str, Any] = {
            name: {"column": name, "kind": self.kind_of(name)} for name in self.columns
        }
        for name in self.labels if self.horizon else ():
            for each in (
                _OF_CLASSES if self.kind_of(name) == "category" else _OF_NUMBERS
            ):
                kind = "category" if each == "class" else "number"
                source = {"label": name, "statistic": each, "horizon": self.horizon}
                found[f"earlier {name}, {each}"] = source | {"kind": kind}
        return found

    def input(self, source: Mapping[str, Any], examples: Examples) -> Column:
        name, kind, facts = source.get("column"), source["kind"], examples.facts
        fact = (
            f"cell:{name}"
            if name
            else f"earlier:{source['label']}:{source['statistic']}"
        )
        if fact not in facts:
            raise UsageError(missing(source))
        if source.get("horizon", self.horizon) != self.horizon:
            raise UsageError(
                "--horizon must be the one that the model was trained with"
            )
        own = facts[fact]
        if kind == "category":
            texts = Strings.of([each.encode() for each in own])
            return replace(texts, present=texts.lengths > 0)
        if name:
            column, owners = self.values(name, SCALARS[kind], own, facts["line"])
            own = np.full(len(own), np.nan)
            own[owners] = as_floats(column, SCALARS[kind])
        return Numbers(np.nan_to_num(own), present=~np.isnan(own))

    def found(
        self,
        name: str,
        kind: LabelKind,
        own: Scalar | None,
        examples: Examples,
        classes: Sequence[object] = (),
    ) -> Found:
        """A column's labels, for a head of this kind whose `own` field has a type."""
        if (given := self.labels[name]) not in (None, kind):
            raise UsageError(f"the model reads '{name}' as {kind}, not {given}")
        scalar = SCALARS[kind]
        if kind == "category" and own and own.dtype and not own.paired:
            scalar = own
        facts = examples.facts
        column, owners = self.values(name, scalar, facts[f"cell:{name}"], facts["line"])
        if isinstance(column, Strings):
            column = _spelled_as(column, classes, self.samples[name])
        return Found(column, scalar, owners, owners)

    def values(
        self, name: str, scalar: Scalar, texts: Array, lines: Array
    ) -> tuple[Column, Array]:
        """The values of those cells that have one, and which those are."""
        # "none" or "NA" may well be a class.
        is_class = scalar.meaning in ("text", "enum")
        distinct = {*texts, *self.samples[name]}
        blank = {""} if is_class else set(filter(cells.is_missing, distinct))
        rows = np.flatnonzero([each not in blank for each in texts])
        is_first = (name, scalar) not in self._parsed
        read = partial(self._read, scalar=scalar)
        values = self.parse(name, scalar, texts[rows], lines[rows], read, blank)
        if (
            is_first
            and is_class
            and not scalar.dtype
            and self.labels.get(name, "") is None
        ):
            self._doubt_classes(name)
        if scalar.dtype:
            return Numbers(np.array(values, scalar.dtype)), rows
        return Strings.of(values), rows

    def _doubt_classes(self, name: str) -> None:
        """Any text is a class, so a slip in one would otherwise pass in silence."""
        sample = self.samples[name]
        counts = {text: count for text, (count, _) in sample.items() if text}
        total = sum(counts.values())
        spellings: dict[str, str] = {}
        for text in counts:
            if (other := spellings.setdefault(cells.loosely(text), text)) != text:
                raise DataError(
                    f"{other!a} and {text!a} in column '{name}' may be one class; "
                    "spell it one way, or if they are two, say --label "
                    + shlex.quote(name + ":category"),
                    self.source,
                )
        others = [text for text in counts if not cells.is_flag(text)]
        if others and sum(map(counts.__getitem__, others)) <= (1 - _MOSTLY) * total:
            doubt = "is not true or false"
        elif len(counts) > max(_MOSTLY * total, _FEW_CLASSES):
            others = [text for text in counts if not cells.looks_like_number(text)]
            doubt = "is not a number, and few values repeat"
        else:
            return
        for text in others[:1]:
            warn(
                f"{self.source}: line {sample[text][1]}: {shown(text)} "
                f"{doubt}; column '{name}' is read as classes (--label "
                f"{shlex.quote(name + ':category')} says that it is meant so)"
            )

    def _read(self, texts: list[str], scalar: Scalar) -> list[Any]:
        if scalar.meaning == "flag":
            return cells.read_flags(texts)
        if scalar.meaning == "number":
            return cells.read_numbers(texts, self.decimal_commas_likely)
        values = []
        for index, text in enumerate(texts):
            if cells.is_error(text):
                raise cells.CellError(index, "is a spreadsheet's error")
            try:
                values.append(parse_value(text, scalar))
            except UsageError as error:
                raise cells.CellError(index, f"does not fit: {error}") from None
        return values


class Rows(NamedTuple):
    """Some of a table's rows, with the keys that they matched."""

    table: LabelTable
    keys: Array
    cutoffs: Array
    lines: Array
    cells: Mapping[str, Array]

    def take(self, rows: Array) -> Rows:
        own = {name: each[rows] for name, each in self.cells.items()}
        return Rows(
            self.table, self.keys[rows], self.cutoffs[rows], self.lines[rows], own
        )
