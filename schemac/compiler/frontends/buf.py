"""The folders that a buf workspace imports from."""

import functools
from pathlib import Path

import yaml

from ..diagnostics import Position, error
from .sources import read_text


def module_folders(proto: Path) -> list[Path]:
    """Those of each buf.yaml or buf.work.yaml above a file, the nearest first."""
    folders = dict.fromkeys([*proto.parents, *proto.resolve().parents])
    settings = [f / name for f in folders for name in ("buf.yaml", "buf.work.yaml")]
    return [
        file.parent / path
        for file in filter(Path.is_file, settings)
        for path in _module_paths(read_text(file), str(file))
    ]


@functools.cache
def _module_paths(text: str, name: str) -> list[Path]:
    try:
        settings = yaml.load(text, yaml.BaseLoader) or {}
        # In version 2, in version 1's workspace, and in v1beta1.
        paths = [each.get("path", ".") for each in settings.get("modules") or ()]
        paths += settings.get("directories") or ()
        paths += (settings.get("build") or {}).get("roots") or ()
        return [Path(str(each)) for each in paths]
    except yaml.YAMLError as problem:
        mark = getattr(problem, "problem_mark", None)
        position = Position(name, mark.line + 1 if mark else 1)
        raise error(position, "this is not valid YAML") from None
    except (AttributeError, TypeError):
        raise error(Position(name), "expected modules as `- path: FOLDER`") from None
