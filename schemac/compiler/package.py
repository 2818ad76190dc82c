"""One package to write, with every decision made: the tree after all the passes."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .diagnostics import error
from .frontends import read_schemas
from .frontends.parsed import Parsed
from .options import Options
from .passes import cycles
from .passes.annotate import about, annotate
from .passes.examples import Grouping
from .passes.joins import add_join, joins_in
from .passes.names import Names, assign_names, package_name
from .passes.roots import Root, find_roots
from .passes.targets import Target
from .tree import Field, Language, Product, Source, reachable


@dataclass(frozen=True)
class Package:
    name: str
    source: Path
    # The command that makes it again, without paths, which differ between machines.
    command: str
    record: Product
    # The time of a record, in a package with joins and no groups; and its unit.
    time: tuple[str, str | None] | None
    each: str | None
    grouping: Grouping | None
    alternatives: Sequence[Product]
    targets: Sequence[Target]
    # The types, children first, with those of a cycle together.
    stages: Sequence[list[Product]]
    names: Names
    source_of_records: Source
    warnings: Sequence[str]

    @property
    def language(self) -> Language:
        return self.source_of_records.language

    @property
    def joined_sources(self) -> dict[str, Source]:
        return {f.name: f.join.source for f in joins_in(self.record) if f.join}

    @property
    def sources(self) -> dict[str, Source]:
        """By the name of its join; that of the package's own records is ""."""
        return {"": self.source_of_records, **self.joined_sources}

    @property
    def root(self) -> Product:
        """The type of one example."""
        return self.grouping.product if self.grouping else self.record

    @property
    def products(self) -> list[Product]:
        return [product for stage in self.stages for product in stage]

    @property
    def fields(self) -> list[Field]:
        return [field for product in self.products for field in product.fields]

    @property
    def encoded(self) -> set[Product]:
        """The types that the network reads."""
        return set(reachable([self.root], lambda field: field.is_encoded))


def plan_packages(options: Options, parsed: Parsed | None = None) -> list[Package]:
    schemas = read_schemas(options.files, options.include, options.root is None, parsed)
    roots = find_roots(schemas, options.root)
    if options.name and len(roots) > 1:
        files = ", ".join(str(root.path) for root in roots)
        raise error(
            None, f"--name fits one package, but {files} give one each; add --root"
        )
    return [plan_package(root, options, alone=len(roots) == 1) for root in roots]


def plan_package(root: Root, options: Options, alone: bool = True) -> Package:
    cycles.refuse_endless(root.product)
    record, keys, warnings = root.product, list[str](), [*root.schemas.warnings]
    for option in options.join:
        schemas = read_schemas([option.schema], options.include)
        with about(f"--join {option}"):
            table = find_roots(schemas, option.root)[0]
            cycles.refuse_endless(table.product)
            record, own = add_join(
                record, option, _source(table), table.product, options.history
            )
        keys, warnings = keys + own, [*warnings, *table.schemas.warnings]
    annotated = annotate(record, options, keys)
    example = annotated.grouping.product if annotated.grouping else annotated.record
    stages = cycles.stages(example)
    products = [product for stage in stages for product in stage]
    files = sorted({file.name for file in options.files}) if alone else [root.path.name]
    return Package(
        name=package_name(root.path, options.name),
        source=root.path,
        command=" ".join(["schemac compile", shlex.join(files), *options.flags()]),
        record=annotated.record,
        time=annotated.time,
        each=annotated.each,
        grouping=annotated.grouping,
        alternatives=root.alternatives,
        targets=annotated.targets,
        stages=stages,
        names=assign_names(annotated.record, products),
        source_of_records=_source(root),
        warnings=warnings,
    )


def _source(root: Root) -> Source:
    schemas, product = root.schemas, root.product
    return Source(schemas.language, schemas.as_data(product.name), product.element)
