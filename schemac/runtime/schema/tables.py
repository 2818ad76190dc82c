"""What a generated loader declares: tables, their fields, and the schema they form."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from .errors import UsageError
from .paths import Path, PathError, resolve
from .scalars import Scalar


@dataclass(eq=False)
class Field:
    """One column. On a table instance, the attribute gives the column's values."""

    scalar: Scalar | None = None
    _: KW_ONLY
    number: int = 0
    # The schema's name, where Python needs another.
    name: str = ""
    # Whether it can be unset; for a union's branch, whether the union can be null.
    optional: bool = False
    optional_items: bool = False
    # The choice that it is a branch of, in Protobuf or in Avro.
    oneof: str | None = None
    union: str | None = None
    group: bool = False
    # For a target with no presence: in JSON and tables, a null is still no label.
    is_label: bool = False
    aliases: Sequence[str] = ()

    # Set by the Schema that holds the field. The shape is "one", "list" or "map".
    owner: str = ""
    attribute: str = ""
    index: int = -1
    column: Any = None
    shape: str = "one"
    child: Type | None = None
    # Whether it leads back up a cycle. Every cycle has such a field.
    closes_cycle: bool = False

    def __post_init__(self) -> None:
        self.choice_name = self.oneof or self.union
        self.has_presence = self.optional or self.choice_name is not None

    def __get__(self, table: object, owner: type) -> Any:
        return table._columns[self.index] if isinstance(table, Table) else self

    @property
    def repeated(self) -> bool:
        return self.shape != "one"

    @property
    def label(self) -> str:
        """What a path calls this field."""
        return f"{self.union}.{self.name}" if self.union else self.name


# In a table's class, a field stands where its column's type is declared.
field: Callable[..., Any] = Field
Tables = Sequence[type["Table"]]


class Table:
    """All the values of one schema type in a batch, one column per field."""

    _name: ClassVar[str] = ""

    def __init_subclass__(cls, name: str = "") -> None:
        cls._name = name

    def __init__(self, columns: Sequence[Any], size: int) -> None:
        self._columns, self._size = columns, size

    def __len__(self) -> int:
        return self._size

    @staticmethod
    def _value(row: dict[str, Any]) -> Any:
        return row


class Entry(Table):
    """The `key` and `value` of a map's entry."""


class Boxed(Table):
    """A `value` that needs a table but is no record, such as a list inside a list."""


class Type:
    """A table's declaration, resolved."""

    def __init__(self, table: type[Table], index: int) -> None:
        self.table, self.index = table, index
        self.name = table._name or table.__name__
        self.is_entry, self.is_boxed = (issubclass(table, t) for t in (Entry, Boxed))
        self.fields: list[Field] = []
        # The fields that hold other types, each with the type that it holds.
        self.links: list[tuple[Field, Type]] = []

    def stored_name(self, field: Field) -> str:
        """What a checkpoint calls one of its fields."""
        return f"{self.table.__name__}/{field.label}"


class Schema:
    """The tables of one package, children first, with the types of a cycle adjacent."""

    joins: Sequence[Any] = ()

    def __init__(
        self, root: type[Table], tables: Tables, each: str = "", grouping: Any = None
    ) -> None:
        """Examples are records, unless they are `each` item at a path, or groups."""
        self.types = {table: Type(table, index) for index, table in enumerate(tables)}
        self.root, self.grouping = self.types[root], grouping
        self.example_type = self.types[grouping.table] if grouping else self.root
        self.fields: list[Field] = []
        # The types in order, split into cycles and single types.
        self.stages: list[list[Type]] = []
        reach = -1
        for type_ in self.types.values():
            self._resolve(type_)
            if type_.index > reach:
                self.stages.append([])
            self.stages[-1].append(type_)
            reach = max([reach, *(child.index for _, child in type_.links)])
        self.find = functools.cache(self._find)
        self.item = resolve(each, self.root).named[0] if each else None

    def __set_name__(self, owner: type, name: str) -> None:
        self.batch_class: Any = owner

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies of a model share it, and a DataLoader's workers send only arrays.
        return getattr, (self.batch_class, "schema")

    def _resolve(self, type_: Type) -> None:
        for attribute, hint in typing.get_type_hints(type_.table).items():
            if not isinstance(each := getattr(type_.table, attribute), Field):
                continue
            each.attribute, each.index = attribute, len(self.fields)
            each.owner, each.name = type_.name, each.name or attribute
            each.column = typing.get_origin(hint) or hint
            each.shape = each.column.shape
            each.optional |= bool(each.oneof)
            if not each.scalar:
                each.child = self.types[typing.get_args(hint)[0]]
                each.closes_cycle = each.child.index >= type_.index
                type_.links.append((each, each.child))
            type_.fields.append(each)
            self.fields.append(each)

    def _find(self, text: str, within: Type | None = None) -> Path[Field]:
        """What a FIELD names, as a user writes it, or from the rows of one type."""
        try:
            return resolve(text, self.root, [*self.types.values()], self.item, within)
        except PathError as error:
            raise UsageError(f"'{text}': {error}") from None

    def path_of(self, field: Field) -> str:
        """From the root, or from the nearest type that is used in several places."""
        # A key that is read on its own is in no type's fields.
        types = sorted(self.types.values(), key=lambda each: field not in each.fields)
        owner = next(each for each in types if each.name == field.owner)
        group = self.grouping and self.example_type
        links = [(t, *link) for t in self.types.values() for link in t.links]
        labels, is_shared = [field.label], False
        while True:
            holders = [
                (t, f) for t, f, child in links if child is owner and t is not group
            ]
            is_shared = is_shared or len(holders) > 1
            # A map's entry or a box has no name in the schema, so its holder's is used.
            is_named = not (owner.is_entry or owner.is_boxed)
            if not holders or owner is self.root or (is_shared and is_named):
                return ".".join([owner.name] * bool(is_shared or holders) + labels)
            owner, holder = holders[0]
            labels.insert(0, holder.label)
