"""What was seen at each place in the documents: counts, and never values."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...runtime.formats.documents.values import ATTRIBUTE

Schema = dict[str, Any]
# The key that stands for all of a map's keys.
REST = None
Key = str | None
# The records above a place, each with the key that leads on.
Trail = tuple[tuple["Record", Key], ...]
MOST_DEPTH = 32
_SORTS = dict.fromkeys(["integer", "bit", "bigint", "whole", "number"], "number")
_SORTS |= {"text": "string"} | {e: e for e in ("string", "boolean", "object")}


@dataclass(eq=False, slots=True)
class Shape:
    """The values at one place."""

    # By JSON's types, and: "bit" for 0 and 1, "whole" for 1.0, "bigint", "text" and
    # "blank" for XML's and CSV's, and "lone" for what was taken as a list of one.
    kinds: dict[str, int] = field(default_factory=dict)
    # The types and formats that all its strings fit, and how many were parsed as times.
    fits: frozenset[str] | None = None
    times: int = 0
    # Whether some strings are numbers or booleans to an existing schema.
    is_quoted: bool = False
    items: "Shape | None" = None
    held: "Record | None" = None
    # Whether a lone value is a list of one.
    is_list: bool = False
    is_xml: bool = False
    # Whether it takes anything, so that what it holds is of no interest.
    is_any: bool = False
    # From an existing schema: its part of it, and for each type the part that gives it.
    schema: Any = None
    types: dict[str, Schema] = field(default_factory=dict)
    merged: "Shape | None" = None

    @property
    def record(self) -> "Record | None":
        while self.held and self.held.merged:
            self.held = self.held.merged
        return self.held

    @property
    def count(self) -> int:
        return sum(self.kinds.values())

    def add(self, kind: str, count: int = 1) -> None:
        self.kinds[kind] = self.kinds.get(kind, 0) + count

    def levels(self) -> Iterator["Shape"]:
        """Itself, its items, and theirs."""
        shape: Shape | None = self
        for _ in range(MOST_DEPTH):
            if shape:
                yield shape
                shape = shape.items

    def sorts(self) -> frozenset[str]:
        """Roughly what it holds, within any lists."""
        kinds = (kind for level in self.levels() for kind in level.kinds)
        return frozenset(_SORTS[kind] for kind in kinds if kind in _SORTS)

    def inner(self) -> "Record | None":
        return next((each.record for each in self.levels() if each.record), None)

    def narrow(self, fits: frozenset[str] | None) -> None:
        if fits is not None:
            self.fits = fits if self.fits is None else self.fits & fits


@dataclass(eq=False, slots=True)
class Record:
    """The objects at one place, or at several if they are recursive."""

    count: int = 0
    fields: dict[Key, Shape] = field(default_factory=dict)
    # Whether its keys are known to be names, as a table's or an XML element's are.
    is_named: bool = False
    is_xml: bool = False
    # From an existing schema: its part of it, and the `$ref` for that.
    schema: Schema | None = None
    pointer: str = ""
    merged: "Record | None" = None

    def find(self, key: Key) -> Shape | None:
        """A schema has an attribute under its own name."""
        found = self.fields.get(key)
        if not found and self.is_xml and key and key.startswith(ATTRIBUTE):
            plain = self.fields.get(key[1:])
            found = plain if plain and plain.schema is not None else None
        return found or self.fields.get(REST)


def walk(root: Shape) -> Iterator[tuple[Shape, Trail]]:
    """Each place once, from the top. A place may be changed before its parts follow."""
    queue: deque[tuple[Shape, Trail, int]] = deque([(root, (), 0)])
    seen: set[Shape | Record] = set()
    while queue:
        shape, trail, depth = queue.popleft()
        if shape in seen or shape.merged:
            continue
        seen.add(shape)
        if depth > MOST_DEPTH and shape.schema is None:
            continue
        yield shape, trail
        if shape.items:
            queue.append((shape.items, trail, depth + 1))
        if (record := shape.record) and record not in seen:
            seen.add(record)
            for key, each in record.fields.items():
                queue.append((each, (*trail, (record, key)), depth + 1))


def merge(kept: Shape | Record, other: Shape | Record) -> None:
    """Make two places one, and so all that they hold. What a schema has stays."""
    pairs: list[tuple[Any, Any]] = [(kept, other)]
    while pairs:
        first, second = map(current, pairs.pop())
        if second.schema is not None:
            first, second = second, first
        if first is not second and second.schema is None:
            second.merged = first
            first.is_xml |= second.is_xml
            is_shape = isinstance(first, Shape)
            pairs += (_merge_shapes if is_shape else _merge_records)(first, second)


def current(each: Any) -> Any:
    while each.merged:
        each = each.merged
    return each


def _merge_shapes(kept: Shape, other: Shape) -> list[tuple[Any, Any]]:
    for kind, count in other.kinds.items():
        kept.add(kind, count)
    kept.narrow(other.fits)
    kept.times += other.times
    kept.is_quoted |= other.is_quoted
    if kept.schema is None:
        kept.is_list |= other.is_list
        kept.is_any |= other.is_any
    pairs = [(kept.items, other.items), (kept.held, other.held)]
    if kept.is_any:
        kept.items = kept.held = None
        return []
    kept.items, kept.held = kept.items or other.items, kept.held or other.held
    return [pair for pair in pairs if all(pair)]


def _merge_records(kept: Record, other: Record) -> list[tuple[Any, Any]]:
    kept.count += other.count
    kept.is_named |= other.is_named
    pairs = []
    if REST in other.fields:
        # The other's map may have taken values of these keys too.
        rest = kept.fields.setdefault(REST, Shape())
        for key, each in list(kept.fields.items()):
            if key not in other.fields and each.schema is None:
                pairs.append((rest, kept.fields.pop(key)))
    for key, each in other.fields.items():
        pairs.append((kept.find(key) or kept.fields.setdefault(key, Shape()), each))
    return pairs
