"""One batch of nested Arrow arrays as a forest, a column at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....data.batch import Skipped
from ....data.columns import (
    Array,
    Column,
    Links,
    Lists,
    Many,
    Map,
    Numbers,
    One,
    Strings,
    join,
    offsets_of,
    owners_of,
)
from ....data.forest import Forest
from ....data.records import JSON_TYPES
from ....formats.decoder import Decoded, Tombstone
from ....schema.errors import DataError, shown
from ....schema.tables import Field, Type
from . import matching, times
from .cells import Cells, Findings, pa, within
from .defaults import Defaults
from .leaves import read_leaves, spread

Columns = Iterable[tuple[Field, Column]]


def convert(structs: Any, defaults: Defaults, findings: Findings) -> Decoded:
    cells, valid = Cells(structs, None, "", lambda at: at, findings).values()
    forest = _Builder(defaults, findings).forest(cells)
    is_good = np.ones(len(structs), bool) if valid is None else valid.copy()
    faults = [
        Skipped(at, 1, Tombstone("tombstone"))
        for at in np.flatnonzero(~is_good).tolist()
    ]
    if findings.errors:
        is_good[list(findings.errors)] = False
        forest = forest.take(
            np.flatnonzero(is_good if valid is None else is_good[valid])
        )
        faults += [Skipped(at, 1, error) for at, error in findings.errors.items()]
    faults.sort(key=lambda fault: fault.index)
    return Decoded(len(is_good), forest, faults)


class _Builder:
    """A type's table gets a run of rows from each place that has that type."""

    def __init__(self, defaults: Defaults, findings: Findings) -> None:
        self._defaults, self._notes = defaults, findings.notes
        self.schema = defaults.empty.schema
        self._sizes = np.zeros(len(self.schema.types), np.int64)
        self._runs: dict[Type, list[dict[Field, Column]]] = {}
        # The fields that had no column, and the required ones that had nulls.
        self._lacking: dict[str, None] = {}
        self._null: dict[str, None] = {}

    def forest(self, cells: Cells) -> Forest:
        schema, columns = self.schema, list(self._defaults.empty.columns)
        roots = self._add(schema.root, len(cells), self._record(schema.root, cells))
        for type_, runs in self._runs.items():
            for field in type_.fields:
                parts: list[Any] = [run[field] for run in runs]
                columns[field.index] = Column.join(parts) if runs[1:] else parts[0]
        has_repeats = False
        for field in schema.fields:
            entries = columns[field.index]
            if isinstance(entries, Map) and field.child:
                keys = columns[field.child.fields[0].index]
                columns[field.index] = without_repeated_keys(entries, keys)
                has_repeats |= columns[field.index] is not entries

        outcome = "absent" if self._defaults.is_avro else "zero or empty"
        if self._lacking:
            names = ", ".join(self._lacking)
            self._notes.warn(f"there is no column for {names}; read as {outcome}")
        for name in self._null:
            self._notes.warn(f"{name} is missing from some records; read as absent")
        forest = Forest(schema, columns, self._sizes, roots)
        return forest.take() if has_repeats else forest

    def _add(self, type_: Type, count: int, columns: Columns) -> Array:
        """Add rows to a table. `columns` is lazy, as it may add to the same one."""
        first = self._sizes[type_.index]
        if count:
            self._sizes[type_.index] += count
            run: dict[Field, Column] = {}
            self._runs.setdefault(type_, []).append(run)
            run.update(columns)
        return np.arange(first, first + count)

    def _record(self, type_: Type, cells: Cells) -> Iterator[tuple[Field, Column]]:
        cells = times.as_message(cells, type_.name)
        if cells.family != "struct":
            raise cells.mismatch(f"a struct for {type_.name}")
        if any("." in name for name in cells.names):
            cells = matching.unflattened(type_, cells)
        places = matching.match_columns(type_, cells.names)
        self._check_columns(type_, cells, set(places.values()))
        choices: dict[str, list[Array]] = {}
        for name, fields in matching.columns_of(type_).items():
            if name not in places:
                yield from self._missing(type_, fields, len(cells))
                continue
            for field, column in self._column(fields, cells.member(places[name], name)):
                if field.oneof:
                    choices.setdefault(field.oneof, []).append(column.mask())
                yield field, column
        for name, masks in choices.items():
            cells.refuse(np.sum(masks, 0) > 1, f"the oneof '{name}' has several values")

    def _check_columns(self, type_: Type, cells: Cells, used: set[int]) -> None:
        names, known = cells.names, list(matching.columns_of(type_))
        extra = [
            i
            for i, n in enumerate(names)
            if i not in used and not matching.is_filler(n)
        ]
        for index in extra:
            if any(names[index] == names[other] for other in used):
                raise cells.error(f"several columns are called {shown(names[index])}")
            if count := len(cells.member(index).values()[0]):
                self._notes.unknown_name(names[index], known, count)
        if extra and type_.name in JSON_TYPES:
            raise cells.mismatch(f"the fields of {type_.name}")
        if not cells.path:
            lacking = {*known} - matching.match_columns(type_, names).keys()
            try:
                self._notes.check_names([names[i] for i in extra], len(used), lacking)
            except DataError as error:
                raise cells.error(error.reason) from None

    def _column(self, fields: Sequence[Field], cells: Cells) -> Columns:
        """One field, or all the branches of a union."""
        values, valid = cells.values()
        first = fields[0]
        if first.union:
            found = self._branches(fields, values) if len(values) else {}
        else:
            found = {first: (values, None)}
        counts = np.zeros(len(cells), np.int8)
        for field in fields:
            own, mask = found.get(field, (None, np.zeros(len(values), bool)))
            mask = within(valid, mask)
            yield field, self._placed(field, own, mask, len(cells))
            counts += 1 if mask is None else mask
        if first.union:
            cells.refuse(counts > 1, "several branches of the union have a value")
        if self._defaults.is_avro and not first.optional and not counts.all():
            self._null[_name_of(first)] = None

    def _branches(
        self, fields: Sequence[Field], cells: Cells
    ) -> dict[Field, tuple[Cells | None, Array | None]]:
        """The values of each branch that has some, with their mask."""
        if members := matching.members_of(cells, fields):
            return {f: cells.member(i).values() for i, f in enumerate(members)}
        if cells.family != "union":
            return {matching.fitting_branch(cells, fields): (cells, None)}
        found: dict[Field, tuple[Cells | None, Array | None]] = {}
        for index, name in enumerate(cells.names):
            branch, mask = cells.branch(index)
            values, valid = branch.values()
            if len(values):
                field = matching.named_branch(name, fields)
                field = field or matching.fitting_branch(values, fields)
                if field in found:
                    raise cells.mismatch(f"one branch for {field.name}")
                found[field] = values, within(mask, valid)
        return found

    def _missing(self, type_: Type, fields: Sequence[Field], count: int) -> Columns:
        first = fields[0]
        if record := self._defaults.record_with(type_, first):
            rows = record.roots.repeat(count)
            return [(field, self._copied(record, field, rows)) for field in fields]
        if self._defaults.is_avro:
            is_notable = not (first.scalar and first.scalar.meaning == "null")
        else:
            is_notable = not (first.has_presence or first.repeated or first.is_label)
        if is_notable:
            self._lacking[_name_of(first)] = None
        return self._unset(fields, count)

    def _unset(self, fields: Sequence[Field], count: int) -> Columns:
        for field in fields:
            yield field, self._placed(field, None, np.zeros(count, bool), count)

    def _copied(self, source: Forest, field: Field, rows: Array) -> Column:
        column: Column = source.columns[field.index].take(rows)
        if not (isinstance(column, Links) and field.child):
            return column
        held = ((f, self._copied(source, f, column.rows)) for f in field.child.fields)
        return replace(column, rows=self._add(field.child, len(column.rows), held))

    def _placed(
        self, field: Field, values: Cells | None, mask: Array | None, count: int
    ) -> Column:
        """A column of `count` rows, of which those in `mask` have the values."""
        column: Column = self._defaults.empty.columns[field.index]
        if values is not None and len(values):
            column = self._values(field, values)
        is_full = mask is None or mask.all()
        column = spread(column, None if is_full else mask)
        may_lack = self._defaults.is_avro or field.is_label
        if field.has_presence or (may_lack and not is_full):
            return replace(
                column, present=np.ones(count, bool) if mask is None else mask
            )
        if isinstance(column, One) and field.child and mask is not None and not is_full:
            # The value of a Protobuf map's entry is never absent.
            rows, gaps = np.empty(count, np.int64), count - len(column.rows)
            rows[mask] = column.rows
            rows[~mask] = self._add(
                field.child, gaps, self._unset(field.child.fields, gaps)
            )
            return One(np.arange(count + 1), rows)
        return column

    def _values(self, field: Field, cells: Cells) -> Column:
        """For cells that are not null."""
        child, fallbacks = field.child, self._defaults.fallbacks
        if field.column is One and child:
            rows = self._add(child, len(cells), self._record(child, cells))
            return One(np.arange(len(cells) + 1), rows)
        if not field.repeated and field.scalar:
            return read_leaves(cells, field.scalar, fallbacks)
        if field.column is Map and child and cells.family == "struct":
            return self._map_of_members(child, cells)
        if cells.family not in ("list", "map"):
            raise cells.mismatch("a map" if field.column is Map else "a list")

        offsets, items = cells.items()
        links = Map if field.column is Map else Many
        if child and child.is_boxed:
            boxes = self._column(child.fields, items)
            return links(offsets, self._add(child, len(items), boxes))
        values, valid = items.values()
        if valid is not None and not field.optional_items:
            items.refuse(~valid, "the list has a null item")
            offsets, valid = offsets_of(valid)[offsets], None
        if child:
            is_map = cells.family == "map"
            held = (
                self._entries(child, values, is_map)
                if child.is_entry
                else self._record(child, values)
            )
            return links(offsets, self._add(child, len(values), held))

        empty = self._defaults.empty.columns[field.index]
        assert isinstance(empty, Lists) and field.scalar
        leaves = (
            read_leaves(values, field.scalar, fallbacks) if len(values) else empty.items
        )
        if field.optional_items:
            present = np.ones(len(items), bool) if valid is None else valid
            leaves = replace(spread(leaves, valid), present=present)
        return Lists(offsets, leaves)

    def _entries(self, entry: Type, cells: Cells, is_map: bool) -> Columns:
        if is_map:
            # Arrow leaves the names of a map's parts to the writer.
            parts = [cells.array.field(0), cells.array.field(1)]
            structs = pa.StructArray.from_arrays(parts, ["key", "value"])
            cells = replace(cells, array=structs)
        if cells.family != "struct" or not set(cells.names) <= {"key", "value"}:
            raise cells.mismatch("entries with a key and a value")
        for field, column in self._record(entry, cells):
            if field is entry.fields[0]:
                cells.refuse(~column.mask(), "the map has a null key")
            yield field, column

    def _map_of_members(self, entry: Type, cells: Cells) -> Column:
        """pyarrow takes dicts for structs, with a field for every key that occurs."""
        owners, rows = [], []
        for index, name in enumerate(cells.names):
            values, valid = cells.member(index).values()
            keys = values.holding(pa.array([name]), np.zeros(len(values), np.int64))
            parts = (entry.fields[:1], keys), (entry.fields[1:], values)
            held = (each for part in parts for each in self._column(*part))
            rows.append(self._add(entry, len(values), held))
            owners.append(
                np.arange(len(cells)) if valid is None else np.flatnonzero(valid)
            )
        offsets = offsets_of(np.bincount(join(owners), minlength=len(cells)))
        return Map(offsets, join(rows)[np.argsort(join(owners), kind="stable")])


def _name_of(field: Field) -> str:
    return f"{field.owner.rpartition('.')[2]}.{field.union or field.name}"


def without_repeated_keys(entries: Links[Any], keys: Column) -> Links[Any]:
    """Of a map's entries with the same key, keep the last."""
    if entries.lengths.max(initial=0) < 2:
        return entries
    if isinstance(keys, Strings):
        codes = keys.distinct()[1]
    else:
        assert isinstance(keys, Numbers)
        codes = np.unique(keys.values, return_inverse=True)[1]
    owners = owners_of(entries.offsets)
    pairs = owners * len(codes) + codes[entries.rows]
    ordered = np.sort(pairs)
    if (ordered[1:] != ordered[:-1]).all():
        return entries
    kept = np.sort(len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1])
    offsets = offsets_of(np.bincount(owners[kept], minlength=len(entries)))
    return replace(entries, offsets=offsets, rows=entries.rows[kept])
