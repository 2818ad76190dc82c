"""Which of two types' fields correspond, and whether they hold the same values."""

import enum
from collections.abc import Callable, Iterator, Sequence

from .description import DescribedField, DescribedType
from .paths import short_name
from .scalars import NANOSECONDS, Enumeration, Scalar

Pairs = dict[DescribedField, DescribedField]
Finding = tuple["Effect", str]

# The types that hold every value of another. A double rounds integers beyond 2**53.
_WIDER = {
    "int32": ("int64", "float64"),
    "uint32": ("int64", "uint64", "float64"),
    "int64": ("float64",),
    "uint64": ("float64",),
    "float32": ("float64",),
}
# The numbers that are no plain quantities, so that their names stand for their units.
_MEASURES = ("duration", "calendar-duration", "time-millis", "time-micros")


class Effect(enum.IntEnum):
    """What a change does to the values that a field has in old records."""

    SAME = 0
    # Some differ, but the field's weights still apply.
    ALTERED = 1
    REPLACED = 2


def pair_fields(old: DescribedType, new: DescribedType) -> Pairs:
    """For each new field, the old one: by number, or in Avro, by name and alias."""
    if any(each.number for each in old.fields):
        return _by_number(old.fields, new.fields)
    before, after = _by_name(old.fields), _by_name(new.fields)
    names = {name: name for name in after if name in before}
    for name, branches in after.items():
        free = [a for a in branches[0].aliases if a in before.keys() - names.values()]
        if free and name not in names:
            names[name] = free[0]
    pairs: Pairs = {}
    for name, earlier in names.items():
        pairs |= _pair_branches(before[earlier], after[name])
    return pairs


def resembles(old: DescribedType, new: DescribedType) -> bool:
    """Whether one type could have become the other, whatever they are called."""
    if (
        short_name(old.name) == short_name(new.name)
        or not old.form == new.form == "record"
    ):
        return old.form == new.form
    alike = [(o, n) for n, o in pair_fields(old, new).items() if _is_alike(o, n)]
    # Unrelated messages share field numbers by chance, but seldom names too.
    named = sum(o.name == n.name or not o.number for o, n in alike)
    return len(alike) == len(old.fields) or 2 * named >= len(old.fields)


def compare(old: DescribedField, new: DescribedField) -> Iterator[Finding]:
    """How a field's declaration changed."""
    before, after = old.union or old.name, new.union or new.name
    if before != after:
        yield Effect.SAME, f"renamed from {before}"
    if old.number != new.number:
        yield Effect.ALTERED, f"its number changed from {old.number} to {new.number}"
    effect = _type_effect(old, new)
    is_holder = old.child and new.child and old.child.form == new.child.form != "record"
    if effect or (old.type_text != new.type_text and not is_holder):
        is_named = new.child or isinstance(new.scalar, Enumeration)
        if is_named and not effect:
            name = old.type_text.removeprefix("list of ")
            yield effect, f"its type was called {name}"
        else:
            yield effect, f"its type changed from {old.type_text} to {new.type_text}"
    if effect is Effect.REPLACED:
        return
    if isinstance(old.scalar, Enumeration) and isinstance(new.scalar, Enumeration):
        yield from _compare_enums(old.scalar, new.scalar, new.reading)
    if old.optional != new.optional:
        # Protobuf stores no zero for a field without presence, so it turns absent.
        effect = Effect.ALTERED if new.number else Effect.SAME
        yield effect, f"{'now' if new.optional else 'no longer'} optional"
    if old.oneof != new.oneof:
        yield Effect.SAME, f"now in {f'oneof {new.oneof}' if new.oneof else 'no oneof'}"


def pair_values(old: Enumeration, new: Enumeration) -> dict[int, int]:
    """For each value of an enum, the old one: that of its name, or else its number."""
    numbers = dict(old.symbols)
    pairs = {number: numbers[name] for name, number in new.symbols if name in numbers}
    if new.numbered:
        free = {*numbers.values()} - {*pairs.values()} - {*pairs}
        pairs |= {number: number for _, number in new.symbols if number in free}
    return pairs


def _by_number(old: Sequence[DescribedField], new: Sequence[DescribedField]) -> Pairs:
    # A name that moved to another number is no rename of what has that number now.
    named = {each.name: each for each in old}
    pairs = {each: named.pop(each.name) for each in new if each.name in named}
    numbered = {each.number: each for each in named.values()}
    for each in new:
        other = numbered.get(each.number)
        if other and each not in pairs and _is_alike(other, each):
            pairs[each] = other
    return pairs


def _by_name(fields: Sequence[DescribedField]) -> dict[str, list[DescribedField]]:
    groups: dict[str, list[DescribedField]] = {}
    for each in fields:
        groups.setdefault(each.union or each.name, []).append(each)
    return groups


