"""Whether the new loader reads a field right in records that the old schema wrote."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...runtime.formats.avro.resolution import is_nullable, pick_branch
from ...runtime.schema.avro import AvroType
from ...runtime.schema.changes import pair_values, resembles
from ...runtime.schema.matching import Link
from ...runtime.schema.scalars import NANOSECONDS, Enumeration, Scalar
from ..describing import Described
from ..tree import Field, Map

# For each Protobuf type, the others whose stored values it reads as they were meant.
_READS = {
    "int32": ("bool", "enum"),
    "int64": ("bool", "enum", "int32", "uint32"),
    "uint32": ("bool",),
    "uint64": ("bool", "uint32"),
    "sint64": ("sint32",),
    "enum": ("bool", "int32"),
    "bytes": ("string", "unchecked-string"),
    "unchecked-string": ("string",),
}


def misreadings(
    link: Link, siblings: Sequence[Link], old: Described, new: Described
) -> list[str]:
    """`siblings` are all the links between the same two types."""
    before = old.fields.get(link.old) if link.old else None
    after = new.fields.get(link.new) if link.new else None
    found: list[str] = []
    if after and after.number:
        found += _numbering(link, siblings, old.products[link.owners[0]].reserved)
        found += _protobuf(link, before, after) if before else []
    elif before and not before.number:
        # A union's branch that is gone must be read by one of those that are left.
        name = _avro_name(before)
        heirs = [
            new.fields[each.new]
            for each in siblings
            if each.old and each.new and _avro_name(old.fields[each.old]) == name
        ]
        heirs += [
            new.fields[each.new]
            for each in siblings
            if each.new
            and not each.old
            and name in (each.new.union or each.new.name, *each.new.aliases)
        ]
        if heirs and before.avro_type and heirs[0].avro_type:
            found += _avro(link, before, heirs[0])
        elif heirs and link.old and not any(_takes(each, before) for each in heirs):
            found.append(f"their {link.old.type_text} may be read as absent")
    return list(dict.fromkeys(found))


def caveat(link: Link) -> str | None:
    """What to know of a field that is read right."""
    before, after = link.old, link.new
    if before and after and after.number and before.name != after.name:
        return f"but JSON and text ones still say {before.name}"
    return None


def _numbering(
    link: Link, siblings: Sequence[Link], reserved: Sequence[range]
) -> Iterator[str]:
    assert link.new is not None
    number = link.new.number
    for each in siblings:
        if each is not link and each.old and each.old.number == number:
            yield f"it reuses number {number}, in which they hold {each.old.name}"
        if each is not link and _now_exclusive(link, each):
            yield f"they may set several of {link.new.oneof}, and only one is kept"
    if any(number in each for each in reserved):
        yield f"it reuses number {number}, which was reserved"
    if link.old and link.old.number != number:
        yield f"they hold it in number {link.old.number}"


def _now_exclusive(first: Link, second: Link) -> bool:
    if not (first.old and first.new and second.old and second.new):
        return False
    were = first.old.oneof and first.old.oneof == second.old.oneof
    return bool(first.new.oneof) and first.new.oneof == second.new.oneof and not were


def _protobuf(link: Link, old: Field, new: Field) -> Iterator[str]:
    assert link.old and link.new
    if old.scalar and new.scalar:
        is_readable = _reads(old.scalar, new.scalar)
    else:
        before, after = link.old.child, link.new.child
        is_readable = old.group == new.group and bool(
            before and after and resembles(before, after)
        )
    if not is_readable or (old.repeated and not new.repeated):
        yield f"their {link.old.type_text} is not read as {link.new.type_text}"
    elif old.optional != new.optional and not new.repeated:
        yield "a zero is read as absent" if new.optional else "absent is read as zero"
    if isinstance(old.scalar, Enumeration) and isinstance(new.scalar, Enumeration):
        pairs = pair_values(old.scalar, new.scalar)
        if any(now != earlier for now, earlier in pairs.items()):
            yield "their enum numbers now mean other values"
        if new.scalar.closed and old.scalar.names().keys() - new.scalar.names().keys():
            yield "a removed value of a closed enum is read as absent"


def _reads(old: Scalar, new: Scalar) -> bool:
    before, after = ("enum" if e.meaning == "enum" else e.name for e in (old, new))
    return old.wrapped == new.wrapped and before in (after, *_READS.get(after, ()))


def _avro_name(field: Field) -> str:
    return field.choice_name or field.name


def _avro(link: Link, old: Field, new: Field) -> Iterator[str]:
    assert old.avro_type and new.avro_type
    if is_nullable(old.avro_type) and not is_nullable(new.avro_type):
        yield "their null cannot be read"
    # The values of a map, or of a list of lists, have links of their own.
    has_links = old.child and (old.child.is_entry or old.child.is_boxed)
    if old.avro_branch and not (has_links and link.new and not link.effect):
        yield from _unresolved(old.avro_branch, new.avro_type)


def _takes(new: Field, old: Field) -> bool:
    """Whether a document's field takes every value that another did."""
    if new.child and new.child.is_boxed and not (old.child and old.child.is_boxed):
        held = replace(old, node=old.item) if new.repeated else old
        direct = [f for f in new.child.fields if not (f.child and f.child.is_boxed)]
        return not new.repeated or any(_takes(each, held) for each in direct)
    if old.repeated and not new.repeated and not isinstance(old.node, Map):
        return False
    if not (old.scalar and new.scalar):
        return bool(old.child and new.child)
    change = old.scalar.dtype, new.scalar.dtype
    is_wider = change == ("int64", "float64") or new.scalar.meaning == "text"
    return is_wider or old.scalar == new.scalar or old.scalar.meaning == "null"


def _unresolved(writer: AvroType, reader: AvroType) -> Iterator[str]:
    """By the loader's own rules. It stops at records, whose fields have links."""
    for written in writer.branches:
        branch = pick_branch(written, reader)
        if branch is None:
            yield f"their {written} cannot be read as {reader}"
        elif written.parts:
            yield from _unresolved(written.parts[0], branch.parts[0])
        elif lost := [each for each in written.symbols if each not in branch.symbols]:
            default = branch.source.get("default")
            outcome = f"is read as {default}" if default else "cannot be read"
            yield f"their {' or '.join(lost)} {outcome}"
        elif written.scalar and branch.scalar and _rounds(written, branch):
            yield f"their {written} is rounded to {branch}"


def _rounds(writer: AvroType, reader: AvroType) -> bool:
    units = [NANOSECONDS.get(str(e.scalar and e.scalar.unit)) for e in (writer, reader)]
    is_coarser = bool(units[0] and units[1] and units[0] < units[1])
    return is_coarser or (reader.kind == "float" and writer.kind != "float")
