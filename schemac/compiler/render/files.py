"""The files of an output folder, as `{path: content}`."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path

import black
import jinja2

from ..describing import describe
from ..diagnostics import Position, error
from ..package import Package
from . import runtime, stamps, text
from .loader import DESCRIPTION, loader_context, schema_file
from .model import model_context
from .testing import testing_context

_HEADER = f"{stamps.MARK}. Do not edit.\n"


def render(
    packages: Sequence[Package], vendors_all: bool = False, kept: Iterable[str] = ()
) -> dict[str, str]:
    """Paths are relative to the output folder, with forward slashes.

    `kept` are files of the runtime that the folder's other packages may need.
    """
    files: dict[str, str] = {}
    sources: dict[str, Path] = {}
    for package in packages:
        # Folded, as some file systems ignore case.
        if other := sources.get(package.name.lower()):
            message = (
                f"{other} also gives the package '{package.name}'; set --name for one"
            )
            raise error(Position(str(package.source)), message)
        sources[package.name.lower()] = package.source
        files |= {f"{package.name}/{k}": v for k, v in _package_files(package).items()}
    needed = runtime.core_files(packages, files)
    if vendors_all:
        needed |= runtime.tool_files(packages)
    files |= _shared_files(needed | (runtime.all_files() & {*kept}))
    for path, content in files.items():
        if content.startswith(stamps.MARK):
            files[path] = stamps.stamped(path.rpartition("/")[2], content)
    return dict(sorted(files.items()))


def _shared_files(names: set[str]) -> dict[str, str]:
    files = {f"{runtime.FOLDER}/{name}": runtime.content(name) for name in names}
    files["__init__.py"] = ""
    files["requirements.txt"] = "".join(f"{e}\n" for e in runtime.requirements(names))
    # GitHub and GitLab fold such files in a review.
    files[f"{runtime.FOLDER}/.gitattributes"] = (
        "* linguist-generated gitlab-generated\n"
    )
    return {name: _HEADER + content for name, content in files.items()}


def _package_files(package: Package) -> dict[str, str]:
    documents = {
        file: source.schema_data
        for name, source in package.sources.items()
        if (file := schema_file(name, source))
    }
    documents[DESCRIPTION] = describe(package).description.to_json()
    data = {name: text.json_document(each) + "\n" for name, each in documents.items()}
    common = {
        "header": stamps.header(package),
        "package": package,
        "root": package.names.classes[package.root],
        "root_name": package.record.name.short,
        "targets": [target.name for target in package.targets],
    }
    contexts = {
        "__init__.py": {},
        "__main__.py": {},
        "loader.py": loader_context(package)
        | {"header": stamps.loader_header(package, data)},
        "model.py": model_context(package),
        "test.py": testing_context(package),
    }
    files = {
        name: black.format_str(
            _template(name).render(common | context), mode=black.Mode()
        )
        for name, context in contexts.items()
    }
    files[f"test_{package.name}.py"] = files.pop("test.py")
    return files | data


def _template(name: str) -> jinja2.Template:
    return _environment().get_template(f"{name}.jinja")


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("schemac.templates", ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        comment=text.comment,
        docstring=text.docstring,
        literal=text.literal,
        with_shape=text.with_shape,
    )
    return environment
