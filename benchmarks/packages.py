"""Compiling a schema and importing the result, for benchmarks and tests."""

import contextlib
import importlib
import io
import itertools
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.api import annotations_pb2
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc

from schemac.compiler.cli import main

_NUMBERS = itertools.count()


def compile_and_import(folder: Path, *arguments: object) -> Any:
    """The package that `schemac compile` writes. Those in a folder share a runtime."""
    name = f"package_{next(_NUMBERS)}"
    command = ["compile", *map(str, arguments), "-o", str(folder), "--name", name]
    errors = io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(errors):
        if main(command):
            raise RuntimeError(errors.getvalue())
    if str(folder.parent) not in sys.path:
        sys.path.append(str(folder.parent))
    importlib.invalidate_caches()
    return importlib.import_module(f"{folder.name}.{name}")


def run_protoc(*arguments: object) -> int:
    """What `python -m grpc_tools.protoc` does, without starting an interpreter."""
    bundled = Path(protoc.__file__).with_name("_proto")
    return protoc.main(["protoc", *map(str, arguments), f"-I{bundled}"])


def reference_class(files: Sequence[Path], include: Sequence[Path], name: str) -> Any:
    """protobuf's own class for a message, made without schemac."""
    bundled = [
        Path(protoc.__file__).with_name("_proto"),
        Path(annotations_pb2.__file__).parents[2],
    ]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "descriptors")
        paths = [f"-I{each}" for each in (*include, *bundled)]
        if run_protoc("--include_imports", f"-o{output}", *paths, *files):
            raise RuntimeError(f"protoc refused {', '.join(map(str, files))}")
        descriptors = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes())
    pool = descriptor_pool.DescriptorPool()
    for file in descriptors.file:
        pool.Add(file)
    names = [file.name for file in descriptors.file]
    message_factory.GetMessageClassesForFiles(names, pool)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
