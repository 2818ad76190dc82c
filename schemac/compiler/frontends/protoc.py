"""Descriptors, from protoc or from a descriptor set."""

import copy
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from ...runtime.schema.errors import did_you_mean
from ..diagnostics import CompileError, Diagnostic, Position, error
from .custom_options import without_custom_options
from .imports import Imports, is_library
from .sources import is_descriptor_set, read_bytes, read_text

_MESSAGE = re.compile(r"(.+?):(?:(\d+):(\d+):)? (.*)")
_UNDEFINED = re.compile(r'"([\w.]+)" is not defined\.')
_CLASH = re.compile(r'"(.+)" is already defined.* in file "(.+)"\.')
_DECLARED = re.compile(r"\b(?:message|enum)\s+(\w+)\s*\{")
_SCALARS = (
    *("double", "float", "bool", "string", "bytes"),
    *(
        f"{kind}{bits}"
        for kind in ("int", "uint", "sint", "fixed", "sfixed")
        for bits in (32, 64)
    ),
)


@dataclass
class Descriptors:
    files: dict[str, FileDescriptorProto] = field(default_factory=dict)
    # Where each file is, as a diagnostic should say.
    paths: dict[str, str] = field(default_factory=dict)
    # The files that each of the user's paths stands for.
    named: dict[Path, list[str]] = field(default_factory=dict)
    # The imports that were not found, and that empty files stand for.
    unfound: list[Diagnostic] = field(default_factory=list)

    def add(self, file: FileDescriptorProto, path: str) -> None:
        held = self.files.get(file.name)
        if held and not is_library(file.name) and _essence(held) != _essence(file):
            raise error(
                Position(path),
                f"this '{file.name}' differs from {self.paths[file.name]}; "
                "one package cannot hold both",
            )
        self.files[file.name], self.paths[file.name] = file, path


def read_descriptors(
    paths: Sequence[Path], include: Sequence[Path], others: Sequence[Path] = ()
) -> Descriptors:
    """The `others` are named files that only serve to find imports."""
    found, imports = Descriptors(), Imports([*paths, *others], include)
    sets = [path for path in paths if is_descriptor_set(path)]
    sources = [path for path in paths if path not in sets]
    for path, name in zip(sources, imports.add_named(sources), strict=True):
        found.named[path] = [name]

    for path in sets:
        files = _read_set(path)
        for file in files:
            found.add(file, f"{path}/{file.name}")
        found.named[path] = [file.name for file in files]
    spare = {
        file.name: (file, f"{path}/{file.name}")
        for path in filter(is_descriptor_set, others if sets else ())
        for file in _read_set(path)
    }
    # Without --include_imports, a set lacks the files that it depends on.
    unchecked = [(path, name) for path in sets for name in found.named[path]]
    for path, name in unchecked:
        for needed in found.files[name].dependency:
            if needed in found.files:
                continue
            if needed in spare:
                found.add(*spare[needed])
                unchecked.append((path, needed))
            else:
                imports.add_import(needed, path, Position(str(path)))

    for file in _run_protoc(imports) if imports.files else ():
        found.add(file, str(imports.files[file.name].path))
    for name, diagnostic in imports.unfound().items():
        if name not in found.files:
            found.add(FileDescriptorProto(name=name), name)
            found.unfound.append(diagnostic)
    return found


def may_extend(path: Path) -> bool:
    """Whether a file may declare extensions, without running protoc on it."""
    if not is_descriptor_set(path):
        return bool(re.search(r"\bextend\s", read_text(path)))
    return any("extendee:" in str(_essence(file)) for file in _read_set(path))


def _read_set(path: Path) -> Sequence[FileDescriptorProto]:
    try:
        return FileDescriptorSet.FromString(read_bytes(path)).file
    except DecodeError:
        message = "the descriptor set is damaged or cut short"
        raise error(Position(str(path)), message) from None


def _essence(file: FileDescriptorProto) -> FileDescriptorProto:
    """A file without what depends on the tool that described it."""
    essence = copy.copy(file)
    essence.ClearField("source_code_info")
    essence.DiscardUnknownFields()
    return essence


def _run_protoc(imports: Imports) -> Sequence[FileDescriptorProto]:
    """protoc reads UTF-8 copies, laid out under the names that imports use."""
    texts = {name: file.text for name, file in imports.files.items()}
    if unfound := imports.unfound():
        texts = {name: without_custom_options(text) for name, text in texts.items()}
        texts |= dict.fromkeys(unfound, 'syntax = "proto3";')
    with tempfile.TemporaryDirectory() as folder:
        for name, text in texts.items():
            path = Path(folder, "in", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode(errors="surrogateescape"))
        # In process, protoc's messages would bypass sys.stderr.
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "-I.", "-o../out"]
        command += ["--include_source_info", *(f"./{name}" for name in imports.files)]
        done = subprocess.run(
            command, cwd=Path(folder, "in"), capture_output=True, check=False
        )
        if done.returncode:
            raise _diagnose(done.stderr.decode(errors="replace"), imports)
        return FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file


def _diagnose(output: str, imports: Imports) -> CompileError:
    texts = [file.text for file in imports.files.values()]
    names = [*_SCALARS, *(name for text in texts for name in _DECLARED.findall(text))]
    causes: list[Diagnostic] = []
    effects: list[Diagnostic] = []
    for line in output.splitlines():
        match = _MESSAGE.fullmatch(line)
        file = match and imports.files.get(match[1].removeprefix("./"))
        if not match or not file or match[4].startswith("warning:"):
            continue
        position = Position(str(file.path), int(match[2] or 1), int(match[3] or 1))
        message = match[4]
        if undefined := _UNDEFINED.fullmatch(message):
            scope, dot, name = undefined[1].rpartition(".")
            hint = did_you_mean(name, set(names) - {name})
            hint = hint.replace("'", f"'{scope}{dot}", 1)
            message = f"unknown type '{undefined[1]}'{hint}"
        if "is not defined" in match[4]:
            causes += imports.unfound().values()
        elif (clash := _CLASH.fullmatch(message)) and clash[2] in imports.files:
            message = (
                f"'{clash[1]}' is also defined in {imports.files[clash[2]].path}; "
                "one package cannot hold both"
            )
        is_effect = message.endswith("was not found or had errors.")
        (effects if is_effect else causes).append(Diagnostic(position, message))
    failure = Diagnostic(None, f"protoc failed: {output.strip()}")
    return CompileError(*(causes or effects or [failure]))
