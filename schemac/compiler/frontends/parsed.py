"""The descriptors that a plugin is sent, as `compile` would have read their files."""

import copy
import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from .descriptor_data import fields_in
from .imports import bundled_folders, least_name
from .protoc import Descriptors, read_descriptors

# protoc writes a default with the fewer digits if they are exact, or else the more.
_DIGITS: dict[int, tuple[Any, int, int]] = {
    FieldDescriptorProto.TYPE_FLOAT: (ctypes.c_float, 6, 9),
    FieldDescriptorProto.TYPE_DOUBLE: (ctypes.c_double, 15, 17),
}


@dataclass(frozen=True)
class Parsed:
    # Both by the name under which a file is imported.
    files: Mapping[str, FileDescriptorProto]
    on_disk: Mapping[str, Path]

    def path(self, name: str) -> Path:
        return self.on_disk.get(name, Path(name))

    def descriptors(self, paths: Sequence[Path]) -> Descriptors:
        names = {self.path(name).resolve(): name for name in self.files}
        named = {path: names[path.resolve()] for path in paths}
        found = Descriptors()
        for name in self.imports_of([*named.values()]):
            found.add(self._file(name), str(self.path(name)))
        for path, name in named.items():
            file = found.files.get(name) or self._file(name)
            if name not in found.files:
                # The package carries this name, which must not depend on -I.
                file.name = least_name(path, found.files)
            found.add(file, str(path))
            found.named[path] = [file.name]
        return found

    def imports_of(self, names: Sequence[str]) -> list[str]:
        """Direct or not."""
        found: dict[str, None] = {}
        for name in (pending := [*names]):
            file = self.files[name]
            for needed in (*file.dependency, *file.option_dependency):
                if needed in self.files and needed not in found:
                    found[needed] = None
                    pending.append(needed)
        return [*found]

    def _file(self, name: str) -> FileDescriptorProto:
        # Each protoc and buf has its own well-known types, with its own comments.
        if name.startswith("google/protobuf/") and name not in self.on_disk:
            for path in filter(Path.is_file, (e / name for e in bundled_folders())):
                own = read_descriptors([path], ())
                file = own.files[own.named[path][0]]
                file.name = name
                return file
        _respell_defaults(file := copy.copy(self.files[name]))
        return file


def _respell_defaults(file: FileDescriptorProto) -> None:
    """buf writes 1e+10 where protoc writes 10000000000."""
    for field in fields_in(file):
        if field.type in _DIGITS and field.HasField("default_value"):
            kind, fewer, more = _DIGITS[field.type]
            value = kind(float(field.default_value)).value
            is_exact = kind(float(f"{value:.{fewer}g}")).value == value
            field.default_value = f"{value:.{fewer if is_exact else more}g}"
