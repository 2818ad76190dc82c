"""Reading a package's records and its joined tables, each in its own language."""

import copy
import functools
import typing
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..data.batch import BaseBatch, Examples
from ..data.columns import Many
from ..data.forest import Forest
from ..data.joins import Join
from ..data.linking import with_tables
from ..schema.errors import UsageError
from ..schema.tables import Schema, Type
from .decoder import Decoder, Pieces
from .files import Records
from .notes import Notes
from .options import ReadOptions
from .reader import B, Part, Reader


class Source:
    """A table's kind of reader, and what that takes besides a batch."""

    def __init__(self, reader: Any, schema_file: Path, **options: Any) -> None:
        self._reader, self._file, self._options = reader, schema_file, options

    def reader(self, root: Type) -> Reader[Any]:
        batch = type("Batch", (BaseBatch,), {"schema": _alone(root)})
        reader: Reader[Any] = self._reader(batch, self._file, **self._options)
        return reader


class JoinedReader(Reader[B]):
    def __init__(
        self, batch: type[B], own: Source, joined: Mapping[str, Source]
    ) -> None:
        self._own = own.reader(batch.schema.root)
        super().__init__(batch, self._own.schema_file)
        self.readers[""] = self._own
        for join in self.schema.joins:
            self.readers[join.name] = joined[join.name].reader(join.child)
        vars(self).update(formats=self._own.formats, suffix=self._own.suffix)

    @property
    def decoder(self) -> Decoder:
        return self._own.decoder

    def read_file(self, source: Any, notes: Notes) -> Pieces:
        return self._own.read_file(source, notes)

    def read_records(self, records: Records, notes: Notes) -> Pieces:
        return self._own.read_records(records, notes)

    def write(self, records: Iterable[Any], stream: BinaryIO, as_json: bool) -> None:
        self._own.write(records, stream, as_json)

    def parts(
        self, source: Any, options: ReadOptions, shaper: Any = None, merge: bool = False
    ) -> Iterator[Part]:
        """The package's own records. Their joins are empty until they are linked."""
        if shaper and not (isinstance(source, list) and not source):
            for name in (e for e in self.readers if e and e not in shaper.joined):
                raise UsageError(
                    f"the table '{name}' is missing: give --with {name}=DATA, or in "
                    f"Python joins={{'{name}': DATA}}"
                )
        for part in self._own.parts(source, options, None, merge):
            if isinstance(part, Examples):
                forest = with_tables(self._empty, own := part.forest)
                forest = replace(forest, roots=own.roots, is_tidy=own.is_tidy)
                part = replace(part, forest=forest)
            yield shaper.shape(part) if shaper and isinstance(part, Examples) else part
        if shaper:
            shaper.report()

    @functools.cached_property
    def _empty(self) -> Forest:
        schema, nothing = self.schema, np.arange(0)
        # Only a group's table is left as it starts.
        columns: list[Any] = [
            Many(np.zeros(1, np.int64), nothing) for _ in schema.fields
        ]
        forest = Forest(schema, columns, np.zeros(len(schema.types), np.int64), nothing)
        for reader in self.readers.values():
            forest = with_tables(forest, reader.load([]).examples.forest)
        return forest


def _alone(root: Type) -> Schema:
    """One table as its files have it: subclasses of its types, without the joins."""
    for type_ in (types := [root]):
        held = (child for field, child in type_.links if not isinstance(field, Join))
        types += [each for each in dict.fromkeys(held) if each not in types]
    tables: dict[Type, Any] = {}
    for type_ in sorted(types, key=lambda each: each.index):
        original = type_.table
        table = tables[type_] = type(original.__name__, (original,), {})
        table.__module__ = original.__module__
        # What its class statement said, such as its name.
        for name in (each for each in vars(original) if each[0] == "_" != each[1]):
            setattr(table, name, vars(original)[name])
    for type_, table in tables.items():
        hints = typing.get_type_hints(type_.table)
        for field in type_.fields:
            is_join = isinstance(field, Join)
            setattr(table, field.attribute, None if is_join else copy.copy(field))
            if field.child and not is_join:
                hints[field.attribute] = field.column[tables[field.child]]
        table.__annotations__ = hints
    return Schema(tables[root], list(tables.values()))
