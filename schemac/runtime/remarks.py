"""Telling the user what calibration noticed, with a flag to paste."""

import shlex
from collections.abc import Mapping

from .errors import LOG
from .nn.field import Remark
from .schema import Field, Schema


def announce(remarks: Mapping[Field, Remark], schema: Schema) -> None:
    # The copies of a type may share a name.
    named = dict.fromkeys((place_of(f, schema), each) for f, each in remarks.items())
    for name, (finding, advice, kind) in named:
        flag = shlex.quote(f"{name}={kind}")
        # At this level, Python shows it even if the program has not set up logging.
        LOG.warning(f"note: '{name}' {finding}; {advice} --as {flag}")


def place_of(field: Field, schema: Schema) -> str:
    """A path from the root, or from the nearest type that is used in several places."""
    types = list(schema.types.values())
    # A key that is read on its own is in no type's fields.
    owners = [each for each in types if field in each.fields]
    owner = (owners or [each for each in types if each.name == field.owner])[0]
    group = schema.grouping and schema.types[schema.grouping.table]
    labels, is_shared = [field.label], False
    while True:
        holders = [
            (type_, each)
            for type_ in types
            for each, child in type_.links
            if child is owner and type_ is not group
        ]
        is_shared = is_shared or len(holders) > 1
        # A map's entry or a box has no name in the schema, so its holder's is used.
        is_named = not (owner.is_entry or owner.is_boxed)
        if not holders or owner is schema.root or (is_shared and is_named):
            return ".".join([owner.name] * bool(is_shared or holders) + labels)
        owner, holder = holders[0]
        labels.insert(0, holder.label)
