"""Which packages to write, and the root type of each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...runtime.schema.errors import did_you_mean
from ..diagnostics import Position, error
from ..tree import Product, SchemaFile, Schemas, reachable


@dataclass(frozen=True)
class Root:
    schemas: Schemas
    # The file that the package is named after.
    path: Path
    product: Product
    # The other types that might have been meant, likeliest first.
    alternatives: Sequence[Product] = ()


def find_roots(all_schemas: Sequence[Schemas], requested: str | None) -> list[Root]:
    if requested is None:
        roots = _roots_of(all_schemas)
    else:
        roots = [_requested_root(all_schemas, requested)]
    if not roots:
        schemas = all_schemas[0]
        noun = "message" if schemas.language == "protobuf" else "record"
        raise error(Position(str(schemas.files[0].path)), f"the file defines no {noun}")
    return [replace(e, product=e.schemas.complete(e.product)) for e in roots]


def matching_types(products: Sequence[Product], name: str) -> list[Product]:
    """The types with this full name; or failing that, with a name that ends so."""
    exact = [each for each in products if str(each.name) == name.lstrip(".")]
    return exact or [each for each in products if str(each.name).endswith(f".{name}")]


def matches_stem(product: Product, path: Path) -> bool:
    return _plain(product.name.short) == _plain(path.stem)


def _requested_root(all_schemas: Sequence[Schemas], name: str) -> Root:
    owners = {each: schemas for schemas in all_schemas for each in schemas.products}
    files = [file for schemas in all_schemas for file in schemas.files]
    found = matching_types(list(owners), name)
    declared = [each for each in found if any(each in file.products for file in files)]
    found = declared or found
    if not found:
        names = [str(each.name) if "." in name else each.name.short for each in owners]
        message = f"--root {name}: no such type{did_you_mean(name, names)}"
        raise error(Position(str(files[0].path)), message)
    if len(found) > 1:
        names = sorted(str(each.name) for each in found)
        raise error(found[0].position, f"--root {name}: could be {' or '.join(names)}")
    schemas = owners[found[0]]
    homes = [file for file in schemas.files if str(file.path) == found[0].position.file]
    return Root(schemas, (homes or schemas.files)[0].path, found[0])


def _roots_of(all_schemas: Sequence[Schemas]) -> list[Root]:
    owners = {file.path: schemas for schemas in all_schemas for file in schemas.files}
    files = [file for each in all_schemas for file in each.files if file.products]
    ranked = {file.path: _rank(file) for file in files}
    reach = {file.path: set(reachable(file.products)) for file in files}
    homes = {path: _homes(products) for path, products in reach.items()}
    real = {path: path.resolve() for path in reach}

    def uses(user: SchemaFile, used: SchemaFile) -> bool:
        shared = reach[user.path].intersection(used.products)
        is_home = real[used.path] in homes[user.path]
        return user is not used and (bool(shared) or is_home)

    def size(file: SchemaFile) -> tuple[int, str]:
        return len(reachable(ranked[file.path][:1])), file.path.name

    # Files can use each other, as when one extends the other. The larger one wins.
    return [
        Root(owners[file.path], file.path, ranked[file.path][0], ranked[file.path][1:])
        for file in files
        if not any(
            uses(other, file) and not (uses(file, other) and size(file) > size(other))
            for other in files
        )
    ]


def _homes(products: set[Product]) -> set[Path]:
    """The files that define these types. A descriptor set is its files' parent."""
    paths = [Path(name).resolve() for name in {p.position.file for p in products}]
    return {home for path in paths for home in (path, *path.parents)}


def _rank(file: SchemaFile) -> list[Product]:
    """The file's candidates for the root, best first."""
    reach = {each: reachable([each]) for each in file.products}
    # A request or response that wraps a type does not make it a mere part.
    parts = {
        part
        for each in file.products
        for part in reach[each][1:]
        if not _is_rpc(each, file) and each not in reach.get(part, ())
    }

    def rank(product: Product) -> tuple[bool, bool, int]:
        is_named = matches_stem(product, file.path)
        return not is_named, _is_rpc(product, file), -len(reach[product])

    candidates = [p for p in file.products if p not in parts or not rank(p)[0]]
    return sorted(candidates, key=rank)


def _is_rpc(product: Product, file: SchemaFile) -> bool:
    """A request or response, but not a resource that a method merely returns."""
    named_so = product.name.short.endswith(("Request", "Response", "Reply"))
    is_wrapped = any(product in each.children() for each in file.rpc - {product})
    return product in file.rpc and (named_so or not is_wrapped)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
