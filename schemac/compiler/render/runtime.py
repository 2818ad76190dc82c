"""Which of the runtime's files an output folder gets, and what those need installed."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any, get_args

from ... import runtime
from ...runtime.version import VERSION
from ..package import Package
from ..tree import Language

FOLDER = "_runtime"
_SOURCE = Path(runtime.__file__).parent
# At the left margin, so neither within a function nor only for type checkers.
_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
# What the compiler alone uses.
_COMPILER_ONLY = "kind.py"
# What pip calls the libraries that each folder imports, beyond those of "".
_CORE_NEEDS = {
    "": ("backports.zstd", "numba", "numpy", "safetensors", "torch"),
    "formats/avro/": ("cramjam", "fastavro"),
    "formats/documents/": ("pyyaml",),
    "formats/protobuf/": ("protobuf",),
    "tools/": (
        *("chardet", "duckdb", "lightgbm", "markupsafe", "matplotlib"),
        *("scipy", "tabulate", "tqdm"),
    ),
}


def all_files() -> set[str]:
    return {name for name in _sources() if not name.endswith(_COMPILER_ONLY)}


def tool_files(packages: Iterable[Package]) -> set[str]:
    """Everything but the readers of other schema languages."""
    sources = [source for each in packages for source in each.sources.values()]
    others = {*get_args(Language)} - {each.language for each in sources}
    unused = tuple(f"{part}/{e}" for part in ("formats", "kernels") for e in others)
    return {name for name in all_files() if not name.startswith(unused)}


def core_files(packages: Iterable[Package], files: Mapping[str, str]) -> set[str]:
    """What the packages' `files` import, and what their options will."""
    wanted = [name for each in packages for name in _imported_late(each)]
    for text in files.values():
        for _, module, names in _IMPORT.findall(text):
            if module.partition(".")[0] == FOLDER:
                wanted += _resolve(module.split(".")[1:], names)
    return set().union(*map(_closure, wanted))


def content(name: str) -> str:
    if name == "version.py":
        summary = "The schemac that wrote this folder. Its tools must be the same."
        return f'"""{summary}"""\n\nVERSION = "{VERSION}"\n'
    return _sources()[name]


def requirements(names: Iterable[str]) -> list[str]:
    """With the bounds that schemac itself declares."""
    folders = {f for f in _CORE_NEEDS for name in names if name.startswith(f)}
    wanted = {each for folder in folders for each in _CORE_NEEDS[folder]}
    lines = {
        re.sub(r"(;| and) extra == .*", "", line).replace("(", "").replace(")", "")
        for line in metadata.requires("schemac") or ()
        if re.split(r"[^\w.-]", line)[0] in wanted
    }
    return sorted(lines)


def _imported_late(package: Package) -> Iterator[str]:
    """The modules that the core reaches through `need`, for such a package."""
    if package.each or package.grouping or package.joined_sources:
        yield "data/assembly.py" if package.grouping else "data/shaping.py"
    if package.joined_sources:
        yield from ("data/assembly.py", "nn/sharing.py")
    if package.joined_sources or (package.grouping and package.grouping.time):
        yield "nn/extras.py"
    fields = package.fields
    if any(f.repeated and f.scalar and f.scalar.meaning == "number" for f in fields):
        yield "leaves/vector/__init__.py"
    if package.each:
        yield "data/items.py"
    if any(target.test for target in package.targets):
        yield "data/tests.py"
    if any(target.may_be_nested or package.each for target in package.targets):
        yield "nn/nested.py"
    if any(target.task not in ("Binary", "Regression") for target in package.targets):
        yield "nn/classes.py"
    for source in package.sources.values():
        if source.language == "protobuf" and _has_well_known(source.schema_data):
            yield "formats/protobuf/well_known.py"


def _has_well_known(descriptors: Any) -> bool:
    """Whether there is any type of Google's but Timestamp."""
    files = descriptors["file"]
    imported = {name for each in files for name in each.get("dependency", ())}
    from_library = imported - {each["name"] for each in files}
    return bool(from_library - {"google/protobuf/timestamp.proto"}) or any(
        each.get("package") in ("google.protobuf", "google.type") for each in files
    )


@functools.cache
def _sources() -> dict[str, str]:
    return {
        path.relative_to(_SOURCE).as_posix(): path.read_text("utf-8")
        for path in _SOURCE.rglob("*.py")
    }


@functools.cache
def _closure(name: str) -> set[str]:
    found = [name]
    for each in found:
        folder = each.split("/")[:-1]
        imported = [
            "/".join([*folder[:n], "__init__.py"]) for n in range(len(folder) + 1)
        ]
        for dots, module, names in _IMPORT.findall(content(each)):
            start = folder[: len(folder) - len(dots) + 1]
            imported += _resolve([*start, *filter(None, module.split("."))], names)
        found += [other for other in dict.fromkeys(imported) if other not in found]
    return set(found)


def _resolve(module: list[str], names: str) -> list[str]:
    """The files of `from module import names`, where a name may be a module too."""
    modules = [module, *([*module, name] for name in re.findall(r"\w+", names))]
    files = [
        f"{'/'.join(each)}{end}" for each in modules for end in (".py", "/__init__.py")
    ]
    return [each for each in files if each in _sources()]
