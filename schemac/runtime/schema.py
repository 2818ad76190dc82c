"""What a generated loader declares: tables, their fields, and the schema they form."""

from __future__ import annotations

import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .columns import Column, Links, Lists, Many, Map, Numbers
from .errors import UsageError
from .paths import Path, PathError, Route, resolve, resolve_within
from .scalars import Scalar


@dataclass(eq=False)
class Field:
    """One column. On a table instance, the attribute gives the column's values."""

    scalar: Scalar | None
    number: int
    name: str
    # Whether it can be unset; for a union's branch, whether the union can be null.
    nullable: bool
    optional_items: bool
    oneof: str | None
    union: str | None
    group: bool
    aliases: tuple[str, ...]
    type_aliases: tuple[str, ...]

    # Set by the Schema that holds the field.
    owner: str = ""
    attribute: str = ""
    index: int = -1
    column: type[Column] = Numbers
    child: Type | None = None
    # Whether it leads back up a cycle. Every cycle has such a field.
    closes_cycle: bool = False

    def __get__(self, table: object, owner: type) -> Any:
        return table._columns[self.index] if isinstance(table, Table) else self

    @property
    def optional(self) -> bool:
        return self.nullable or self.choice_name is not None

    @property
    def repeated(self) -> bool:
        return self.column in (Lists, Many, Map)

    @property
    def choice_name(self) -> str | None:
        return self.oneof or self.union

    @property
    def label(self) -> str:
        """What a path calls this field."""
        return f"{self.union}.{self.name}" if self.union else self.name


def field(
    scalar: Scalar | None = None,
    *,
    number: int = 0,
    name: str = "",
    optional: bool = False,
    optional_items: bool = False,
    oneof: str | None = None,
    union: str | None = None,
    group: bool = False,
    aliases: Sequence[str] = (),
    type_aliases: Sequence[str] = (),
) -> Any:
    """Declare a column. `name` is the schema's, where Python needs another.

    Branches of a choice name their `oneof` (Protobuf) or `union` (Avro). Avro's
    aliases, of the field and of its type, let a checkpoint follow a rename.
    """
    nullable = optional or bool(oneof)
    declared = scalar, number, name, nullable, optional_items, oneof, union, group
    return Field(*declared, tuple(aliases), tuple(type_aliases))


class Table:
    """All the values of one schema type in a batch, one column per field."""

    _name: ClassVar[str] = ""

    def __init_subclass__(cls, name: str = "") -> None:
        cls._name = name

    def __init__(self, columns: Sequence[Column], size: int) -> None:
        self._columns = columns
        self._size = size

    def __len__(self) -> int:
        return self._size


class Entry(Table):
    """The `key` and `value` of a map's entry."""


class Boxed(Table):
    """A `value` that needs a table but is no record, such as a list inside a list."""


@dataclass(eq=False)
class Type:
    """A table's declaration, resolved."""

    table: type[Table]
    index: int
    fields: Sequence[Field] = ()
    # The fields that hold other types, each with the type that it holds.
    links: Sequence[tuple[Field, Type]] = ()

    @property
    def name(self) -> str:
        return self.table._name or self.table.__name__

    @property
    def is_entry(self) -> bool:
        return issubclass(self.table, Entry)

    @property
    def is_boxed(self) -> bool:
        return issubclass(self.table, Boxed)

    def place_of(self, field: Field) -> str:
        """What a checkpoint calls one of its fields."""
        return f"{self.table.__name__}/{field.label}"


@dataclass(frozen=True)
class Grouping:
    """Records with one `key` are one example: a row of `table`, which holds them."""

    table: type[Table]
    key: str
    time: str | None = None
    # The unit of a `time` that is a plain number.
    unit: str | None = None


class Schema:
    """The tables of one package, children first, with the types of a cycle adjacent."""

    def __init__(
        self,
        root: type[Table],
        tables: Sequence[type[Table]],
        each: str | None = None,
        grouping: Grouping | None = None,
    ) -> None:
        """`each` is the path of the items that are examples, if records are not."""
        self.types = {table: Type(table, index) for index, table in enumerate(tables)}
        self.root = self.types[root]
        self.fields: list[Field] = []
        for type_ in self.types.values():
            self._resolve(type_)
        self.stages = self._find_stages()
        self.grouping = grouping
        self._paths: dict[tuple[str, Type | None], Path[Field]] = {}
        self.item: Route[Field] | None = None
        if each is not None:
            self.item = self.find(each).named[0]

    def _resolve(self, type_: Type) -> None:
        type_.fields = []
        for attribute, hint in typing.get_type_hints(type_.table).items():
            declared = getattr(type_.table, attribute)
            if not isinstance(declared, Field):
                continue
            declared.attribute, declared.index = attribute, len(self.fields)
            declared.owner, declared.name = type_.name, declared.name or attribute
            declared.column = typing.get_origin(hint) or hint
            if issubclass(declared.column, Links):
                declared.child = self.types[typing.get_args(hint)[0]]
                declared.closes_cycle = declared.child.index >= type_.index
            type_.fields.append(declared)
            self.fields.append(declared)
        type_.links = [(each, each.child) for each in type_.fields if each.child]

    def _find_stages(self) -> list[list[Type]]:
        """Split the types into cycles and single types, keeping their order."""
        stages: list[list[Type]] = []
        reach = -1
        for type_ in self.types.values():
            if type_.index > reach:
                stages.append([])
            stages[-1].append(type_)
            reach = max([reach, *(child.index for _, child in type_.links)])
        return stages

    def find(self, text: str, within: Type | None = None) -> Path[Field]:
        """What a FIELD names, as a user writes it, or from the rows of one type."""
        if (text, within) not in self._paths:
            try:
                self._paths[text, within] = (
                    resolve_within(text, within)
                    if within
                    else resolve(text, self.root, list(self.types.values()), self.item)
                )
            except PathError as error:
                raise UsageError(f"'{text}': {error}") from None
        return self._paths[text, within]
