"""The intermediate tree that every schema language lowers to.

Products refer to each other directly, so a recursive schema is a graph with cycles.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from ..runtime.leaves.kind import LeafKind, all_kinds
from ..runtime.schema.avro import AvroType
from ..runtime.schema.scalars import Scalar
from .diagnostics import Position

Language = Literal["protobuf", "avro", "documents"]
Layout = Literal["Table", "Object", "Tuple"]
LEAVES = all_kinds()


@dataclass(frozen=True)
class Name:
    """A type's package or namespace, and its name within it, from the outside in."""

    namespace: str
    scopes: tuple[str, ...]

    def __str__(self) -> str:
        return ".".join(filter(None, (self.namespace, *self.scopes)))

    @property
    def short(self) -> str:
        return self.scopes[-1]

    def nested(self, name: str) -> Name:
        return Name(self.namespace, (*self.scopes, name))


@dataclass(frozen=True)
class Enum:
    name: Name
    position: Position
    doc: str


@dataclass(frozen=True)
class Leaf:
    scalar: Scalar
    enum: Enum | None = None


@dataclass(frozen=True)
class Reference:
    product: Product


@dataclass(frozen=True)
class Bag:
    item: Leaf | Reference
    optional_items: bool = False


@dataclass(frozen=True)
class Map:
    """A bag of products of a `key` and a `value`."""

    item: Reference


Node = Leaf | Reference | Bag | Map


@dataclass(frozen=True)
class Choice:
    """A oneof or a union. Each branch is a field, and at most one is set."""

    name: str
    is_union: bool


class Role(enum.Enum):
    INPUT = "input"
    TARGET = "target"
    EXCLUDED = "excluded"


@dataclass(frozen=True)
class Kind:
    """How a field is read: as one of LEAVES, or as a "sequence"."""

    name: str
    argument: str | int | None = None

    @property
    def leaf(self) -> LeafKind:
        return LEAVES.get(self.name, LeafKind())

    def __str__(self) -> str:
        return self.name if self.argument is None else f"{self.name}:{self.argument}"


@dataclass(eq=False)
class Keyed:
    """Options for one key of a map, or of a list of key/value pairs."""

    # From the field that has the key: `feature[tips]`.
    path: str
    # What to call it in Python.
    name: str
    repeated: bool
    role: Role = Role.INPUT
    kind: Kind | None = None
    ordered: bool = False
    # The types that its values can have.
    scalars: Sequence[Scalar] = ()


@dataclass(frozen=True)
class Source:
    """What it takes to read one table's files."""

    language: Language
    # The schema as JSON data, if its reader needs that.
    schema_data: object
    element: str | None


@dataclass(frozen=True)
class Join:
    """A field holds the rows of another table whose `theirs` equals `ours`."""

    source: Source
    theirs: str
    ours: str
    # The most rows that it keeps.
    latest: int
    time: str | None = None
    unit: str | None = None


