"""Avro's rules for which writer's type a reader's type can take."""

from ...schema.avro import AvroField, AvroType
from ...schema.literals import respellings

PROMOTIONS = {
    "int": ("long", "float", "double"),
    "long": ("float", "double"),
    "float": ("double",),
    "string": ("bytes",),
    "bytes": ("string",),
}
# What Spark, BigQuery, Kafka Connect, ksqlDB and Debezium call any table's rows.
_ANY_TABLE = {
    "topLevelRecord",
    "Root",
    "ConnectDefault",
    "KsqlDataSourceSchema",
    "Value",
}


def is_foreign(writer: AvroType, reader: AvroType) -> bool:
    """Whether two roots are different things. Under another name, few fields may be."""
    written = [each for each in writer.branches if each.kind == "record"]
    if len(written) != 1 or reader.kind != "record" or not reader.fields:
        return False
    shared, own = len(match_fields(written[0], reader)), len(reader.fields)
    other = len(written[0].fields)
    if same_name(written[0], reader) and reader.short_name not in _ANY_TABLE:
        return bool(other) and not shared
    if written[0].short_name in _ANY_TABLE and shared == other > 0:
        return False
    is_close = shared in (own, other) or 4 * shared >= 3 * max(own, other)
    return not (is_close and 2 * shared > own)


def pick_branch(writer: AvroType, reader: AvroType) -> AvroType | None:
    """The branch of `reader` for a writer's type that is no union."""
    alike = [each for each in reader.branches if _same_kind(writer, each)]
    for test in (_same_full_name, same_name):
        for each in alike:
            if test(writer, each):
                return each
    for each in reader.branches:
        if each.kind in PROMOTIONS.get(writer.kind, ()) and _same_scale(writer, each):
            return each
    # Tools such as Spark rename types, so with no choice to make, content decides.
    only = len(alike) == sum(each.kind != "null" for each in reader.branches) == 1
    return alike[0] if only and _resembles(writer, alike[0]) else None


def same_name(writer: AvroType, reader: AvroType) -> bool:
    aliases = [alias.rpartition(".")[2] for alias in reader.aliases]
    return writer.short_name in (reader.short_name, *aliases)


def match_fields(writer: AvroType, reader: AvroType) -> dict[str, AvroField]:
    """The reader's field for each of the writer's that it has, by name or alias."""
    written = {each.name for each in writer.fields}
    matches = {each.name: each for each in reader.fields if each.name in written}
    for each in reader.fields:
        free = [a for a in each.aliases if a in written and a not in matches]
        if free and each.name not in written:
            matches[free[0]] = each
    # Hive writes its names in lower case.
    lacking = {
        each.name: each for each in reader.fields if each not in matches.values()
    }
    extra = tuple(each.name for each in writer.fields if each.name not in matches)
    for name, own in respellings(extra, tuple(lacking)).items():
        matches[name] = lacking[own]
    return matches


def is_nullable(type_: AvroType) -> bool:
    return any(each.kind == "null" for each in type_.branches)


def is_weightless(type_: AvroType, known: dict[AvroType, bool]) -> bool:
    """Whether a value takes no bytes. `known` remembers the answers for records."""
    if type_.kind != "record":
        return type_.kind == "null"
    if type_ not in known:
        known[type_] = False
        known[type_] = all(is_weightless(each.type, known) for each in type_.fields)
    return known[type_]


def _same_kind(writer: AvroType, reader: AvroType) -> bool:
    same = writer.kind == reader.kind and writer.size == reader.size
    return same and _same_scale(writer, reader)


def _same_scale(writer: AvroType, reader: AvroType) -> bool:
    scalars = [each.scalar for each in (writer, reader) if each.scalar]
    return len({(s.name, s.scale) for s in scalars if s.name.endswith("decimal")}) < 2


def _same_full_name(writer: AvroType, reader: AvroType) -> bool:
    return writer.name == reader.name


def _resembles(writer: AvroType, reader: AvroType) -> bool:
    return 2 * len(match_fields(writer, reader)) >= len(reader.fields)
