"""`--each` and `--group-by`: what one example is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...runtime.schema.paths import Path, Step
from ...runtime.schema.spelling import spell
from ..diagnostics import error
from ..tree import Bag, Field, Kind, Name, Product, Reference
from .kinds import objection
from .paths import Selection, find, from_root, isolate

_UNIT_WORDS = {
    "ns": "ns|nano|nanos|nanoseconds",
    "us": "us|usec|micro|micros|microseconds",
    "ms": "ms|msec|milli|millis|milliseconds",
    "s": "s|sec|secs|seconds",
    "days": "day|days",
}


@dataclass(frozen=True)
class Grouping:
    product: Product
    key: str
    time: str | None
    unit: str | None


def item_path(root: Product, text: str) -> str:
    """The path from the root to the items that `--each` names."""
    path = find(root, text)
    steps = from_root(root, path.named[0])
    field = steps[-1].field
    lists = [i for i, s in enumerate(steps, 1) if s.field.repeated and s.key is None]
    if not lists:
        raise error(field.position, f"'{field.label}' is not a list, nor inside one")
    if field.child is None or len(path.named) > 1:
        outer = [index for index in lists if steps[index - 1].field.child]
        hint = f"; try --each {spell(steps[: outer[-1]])}" if outer else ""
        raise error(field.position, f"an example must be a record{hint}")
    return spell(steps)


def single_out(root: Product, each: str) -> Product:
    """Give the types on the way to the items tables of their own."""
    path = find(root, each)
    steps = path.named[0].steps
    item = steps[-1].field.child
    assert item is not None
    root, selection = isolate(root, Selection(None, steps, item, [], path))
    for step in selection.route:
        if not step.field.is_encoded:
            raise error(step.field.position, f"'{step.field.label}' is excluded")
        step.field.holds_example = True
    return root


def check_single(
    root: Product, path: Path[Field], item: Sequence[Step[Field]], what: str
) -> None:
    """Refuse a key or time of which an event does not have just one."""
    named = path.named[0]
    steps = from_root(root, named)
    own = [step.field for step in item]
    is_many = any(
        s.field.repeated and s.key is None and s.field not in own for s in steps
    )
    if is_many or not path.scalars:
        reason = "a row has a list of them" if is_many else "it is not a scalar"
        raise error(named.field.position, f"this cannot be {what}: {reason}")


def time_kind(path: Path[Field]) -> Kind:
    """How to read the field of `--time`, when `--as` does not say."""
    reasons = [objection(Kind("timestamp"), each.field) for each in path.scalars]
    # A number's unit may go unsaid here.
    with_unit = [objection(Kind("timestamp", "s"), each.field) for each in path.scalars]
    if all(reasons) and all(with_unit):
        raise error(path.named[0].field.position, f"this is not a time: {reasons[0]}")
    is_number = path.scalars[0].scalar.meaning == "number" or len(path.scalars) > 1
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path.text).lower().rstrip("]\"'")
    for unit, spellings in _UNIT_WORDS.items():
        if is_number and re.search(rf"(^|[\W_])({spellings})$", words):
            return Kind("timestamp", unit)
    return Kind("timestamp")


def group_of(record: Product, key: str) -> Product:
    name = Name(record.name.namespace, (f"{record.name.short}Group",))
    events = Field(
        "events",
        Bag(Reference(record)),
        record.position,
        f"The {record.name.short} records, in no order",
    )
    doc = f"All the {record.name.short} records that have the same {key}."
    return Product(name, record.position, doc, fields=[events])
