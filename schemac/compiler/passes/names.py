"""Every Python name in a package.

A name follows from the thing's own name and the root's namespace, so that adding a type
renames no other. Only where two would still be equal does one give way: a map's entry
to a declared type, and otherwise the later, which gets a number.
"""

import keyword
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ...runtime.schema import avro_scalars, scalars
from ...runtime.schema.documents import OTHERS
from ..diagnostics import error
from ..tree import Enum, Field, Form, Keyed, Map, Name, Product
from ..words import camel_case, identifier_characters, snake_case

T = TypeVar("T")


def _word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Spelled out, as the compiler does not import torch. A test compares them with it.
MODULE_ATTRIBUTES = _word_set("""
    add_module apply bfloat16 buffers call_super_init children compile cpu cuda double
    dump_patches eval extra_repr float forward get_buffer get_extra_state
    get_parameter get_submodule half ipu load_state_dict modules mtia named_buffers
    named_children named_modules named_parameters parameters register_backward_hook
    register_buffer register_forward_hook register_forward_pre_hook
    register_full_backward_hook register_full_backward_pre_hook
    register_load_state_dict_post_hook register_load_state_dict_pre_hook
    register_module register_parameter register_state_dict_post_hook
    register_state_dict_pre_hook requires_grad_ set_extra_state set_submodule
    share_memory state_dict to to_empty train training type xpu zero_grad
    """)
# Also spelled out, so that the output does not depend on the Python that compiles it.
_BUILTINS = _word_set("""
    abs all any bin bool bytes callable chr complex dict dir divmod enumerate filter
    format hash help hex id input int iter len license list map max min next object
    oct open ord pow print property range repr round set slice sorted str sum super
    tuple vars zip Exception Warning
    """)
_KEYWORDS = frozenset(keyword.kwlist) | {"l", "I", "O"}
_SCALAR_HELPERS = {"wrapper", "fixed", "decimal", "enumeration"}
_LOADER_GLOBALS = (
    _word_set("""
    AvroReader Batch BaseBatch Boxed Entry Grouping Lists Many Map Numbers One Path
    ProtobufReader Schema Strings Table
    """)
    | {n for module in (scalars, avro_scalars) for n in vars(module) if n.isupper()}
)
# Only the loaders of documents have these, and checkpoints know the others' classes.
_DOCUMENT_GLOBALS = {"DocumentReader", "Object", "Tuple"}
_JOIN_GLOBALS = {"Joined", "JoinedReader", "JoinedSchema", "Source", "HERE"}

_NOT_CLASSES = _KEYWORDS | _BUILTINS | _LOADER_GLOBALS
_NOT_FIELDS = (
    _KEYWORDS | MODULE_ATTRIBUTES | _SCALAR_HELPERS | {"combine", "field", "mro"}
)
_NOT_VARIABLES = _KEYWORDS | MODULE_ATTRIBUTES | _BUILTINS
_NOT_VARIABLES |= {"batch", "config", "level", "loader", "nn", "rows", "self"}


@dataclass(frozen=True)
class Names:
    classes: dict[Product, str]
    # A type's encoder on the network, and its embeddings in a `forward`.
    variables: dict[Product, str]
    attributes: dict[Field | Keyed, str]
    enums: dict[Enum, str]


