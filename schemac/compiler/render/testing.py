"""What a package's tests say, and which sampler their records need."""

from typing import Any

from ..package import Package
from ..passes.targets import Target
from ..tree import Field

# Their values are not those of any message with such fields.
_SPECIAL = [f"google.protobuf.{e}" for e in ("Any", "Struct", "Value", "ListValue")]


def testing_context(package: Package) -> dict[str, Any]:
    has_keys = any(field.keys for field in package.fields)
    is_shaped = bool(package.each or package.grouping or package.joined_sources)
    needs_more = (
        package.language != "protobuf"
        or is_shaped
        or has_keys
        or any(target.test for target in package.targets)
        or any(field.kind and field.kind.leaf.reads_list for field in package.fields)
        or any(str(product.name) in _SPECIAL for product in package.products)
        or not all(map(_is_always_set, package.targets))
    )
    return {"has_keys": has_keys, "is_shaped": is_shaped, "is_plain": not needs_more}


def _is_always_set(target: Target) -> bool:
    field = target.subject
    if target.may_be_nested or not isinstance(field, Field):
        return False
    return not (field.optional or field.choice or field.repeated or field.child)
