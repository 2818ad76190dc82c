"""Columns: the exact values of one field, for every row of one type."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from .arrays import Array, join_offsets, lengths_of, offsets_of, take_ranges
from .jit import compiled
from .kernels import strings

Items = TypeVar("Items", bound="Column")
Child = TypeVar("Child")


@dataclass(frozen=True, eq=False, kw_only=True)
class Column(ABC):
    # Which rows have a value; None when all do. The others hold zero or are empty.
    present: Array | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Array) -> Self: ...

    @classmethod
    @abstractmethod
    def join(cls, parts: Sequence[Self]) -> Self: ...

    @abstractmethod
    def _with_zero_row(self) -> Self: ...

    def with_empty_row(self) -> Self:
        """One more row, which is what a record that sets nothing would have."""
        present = None if self.present is None else np.append(self.present, False)
        return replace(self._with_zero_row(), present=present)

    def take_or_absent(self, rows: Array) -> Self:
        """Like `take`, with an absent value for each -1."""
        column = replace(self, present=self.mask()).with_empty_row()
        return column.take(np.where(rows < 0, len(self), rows))

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in vars(self).values() if each is not None)

    def mask(self) -> Array:
        return np.ones(len(self), bool) if self.present is None else self.present

    def present_at(self, rows: Array) -> Array | None:
        return None if self.present is None else self.present[rows]


def _join_present(parts: Sequence[Column]) -> Array | None:
    if all(part.present is None for part in parts):
        return None
    return np.concatenate([part.mask() for part in parts])


@dataclass(frozen=True, eq=False)
class Numbers(Column):
    """Numbers, flags, enum values or times, in the schema's own precision."""

    values: Array

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Array) -> Self:
        return type(self)(self.values[rows], present=self.present_at(rows))

    def _with_zero_row(self) -> Self:
        zero = np.zeros((1, *self.values.shape[1:]), self.values.dtype)
        return replace(self, values=np.concatenate([self.values, zero]))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        values = np.concatenate([part.values for part in parts])
        return cls(values, present=_join_present(parts))


@dataclass(frozen=True, eq=False)
class Ragged(Column):
    offsets: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        return lengths_of(self.offsets)

    def _with_zero_row(self) -> Self:
        return replace(self, offsets=np.append(self.offsets, self.offsets[-1]))


@dataclass(frozen=True, eq=False)
class Strings(Ragged):
    """Text or bytes, end to end in one array."""

    data: Array

    @classmethod
    def gather(
        cls, source: Array, starts: Array, lengths: Array, present: Array | None = None
    ) -> Self:
        offsets = offsets_of(lengths)
        data = np.empty(offsets[-1], np.uint8)
        # One signature for the kernel, whether or not the source is writable.
        source = source.view()
        source.flags.writeable = False
        compiled(strings.gather)(source, starts, offsets, data)
        return cls(offsets, data, present=present)

    @classmethod
    def of(cls, values: Sequence[bytes]) -> Self:
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        data = np.frombuffer(bytearray().join(values), np.uint8)
        return cls(offsets_of(lengths), data)

    def take(self, rows: Array) -> Self:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return self.gather(self.data, starts, lengths, self.present_at(rows))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        offsets = join_offsets([part.offsets for part in parts])
        data = np.concatenate([part.data for part in parts])
        return cls(offsets, data, present=_join_present(parts))

    def tolist(self) -> list[bytes]:
        data, offsets = self.data.tobytes(), self.offsets.tolist()
        return [data[offsets[i] : offsets[i + 1]] for i in range(len(self))]

    def hashes(self) -> Array:
        """64 bits for each string, the same in every process."""
        hashes = np.empty(len(self), np.int64)
        compiled(strings.hash_all)(self.offsets, self.data, hashes)
        return hashes

    def distinct(self) -> tuple[Self, Array]:
        """The different strings, and each row's index among them."""
        table = np.zeros(2 << len(self).bit_length(), np.int64)
        codes, rows = np.empty((2, len(self)), np.int64)
        count = compiled(strings.intern)(
            self.offsets, self.data, self.hashes(), table, codes, rows
        )
        return type(self)(self.offsets, self.data).take(rows[:count]), codes


@dataclass(frozen=True, eq=False)
class Lists(Ragged, Generic[Items]):
    """A list of scalars in each row."""

    items: Items

    def take(self, rows: Array) -> Self:
        offsets, picks = take_ranges(self.offsets, rows)
        items = self.items.take(picks)
        return type(self)(offsets, items, present=self.present_at(rows))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        offsets = join_offsets([part.offsets for part in parts])
        items = type(parts[0].items).join([part.items for part in parts])
        return cls(offsets, items, present=_join_present(parts))


@dataclass(frozen=True, eq=False)
class Links(Ragged, Generic[Child]):
    """For each row, the rows of another table that it holds."""

    rows: Array

    def take(self, rows: Array) -> Self:
        offsets, picks = take_ranges(self.offsets, rows)
        return type(self)(offsets, self.rows[picks], present=self.present_at(rows))

    def keep(self, kept: Array) -> Self:
        """Only the links that a mask marks."""
        return replace(
            self, offsets=offsets_of(kept)[self.offsets], rows=self.rows[kept]
        )

    @classmethod
    def join(cls, parts: Sequence[Self], shifts: Array | None = None) -> Self:
        """`shifts` is added to each part's rows, as their tables are joined too."""
        offsets = join_offsets([part.offsets for part in parts])
        rows, start = np.empty(offsets[-1], np.int64), 0
        for index, part in enumerate(parts):
            shift, end = 0 if shifts is None else shifts[index], start + len(part.rows)
            np.add(part.rows, shift, out=rows[start:end])
            start = end
        return cls(offsets, rows, present=_join_present(parts))


class One(Links[Child]):
    """A nested record, or none."""


class Many(Links[Child]):
    """A list of records."""


class Map(Links[Child]):
    """Entries with distinct keys."""


Leaves = Numbers | Strings
AnyLinks = Links[Any]
