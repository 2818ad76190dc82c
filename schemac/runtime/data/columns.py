"""Columns: the exact values of one field, for every row of one type.

Row `i` of a ragged one is `items[offsets[i] : offsets[i + 1]]`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from ..jit import compiled
from ..kernels import arrays, base

Array = np.ndarray[Any, Any]


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def lengths_of(offsets: Array) -> Array:
    lengths: Array = offsets[1:] - offsets[:-1]
    return lengths


def owners_of(offsets: Array) -> Array:
    """For each item, the row that holds it."""
    return np.arange(len(offsets) - 1).repeat(lengths_of(offsets))


def split(items: Sequence[Any], offsets: Array) -> list[Any]:
    ends = offsets.tolist()
    return [items[ends[i] : ends[i + 1]] for i in range(len(ends) - 1)]


def take_ranges(offsets: Array, rows: Array) -> tuple[Array, Array]:
    """The offsets of `rows` once they are taken, and the items that they hold."""
    taken = np.empty(len(rows) + 1, np.int64)
    items = np.empty(compiled(arrays.range_offsets)(offsets, rows, taken), np.int64)
    compiled(arrays.range_items)(offsets, rows, items)
    return taken, items


def join(parts: Sequence[Array]) -> Array:
    """Concatenate, without a copy when there is only one. None give no indices."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.arange(0)])


def positions_in(known: Array, keys: Array, first: int = -1, buckets: int = 1) -> Array:
    """Where each key is in the sorted array `known`, or -1; or see `look_up`."""
    places = np.empty(len(keys), np.int64)
    compiled(arrays.look_up)(known, first, buckets, keys, places)
    return places


def batches(records: Array, size: int) -> Sequence[Array]:
    """Parts of at most `size` records, as even as they can be."""
    count = -(-len(records) // size)
    return np.array_split(records, count) if count > 1 else [records]


def renumber(codes: Array) -> tuple[Array, Array]:
    """Where each distinct code is first found, and each one's number among those."""
    table = np.zeros(2 << len(codes).bit_length(), np.int64)
    numbers, firsts = np.empty((2, len(codes)), np.int64)
    return firsts[: compiled(arrays.intern)(codes, table, numbers, firsts)], numbers


Items = TypeVar("Items", bound="Column")
Child = TypeVar("Child")


@dataclass(eq=False, kw_only=True)
class Column:
    shape: ClassVar[str] = "one"
    # Which rows have a value; None when all do. The others hold zero or are empty.
    present: Array | None = None

    def __len__(self) -> int:
        raise NotImplementedError

    def take(self, rows: Array) -> Self:
        raise NotImplementedError

    def with_empty_row(self) -> Self:
        """One more row, which is what a record that sets nothing would have."""
        present = None if self.present is None else np.append(self.present, False)
        return replace(self, present=present)

    def take_or_absent(self, rows: Array) -> Self:
        """Like `take`, with an absent value for each -1."""
        column = replace(self, present=self.mask()).with_empty_row()
        return column.take(np.where(rows < 0, len(self), rows))

    def mask(self) -> Array:
        return np.ones(len(self), bool) if self.present is None else self.present

    def or_nan(self, values: Array) -> Array:
        """One value for each row as a float, with NaN where the row has none."""
        present = self.present
        return values + 0.0 if present is None else np.where(present, values, np.nan)

    def present_at(self, rows: Array) -> Array | None:
        return None if self.present is None else self.present[rows]

    @staticmethod
    def join(parts: Sequence[Items]) -> Items:
        members: dict[str, Any] = {"present": None}
        if any(part.present is not None for part in parts):
            members["present"] = np.concatenate([part.mask() for part in parts])
        for name in vars(parts[0]).keys() - members:
            own = [getattr(part, name) for part in parts]
            if name == "offsets":
                members[name] = offsets_of(np.concatenate(list(map(lengths_of, own))))
            elif name == "items":
                members[name] = Column.join(own)
            else:
                members[name] = np.concatenate(own)
        return type(parts[0])(**members)


@dataclass(eq=False)
class Numbers(Column):
    """Numbers, flags, enum values or times, in the schema's own precision."""

    values: Array

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Array) -> Self:
        return type(self)(self.values[rows], present=self.present_at(rows))

    def with_empty_row(self) -> Self:
        values = np.insert(self.values, len(self), 0, axis=0)
        return replace(super().with_empty_row(), values=values)


@dataclass(eq=False)
class Ragged(Column):
    offsets: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        return lengths_of(self.offsets)

    # A joined bag also counts the rows that it has no room for.
    counts = lengths

    def with_empty_row(self) -> Self:
        offsets = np.append(self.offsets, self.offsets[-1])
        return replace(super().with_empty_row(), offsets=offsets)


@dataclass(eq=False)
class Strings(Ragged):
    """Text or bytes, end to end in one array."""

    data: Array

    @classmethod
    def of(cls, values: Sequence[bytes]) -> Self:
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        return cls(offsets_of(lengths), np.frombuffer(bytearray().join(values), "u1"))

    def take(self, rows: Array, longest: int | None = None) -> Self:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = offsets_of(np.minimum(lengths, longest) if longest else lengths)
        data = np.empty(offsets[-1] + base.STRIDE, np.uint8)
        compiled(arrays.gather)(self.data, starts, offsets, data)
        return type(self)(offsets, data[: offsets[-1]], present=self.present_at(rows))

    def tolist(self) -> list[bytes]:
        return split(self.data.tobytes(), self.offsets)

    def hashes(self) -> Array:
        """64 bits for each string, the same in every process."""
        hashes = np.empty(len(self), np.int64)
        compiled(arrays.hash_all)(self.offsets, self.data, hashes)
        return hashes

    def distinct(self) -> tuple[Self, Array]:
        """The strings that differ by their hashes, and each row's index among them."""
        firsts, codes = renumber(self.hashes())
        return type(self)(self.offsets, self.data).take(firsts), codes


@dataclass(eq=False)
class Lists(Ragged, Generic[Items]):
    """A list of scalars in each row."""

    shape = "list"
    items: Items

    def take(self, rows: Array) -> Self:
        offsets, picks = take_ranges(self.offsets, rows)
        present = self.present_at(rows)
        return type(self)(offsets, self.items.take(picks), present=present)


@dataclass(eq=False)
class Links(Ragged, Generic[Child]):
    """For each row, the rows of another table that it holds."""

    rows: Array

    def take(self, rows: Array) -> Self:
        offsets, picks = take_ranges(self.offsets, rows)
        return type(self)(offsets, self.rows[picks], present=self.present_at(rows))

    def keep(self, kept: Array) -> Self:
        """Only the links that a mask marks."""
        offsets = offsets_of(kept)[self.offsets]
        return replace(self, offsets=offsets, rows=self.rows[kept])


class One(Links[Child]):
    """A nested record, or none."""


class Many(Links[Child]):
    """A list of records."""

    shape = "list"


class Map(Links[Child]):
    """Entries with distinct keys."""

    shape = "map"
