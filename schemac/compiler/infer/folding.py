"""Folding together the places that hold the same: in lists, in maps and in trees."""

from ...runtime.formats.documents.values import TEXT
from .maps import map_keys
from .shapes import REST, Key, Record, Shape, Trail, merge, walk

# To keep the model small: beyond these, the rarest objects are general JSON values.
_MOST_RECORDS, _MOST_FIELDS = 400, 10_000


def fold(root: Shape) -> None:
    # Each step may show more to the others, and recursion is seen only through maps.
    steps, changes = (_fold_lone_values, _fold_new_list, _fold_text, _fold_map), 1
    while changes:
        changes = sum(step(*each) for each in walk(root) for step in steps)
        changes = changes or _fold_trees(root)
    _prune(root)


def _fold_lone_values(shape: Shape, trail: Trail) -> bool:
    """A value that is sometimes a list of its like is always one."""
    kinds = {k: n for k, n in shape.kinds.items() if k not in ("array", "lone", "null")}
    if not (kinds and (items := shape.items)):
        return False
    lone = Shape(kinds, shape.fits, shape.times, held=shape.held)
    is_alike = not items.items and (not items.sorts() or items.sorts() & lone.sorts())
    # Within a list, depth has a meaning, as in a line's points and a polygon's rings.
    is_alike = is_alike and bool(trail) and shape in trail[-1][0].fields.values()
    if not (shape.is_list or (shape.schema is None and (shape.is_xml or is_alike))):
        return False
    shape.kinds = {k: n for k, n in shape.kinds.items() if k not in kinds}
    shape.add("lone", lone.count)
    shape.is_list, shape.held, shape.fits = True, None, None
    lone.is_xml = shape.is_xml
    merge(items, lone)
    return True


def _fold_new_list(shape: Shape, _: Trail) -> bool:
    """An existing object stays a branch of its own, and gives a new list its type."""
    record, other = shape.record, shape.items and shape.items.record
    if not (record and record.schema and other and _are_apart(record, other)):
        return False
    if is_alike := _known(other, record) >= 0.5:
        merge(record, other)
    return is_alike


def _fold_text(shape: Shape, _: Trail) -> bool:
    """An element with only text is an object too, if others have attributes."""
    record, kinds = shape.record, shape.kinds
    if not (record and kinds.keys() & {"text", "blank"}):
        return False
    if shape.types.keys() - {"object", "null"} or not shape.is_xml:
        return False
    texts, blanks = kinds.pop("text", 0), kinds.pop("blank", 0)
    shape.add("object", texts + blanks)
    record.count += texts + blanks
    if texts:
        text = Shape({"text": texts}, shape.fits, shape.times)
        merge(record.find(TEXT) or record.fields.setdefault(TEXT, Shape()), text)
    shape.fits = None
    return True


def _fold_map(shape: Shape, trail: Trail) -> bool:
    if not ((record := shape.record) and (keys := map_keys(record, not trail))):
        return False
    values = [record.fields.pop(key) for key in keys]
    rest = record.fields.setdefault(REST, Shape())
    for each in values:
        merge(rest, each)
    return True


def _fold_trees(root: Shape) -> bool:
    has_changed = False
    for shape, trail in walk(root):
        for above, key in trail:
            record = shape.record
            if record and _are_apart(above, record) and _recurs(above, key, record):
                merge(above, record)
                has_changed = True
    # Other places hold the same trees, as an expression is found in many statements.
    records = _records(root)
    for tree in records:
        links = [key for key, each in tree.fields.items() if each.inner() is tree]
        for other in records if links else ():
            is_linked = any(_leads_on(other, key) for key in links)
            is_like = is_linked and len(other.fields) > 1 and _known(other, tree) >= 0.9
            if is_like and _are_apart(tree, other):
                merge(tree, other)
                has_changed = True
    return has_changed


def _records(root: Shape) -> list[Record]:
    return list(dict.fromkeys(r for each, _ in walk(root) if (r := each.record)))


def _are_apart(kept: Record, other: Record) -> bool:
    return not (kept is other or kept.merged or other.merged or other.schema)


def _recurs(above: Record, key: Key, record: Record) -> bool:
    """Whether a record is like one above it, and goes on by the same key."""
    if not (_leads_on(record, key) and key in above.fields):
        return False
    first, second = above.fields[key].inner(), record.fields[key].inner()
    if first and second and _known(second, first) < 0.5:
        return False
    return min(_known(record, above), _known(above, record)) >= 0.8


def _leads_on(record: Record, key: Key) -> bool:
    found = record.fields.get(key)
    return bool(found and (found.inner() or not found.sorts()))


def _known(record: Record, other: Record) -> float:
    """The share of one record's values for which the other has a fitting field."""
    known = total = 0
    for key, each in record.fields.items():
        total += each.count
        if found := other.find(key) or other.fields.get(f"@{key}"):
            own, others = each.sorts(), found.sorts()
            known += each.count * bool(own & others or not (own and others))
    return known / total if total else 1


def _prune(root: Shape) -> None:
    new = [each for each in _records(root)[1:] if each.schema is None]
    kept, room = set(), _MOST_FIELDS
    for record in sorted(new, key=lambda each: -each.count)[:_MOST_RECORDS]:
        if len(record.fields) <= room:
            kept.add(record)
            room -= len(record.fields)
    dropped, reached = set(new) - kept, {shape for shape, _ in walk(root)}
    for shape in reached:
        fields = shape.record.fields.values() if shape.record else ()
        for each in filter(None, (shape.items, *fields)):
            is_too_deep = each not in reached and (each.items or each.held)
            if each.schema is None and (is_too_deep or each.record in dropped):
                each.is_any, each.items, each.held = True, None, None