@dataclass(eq=False)
class Field:
    name: str
    node: Node
    position: Position
    # As the schema's language would write it.
    declaration: str
    doc: str = ""
    # Whether it can be absent; for a union's branch, whether the union can be null.
    optional: bool = False
    choice: Choice | None = None
    # Protobuf's field number, and whether the field is encoded as a group.
    number: int = 0
    group: bool = False
    # In Avro: its earlier names, its whole type, and the branch that it stands for.
    aliases: Sequence[str] = ()
    avro_type: AvroType | None = None
    avro_branch: AvroType | None = None

    # Set from the options.
    role: Role = Role.INPUT
    kind: Kind | None = None
    ordered: bool = False
    keys: dict[str, Keyed] = field(default_factory=dict)
    # Whether it leads to the items of `--each`, and so holds exactly one.
    holds_example: bool = False
    join: Join | None = None

    def copy(self) -> Field:
        return replace(self, keys={k: replace(each) for k, each in self.keys.items()})

    @property
    def choice_name(self) -> str | None:
        return self.choice.name if self.choice else None

    @property
    def scalar(self) -> Scalar | None:
        return self.leaf.scalar if self.leaf else None

    @property
    def label(self) -> str:
        """What a path calls this field."""
        if self.choice and self.choice.is_union:
            return f"{self.choice.name}.{self.name}"
        return self.name

    @property
    def repeated(self) -> bool:
        return isinstance(self.node, Bag | Map)

    @property
    def item(self) -> Leaf | Reference:
        return self.node.item if isinstance(self.node, Bag | Map) else self.node

    @property
    def leaf(self) -> Leaf | None:
        return self.item if isinstance(self.item, Leaf) else None

    @property
    def child(self) -> Product | None:
        return self.item.product if isinstance(self.item, Reference) else None

    @property
    def type_aliases(self) -> Sequence[str]:
        """The earlier names of the Avro type that it holds, alone or in a list."""
        held = self.avro_branch
        if held and held.kind == "array":
            named = [each for each in held.parts[0].branches if each.name]
            held = named[0] if len(named) == 1 else None
        return held.aliases if held else ()

    @property
    def is_encoded(self) -> bool:
        is_null = self.scalar is not None and self.scalar.meaning == "null"
        return self.role is Role.INPUT and not is_null

    def point_at(self, product: Product) -> None:
        if isinstance(self.node, Bag | Map):
            self.node = replace(self.node, item=Reference(product))
        else:
            self.node = Reference(product)


class Form(enum.Enum):
    RECORD = "record"
    # A map's entry.
    ENTRY = "entry"
    # One `value` that needs a table, such as a list inside a list.
    BOXED = "boxed"


@dataclass(eq=False)
class Product:
    name: Name
    position: Position
    doc: str = ""
    form: Form = Form.RECORD
    fields: list[Field] = field(default_factory=list)
    # For a copy that has options of its own: the path at which it stands.
    place: tuple[str, ...] | None = None
    # The field numbers that Protobuf's `reserved` keeps from being used again.
    reserved: Sequence[range] = ()
    # Its table's base class, and what those in schema/documents.py take.
    layout: Layout = "Table"
    ignored: list[str] = field(default_factory=list)
    defaults: dict[str, object] = field(default_factory=dict)
    # For a root, the XML element that is one record.
    element: str | None = None

    def copy(self) -> Product:
        return replace(self, fields=[each.copy() for each in self.fields])

    @property
    def is_entry(self) -> bool:
        return self.form is Form.ENTRY

    @property
    def is_boxed(self) -> bool:
        return self.form is Form.BOXED

    def children(self) -> Iterator[Product]:
        return (each.child for each in self.fields if each.child)


def reachable(
    roots: Sequence[Product], follow: Callable[[Field], bool] = lambda field: True
) -> list[Product]:
    """The products that `roots` reach, themselves first, nearest first."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for product in found:
        for each in product.fields:
            if each.child and each.child not in seen and follow(each):
                seen.add(each.child)
                found.append(each.child)
    return found


def deep_copy(root: Product) -> Product:
    copies = {product: product.copy() for product in reachable([root])}
    for product in copies.values():
        for each in product.fields:
            if each.child:
                each.point_at(copies[each.child])
    return copies[root]


@dataclass(frozen=True)
class SchemaFile:
    """A file that the user named."""

    path: Path
    # Its top-level types, from which a root is chosen.
    products: Sequence[Product]
    # Those that a service takes or returns.
    rpc: frozenset[Product] = frozenset()


@dataclass(frozen=True)
class Schemas:
    """What a frontend read."""

    language: Language
    files: Sequence[SchemaFile]
    # Every type that can be a root, including those of imported files.
    products: Sequence[Product]
    # For a root's name: the schema as JSON data, if its package needs that.
    as_data: Callable[[Name], object]
    warnings: Sequence[str] = ()
    # Gives the whole type, where those above are only outlines.
    complete: Callable[[Product], Product] = lambda product: product
