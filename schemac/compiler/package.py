"""One package to write, with every decision made: the tree after all the passes."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .diagnostics import error
from .frontends import read_schemas
from .options import Options
from .passes import cycles
from .passes.annotate import annotate
from .passes.examples import Grouping
from .passes.names import Names, assign_names, package_name
from .passes.roots import Root, find_roots
from .passes.targets import Target
from .tree import Language, Product


@dataclass(frozen=True)
class Package:
    name: str
    language: Language
    source: Path
    # The command that makes it again, without paths, which differ between machines.
    command: str
    record: Product
    each: str | None
    grouping: Grouping | None
    alternatives: Sequence[Product]
    targets: Sequence[Target]
    # The types, children first, with those of a cycle together.
    stages: Sequence[list[Product]]
    names: Names
    schema_data: object
    warnings: Sequence[str]

    @property
    def root(self) -> Product:
        """The type of one example."""
        return self.grouping.product if self.grouping else self.record

    @property
    def products(self) -> list[Product]:
        return [product for stage in self.stages for product in stage]


def plan_packages(options: Options) -> list[Package]:
    schemas = read_schemas(options.files, options.include, options.root is None)
    roots = find_roots(schemas, options.root)
    if options.name and len(roots) > 1:
        files = ", ".join(str(root.path) for root in roots)
        raise error(
            None, f"--name fits one package, but {files} give one each; add --root"
        )
    return [plan_package(root, options, alone=len(roots) == 1) for root in roots]


def plan_package(root: Root, options: Options, alone: bool = True) -> Package:
    cycles.refuse_endless(root.product)
    annotated = annotate(root.product, options)
    example = annotated.grouping.product if annotated.grouping else annotated.record
    stages = cycles.stages(example)
    products = [product for stage in stages for product in stage]
    files = sorted({file.name for file in options.files}) if alone else [root.path.name]
    return Package(
        name=package_name(root.path, options.name),
        language=root.schemas.language,
        source=root.path,
        command=" ".join(["schemac compile", shlex.join(files), *options.flags()]),
        record=annotated.record,
        each=annotated.each,
        grouping=annotated.grouping,
        alternatives=root.alternatives,
        targets=annotated.targets,
        stages=stages,
        names=assign_names(annotated.record, products),
        schema_data=root.schemas.as_data(root.product.name),
        warnings=root.schemas.warnings,
    )
