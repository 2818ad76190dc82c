"""`--join`: other tables become bags in the tree."""

from dataclasses import replace

from ..diagnostics import error
from ..options import JoinOption
from ..tree import Bag, Field, Join, Product, Reference, Source, deep_copy, reachable
from .examples import check_single
from .paths import Selection, find, from_root, isolate

# The most rows in a bag; fewer within another joined table, where they multiply.
HISTORY, NESTED_HISTORY = 1000, 100


def joins_in(root: Product) -> list[Field]:
    """Parents first."""
    return [f for product in reachable([root]) for f in product.fields if f.join]


def add_join(
    root: Product,
    option: JoinOption,
    source: Source,
    table: Product,
    history: int | None,
) -> tuple[Product, list[str]]:
    """A copy of the tree with the new field, and the paths of both keys in it."""
    root, table, name = deep_copy(root), deep_copy(table), option.name
    if name.lower() in (each.name.lower() for each in joins_in(root)):
        raise error(None, "another join has this name")
    check_single(table, find(table, option.theirs), (), "a key")
    ours = find(root, option.ours or option.theirs)
    *way, last = steps = from_root(root, ours.named[0])
    if any(each.key is not None for each in steps) or last.field.repeated:
        raise error(last.field.position, f"'{ours.text}' is a list, and no one key")
    if not ours.scalars:
        raise error(last.field.position, f"'{ours.text}' is a record, and no key")
    owner = way[-1].field.child if way else root
    assert owner is not None
    root, selection = isolate(root, Selection(None, way, owner, [], ours))
    owner = selection.owner
    if any(name in (each.name, each.choice_name) for each in owner.fields):
        raise error(owner.position, f"{owner.name.short} has a field '{name}' already")
    if owner.layout == "Tuple" or owner.is_entry or owner.is_boxed:
        raise error(owner.position, f"'{ours.text}' is no field of a record")

    key = last.field.choice_name if ours.named[1:] else last.field.label
    assert key is not None
    is_nested = any(each.field.join for each in way)
    latest = history or (NESTED_HISTORY if is_nested else HISTORY)
    declaration = f"The {table.name.short} rows whose {option.theirs} is this {key}"
    join = Join(source, option.theirs, key, latest)
    owner.fields.append(
        Field(name, Bag(Reference(table)), table.position, declaration, join=join)
    )
    prefix = "".join(f"{each.field.label}." for each in way)
    return root, [f"{prefix}{key}", f"{prefix}{name}.{option.theirs}"]


def table_of(root: Product, selection: Selection) -> tuple[Field | None, int]:
    """The last join on the way to a field, if any, and how many steps lead into it."""
    steps = from_root(root, selection.path.named[0])
    found = [(s.field, count) for count, s in enumerate(steps, 1) if s.field.join]
    return found[-1] if found else (None, 0)


def set_time(field: Field, time: str, unit: str | None) -> None:
    assert field.join is not None
    if field.join.time not in (None, time):
        raise error(field.position, f"'{field.name}' has a time: '{field.join.time}'")
    field.join = replace(field.join, time=time, unit=unit)