def _pair_branches(
    old: Sequence[DescribedField], new: Sequence[DescribedField]
) -> Pairs:
    """A field that is no union counts as one with a single branch."""
    if len(old) == len(new) == 1:
        return {new[0]: old[0]}
    tests: list[Callable[[DescribedField, DescribedField], bool]] = [
        lambda o, n: _branch_name(o) == _branch_name(n),
        lambda o, n: short_name(_branch_name(o)) in map(short_name, _branch_names(n)),
        lambda o, n: _is_plain(o) and _is_alike(o, n) and o.type_text == n.type_text,
        lambda o, n: _is_plain(o) and _is_alike(o, n),
    ]
    pairs: Pairs = {}
    for test in tests:
        for each in old:
            found = [n for n in new if n not in pairs and test(each, n)]
            if found and each not in pairs.values():
                pairs[found[0]] = each
    return pairs


def _is_plain(field: DescribedField) -> bool:
    """Whether a branch is known by its content, as it is no record or enum."""
    return field.repeated or not (field.child or isinstance(field.scalar, Enumeration))


def _branch_name(field: DescribedField) -> str:
    if field.repeated:
        return field.shape
    if field.child or isinstance(field.scalar, Enumeration):
        held = field.child or field.scalar
        return held.name if held else ""
    return field.name if field.union else field.type_text


def _branch_names(field: DescribedField) -> list[str]:
    return [_branch_name(field), *(() if field.repeated else field.type_aliases)]


def _is_alike(old: DescribedField, new: DescribedField) -> bool:
    """Whether the types agree, without a look inside records."""
    if old.scalar and new.scalar and old.shape == new.shape:
        return _scalar_effect(old.scalar, new.scalar, None) is not Effect.REPLACED
    return old.shape == new.shape and bool(old.child and new.child)


def _type_effect(old: DescribedField, new: DescribedField) -> Effect:
    if not _is_alike(old, new):
        return Effect.REPLACED
    if old.scalar and new.scalar:
        return _scalar_effect(old.scalar, new.scalar, new.reading)
    assert old.child and new.child
    is_alias = short_name(old.child.name) in map(short_name, new.type_aliases)
    is_same = is_alias or resembles(old.child, new.child)
    return Effect.SAME if is_same else Effect.REPLACED


def _scalar_effect(old: Scalar, new: Scalar, reading: str | None) -> Effect:
    if _unit_of(old) != _unit_of(new):
        return Effect.REPLACED
    if isinstance(old, Enumeration) and isinstance(new, Enumeration):
        is_same = short_name(old.name) == short_name(new.name) or _share_values(
            old, new
        )
        return Effect.SAME if is_same else Effect.REPLACED
    if old.unit and new.unit and old.unit != new.unit:
        if reading and not reading.endswith("timestamp"):
            return Effect.REPLACED
        is_finer = NANOSECONDS[new.unit] < NANOSECONDS[old.unit]
        return Effect.SAME if is_finer else Effect.ALTERED
    if old.dtype == new.dtype:
        return Effect.SAME
    is_rounded = new.dtype == "float64" and old.dtype in ("int64", "uint64")
    # A rounded quantity is as good as it was, but a rounded code is another code.
    if is_rounded and reading and reading.endswith("category"):
        return Effect.ALTERED
    is_wider = new.dtype in _WIDER.get(str(old.dtype), ())
    return Effect.SAME if is_wider else Effect.ALTERED


def _share_values(old: Enumeration, new: Enumeration) -> bool:
    """By the last word, as a value's prefix follows its enum's name."""
    before, after = (
        {name.rpartition("_")[2] for name, _ in each.symbols}
        - {"UNSPECIFIED", "UNKNOWN"}
        for each in (old, new)
    )
    return not before or bool(before & after)


def _unit_of(scalar: Scalar) -> object:
    """What must be equal for two scalars' values to be comparable."""
    meaning = "text" if scalar.meaning == "bytes" else scalar.meaning
    measure = meaning == "number" and scalar.name in _MEASURES and scalar.name
    return meaning, measure, scalar.paired, bool(scalar.precision), scalar.scale


def _compare_enums(
    old: Enumeration, new: Enumeration, reading: str | None
) -> Iterator[Finding]:
    pairs, before, after = pair_values(old, new), old.names(), new.names()
    kept = set(pairs.values())
    moved = [after[number] for number in pairs if pairs[number] != number]
    # Avro stores a symbol's place, which matters only to a field read as a number.
    by_symbol = not new.numbered and not (reading and "number" in reading)
    renamed = [after[n] for n in pairs if after[n] != before[pairs[n]]]
    move = (Effect.SAME, "reordered") if by_symbol else (Effect.ALTERED, "renumbered")
    findings = [
        (Effect.SAME, "new", [after[n] for n in after if n not in pairs]),
        (Effect.SAME, "renamed", renamed),
        (Effect.ALTERED, "removed", [before[n] for n in before if n not in kept]),
        (*move, moved),
    ]
    for effect, what, names in findings:
        if names:
            more = ", and more" if names[5:] else ""
            yield effect, f"{what} enum values: {', '.join(sorted(names)[:5])}{more}"