def assign_names(record: Product, products: Sequence[Product]) -> Names:
    home = record.name.namespace
    products = sorted(
        products, key=lambda p: (p.place is not None, str(p.name), p.place)
    )
    declared = {camel_case(p.name.short) for p in products if p.form is Form.RECORD}
    wanted = {each: _class_name(each, record.name, declared) for each in products}
    is_document = any(each.layout != "Table" for each in products)
    reserved = _NOT_CLASSES | _DOCUMENT_GLOBALS if is_document else _NOT_CLASSES
    has_joins = any(f.join for each in products for f in each.fields)
    classes = _distinct(
        wanted, reserved | _JOIN_GLOBALS if has_joins else reserved, "Type"
    )
    variables = _distinct(
        {p: snake_case(classes[p]) for p in products}, _NOT_VARIABLES, "type"
    )

    attributes: dict[Field | Keyed, str] = {}
    for product in products:
        # A field that is already called what Python would call it keeps that name.
        fields = sorted(
            product.fields, key=lambda f: (_field_name(f) != f.name, f.label)
        )
        own: dict[Field | Keyed, str] = {f: _field_name(f) for f in fields}
        for field in fields:
            for _, keyed in sorted(field.keys.items()):
                own[keyed] = snake_case(f"{field.name}_{keyed.name}")
        has_join = any(each.join for each in fields)
        taken = _NOT_FIELDS | {"join"} if has_join else _NOT_FIELDS
        attributes |= _distinct(own, taken, "field")

    leaves = [f.leaf for each in products for f in each.fields if f.leaf]
    enums = sorted(
        {leaf.enum for leaf in leaves if leaf.enum}, key=lambda e: str(e.name)
    )
    constants = {
        each: snake_case(_qualified(each.name, home)).upper() for each in enums
    }
    taken = _NOT_CLASSES | {*classes.values(), *["HERE"] * has_joins}
    return Names(classes, variables, attributes, _distinct(constants, taken, "ENUM"))


def package_name(path: Path, requested: str | None) -> str:
    stem = path.stem
    if path.suffix not in (".proto", ".avsc", ".avro"):
        stem = stem.removesuffix(".schema")
    name = identifier_characters(stem if requested is None else requested)
    name = name if name[:1].isidentifier() else f"_{name}"
    if keyword.iskeyword(name) or name == "_runtime" or name.startswith("__"):
        name = f"{name.strip('_') or 'schema'}_"
    if requested is not None and name != requested:
        raise error(None, f"--name {requested}: not a name to import; try '{name}'")
    return name


def _class_name(product: Product, root: Name, declared: Container[str]) -> str:
    name = camel_case(product.name.short)
    # The root's own maps need no prefix: `MinutesEntry`.
    is_own_map = product.is_entry and product.name == root.nested(product.name.short)
    if not is_own_map or name in declared:
        name = _qualified(product.name, root.namespace)
    if product.place is None:
        return name
    return f"{name}At{camel_case('_'.join(product.place)) or 'Root'}"


def _qualified(name: Name, home: str) -> str:
    """`Order_Item` for a nested type, and `GoogleType_Money` for a foreign one."""
    parts, home_parts = name.namespace.split("."), home.split(".")
    while parts and home_parts and parts[0] == home_parts[0]:
        del parts[0], home_parts[0]
    parts = [each for each in parts if not re.fullmatch(r"v\d\w*|com|org|io|net", each)]
    pieces = [camel_case("_".join(parts)), *map(camel_case, name.scopes)]
    return "_".join(filter(None, pieces))


def _field_name(field: Field) -> str:
    if field.name == OTHERS and isinstance(field.node, Map):
        return "others"
    is_extension = field.number and field.name.startswith("[")
    return snake_case(field.name.rpartition(".")[2] if is_extension else field.label)


def _distinct(
    wanted: dict[T, str], reserved: Container[str], filler: str
) -> dict[T, str]:
    """Valid, different names. Where several want one, the first has it."""
    valid = {}
    for thing, name in wanted.items():
        if not name[:1].isidentifier():
            name = "_".join(filter(None, (filler, name)))
        valid[thing] = f"{name}_" if name in reserved else name
    names: dict[T, str] = {}
    used: set[str] = set()
    spoken_for = set(valid.values())
    for thing, name in valid.items():
        chosen, number = name, 1
        while (
            chosen in used
            or chosen in reserved
            or (number > 1 and chosen in spoken_for)
        ):
            number += 1
            chosen = f"{name.rstrip('_')}_{number}"
        names[thing] = chosen
        used.add(chosen)
    return names
