"""Telling the user what calibration noticed, with a flag to paste."""

import shlex
from collections.abc import Mapping

from .errors import LOG
from .nn.field import Remark
from .schema import Field, Schema


def announce(remarks: Mapping[Field, Remark], schema: Schema) -> None:
    for field, (finding, advice, kind) in remarks.items():
        name = _name(field, schema)
        flag = shlex.quote(f"{name}={kind}")
        # At this level, Python shows it even if the program has not set up logging.
        LOG.warning(f"note: '{name}' {finding}; {advice} --as {flag}")


def _name(field: Field, schema: Schema) -> str:
    """A path from the root, or from the nearest type that is used in several places."""
    labels, owner = [field.label], field.owner
    while True:
        holders = [f for f in schema.fields if f.child and f.child.name == owner]
        holders = [f for f in holders if not _is_group(f, schema)]
        if len(holders) != 1 or owner == schema.root.name:
            return ".".join([owner] * bool(holders) + labels)
        labels.insert(0, holders[0].label)
        owner = holders[0].owner


def _is_group(field: Field, schema: Schema) -> bool:
    grouping = schema.grouping
    return grouping is not None and field in schema.types[grouping.table].fields
