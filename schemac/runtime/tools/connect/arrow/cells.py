"""Finding values in Arrow's layouts, and the record that each belongs to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ....data.columns import Array, Strings, offsets_of
from ....formats.notes import Notes
from ....schema.errors import DataError
from ...extras import optional

pa = optional("pyarrow", "reading Arrow or Parquet")

# Arrow's types, by what they hold. Any other goes by its own name, without its details.
_FAMILIES = {
    "integer": [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)],
    "real": ["halffloat", "float", "double"],
    "string": ["large_string", "string_view"],
    "binary": ["large_binary", "binary_view", "fixed_size_binary"],
    "list": ["large_list", "fixed_size_list", "list_view", "large_list_view"],
    "decimal": ["decimal32", "decimal64", "decimal128", "decimal256"],
    "date": ["date32", "date64"],
    "time": ["time32", "time64"],
    "union": ["dense_union", "sparse_union"],
}
_FAMILY_OF = {name: family for family, names in _FAMILIES.items() for name in names}
_FAMILY_BY_ID: dict[int, str] = {}
_LONGEST_TYPE = 80


def family_of(type_: Any) -> str:
    if type_.id not in _FAMILY_BY_ID:
        name = str(type_).replace("[", "<").replace("(", "<").partition("<")[0]
        _FAMILY_BY_ID[type_.id] = _FAMILY_OF.get(name, name)
    return _FAMILY_BY_ID[type_.id]


@dataclass
class Findings:
    """What is wrong or odd in one batch."""

    notes: Notes
    # The position of the batch's first record in its source.
    first: int
    # For a file that Spark wrote, its own account of the columns.
    spark_schema: bytes = b""
    # The first error of each bad record.
    errors: dict[int, DataError] = field(default_factory=dict)

    @property
    def has_spark_intervals(self) -> bool:
        """They are stored as plain microseconds."""
        return b'"interval ' in self.spark_schema


@dataclass(frozen=True)
class Cells:
    """Some of an array's values. The others are never looked at, and may be junk."""

    array: Any
    # Their positions in the array; None for all of them, in order.
    rows: Array | None
    path: str
    # The records, within the batch, that hold the cells at some positions.
    records: Callable[[Array], Array]
    findings: Findings

    def __len__(self) -> int:
        return len(self.array if self.rows is None else self.rows)

    @property
    def family(self) -> str:
        return family_of(self.array.type)

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.array.type]

    def pick(self, values: Array) -> Array:
        """Of one entry for each of the array's values, those of the cells."""
        return values if self.rows is None else values[self.rows]

    def where(self, mask: Array | None) -> Cells:
        if mask is None or mask.all():
            return self
        kept = np.flatnonzero(mask)
        rows = kept if self.rows is None else self.rows[kept]
        return replace(self, rows=rows, records=lambda at: self.records(kept[at]))

    def holding(self, array: Any, rows: Array | None = None) -> Cells:
        """The same cells, with their values in another array."""
        if rows is not None and len(rows):
            # A small batch may be a slice of a huge table.
            first = int(rows.min())
            array, rows = array.slice(first, int(rows.max()) + 1 - first), rows - first
        return replace(self, array=array, rows=rows)

    def member(self, index: int, name: str = "") -> Cells:
        """A field of structs. With a `name`, it is a step of the path."""
        path = ".".join(filter(None, [self.path, name]))
        return replace(self, array=self.array.field(index), path=path)

    def values(self) -> tuple[Cells, Array | None]:
        """The cells that are not null, decoded, and their mask; None if all are."""
        array, family = self.array, self.family
        if family == "extension" and array.type.extension_name == "pandas.period":
            raise self.mismatch("a time, as from the column's .dt.to_timestamp()")
        if family == "extension":
            return replace(self, array=array.storage).values()
        if family == "run_end_encoded":
            ends = array.run_ends.to_numpy()
            positions = self.pick(np.arange(len(array))) + array.offset
            runs = np.searchsorted(ends, positions, "right")
            return self.holding(array.values, runs).values()
        valid = None
        if family != "union" and array.null_count:
            valid = self.pick(array.is_valid().to_numpy(zero_copy_only=False))
        cells = self.where(valid)
        if family != "dictionary":
            return cells, valid
        codes = replace(cells, array=array.indices).numbers().astype(np.int64)
        cells, inner = cells.holding(array.dictionary, codes).values()
        return cells, within(valid, inner)

    def numbers(self, dtype: Any = None) -> Array:
        """Values of a fixed width, as they are stored. They may be a view."""
        array = self.array
        if dtype is None:
            kind = "u" if pa.types.is_unsigned_integer(array.type) else "i"
            dtype = f"{'f' if self.family == 'real' else kind}{array.type.byte_width}"
        return self.pick(_buffer(array, 1, np.dtype(dtype), len(array)))

    def strings(self) -> Strings:
        array = self.array
        dtype: np.dtype[Any] = np.dtype(np.int32)
        if not (pa.types.is_string(array.type) or pa.types.is_binary(array.type)):
            array, dtype = array.cast(pa.large_binary()), np.dtype(np.int64)
        offsets = _buffer(array, 1, dtype, len(array) + 1).astype(np.int64)
        data = np.frombuffer(array.buffers()[2] or b"", np.uint8)
        if self.rows is None:
            return Strings(offsets - offsets[0], data[offsets[0] : offsets[-1]].copy())
        return Strings(offsets, data).take(self.rows)

    def items(self) -> tuple[Array, Cells]:
        """The offsets and the items of lists or maps."""
        array = self.array
        starts, lengths = map(self.pick, spans_of(array))
        offsets = offsets_of(lengths)
        shifts = starts - offsets[:-1]
        if (shifts == shifts[0]).all():
            items = self.holding(array.values.slice(shifts[0], offsets[-1]))
        else:
            rows = np.arange(offsets[-1]) + shifts.repeat(lengths)
            items = self.holding(array.values, rows)

        def records(at: Array) -> Array:
            return self.records(np.searchsorted(offsets, at, "right") - 1)

        return offsets, replace(items, records=records)

    def branch(self, index: int) -> tuple[Cells, Array]:
        """The cells in one branch of a union, and their mask."""
        array = self.array
        mask = self.numbers(np.int8) == array.type.type_codes[index]
        cells = self.where(mask)
        if array.type.mode == "sparse":
            return cells.member(index), mask
        rows = cells.pick(_buffer(array, 2, np.dtype(np.int32), len(array)))
        return cells.holding(array.field(index), rows.astype(np.int64)), mask

    def refuse(self, bad: Array, reason: str | Callable[[int], str]) -> None:
        """Note the records of the cells that a mask marks as bad."""
        if not bad.any():
            return
        positions = np.flatnonzero(bad)
        records, firsts = np.unique(self.records(positions), return_index=True)
        if self.findings.notes.options.on_error == "raise":
            records = records[:1]
        for record, at in zip(records.tolist(), positions[firsts], strict=False):
            text = reason if isinstance(reason, str) else reason(at)
            self.findings.errors.setdefault(record, DataError(text, path=self.path))

    def mismatch(self, expected: str) -> DataError:
        """A column of the wrong type, which no skipping can mend."""
        held = str(self.array.type)
        if len(held) > _LONGEST_TYPE:
            held = f"{held[:_LONGEST_TYPE]}..."
        return self.error(f"expected {expected}, but the column holds {held}")

    def error(self, reason: str) -> DataError:
        record = self.findings.first + int(self.records(np.arange(1))[0]) + 1
        return DataError(reason, self.findings.notes.source, record, path=self.path)


def spans_of(array: Any) -> tuple[Array, Array]:
    """Where each list's items, or each string's bytes, start; and how many they are."""
    if pa.types.is_fixed_size_list(array.type):
        lengths = np.full(len(array), array.type.list_size)
        return (array.offset + np.arange(len(array))) * lengths, lengths
    if hasattr(array, "sizes"):
        return array.offsets.to_numpy(), array.sizes.to_numpy()
    is_large = str(array.type).startswith("large_")
    bounds = _buffer(array, 1, np.dtype("i8" if is_large else "i4"), len(array) + 1)
    return bounds[:-1], np.diff(bounds)


def within(outer: Array | None, inner: Array | None) -> Array | None:
    """One mask for two, of which `inner` is over what `outer` marks."""
    if outer is None or inner is None:
        return inner if outer is None else outer
    both = outer.copy()
    both[outer] = inner
    return both


def _buffer(array: Any, index: int, dtype: np.dtype[Any], count: int) -> Array:
    if not len(array):
        return np.zeros(count, dtype)
    start = array.offset * dtype.itemsize
    return np.frombuffer(array.buffers()[index], dtype, count, start)
