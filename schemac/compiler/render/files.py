"""The files of an output folder, as `{path: content}`."""

import functools
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import black
import jinja2

from ..diagnostics import Position, error
from ..package import Package
from . import stamps, text
from .loader import SCHEMA_FILES, loader_context
from .model import model_context

RUNTIME = "_runtime"


def render(packages: Sequence[Package]) -> dict[str, str]:
    """Paths are relative to the output folder, with forward slashes."""
    files = _shared_files()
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
    for path, content in files.items():
        if content.startswith(stamps.MARK):
            files[path] = stamps.stamped(path.rpartition("/")[2], content)
    return dict(sorted(files.items()))


def _shared_files() -> dict[str, str]:
    header = f"{stamps.MARK}. Do not edit.\n"
    runtime = Path(__file__).parents[1] / "runtime"
    files = {
        f"{RUNTIME}/{path.relative_to(runtime).as_posix()}": header
        + path.read_text("utf-8")
        for path in runtime.rglob("*.py")
    }
    files["__init__.py"] = header
    files["requirements.txt"] = header + _template("requirements.txt").render()
    return files


def _package_files(package: Package) -> dict[str, str]:
    data_name = SCHEMA_FILES[package.language]
    data = text.json_document(package.schema_data) + "\n"
    common = {
        "header": stamps.header(package),
        "package": package,
        "root": package.names.classes[package.root],
        "root_name": package.record.name.short,
    }
    contexts = {
        "__init__.py": {},
        "__main__.py": {},
        "dataset.py": {},
        "loader.py": loader_context(package)
        | {"header": stamps.loader_header(package, data_name, data)},
        "model.py": model_context(package),
        "test.py": {"targets": [target.name for target in package.targets]},
    }
    files = {
        name: black.format_str(
            _template(name).render(common | context), mode=black.Mode()
        )
        for name, context in contexts.items()
    }
    files[f"test_{package.name}.py"] = files.pop("test.py")
    return files | {data_name: data}


def _template(name: str) -> jinja2.Template:
    return _environment().get_template(f"{name}.jinja")


@functools.cache
def _environment() -> jinja2.Environment:
    folder = resources.files("schemac.templates")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text("utf-8")),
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
