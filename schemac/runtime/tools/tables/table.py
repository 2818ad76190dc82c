"""A table of labels: its cells as text, and as the values that they stand for."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import numpy as np

from ...data.batch import Examples
from ...data.columns import Array, Column, Numbers, Strings
from ...data.selection import Found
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


def _spelled_as(column: Strings, classes: Sequence[object]) -> Strings:
    """Each value as the model's class of that value spells it, or else one way."""
    distinct, codes = column.distinct()
    texts, known = [each.decode() for each in distinct.tolist()], [*map(str, classes)]
    spellings = {cells.value_of(each): each for each in reversed(known)}
    for text in sorted(texts, key=len):
        if cells.looks_like_number(text):
            spellings.setdefault(cells.value_of(text), text)
    own = [e if e in known else spellings.get(cells.value_of(e), e) for e in texts]
    return Strings.of([each.encode() for each in own]).take(codes)


def _as_class(text: str) -> int | str:
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,300}", text) else text


CELL = _Cell("cell", None, "text")
_TASKS = {"binary": "Binary", "number": "Regression", "category": "MultiClass"}
SCALARS: dict[LabelKind, Scalar] = {"binary": BOOL, "number": DOUBLE, "category": CELL}
# The name of the key's column among the others.
KEY = ""
# A column of text is taken for damaged numbers when this share of it is numbers.
_MOSTLY = 0.8
_FEW_CLASSES = 20


@dataclass(frozen=True)
class LabelTable:
    """The wanted columns. Only rows that match an example are ever parsed."""

    source: str
    columns: Mapping[str, Sequence[str]]
    # Each row's line in the file.
    lines: Sequence[int]
    decimal_commas_likely: bool = False
    # The headings of other columns that hold times, and so may be meant as cutoffs.
    dated: list[str] = field(default_factory=list)
    # The label columns, and how each is read; None if the user did not say.
    labels: Mapping[str, LabelKind | None] = field(default_factory=dict)
    # The options that it was opened with.
    key: str | None = None
    cutoff: str | None = None
    _parsed: dict[tuple[str, Scalar], tuple[Column, Array]] = field(
        default_factory=dict, init=False
    )

    def take(self, rows: Array) -> LabelTable:
        picks = rows.tolist()
        columns = {name: [c[row] for row in picks] for name, c in self.columns.items()}
        return replace(self, columns=columns, lines=[self.lines[row] for row in picks])

    def parse(
        self, name: str, rows: Sequence[int], read: Callable[[list[str]], list[T]]
    ) -> list[T]:
        """Read some cells of a column, each distinct one once."""
        texts = [self.columns[name][row] for row in rows]
        distinct = list(dict.fromkeys(texts))
        try:
            values = dict(zip(distinct, read(distinct), strict=True))
        except cells.CellError as error:
            text = distinct[error.index]
            line = self.lines[rows[texts.index(text)]]
            reason = f"{shown(text)} in column '{name}' {error}"
            raise DataError(reason, self.source, line=line) from None
        return [values[text] for text in texts]

    def kind_of(self, name: str) -> LabelKind:
        if given := self.labels[name]:
            return given
        texts = [each for each in self.columns[name] if not cells.is_missing(each)]
        if all(map(cells.is_flag, set(texts))):
            return "binary"
        numbers = set(filter(cells.looks_like_number, set(texts)))
        count = sum(each in numbers for each in texts)
        values = {cells.value_of(each) for each in set(texts)}
        is_whole = all(re.fullmatch(r"[+-]?\d+(\.0*)?", e) for e in set(texts))
        if is_whole and are_two_classes(len(values), len(texts)):
            return "category"
        return "number" if count >= _MOSTLY * len(texts) else "category"

    def task_of(self, name: str) -> str:
        return _TASKS[self.kind_of(name)]

    @property
    def options(self) -> dict[str, Any]:
        """What it was opened with, which a checkpoint remembers."""
        return {"key": self.key, "cutoff": self.cutoff, "label": [*self.labels]}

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
        column, places = self.values(name, scalar)
        if isinstance(column, Strings):
            column = _spelled_as(column, classes)
        places = places[examples.facts["row"]]
        owners = np.flatnonzero(places >= 0)
        return Found(column.take(places[owners]), scalar, owners, owners)

    def values(self, name: str, scalar: Scalar) -> tuple[Column, Array]:
        """A column's labels, and each row's place among them or -1; also row -1's."""
        if (name, scalar) not in self._parsed:
            # "none" or "NA" may well be a class.
            is_class = scalar.meaning in ("text", "enum")
            blank = {
                cell
                for cell in set(self.columns[name])
                if not cell or (cells.is_missing(cell) and not is_class)
            }
            rows = [i for i, cell in enumerate(self.columns[name]) if cell not in blank]
            places = np.full(len(self.lines) + 1, -1)
            places[rows] = np.arange(len(rows))
            values = self.parse(name, rows, lambda texts: self._read(texts, scalar))
            if is_class and not scalar.dtype:
                self._doubt_classes(name, rows)
            column = (
                Numbers(np.array(values, scalar.dtype))
                if scalar.dtype
                else Strings.of(values)
            )
            self._parsed[name, scalar] = column, places
        return self._parsed[name, scalar]

    def _doubt_classes(self, name: str, rows: Sequence[int]) -> None:
        """Any text is a class, so a slip in one would otherwise pass in silence."""
        column = self.columns[name]
        counts = Counter(column[row] for row in rows)
        if self.labels[name]:
            return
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
        if others and sum(map(counts.__getitem__, others)) <= (1 - _MOSTLY) * len(rows):
            doubt = "is not true or false"
        elif len(counts) > max(_MOSTLY * len(rows), _FEW_CLASSES):
            others = [text for text in counts if not cells.looks_like_number(text)]
            doubt = "is not a number, and few values repeat"
        else:
            return
        for text in others[:1]:
            warn(
                f"{self.source}: line {self.lines[column.index(text)]}: {shown(text)} "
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
